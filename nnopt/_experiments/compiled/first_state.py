"""The slots with which many runs begin. `init` may depend on the settings and on the start."""

from collections.abc import Mapping

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values
from nnopt._engine.tracing import is_ours, stand_in
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._experiments.compiled.planar import carried, first_graph, first_row, in_plane
from nnopt._expression.printers import evaluator


def first_state(
    opt: Optimizer, program: Program, settings: Mapping[str, Array], starts: Array
) -> tuple[Array, Array]:
    """The rows of the points and array slots, and the float64 rows of the scalar slots."""
    (names, count), (lanes, size) = carried(program), starts.shape
    if is_ours(opt) and type(opt).init is Optimizer.init and not program.solution:
        points = np.zeros((count, lanes), starts.dtype)  # the usual case: every slot starts at 0
        points[:size] = starts.T
        return points, np.zeros((len(names) - count, lanes))
    rows = np.empty((len(names), lanes))
    is_plain = is_ours(opt) or not starts_by_itself(opt)
    if is_plain and (graph := first_graph(opt, program, size, starts.dtype)):
        inputs = setting_values(opt) | {opt._floats[name]: each for name, each in settings.items()}
        inputs |= dict(zip("xy", in_plane(starts).T, strict=True))
        for row, values in zip(rows, evaluator(graph, np.float64)(inputs), strict=True):
            row[:] = values
    else:
        twin, shape = stand_in(opt, {}), (size,) if program.shape is None else program.shape
        for i, x in enumerate(starts):
            vars(twin).update({name: float(values[i]) for name, values in settings.items()})
            rows[:, i] = first_row(program, x, first_values(twin, x.reshape(shape).copy()))
    return rows[:count].astype(starts.dtype), rows[count:]
