"""A surface, a rule and a schedule as JavaScript, in the form that `compute/lanes.js` calls.

Each source is a function that returns an object of functions. In their arguments, `s` holds a row
of state for each lane, `f` a row of loss and gradient, and `p` the float settings: a row for each
lane if `stride` is their number, and one for all if it is 0.
"""

import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.schedules import Schedule
from nnopt._engine.tracing import stand_in
from nnopt._engine.whole_step import first_values
from nnopt._experiments.runs.planar import along_both_axes, box_values, carried, planar_step
from nnopt._experiments.trial import Bounds
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.javascript import function, over_lanes
from nnopt._expression.printers import evaluator
from nnopt._expression.symbols import Tracer
from nnopt._problems.forms import Frame
from nnopt._widgets.ranges import schedule_for
from nnopt.plot._levels import kept_steps

_OF_STEP = "n, s, f, p, stride, t, factor"


class Code(NamedTuple):
    """`name` comes from the source, so a page gets each source once."""

    name: str
    source: str


def _code(**functions: str | None) -> Code:
    source = "() => ({" + ", ".join(f"{n}: {f}" for n, f in functions.items() if f) + "})"
    source = re.sub(r" (?!\w)|(?<!\w) ", "", source)  # an exported page holds some fifty
    return Code("c" + hashlib.sha256(source.encode()).hexdigest()[:12], source)


@functools.lru_cache(maxsize=64)
def surface_code(graph: Graph, names: tuple[str, ...], dtype: str) -> Code:
    """`measure` fills `f`. `k` holds the values of `names`, then the cosine and sine of a turn."""
    cos, sin = symbol("cos"), symbol("sin")
    turn = Frame(cos, sin, -sin, cos)
    x, y = turn.inward(symbol("x"), symbol("y"))
    turned = Graph.of(turn.outward(*graph.call({"x": x, "y": y})))
    inputs = {name: f"k[{j}]" for j, name in enumerate((*names, "cos", "sin"))}
    inputs |= {"x": "s[width * i]", "y": "s[width * i + 1]"}
    targets = [f"f[3 * i + {j}]" for j in range(3)]
    arguments = "n, s, width, f, k, stride"
    return _code(
        measure=over_lanes(turned, arguments, inputs, "xy", targets, narrow=3, dtype=dtype)
    )


def first_slots(opt: Optimizer, program: Program) -> Graph | None:
    """What `init` gives each slot in use, or None if a graph would not give the same."""
    tracer, x = Tracer(), np.array([0.7, -1.3])
    settings = {name: tracer.symbol(key) for name, key in opt._floats.items()}
    slots = (*program.arrays, *program.scalars)
    real = first_values(opt.replace(), x.copy())
    try:
        found = first_values(stand_in(opt, settings), tracer.symbol("x"))
        graph = Graph.of(found.get(name, 0.0) for name in slots)
    except Exception:  # the user's own `init` may do anything
        return None
    traced = evaluator(graph, np.float64)(setting_values(opt) | {"x": x})
    same = (np.allclose(a, real.get(n, 0.0), 1e-12, 0) for a, n in zip(traced, slots, strict=True))
    return graph if all(same) and not tracer.refusal else None


def _per_lane(graph: Graph, program: Program, pairs: int, size: int) -> Graph:
    """The first `pairs` outputs along both axes, then the others."""
    sides = along_both_axes(graph, program.arrays, size)
    return Graph.of([side[i] for i in range(pairs) for side in sides] + sides[0][pairs:])


@functools.lru_cache(maxsize=512)
def rule_code(
    program: Program,
    floats: tuple[str, ...],
    first: Graph | None,
    symbols: Graph,
    size: int,
    box: Bounds | None,
    dtype: str,
) -> Code:
    """`fits` tests the guards, `init` and `step` write `s`, and `explain` gives the `symbols`."""
    state, arrays = carried(program), 2 + 2 * len(program.arrays)
    rows = [f"s[{len(state)} * i + {j}]" for j in range(len(state))]
    settings = {name: f"p[stride * i + {j}]" for j, name in enumerate(floats)}
    inputs = settings | dict(zip(state, rows, strict=True))
    inputs |= {"gx": "f[3 * i + 1]", "gy": "f[3 * i + 2]", "t": "t"}
    scheduled = inputs | {"lr": f"({settings['lr']} * factor)"}

    def lanes(graph: Graph, names: Mapping[str, str], skip: int = 0) -> str:
        varying = {*state[:arrays], "gx", "gy"}
        return over_lanes(
            graph, _OF_STEP, names, varying, rows[skip:], narrow=arrays - skip, dtype=dtype
        )

    step = Graph.of(planar_step(program, box is not None, size).call(box_values(box)))
    explained = _per_lane(symbols, program, len(symbols.outputs), size)
    return _code(
        fits=function(program.guards, "p, stride = 0, i = 0", settings),
        init=first and lanes(_per_lane(first, program, len(program.arrays), size), inputs, skip=2),
        step=lanes(step, scheduled),
        explain=function(explained, "s, f, p, t, factor, stride = 0, i = 0", scheduled),
    )


def is_scalar(symbols: Graph, program: Program) -> list[bool]:
    """For each output, whether it is the same along both axes."""
    varies = symbols.depends({"x", "g", *map(slot_input, program.arrays)})
    return [not varies[i] for i in symbols.outputs]


def _factor_code(factor: Any) -> Code:
    return _code(factor=function(Graph.of([factor]), "n, steps", {"n": "n", "steps": "steps"}))


@functools.cache
def fitted_code(name: str) -> Code | None:
    """`factor(n, steps)` for one of the named schedules."""
    schedule, n = schedule_for(name, symbol("steps")), symbol("n")
    return schedule and _factor_code(schedule._factor(n, n))  # type: ignore[arg-type, return-value]


def schedule_code(schedule: Schedule, steps: int) -> Code | Sequence[float] | None:
    """`factor(n)`. A function that can't be traced gives its values, unless they are too many."""
    tracer, ticks = Tracer(), kept_steps(steps - 1)
    n: Any = tracer.symbol("n")
    try:
        real = [schedule._factor(k, k) for k in ticks.tolist()]
    except Exception:  # it may not reach as far as it would have to without its fork
        return None
    try:
        factor = schedule._factor(n, n)
        (traced,) = evaluator(Graph.of([factor]), np.float64)({"n": ticks.astype(float)})
        if np.allclose(traced, real, 1e-12, 1e-15) and not tracer.refusal:
            return _factor_code(factor)
    except Exception:
        pass
    return real if len(real) == steps else None
