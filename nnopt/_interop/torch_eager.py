"""A rule's own `update` on PyTorch's tensors, and a closure as its `f`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import Device
from nnopt._devices.cpu import CPU
from nnopt._devices.on_torch import wide_type
from nnopt._engine import eager_step, joint, stepping
from nnopt._engine.leaves import Leaf
from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import WHOLE, LeafState
from nnopt._interop.torch_views import Part, Prepared, home_of


def _home(p: Any) -> Device:
    """A rule takes NumPy's or CuPy's arrays, so other devices' tensors come to the host."""
    return home_of(p.device) or CPU


def _array(tensor: Any, like: Any) -> Any:
    return _home(like).put(tensor.detach().to(wide_type(like)))


def _tensor(array: Any, like: Any) -> Any:
    tensor = torch.from_numpy(np.asarray(array)) if _home(like) is CPU else torch.from_dlpack(array)
    return tensor.to(like.device)


def _leaves(params: Sequence[Any], grads: Sequence[Any]) -> list[Leaf]:
    pairs = zip(params, grads, strict=True)
    return [Leaf((p,), _array(p, p), _array(g, p), _home(p), False) for p, g in pairs]


def _merged(parts: Sequence[Part], names: Sequence[str]) -> Part:
    first = parts[0].rule
    for name in names:
        if any(getattr(part.rule, name) != getattr(first, name) for part in parts[1:]):
            raise InputError(
                f"{first.name} takes all the parameters as one vector, so its groups can't differ "
                f"in {name}."
            )
    params = [p for part in parts for p in part.params]
    return Part(first, params, [g for part in parts for g in part.grads])


class Closure:
    """The loss and its gradient at any point, with the dropout of the step's first call."""

    def __init__(self, rule: Optimizer, closure: Any, groups: Sequence[Mapping[str, Any]]) -> None:
        if closure is None:
            raise InputTypeError(
                f"{rule.name} evaluates the loss itself, so call step(closure). The closure calls "
                "zero_grad(), computes this batch's loss, calls backward(), and returns the loss."
            )
        self._closure = closure
        self._all = [p for group in groups for p in group["params"]]
        self._cards = list({p.device for p in self._all if p.is_cuda})
        self._random = torch.get_rng_state(), [*map(torch.cuda.get_rng_state, self._cards)]
        self._last: tuple[Any, ...] = ()

    def begin(self, parts: list[Part], loss: Any, name_of: stepping.NameOf) -> list[Part]:
        """After the first call. It gives the parts with the gradients that the rule should get."""
        rule = parts[0].rule
        whole = _merged(
            parts,
            [name for name in rule._fields if name.endswith("rho") and rule._looks_first][-1:],
        )
        self._params, self._leaves = (
            whole.params,
            joint.in_order(rule.replace(), _leaves(whole.params, whole.grads)),
        )
        one = joint.as_one(self._leaves)
        self.objective = RuleObjective(self, one.x, None if loss is None else float(loss))
        if not rule._looks_first:
            return parts
        slopes = [
            leaf.g for leaf in stepping.with_looked_up(rule, self._leaves, self.objective, name_of)
        ]
        grads = iter([_tensor(g, p) for g, p in zip(slopes, self._params, strict=True)])
        return [part._replace(grads=[next(grads) for _ in part.params]) for part in parts]

    def _at(self, x: Any) -> tuple[Any, ...]:
        if self._last and bool((self._last[0] == x).all()):
            return self._last
        before, grads = [p.clone() for p in self._params], [p.grad for p in self._all]
        try:
            for p in self._all:
                p.grad = None
            for p, part in zip(self._params, joint.parts(self._leaves, x), strict=True):
                p.copy_(_tensor(part, p))
            with torch.random.fork_rng(self._cards), torch.enable_grad():
                torch.set_rng_state(self._random[0])
                for state, card in zip(self._random[1], self._cards, strict=True):
                    torch.cuda.set_rng_state(state, card)
                loss = self._closure()
            slopes = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._params]
            self._last = x.copy(), loss, joint.as_one(_leaves(self._params, slopes)).g
        finally:
            for p, values in zip(self._params, before, strict=True):
                p.copy_(values)
            for p, g in zip(self._all, grads, strict=True):
                p.grad = g
        return self._last

    def __call__(self, x: Any) -> Any:
        return self._at(x)[1]

    def grad(self, x: Any) -> Any:
        return self._at(x)[2].copy()


def prepare(
    parts: Sequence[Part],
    state: Mapping[Any, Any],
    destination: Any,
    keys: Mapping[str, str],
    f: Closure | None,
) -> Prepared:
    """For groups that share a rule. The new state goes to `destination`."""
    first, is_alone = parts[0].rule, len(parts) == len(parts[0].params) == 1
    keys = {**keys, **{name + WHOLE: key + WHOLE for name, key in keys.items()}}
    if first._joint:
        parts = [_merged(parts, [*first._fields])]
        known = sum(bool(state.get(p)) for p in parts[0].params)
        if known not in (0, len(parts[0].params)) or known < sum(map(bool, state.values())):
            raise InputError(
                f"{first.name} takes all the parameters as one vector, so the same ones need a "
                "gradient at every step. Try zero_grad(set_to_none=False)."
            )
    groups = [(part.rule, _leaves(part.params, part.grads)) for part in parts]

    def compute(clip: Any) -> Callable[[], None]:
        results: list[tuple[Any, tuple[Any, LeafState]]] = []
        for (rule, leaves), part in zip(groups, parts, strict=True):
            for leaf, p in zip(leaves, part.params, strict=True):
                entry = state.get(p, {})
                held = {name: entry[key] for name, key in keys.items() if key in entry}
                slots = {n: _array(v, p) if torch.is_tensor(v) else v for n, v in held.items()}
                leaf.state = LeafState(leaf.x.shape, leaf.x.dtype, int(entry.get("step", 0)), slots)
            if rule._joint:
                joint.in_order(rule, leaves)  # refuses a mix of types or devices
            rule._memory.alone = is_alone
            new = eager_step.new_values(rule, leaves, clip, f and f.objective)
            results += zip(part.params, new, strict=True)
        return functools.partial(write, results)

    def write(results: list[tuple[Any, tuple[Any, LeafState]]]) -> None:
        for p, (new, own) in results:
            p.copy_(_tensor(new, p))
            slots = {
                keys[n]: v if isinstance(v, float) else _tensor(v, p) for n, v in own.slots.items()
            }
            destination[p] = slots | {"step": own.t}

    return groups, compute
