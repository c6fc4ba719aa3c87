"""What adaptive optimizers divide their steps by."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine import rules
from nnopt._engine.facts import FACTS, State, facts_of
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.recording.sizes import state_slots, torch_entries
from nnopt._problems.layout import Layout, to_host

_PLAIN = (rules.SGD.update, rules.Momentum.update, rules.Nesterov.update)


def divisor(given: Any, layout: Layout, tree: Any, slope: Callable[[], Array]) -> Array:
    """The preconditioner's diagonal as a vector. `slope()` is the gradient at `tree`."""
    if isinstance(given, Optimizer):
        parts = _ours(given, layout, tree, slope)
    elif hasattr(given, "param_groups"):
        parts = [_torch(given, *entry) for entry in torch_entries(given, layout.leaves(tree))]
    else:
        vector = layout.vector(given, "The preconditioner's arrays")
        if not (vector > 0).all():
            raise InputError("Every entry of the preconditioner must be positive.")
        return vector
    vector = np.empty(layout.size)
    for part, values in zip(layout.slices, parts, strict=True):
        vector[part] = np.reshape(values, -1)
    # With no epsilon, an entry is zero only where every gradient was: that weight does not move.
    return np.where(vector == 0, np.inf, vector)


def _unknown(name: str) -> InputError:
    return InputError(
        f"No diagonal preconditioner is known for {name}. Pass one as a tree of positive arrays."
    )


def _on_host(state: State) -> State:
    return {slot: np.asarray(to_host(value), np.float64) for slot, value in state.items()}


def _ours(optimizer: Optimizer, layout: Layout, tree: Any, slope: Callable[[], Array]) -> list[Any]:
    if type(optimizer).update in _PLAIN:
        return [1.0] * len(layout.names)
    if not (of_state := facts_of(optimizer).divisor):
        raise _unknown(optimizer.name)
    if not optimizer.steps:
        # It has no state yet, so take what its first step would make.
        optimizer, gradient = optimizer.replace(check_finite=False), slope()
        point = layout.vector(tree)
        optimizer.step(*([v[part] for part in layout.slices] for v in (point, gradient)))
        slots = {slot: list(values) for slot, values in optimizer.state.items()}
    else:
        slots = state_slots(optimizer, layout, layout.leaves(tree))
    states = [dict(zip(slots, row, strict=True)) for row in zip(*slots.values(), strict=True)]
    return [
        np.inf  # a frozen parameter
        if any(value is None for value in state.values())
        else of_state(optimizer, _on_host(state), optimizer.steps)
        for state in states
    ]


def _torch(optimizer: Any, group: Any, state: State) -> Any:
    """Through our rule of the same name, whose arithmetic is PyTorch's by default."""
    name, is_theirs = type(optimizer).__name__, type(optimizer).__module__.startswith("torch.optim")
    if twin := getattr(optimizer, "pytorch_twin", None):  # one from to_torch, with PyTorch's names
        name, is_theirs = twin, True
    if not is_theirs or name not in rules.RULES:
        raise _unknown(name)
    if name in ("SGD", "Momentum", "Nesterov"):
        return np.inf if group is None else 1.0
    if not any(optimizer.state.values()):
        raise InputError(f"{name} has no preconditioner before its first step.")
    if not state:
        return np.inf
    rule = "AMSGrad" if group.get("amsgrad") else name
    cls, facts = rules.RULES[rule], FACTS.get(rule)
    if not (facts and facts.divisor and facts.twin):
        raise _unknown(name)
    settings = {"beta2": group.get("betas", (0, 0))[1], **group}
    used = {key: settings[key] for key in ("beta2", "eps", "centered") if key in cls._fields}
    ours = {slot: state[theirs] for slot, theirs in facts.twin.slots.items() if theirs in state}
    return facts.divisor(cls(**used), _on_host(ours), int(state["step"]))
