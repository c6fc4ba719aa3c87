"""What adaptive optimizers divide their steps by."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine import rules
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.stability import Linearised, is_adaptive, linearised
from nnopt._engine.torch_twins import TWINS
from nnopt._experiments.recording.sizes import state_slots, torch_entries
from nnopt._problems.layout import Layout, to_host

Slots = Mapping[str, Sequence[Any]]  # each slot's value for each leaf, or None


def divisor(given: Any, layout: Layout, tree: Any) -> Array:
    """The preconditioner's diagonal as a vector, from an optimizer or from a tree."""
    if isinstance(given, Optimizer):
        slots = state_slots(given, layout, layout.leaves(tree))
        return divisor_from(given, layout, slots, given.steps)
    if hasattr(given, "param_groups"):
        entries = torch_entries(given, layout.leaves(tree))
        return _as_vector(layout, [_torch(given, *entry) for entry in entries])
    vector = layout.vector(given, "The preconditioner's arrays")
    if not (vector > 0).all():
        raise InputError("Every entry of the preconditioner must be positive.")
    return vector


def divisor_from(optimizer: Optimizer, layout: Layout, slots: Slots, steps: int) -> Array:
    """The same, from the state that the optimizer has after so many steps."""
    if isinstance(optimizer, Partition):
        keys = optimizer._keys_for(layout.tensor_roles)
        by_key = {key: _linearised(part, steps) for key, part in optimizer.parts.items()}
        rule_of = [by_key[keys[name]] if name in keys else None for name in layout.names]
    else:
        rule_of = [_linearised(optimizer, steps)] * len(layout.names)
    parts = []
    for i, rule in enumerate(rule_of):
        state = {name: values[i] for name, values in slots.items() if values[i] is not None}
        is_frozen = rule is None or (rule.is_adaptive and not state)
        parts.append(
            np.inf if not rule or is_frozen else rule.preconditioner(_on_host(state), steps)
        )
    return _as_vector(layout, parts)


def has_preconditioner(optimizer: Any) -> bool:
    """Whether it is an adaptive optimizer of ours, or one of PyTorch's that we have too."""
    if hasattr(optimizer, "param_groups"):
        name = _name_of_ours(optimizer)
        return name in TWINS and name != "Muon" and _twin(name, ()).is_adaptive
    return isinstance(optimizer, Optimizer) and is_adaptive(optimizer)


def _as_vector(layout: Layout, parts: Sequence[Any]) -> Array:
    vector = np.empty(layout.size)
    for part, values in zip(layout.slices, parts, strict=True):
        vector[part] = np.reshape(values, -1)
    # With no epsilon, an entry is zero only where every gradient was: that weight does not move.
    return np.where(vector == 0, np.inf, vector)


def _unknown(name: str) -> InputError:
    return InputError(
        f"No diagonal preconditioner is known for {name}. Pass one as a tree of positive arrays."
    )


def _on_host(state: Mapping[str, Any]) -> dict[str, Array]:
    return {slot: np.asarray(to_host(value), np.float64) for slot, value in state.items()}


def _linearised(optimizer: Optimizer, steps: int) -> Linearised:
    if (rule := linearised(optimizer)) is None:
        raise _unknown(optimizer.name)
    if rule.is_adaptive and not steps:
        raise InputError(
            f"{optimizer.name} has no preconditioner before its first step, and this one has taken "
            "none. run and compare step a copy, so pass their result: preconditioner=run. After "
            "train, pass the optimizer that you gave it."
        )
    return rule


def _name_of_ours(optimizer: Any) -> str:
    if twin := getattr(optimizer, "pytorch_twin", None):  # one from to_torch, with PyTorch's names
        return str(twin)
    return type(optimizer).__name__ if type(optimizer).__module__.startswith("torch.optim") else ""


def _torch(optimizer: Any, group: Any, state: Mapping[str, Any]) -> Any:
    """Through our rule of the same name, whose arithmetic is PyTorch's by default."""
    name = _name_of_ours(optimizer)
    if name in ("SGD", "Momentum", "Nesterov"):
        return np.inf if group is None else 1.0
    if not has_preconditioner(optimizer):
        raise _unknown(name or type(optimizer).__name__)
    if not any(optimizer.state.values()):
        raise InputError(f"{name} has no preconditioner before its first step.")
    if not state:
        return np.inf
    name = "AMSGrad" if group.get("amsgrad") else name
    settings = {"beta2": group.get("betas", (0, 0))[1], **group}
    used = [key for key in ("beta2", "eps", "centered") if key in rules.RULES[name]._fields]
    rule = _twin(name, tuple((key, settings[key]) for key in used))
    ours = {slot: state[theirs] for slot, theirs in TWINS[name].slots.items() if theirs in state}
    return rule.preconditioner(_on_host(ours), int(state["step"]))


@functools.lru_cache(maxsize=16)  # it is asked for each tensor
def _twin(name: str, settings: tuple[tuple[str, Any], ...]) -> Linearised:
    return Linearised(rules.RULES[name](**dict(settings)))
