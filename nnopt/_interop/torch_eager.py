"""A rule's own `update` on PyTorch's tensors, and a closure as its `f`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import Device
from nnopt._devices.cpu import CPU
from nnopt._devices.torch_ops import TORCH_OPS
from nnopt._engine import joint, stepping
from nnopt._engine.leaves import Leaf
from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import WHOLE, LeafState
from nnopt._engine.whole_step import looked_up
from nnopt._interop.torch_kernels import Part, clip_factor, home_of, wide_type


def _home(p: Any) -> Device:
    """A rule takes NumPy's or CuPy's arrays, so other devices' tensors come to the host."""
    return CPU if (home := home_of(p.device)) is TORCH_OPS else home


def _array(tensor: Any, like: Any) -> Any:
    return _home(like).put(tensor.detach().to(wide_type(like)))


def _tensor(array: Any, like: Any) -> Any:
    tensor = torch.from_numpy(np.asarray(array)) if _home(like) is CPU else torch.from_dlpack(array)
    return tensor.to(like.device)


def _leaves(params: Sequence[Any], grads: Sequence[Any]) -> list[Leaf]:
    pairs = enumerate(zip(params, grads, strict=True))
    return [Leaf((i,), _array(p, p), _array(g, p), _home(p), False) for i, (p, g) in pairs]


def _merged(parts: Sequence[Part], names: Sequence[str]) -> Part:
    first = parts[0].rule
    for name in (
        n for n in names for part in parts[1:] if getattr(part.rule, n) != getattr(first, n)
    ):
        raise InputError(
            f"{first.name} takes all the parameters as one vector, so its groups can't differ in "
            f"{name}."
        )
    return Part(
        first, [p for part in parts for p in part.params], [g for part in parts for g in part.grads]
    )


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

    def begin(self, parts: list[Part], loss: Any, name_of: Callable[[Any], str]) -> list[Part]:
        """After the first call. It gives the parts with the gradients that the rule should get."""
        rule = parts[0].rule
        whole = _merged(
            parts,
            [name for name in rule._fields if name.endswith("rho") and rule._looks_first][-1:],
        )
        self._params, self._leaves = (
            whole.params,
            joint.in_order(rule.replace(), _leaves(*whole[1:])),
        )
        one = joint.as_one(self._leaves)
        self.objective = RuleObjective(self, one.x, None if loss is None else float(loss))
        if not rule._looks_first:
            return parts
        clip_factor(rule, parts, name_of)
        with one.device, np.errstate(all="ignore"):
            slopes = joint.parts(
                self._leaves, looked_up(rule, one.x, one.g, self.objective).astype(one.g.dtype)
            )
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
    parts: Sequence[Part], state: Any, keys: Mapping[str, str], clip: float, f: Closure | None
) -> Callable[[], None]:
    """Do all that can fail, and give what then writes the step."""
    first, results = parts[0].rule, []
    keys = {**keys, **{name + WHOLE: key + WHOLE for name, key in keys.items()}}
    for rule, params, grads in [_merged(parts, [*first._fields])] if first._joint else parts:
        leaves, known = _leaves(params, grads), {}
        for leaf, p in zip(leaves, params, strict=True):
            if entry := state.get(p):
                held = {name: entry[key] for name, key in keys.items() if key in entry}
                slots = {n: _array(v, p) if torch.is_tensor(v) else v for n, v in held.items()}
                known[leaf.path] = LeafState(leaf.x.shape, leaf.x.dtype, int(entry["step"]), slots)
        if rule._joint and (
            len(known) not in (0, len(leaves)) or len(known) < sum(map(bool, state.values()))
        ):
            raise InputError(
                f"{rule.name} takes all the parameters as one vector, so the same ones need a "
                "gradient at every step. Try zero_grad(set_to_none=False)."
            )
        rule._memory.leaves = known
        try:
            leaves = joint.in_order(rule, leaves) if rule._joint else leaves
            _, points, states = stepping.on_arrays(
                rule, leaves, clip, f and f.objective, len(parts) == 1
            )
        finally:
            rule._memory.leaves = {}
        results += [
            (p, new, states[leaf.path]) for p, (leaf, new) in zip(params, points, strict=True)
        ]

    def write() -> None:
        for p, new, own in results:
            p.copy_(_tensor(new, p))
            slots = {
                keys[n]: v if isinstance(v, float) else _tensor(v, p) for n, v in own.slots.items()
            }
            state[p] = slots | {"step": own.t}

    return write
