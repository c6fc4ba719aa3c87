"""A leaf's state before a step: what earlier steps left, or else what `init` gives."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.nest import Path, path_text
from nnopt._devices.base import Device
from nnopt._engine import joint
from nnopt._engine.leaves import Leaf
from nnopt._engine.state import LeafState
from nnopt._engine.whole_step import first_values, starts_by_itself

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def state_of(opt: "Optimizer", leaf: Leaf) -> LeafState:
    x = leaf.x
    state = opt._memory.leaves.get(leaf.path)
    if state is None:
        return LeafState(x.shape, x.dtype, 0, {})
    if state.shape != x.shape:
        raise InputError(
            f"{path_text(leaf.path)} has shape {x.shape}, but its state has shape {state.shape}. "
            "For other parameters take a fresh optimizer: opt.replace()."
        )
    if state.dtype != x.dtype:
        raise InputTypeError(
            f"{path_text(leaf.path)} is {x.dtype}, but its state is {state.dtype}."
        )
    return state


def slots_so_far(opt: "Optimizer", state: LeafState, x: Any, names: Any) -> dict[str, Any]:
    """The leaf's slots, with those of `names` that `init` gives and it does not have yet."""
    if state.slots.keys() >= set(names) or (opt._joint and state.slots):
        return dict(state.slots)
    # A user's init may write to its argument.
    starts = first_values(opt, x.copy() if starts_by_itself(opt) else x)
    return {name: starts[name] for name in names if name in starts} | state.slots


def as_slot(value: Any, x: Any, device: Device) -> Any:
    if type(value) in (float, int) or (x.ndim and not np.ndim(value)):
        return float(value)
    return device.xp.array(device.put(value), x.dtype, order="C")  # a copy: rules may write to it


def starting_slots(opt: "Optimizer", state: LeafState, x: Any, device: Device) -> list[Any]:
    """Private copies of the slots with which the array path enters the rule."""
    slots = slots_so_far(opt, state, x, opt._slots)
    return [
        as_slot(slots[name], x, device) if name in slots else device.xp.zeros(x.shape, x.dtype)
        for name in opt._slots
    ]


def begun_jointly(opt: "Optimizer", leaves: list[Leaf]) -> dict[Path, LeafState]:
    """`init` sees the whole vector."""
    one = joint.as_one(leaves)
    with one.device as device:
        slots = {n: as_slot(s, one.x, device) for n, s in first_values(opt, one.x).items()}
    return joint.parted(leaves, LeafState(one.x.shape, one.x.dtype, 0, slots))
