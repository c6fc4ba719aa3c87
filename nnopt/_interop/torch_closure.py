"""A closure as a rule's `f`. Only the step's first call of it leaves any trace."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from weakref import WeakSet

import torch

from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine import joint, stepping
from nnopt._engine.joint_groups import check_alike
from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._interop.torch_eager import as_tensor, leaves_of
from nnopt._interop.torch_views import Part


@contextmanager
def _buffers_restored(modules: WeakSet[Any]) -> Iterator[None]:
    """Put back the buffers, such as batch norm's statistics, of all the modules that are called.

    `modules` collects them, since a compiled function does not show its calls.
    """
    thread, saved = threading.get_ident(), {}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def remember(module: Any, _: Any = None) -> None:
        if threading.get_ident() == thread and module not in saved:
            for part in (part for part in module.modules() if part not in saved):
                saved[part] = [(n, b, b.clone()) for n, b in part.named_buffers(recurse=False)]

    for module in modules:
        remember(module)
    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(remember):
            yield
    finally:
        modules.update(saved)
        for module, buffers in saved.items():
            for name, buffer, values in buffers:
                setattr(module, name, buffer)
                if not torch.equal(buffer, values):
                    buffer.copy_(values)


class Closure:
    """The loss and its gradient at any point, with the dropout of the step's first call."""

    def __init__(
        self, rule: Optimizer, closure: Any, params: Sequence[Any], modules: WeakSet[Any]
    ) -> None:
        if closure is None:
            raise InputTypeError(
                f"{rule.name} evaluates the loss itself, so call step(closure). The closure calls "
                "zero_grad(), computes this batch's loss, calls backward(), and returns the loss."
            )
        self._rule, self._closure, self._all = rule, closure, params
        self._modules, self._knows_modules = modules, bool(modules)
        self._cards = list({p.device for p in params if p.is_cuda})
        self._random = torch.get_rng_state(), [*map(torch.cuda.get_rng_state, self._cards)]
        self._last: tuple[Any, ...] = ()

    def _call(self) -> Any:
        stance = nullcontext() if self._knows_modules else torch.compiler.set_stance("force_eager")
        with stance, torch.enable_grad():
            return self._closure()

    def first_call(self) -> Any:
        """The loss. Gradients from before the closure can't be evaluated again at another point."""
        held = [p for p in self._all if p.grad is not None and p.requires_grad]
        is_uncleared: list[bool] = []  # as the closure's first backward pass begins

        def before_adding(_: Any) -> None:
            if not is_uncleared:
                is_uncleared.append(any(p.grad is not None and p.grad.any() for p in held))

        def after_adding(_: Any) -> None:
            if is_uncleared[0]:
                raise InputError(
                    f"{self._rule.name} evaluates the loss again, but the closure adds to the "
                    "gradients of earlier batches, which it can't repeat. Let the closure call "
                    "zero_grad() and then go through all the micro-batches. In Lightning, use "
                    "manual optimization, or a larger batch in place of accumulate_grad_batches."
                )

        with ExitStack() as hooks:
            for p in held:
                hooks.enter_context(p.register_hook(before_adding))
                hooks.enter_context(p.register_post_accumulate_grad_hook(after_adding))
            return self._call()

    def begin(self, parts: list[Part], loss: Any, name_of: stepping.NameOf) -> list[Part]:
        """After the first call. It gives the parts with the gradients that the rule should get."""
        rule = self._rule = parts[0].rule
        leaves = [leaf for p in parts for leaf in leaves_of(p.params, p.weights, p.grads)]
        self._leaves, self._name_of = joint.in_order(rule, leaves), name_of
        self.objective = RuleObjective(self, joint.as_one(leaves).x, loss)
        if not rule._looks_first:
            return parts
        rho = [name for name in rule._fields if name.endswith("rho")][-1:]
        check_alike([part.rule for part in parts], [*rho, "rescale_grad"])
        found = stepping.with_looked_up(rule, leaves, self.objective, name_of)
        grads = iter([as_tensor(leaf.g, leaf.path[0]) for leaf in found])
        return [part._replace(grads=[next(grads) for _ in part.params]) for part in parts]

    def _at(self, x: Any) -> tuple[Any, ...]:
        if self._last and bool((self._last[0] == x).all()):
            return self._last
        params: list[Any] = [leaf.path[0] for leaf in self._leaves]
        before, grads = [p.clone() for p in params], [p.grad for p in self._all]
        try:
            for p in self._all:
                p.grad = None
            for p, part in zip(params, joint.parts(self._leaves, x), strict=True):
                p.copy_(as_tensor(part, p))
            with torch.random.fork_rng(self._cards), _buffers_restored(self._modules):
                torch.set_rng_state(self._random[0])
                for state, card in zip(self._random[1], self._cards, strict=True):
                    torch.cuda.set_rng_state(state, card)
                loss = self._call()
            slopes = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
            self._last = x.copy(), loss, leaves_of(params, params, slopes)
        finally:
            for p, values in zip(params, before, strict=True):
                p.copy_(values)
            for p, g in zip(self._all, grads, strict=True):
                p.grad = g
        return self._last

    def __call__(self, x: Any) -> Any:
        return self._at(x)[1]

    def grad(self, x: Any) -> Any:
        leaves = self._at(x)[2]
        stepping.checked_clip([(self._rule, leaves)], self._name_of)  # any call may overflow
        return joint.as_one(leaves).g
