"""The size of each layer's gradient and state, wherever an optimizer keeps them."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import plain_name
from nnopt._devices.base import is_cupy, is_tensor
from nnopt._devices.choose import device_of
from nnopt._problems.layout import Layout, home_of, named_leaves, to_host


def _sum_of_squares(array: Any) -> Any:
    # Squared in float64, because the square of a float32 second moment often underflows.
    if is_tensor(array):
        array = array.detach()
        array = array.coalesce().values() if array.is_sparse else array
        return (array.cpu() if array.is_mps else array).double().square().sum()
    if not is_cupy(array):
        flat = np.asarray(array, np.float64).ravel(order="K")
        return flat @ flat
    with device_of(array) as card:
        return card.xp.square(array.astype(np.float64, copy=False)).sum()


def root_mean_squares(arrays: list[Any]) -> list[float]:
    """NaN for None or an empty array. A GPU is waited for once, and sends only the answers."""
    counts = [0 if a is None else math.prod(getattr(a, "shape", ())) for a in arrays]
    sums = {i: _sum_of_squares(arrays[i]) for i, count in enumerate(counts) if count}
    remote: dict[str, list[int]] = {}
    for i, value in sums.items():
        if not isinstance(value, float):
            remote.setdefault(home_of(value), []).append(i)
    for group in remote.values():
        values = [sums[i] for i in group]
        if is_tensor(values[0]):
            gathered = sys.modules["torch"].stack(values)
        else:
            with device_of(values[0]) as card:
                gathered = card.xp.stack(values)
        sums.update(zip(group, to_host(gathered).tolist(), strict=True))
    return [math.sqrt(sums[i] / count) if count else math.nan for i, count in enumerate(counts)]


def matched(layout: Layout, tree: Any, what: str, shaped: bool = True) -> list[Any]:
    """`tree`'s leaf for each parameter, or None. By name, or in order if a side has none.

    Unless `shaped`, a leaf may have a shape of its own, as a preconditioner has.
    """
    found = {plain_name(name): leaf for name, leaf in named_leaves(tree).items()}
    names, weights = [*map(plain_name, layout.names)], len(layout.names) - len(layout.buffers)
    both_named = all(
        re.search(r"[^\d.]", "".join(side).replace("params", "")) for side in (found, names)
    )
    if found.keys() & set(names):
        leaves = [found.get(name) for name in names]
    elif len(found) == weights and not both_named:
        leaves = [*found.values(), *[None] * len(layout.buffers)]
    else:
        raise InputError(f"{what} and the parameters share no name. Record the stepped tree.")
    for name, shape, leaf in zip(layout.names, layout.shapes, leaves, strict=True):
        if (has := tuple(getattr(leaf, "shape", ()))) not in (shape, ()) and shaped:
            raise InputError(f"{what} for {name!r} has the shape {has}, not {shape}.")
    return leaves


def torch_entries(optimizer: Any, leaves: list[Any]) -> list[tuple[Any, Any]]:
    """The settings and state that a torch.optim optimizer has for each leaf, or (None, {})."""
    # By address, since the tensors of a state dict are other objects on the same memory.
    known = {
        param.data_ptr(): (group, optimizer.state.get(param, {}))
        for group in optimizer.param_groups
        for param in group["params"]
    }
    entries = [known.get(is_tensor(leaf) and leaf.data_ptr(), (None, {})) for leaf in leaves]
    if all(group is None for group, _ in entries):
        raise InputError("The optimizer holds none of these parameters.")
    return entries


def state_slots(optimizer: Any, layout: Layout, leaves: list[Any]) -> dict[str, list[Any]]:
    """Each slot's array for each parameter, or None."""
    if hasattr(optimizer, "param_groups"):
        slots: dict[str, list[Any]] = {}
        for i, (_, state) in enumerate(torch_entries(optimizer, leaves)):
            for slot, value in state.items():
                if slot != "step" and is_tensor(value):
                    slots.setdefault(str(slot), [None] * len(leaves))[i] = value
        return slots
    if not isinstance(getattr(optimizer, "state", None), Mapping):
        raise InputTypeError(
            f"optimizer must be an nnopt or torch.optim optimizer, not {optimizer!r:.60}."
        )
    if not optimizer.steps:
        return {}
    memory = optimizer._memory  # its record of the parameters says whether they are these
    matched(
        layout, memory.tree(lambda leaf: np.broadcast_to(0, leaf.shape)), "The optimizer's state"
    )
    return {
        slot: matched(layout, tree, f"The optimizer's {slot!r}", shaped=False)
        for slot, tree in optimizer.state.items()
    }


def scalar(name: str, value: Any) -> float:
    """Any number, finite or not: a diverged loss is worth recording."""
    if value is None:
        return math.nan
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    shape = getattr(value, "shape", None)
    what = f"{value!r:.60}" if shape is None else f"an array of shape {tuple(shape)}"
    raise InputTypeError(f"{name} must be a single number, not {what}.")
