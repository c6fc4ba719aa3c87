"""A whole run as one generated loop of rule and surface.

Short runs execute it as plain Python, which needs no wait for a compiler. Long ones compile it.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnopt._devices.jit import jit
from nnopt._engine.program import Program, setting_values
from nnopt._engine.whole_step import first_values
from nnopt._experiments.runs.leg import Leg, Rows
from nnopt._experiments.runs.planar import box_values, carried, planar_step
from nnopt._experiments.surfaces.forms import Form, Pointwise, Traced
from nnopt._expression.graph import Graph
from nnopt._expression.printers import NUMBA, NUMBA64, PYTHON, define, emit, evaluator, indent

COMPILE_FROM = 20_000  # steps


def _assign(names: Any, values: Any) -> str:
    return f"{', '.join(names)} = {', '.join(values)}"


def _columns(program: Program) -> list[tuple[int, int]]:
    """The first column and the width of the loss, the gradient, the point and each slot."""
    widths = [1, 2, 2, *[2] * len(program.arrays), *[1] * len(program.scalars)]
    return list(zip(itertools.accumulate(widths, initial=0), widths, strict=False))


@functools.lru_cache(maxsize=256)
def _measuring(surface: Graph | None, plain: bool) -> tuple[Graph, tuple[str, ...]]:
    """The graph of the surface's constants c0, c1, ..., and the lines for the loss and gradient."""
    constants, height = (surface or Graph.of([])).split({"x", "y"}, "c")
    lines, results = emit(height, PYTHON if plain else NUMBA, prefix="f")
    return constants, (*lines, _assign(["loss", "gx", "gy"], results or ["measure(x, y)"]))


def _typed_stepping(step: Graph, state: Sequence[str], arrays: int, compiled: bool) -> list[str]:
    """The lines for a step whose first `arrays` values are `real`, and whose scalars float64."""
    shared, each = step.select(range(arrays)).split({*state[:arrays], "gx", "gy"})
    host = Graph.of(shared.call() + step.call()[arrays:])
    first, results = emit(host, NUMBA64 if compiled else PYTHON, prefix="h")
    count = len(shared.outputs)
    lines, new = emit(each, NUMBA, {f"u{i}": f"real({results[i]})" for i in range(count)})
    return [*first, *lines, _assign(state, [*new, *results[count:]])]


@functools.lru_cache(maxsize=512)
def _loop(
    program: Program, surface: Graph | None, noisy: bool, boxed: bool, dtype: Any, compiled: bool
) -> tuple[Callable[..., int], Graph, tuple[str, ...]]:
    """The loop, the graph of the surface's constants, and the names of the settings it takes.

    With no graph of the surface, the loop calls its last argument for the loss and gradient.
    """
    plain = dtype == np.float64 and not compiled  # every number is a Python float
    real = "{}" if plain else "real({})"
    state, arrays, step = carried(program), 2 + 2 * len(program.arrays), planar_step(program, boxed)
    settings = tuple(name for name in step.inputs if name not in (*state, "gx", "gy", "t", "lr"))
    constants, measuring = _measuring(surface, plain)

    narrow = [*state[:arrays], *(f"c{i}" for i in range(len(constants.outputs)))]
    names = [*narrow, *state[arrays:], "t", *settings]
    setup = [_assign(names, ["first"])]
    if not plain:
        setup = [
            f"{name} = {'real' * (name in narrow)}(first[{i}])" for i, name in enumerate(names)
        ]

    body, row = [*measuring], ["loss", "gx", "gy", *state]
    if compiled:  # each quantity has a block of its own, so that nothing need be copied later
        for at, width in _columns(program):
            body += [
                f"out[{at} * (steps + 1) + {width} * k + {j}] = {row[at + j]}" for j in range(width)
            ]
    else:
        body.append(f"out += {', '.join(row)}")
    body += ["if k == steps or loss - loss != 0:", "    return k + 1", "t += 1.0", "lr = rates[k]"]
    if noisy:
        body += [f"g{a} += {real.format(f'noise[2 * k + {i}]')}" for i, a in enumerate("xy")]
    if plain:
        lines, new = emit(step, PYTHON)
        body += [*lines, _assign(state, new)]
    else:
        body += _typed_stepping(step, state, arrays, compiled)

    loop = ["steps = len(rates)", "for k in range(steps + 1):", *indent(body), "return 0"]
    head = f"def kernel(out, first, rates, noise{'' if compiled else ', measure'}):"
    source = "\n".join([head, *indent(setup + loop), ""])
    if compiled:
        return jit(source, ", ".join(["float64[]"] * 4), dtype.name), constants, settings
    return define(source, "kernel", dtype.type), constants, settings


def walk(program: Program, surface: Form, leg: Leg, long: bool) -> Rows:
    """Take the steps of `leg`. If it is part of a `long` run, compile what can be."""
    graph, inputs = surface if isinstance(surface, Traced) else (None, {})
    compiled = long and graph is not None
    real = float if leg.x.dtype == np.float64 else leg.x.dtype.type

    def measure(x: float, y: float) -> Any:
        assert isinstance(surface, Pointwise)
        point = float(x), float(y)
        return map(real, (surface.loss(*point), *surface.slopes(*point)))

    loop, constants, settings = _loop(
        program, graph, leg.noise is not None, leg.box is not None, leg.x.dtype, compiled
    )
    slots = {**first_values(leg.optimizer, leg.x.copy()), **leg.slots}
    values = setting_values(leg.optimizer) | box_values(leg.box)
    first = leg.x.tolist()
    for name in program.arrays:
        first += (np.zeros(2) + slots.get(name, 0.0)).tolist()
    first += evaluator(constants)(inputs)
    first += [float(slots.get(name, 0.0)) for name in program.scalars]
    first += [float(leg.age), *(values[name] for name in settings)]
    noise = np.empty(0) if leg.noise is None else leg.noise.ravel()

    columns, length = _columns(program), len(leg.rates) + 1
    if compiled:
        flat = np.empty(length * sum(columns[-1]))
        taken = loop(flat, np.array(first), leg.rates, noise)
        parts = [flat[at * length :][: n * taken].reshape(taken, n) for at, n in columns]
    else:
        out: list[float] = []
        taken = loop(out, first, leg.rates.tolist(), noise.tolist(), measure)
        rows = np.frombuffer(struct.pack(f"{len(out)}d", *out)).reshape(taken, -1)
        parts = [rows[:, at : at + n].copy() for at, n in columns]
    narrow = 3 + len(program.arrays)  # scalar slots stay in float64, as they do in a step
    loss, grad, path, *arrays = (part.astype(leg.x.dtype, copy=False) for part in parts[:narrow])
    values_by_slot = [*arrays, *(part[:, 0] for part in parts[narrow:])]
    state = dict(zip(program.arrays + program.scalars, values_by_slot, strict=True))
    return Rows(path, loss[:, 0], grad, {name: state[name] for name in program.slots})
