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

from nnopt._engine.program import Program
from nnopt._engine.schedules import Schedule, graph_of
from nnopt._experiments.compiled.planar import box_values, carried, planar_step
from nnopt._experiments.trial import Bounds
from nnopt._expression.expr import Untraceable
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.javascript import function, over_arrays, over_lanes
from nnopt._problems.forms import Frame
from nnopt._widgets.ranges import schedule_for
from nnopt.plot._levels import kept_steps

_OF_STEP = "n, s, f, p, stride, t, factor, k"


class Code(NamedTuple):
    """`name` comes from the source, so a page gets each source once."""

    name: str
    source: str


def _code(**functions: str | None) -> Code:
    source = "() => ({" + ", ".join(f"{n}: {f}" for n, f in functions.items() if f) + "})"
    source = re.sub(r" (?!\w)|(?<!\w) ", "", source)  # an exported page holds some fifty
    return Code("c" + hashlib.sha256(source.encode()).hexdigest()[:12], source)


class Ground(NamedTuple):
    """A surface as the page turns it. `k` holds the values of `names`, then a cosine and a sine."""

    graph: Graph
    names: tuple[str, ...]

    @property
    def inputs(self) -> dict[str, str]:
        """The code for each, but for x and y."""
        return {name: f"k[{j}]" for j, name in enumerate((*self.names, "cos", "sin"))}


@functools.lru_cache(maxsize=64)
def ground(graph: Graph, names: tuple[str, ...]) -> Ground:
    """Of a traced form."""
    cos, sin = symbol("cos"), symbol("sin")
    turn = Frame(cos, sin, -sin, cos)
    x, y = turn.inward(symbol("x"), symbol("y"))
    return Ground(Graph.of(turn.outward(*graph.call({"x": x, "y": y}))), names)


@functools.lru_cache(maxsize=64)
def surface_code(surface: Ground, dtype: str) -> Code:
    """`measure` fills `f`."""
    inputs = surface.inputs | {"x": "s[width * i]", "y": "s[width * i + 1]"}
    targets = [f"f[3 * i + {j}]" for j in range(3)]
    arguments = "n, s, width, f, k, stride"
    return _code(
        measure=over_lanes(surface.graph, arguments, inputs, "xy", targets, narrow=3, dtype=dtype)
    )


@functools.lru_cache(maxsize=512)
def rule_code(
    program: Program,
    floats: tuple[str, ...],
    first: Graph | None,
    explained: Graph,
    size: int,
    box: Bounds | None,
    dtype: str,
    surface: Ground | None,
) -> Code:
    """`fits` tests the guards, `init` and `step` write `s`, and `explain` gives what Step shows."""
    state, arrays = carried(program)
    rows = [f"s[{len(state)} * i + {j}]" for j in range(len(state))]
    settings = {name: f"p[stride * i + {j}]" for j, name in enumerate(floats)}
    inputs = settings | dict(zip(state, rows, strict=True)) | (surface.inputs if surface else {})
    inputs |= {"gx": "f[3 * i + 1]", "gy": "f[3 * i + 2]", "t": "t"}
    scheduled = inputs | {"lr": f"({settings['lr']} * factor)"}

    def lanes(graph: Graph, names: Mapping[str, str], skip: int = 0) -> str:
        varying, kept = {*state[:arrays], "gx", "gy"}, graph.select(range(skip, len(rows)))
        return over_lanes(
            kept, _OF_STEP, names, varying, rows[skip:], narrow=arrays - skip, dtype=dtype
        )

    step = planar_step(program, box is not None, size, surface and surface.graph, True)
    return _code(
        fits=function(program.guards, "p, stride = 0, i = 0", settings),
        init=first and lanes(first, inputs, skip=2),
        step=lanes(Graph.of(step.call(box_values(box))), scheduled),
        explain=function(explained, "s, f, p, t, factor, k, stride = 0, i = 0", scheduled),
    )


def path_code(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Code:
    """`evaluate`, for one path of a trace on whole arrays."""
    return _code(evaluate=over_arrays(graph, shapes))


def _factor_code(factor: Any) -> Code:
    return _code(factor=function(Graph.of([factor]), "n, steps", {"n": "n", "steps": "steps"}))


@functools.cache
def fitted_code(name: str) -> Code | None:
    """`factor(n, steps)` for one of the named schedules."""
    schedule, n = schedule_for(name, symbol("steps")), symbol("n")
    return schedule and _factor_code(schedule._factor(n, n))  # type: ignore[arg-type, return-value]


def schedule_code(schedule: Schedule, steps: int) -> Code | Sequence[float] | None:
    """`factor(n)`. A function that can't be traced gives its values, unless they are too many."""
    try:
        return _factor_code(graph_of(schedule, kept_steps(steps - 1).tolist()).call()[0])
    except Untraceable:
        if len(kept_steps(steps - 1)) < steps:
            return None
    try:
        return [schedule._factor(k, k) for k in range(steps)]
    except Exception:  # it may not reach as far as it would have to without its fork
        return None
