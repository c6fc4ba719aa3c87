"""One step of rule and surface, with the bookkeeping of a sweep, as graphs for any back end.

A lane is one run. The work is sorted by how often it differs: `table` once a step, `wide` for
each lane in float64, and `narrow` for each lane in the sweep's own precision. These are the same
operations in the same precisions as in `nnopt.run`, unless reciprocals are asked for: then
the CPU also fuses multiply-adds.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.program import Program
from nnopt._experiments.runs.planar import carried, planar_step
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.printers import evaluator
from nnopt._expression.symbols import apply

# The rows that a lane keeps beside the rule's. `poison` is zero until a value stops being finite,
# and NaN ever after. `lived` counts the points before that, and `waited` those before the target.
HEALTH = ("poison", "lived", "at_loss")  # the last is the loss before the latest step
TRACKED = ("best", "waited")


class LaneLoop(NamedTuple):
    """Plain data, so it pickles and kernels cache by it."""

    rows: tuple[str, ...]  # a lane's state
    narrow: Graph  # the new rows, from the rows, `uniforms` and `derived`
    wide_rows: tuple[str, ...]  # scalar slots, which change, and then swept settings, which don't
    wide: Graph  # `derived` and the new scalar slots, from the wide rows, w0, w1, ..., nx and ny
    table: Graph  # `uniforms` and w0, w1, ..., from t, factor, nx, ny and fixed values
    uniforms: tuple[str, ...]
    derived: tuple[str, ...]
    seeded: bool  # whether each lane draws its own noise nx, ny
    relaxed: bool  # whether it may round otherwise than a run, to be faster

    @property
    def shared(self) -> tuple[str, ...]:
        """The names of the table's float64 columns."""
        return tuple(f"w{i}" for i in range(len(self.table.outputs) - len(self.uniforms)))


def _spoiling(graph: Graph, results: Iterable[int]) -> set[int]:
    """The nodes that must be finite for all of `results` to be."""
    found = set(results)
    for i, (op, *operands) in reversed(list(enumerate(graph.nodes))):
        if i in found and op in ("add", "sub", "mul", "neg", "abs", "sqrt", "div"):
            found.update(operands[:1] if op == "div" else operands)
    return found


def _with_reciprocals(graph: Graph, rows: Sequence[str]) -> Graph:
    """Multiply where a lane would divide by what no row affects, such as a bias correction."""
    varies, values = graph.depends(rows), graph.expressions()
    for i, (op, *operands) in enumerate(graph.nodes):
        if op == "div" and varies[i] and not varies[operands[1]]:
            values[i] = values[operands[0]] * (1 / values[operands[1]])
        elif op != "in" and varies[i]:
            values[i] = apply(op, *(values[j] for j in operands))
    return Graph.of(values[i] for i in graph.outputs)


@functools.lru_cache(maxsize=256)
def sweep_loop(
    program: Program,
    surface: Graph,
    swept: tuple[str, ...],
    *,
    size: int,
    boxed: bool,
    scheduled: bool,
    noisy: bool,
    seeded: bool,
    reciprocals: bool,
    tracked: bool,
) -> LaneLoop:
    """The loop for lanes that differ in the inputs `swept`, and in their seeds if `seeded`."""
    state, count = carried(program)
    arrays, scalars = state[:count], state[count:]
    loss, gx, gy = surface.call()
    given = {"gx": gx, "gy": gy}
    if noisy:
        given = {f"g{a}": given[f"g{a}"] + symbol("noise") * symbol(f"n{a}") for a in "xy"}
    if scheduled:
        given["lr"] = symbol("lr") * symbol("factor")
    step = planar_step(program, boxed, size, surface, noisy)
    new = step.call(given)

    # What shows in another value anyway needs no check of its own.
    in_loss = {surface.nodes[i] for i in _spoiling(surface, surface.outputs)}
    in_point = _spoiling(step, step.outputs[:2])
    checked = [name for name in "xy" if ("in", name) not in in_loss]
    checked += [arrays[j] for j in range(2, count) if step.outputs[j] not in in_point]
    poison, lived, _, best, waited = map(symbol, (*HEALTH, *TRACKED))
    for value in (*map(symbol, checked), *(symbol(name) * 0 for name in scalars), loss, gx, gy):
        poison = poison * value
    best = apply("where", loss + poison < best, loss + poison, best)
    lived, waited = lived + (poison == 0), waited + (best > symbol("target"))

    rows = (*arrays, *HEALTH, *TRACKED * tracked)
    whole = Graph.of([*new[:count], poison, lived, loss, *(best, waited) * tracked])
    shared, narrow = (_with_reciprocals(whole, rows) if reciprocals else whole).split(rows)
    host = Graph.of(shared.call() + new[count:])
    seeded = seeded and noisy
    varying = {*scalars, *swept, *(("nx", "ny") if seeded else ())}
    varies = host.depends(varying)
    own = [i for i in range(len(shared.outputs)) if varies[host.outputs[i]]]
    alike = [i for i in range(len(shared.outputs)) if i not in own]
    common, wide = host.select([*own, *range(len(shared.outputs), len(host.outputs))]).split(
        varying, "w"
    )
    table = Graph.of(host.select(alike).call() + common.call())
    uniforms, derived = (tuple(f"u{i}" for i in part) for part in (alike, own))
    return LaneLoop(
        rows, narrow, (*scalars, *swept), wide, table, uniforms, derived, seeded, reciprocals
    )


def first_rows(loop: LaneLoop, first: Array, out: Array) -> Array:
    """Fill `out`, one row along its first axis for each of the loop's, from points and slots."""
    count = len(first)
    out[:count], out[count:] = first, 0
    if "best" in loop.rows:
        out[loop.rows.index("best")] = np.inf
    if not np.isfinite(first).all():
        out[loop.rows.index("poison")] = np.where(np.isfinite(first).all(axis=0), 0, np.nan)
    return out


@functools.lru_cache(maxsize=256)
def _columns(table: Graph) -> tuple[list[int], Graph, list[int], Graph]:
    """The columns that stay as they are and those that change, each with their graph."""
    varies = table.depends(("t", "factor", "nx", "ny"))
    changing = [j for j, node in enumerate(table.outputs) if varies[node]]
    steady = [j for j, node in enumerate(table.outputs) if not varies[node]]
    return steady, table.select(steady), changing, table.select(changing)


def tables(
    loop: LaneLoop, fixed: Mapping[str, float], by_step: Mapping[str, Array], dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    """The uniforms and the shared float64 values, with a row for each step."""
    steady, once, changing, each = _columns(loop.table)
    table = np.empty((len(by_step["t"]), len(loop.table.outputs)))
    table[:, steady] = evaluator(once)(fixed)
    if loop.relaxed:
        inputs = {name: np.float64(value) for name, value in fixed.items()} | dict(by_step)
        for j, column in zip(changing, evaluator(each, np.float64)(inputs), strict=True):
            table[:, j] = column
    else:  # step by step on Python's floats, as in a run: NumPy's powers may round otherwise
        rows = zip(*(column.tolist() for column in by_step.values()), strict=True)
        evaluate, values, found = evaluator(each), dict(fixed), []
        for row in rows:
            values.update(zip(by_step, row, strict=False))
            found.append(evaluate(values))
        table[:, changing] = found
    count = len(loop.uniforms)
    return table[:, :count].astype(dtype, order="C"), table[:, count:].copy()
