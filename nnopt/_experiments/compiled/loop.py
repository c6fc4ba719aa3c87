"""The body of the compiled loop, as graphs that every back end prints.

A lane is one run, and `nnopt.run` is a loop of one lane. The work is sorted by how often it
differs: `table` once a step, `wide` for each lane in float64, and `narrow` for each lane in the
run's own precision.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.program import Program
from nnopt._experiments.compiled.planar import carried, planar_step
from nnopt._expression.expr import Expr, apply
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.printers import evaluator

# The rows that a lane keeps beside the rule's. `poison` is zero until a value stops being finite,
# and NaN ever after. `lived` counts the points before that, and `waited` those before the target.
HEALTH = ("poison", "lived", "at_loss")  # the last is the loss before the latest step
TRACKED = ("best", "waited")
MEASURED = ("at_loss", "at_gx", "at_gy")  # in a recorded run, these take the place of all those


class Body(NamedTuple):
    """One step: `graph` gives the new `rows`, and then the new scalar slots."""

    rows: tuple[str, ...]
    scalars: tuple[str, ...]
    graph: Graph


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

    @property
    def shared(self) -> tuple[str, ...]:
        """The names of the table's float64 columns."""
        return tuple(f"w{i}" for i in range(len(self.table.outputs) - len(self.uniforms)))


def must_be_finite(graph: Graph, results: Iterable[int]) -> set[int]:
    """The nodes that must be finite for all of `results` to be."""
    found = set(results)
    for i, (op, *operands) in reversed(list(enumerate(graph.nodes))):
        if i in found and op in ("add", "sub", "mul", "neg", "abs", "sqrt", "div"):
            found.update(operands[:1] if op == "div" else operands)
    return found


def _health(step: Graph, surface: Graph, state: Sequence[str], count: int) -> list[Expr]:
    """The new rows `HEALTH` and `TRACKED`. The first `count` of the `state` are arrays."""
    loss, gx, gy = surface.call()
    # What shows in another value anyway needs no check of its own.
    in_loss = {surface.nodes[i] for i in must_be_finite(surface, surface.outputs)}
    in_point = must_be_finite(step, step.outputs[:2])
    checked = [name for name in "xy" if ("in", name) not in in_loss]
    checked += [state[j] for j in range(2, count) if step.outputs[j] not in in_point]
    poison, lived, _, best, waited = map(symbol, (*HEALTH, *TRACKED))
    for value in (*map(symbol, checked), *(symbol(n) * 0 for n in state[count:]), loss, gx, gy):
        poison = poison * value
    best = apply("where", loss + poison < best, loss + poison, best)
    return [poison, lived + (poison == 0), loss, best, waited + (best > symbol("target"))]


@functools.lru_cache(maxsize=512)
def loop_body(
    program: Program,
    surface: Graph,
    kept: tuple[str, ...],
    *,
    size: int,
    boxed: bool,
    scheduled: bool,
    noisy: bool,
) -> Body:
    """`kept` are the rows beside the rule's: `MEASURED`, or `HEALTH` and perhaps `TRACKED`."""
    state, count = carried(program)
    _, gx, gy = measured = surface.call()
    given = {"gx": gx, "gy": gy}
    if noisy:
        given = {f"g{a}": given[f"g{a}"] + symbol("noise") * symbol(f"n{a}") for a in "xy"}
    if scheduled:
        given["lr"] = symbol("lr") * symbol("factor")
    step = planar_step(program, boxed, size, surface, noisy)
    new = step.call(given)
    rows = measured if kept == MEASURED else _health(step, surface, state, count)[: len(kept)]
    graph = Graph.of([*new[:count], *rows, *new[count:]])
    return Body((*state[:count], *kept), state[count:], graph)


@functools.lru_cache(maxsize=256)
def lane_loop(body: Body, swept: tuple[str, ...] = (), seeded: bool = False) -> LaneLoop:
    """The loop for lanes that differ in the inputs `swept`, and in their noise if `seeded`."""
    rows, scalars, graph = body
    shared, narrow = graph.select(range(len(rows))).split(rows)
    host = Graph.of(shared.call() + graph.call()[len(rows) :])
    varying = {*scalars, *swept, *(("nx", "ny") if seeded else ())}
    varies = host.depends(varying)
    own = [i for i in range(len(shared.outputs)) if varies[host.outputs[i]]]
    alike = [i for i in range(len(shared.outputs)) if i not in own]
    common, wide = host.select([*own, *range(len(shared.outputs), len(host.outputs))]).split(
        varying, "w"
    )
    table = Graph.of(host.select(alike).call() + common.call())
    uniforms, derived = (tuple(f"u{i}" for i in part) for part in (alike, own))
    return LaneLoop(rows, narrow, (*scalars, *swept), wide, table, uniforms, derived, seeded)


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


@functools.lru_cache(maxsize=2)  # the tasks of one sweep ask for the same rows
def _by_step(
    graph: Graph, fixed: tuple[tuple[str, float], ...], columns: tuple[tuple[str, bytes], ...]
) -> Array:
    """One step at a time on Python's floats, as in a run: NumPy's powers may round differently."""
    evaluate, values, found = evaluator(graph), dict(fixed), []
    names = [name for name, _ in columns]
    for row in zip(*(np.frombuffer(data).tolist() for _, data in columns), strict=True):
        values.update(zip(names, row, strict=True))
        found.append(evaluate(values))
    return np.array(found)


def tables(
    loop: LaneLoop, fixed: Mapping[str, float], by_step: Mapping[str, Array], dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    """The uniforms and the shared float64 values, with a row for each step."""
    steady, once, changing, each = _columns(loop.table)
    table = np.empty((len(by_step["t"]), len(loop.table.outputs)))
    table[:, steady] = evaluator(once)(fixed)
    columns = tuple((name, column.tobytes()) for name, column in by_step.items())
    table[:, changing] = _by_step(each, tuple(fixed.items()), columns)
    count = len(loop.uniforms)
    return table[:, :count].astype(dtype, order="C"), table[:, count:].copy()
