"""The point that an optimizer offers as its answer."""

from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import is_tensor
from nnopt._devices.choose import device_of
from nnopt._devices.views import as_tensor, view
from nnopt._engine.edits import moved
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import ITERATE


def solution(optimizer: Optimizer, params: Any) -> Any:
    """The point to score and keep, laid out like `params`: for most rules, `params` itself.

    For a rule with a `solution`, such as ScheduleFreeAdamW, it is a copy of that slot. If you have
    changed `params` since the last step, the result follows that change.
    """
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(f"Write solution(optimizer, params), not {optimizer!r:.60} first.")
    memory = optimizer._memory
    if not optimizer._solution:
        return params

    def leaf_at(path: nest.Path, given: Any) -> Any:
        if path not in memory.leaves or not (name := optimizer._solution_at(path)):
            return given
        x, state = view(given, nest.path_text(path)), memory.leaves[path]
        if x.shape != state.shape:
            raise InputError(f"{nest.path_text(path)} has shape {x.shape}, not {state.shape}.")
        with device_of(x) as device, np.errstate(all="ignore"):
            kept, iterate = device.put(state.slots[name]), device.put(state.slots.get(ITERATE, x))
            point = device.xp.asarray(moved(kept, x, iterate, kept), x.dtype)
        return as_tensor(point, given) if is_tensor(given) else point

    with memory.at_rest():
        if missing := memory.leaves.keys() - {path for path, _ in nest.flatten(params)}:
            raise InputError(f"{nest.path_text(missing.pop())} was stepped, and is missing here.")
        return nest.map_with_paths(leaf_at, params)
