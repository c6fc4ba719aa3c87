"""The slots with which many runs begin. `init` may depend on the settings and on the start."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.tracing import stand_in
from nnopt._engine.whole_step import first_values, starts_by_itself


def _all_at_once(opt: Optimizer, settings: Mapping[str, Array], starts: Array) -> dict[str, Any]:
    """Our own `init` methods are arithmetic on the settings, and so take arrays of them."""
    columns = {name: values[:, None] for name, values in settings.items()}
    return dict(first_values(stand_in(opt, columns), starts))


def _each(opt: Optimizer, settings: Mapping[str, Array], starts: Array) -> dict[str, Any]:
    found: dict[str, Array] = {}
    twin = stand_in(opt, {})
    for i, x in enumerate(starts):
        vars(twin).update({name: float(values[i]) for name, values in settings.items()})
        for name, value in first_values(twin, x.copy()).items():
            if name not in found:
                found[name] = np.zeros(starts.shape)
            found[name][i] = value
    return found


def first_state(
    opt: Optimizer, program: Program, settings: Mapping[str, Array], starts: Array
) -> tuple[Array, Array]:
    """The rows of the points and array slots, and the float64 rows of the scalar slots."""
    slots = (_each if starts_by_itself(opt) else _all_at_once)(opt, settings, starts)

    def pair(name: str) -> Array:
        return np.broadcast_to(slots.get(name, 0.0), starts.shape).T

    arrays = np.empty((2 + 2 * len(program.arrays), len(starts)), starts.dtype)
    for i, values in enumerate([starts.T, *map(pair, program.arrays)]):
        arrays[2 * i : 2 * i + 2] = values
    scalars = np.array([pair(name)[0] for name in program.scalars], float)
    return arrays, scalars.reshape(len(program.scalars), len(starts))
