"""A whole run as one generated loop of rule and surface.

Short runs execute it as plain Python, which needs no wait for a compiler. Long ones compile it,
and so do short ones that have been repeated for about as long as compiling takes.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.jit import jit
from nnopt._engine.program import Program, setting_values
from nnopt._engine.whole_step import first_values
from nnopt._experiments.noise import noise_rows
from nnopt._experiments.runs.planar import (
    box_values,
    carried,
    first_row,
    own_shapes,
    planar_step,
    widths,
)
from nnopt._experiments.trial import Checkpoint, Trial
from nnopt._expression.graph import Graph
from nnopt._expression.printers import NUMBA, NUMBA64, PYTHON, define, emit, evaluator, indent
from nnopt._problems.forms import Form, Pointwise, Traced

COMPILE_FROM = 20_000  # steps of one run
PAYS_FROM = 200_000  # steps of many short runs, through one loop

Walked = tuple[Array, Array, Array, dict[str, Array]]


def _assign(names: Any, values: Any) -> str:
    return f"{', '.join(names)} = {', '.join(values)}"


def _columns(program: Program) -> list[tuple[int, int]]:
    """The first column and the width of the loss, the gradient, the point and each slot."""
    sizes = [1, 2, 2, *widths(program), *[1] * len(program.scalars)]
    return list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))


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
    program: Program,
    surface: Graph | None,
    size: int,
    noisy: bool,
    boxed: bool,
    dtype: Any,
    compiled: bool,
) -> tuple[Callable[..., int], Graph, tuple[str, ...]]:
    """The loop, the graph of the surface's constants, and the names of the settings it takes.

    With no graph of the surface, the loop calls its last argument for the loss and gradient.
    """
    plain = dtype == np.float64 and not compiled  # every number is a Python float
    real = "{}" if plain else "real({})"
    (state, arrays), step = carried(program), planar_step(program, boxed, size, surface, noisy)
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


@dataclass
class _Usage:
    steps: int = 0  # taken in plain Python
    compiled: bool | None = None  # None until it has been tried


@functools.lru_cache(maxsize=512)
def _usage(*loop: Any) -> _Usage:
    return _Usage()


def _same_bits(one: Walked, other: Walked) -> bool:
    pairs = zip((*one[:3], *one[3].values()), (*other[:3], *other[3].values()), strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def walk(program: Program, surface: Form, trial: Trial, since: Checkpoint, rates: Array) -> Walked:
    """The points, losses, gradients and slots. They stop early at a loss that is not finite."""
    given = program, surface, trial, since, rates
    if not isinstance(surface, Traced) or trial.steps >= COMPILE_FROM:
        return _walk(*given, compiled=isinstance(surface, Traced))
    usage = _usage(program, surface.graph, bool(trial.noise), bool(trial.box), trial.dtype)
    found = _walk(*given, compiled=bool(usage.compiled))
    usage.steps += len(found[1])
    if usage.compiled is None and usage.steps >= PAYS_FROM:
        # A call must not change its result midway through a script, even by rounding.
        usage.compiled = _same_bits(found, _walk(*given, compiled=True))
    return found


def _walk(
    program: Program, surface: Form, trial: Trial, since: Checkpoint, rates: Array, compiled: bool
) -> Walked:
    graph, inputs = surface if isinstance(surface, Traced) else (None, {})
    opt, dtype, size = trial.optimizer, trial.dtype, len(since.x)
    real = float if dtype == np.float64 else dtype.type

    def measure(x: float, y: float) -> Any:
        assert isinstance(surface, Pointwise)
        return map(real, surface.both(float(x), float(y)))

    loop, constants, settings = _loop(
        program, graph, size, bool(trial.noise), bool(trial.box), dtype, compiled
    )
    x = since.afresh().x
    slots = {
        **first_values(opt, x.reshape(size if program.shape is None else program.shape).copy()),
        **since.slots,
    }
    values = {**inputs, **setting_values(opt), **box_values(trial.box)}
    first, count = first_row(program, x, slots), carried(program)[1]
    first[count:count] = evaluator(constants)(inputs)
    first += [float(since.age), *(values[name] for name in settings)]
    noise = noise_rows(trial.noise, trial.seed, since.step, trial.steps)
    noise = np.empty(0) if noise is None else noise.ravel()

    columns, length = _columns(program), len(rates) + 1
    if compiled:
        flat = np.empty(length * sum(columns[-1]))
        taken = loop(flat, np.array(first), rates, noise)
        parts = [flat[at * length :][: n * taken].reshape(taken, n) for at, n in columns]
    else:
        out: list[float] = []
        taken = loop(out, first, rates.tolist(), noise.tolist(), measure)
        rows = np.frombuffer(struct.pack(f"{len(out)}d", *out)).reshape(taken, -1)
        parts = [rows[:, at : at + n].copy() for at, n in columns]
    loss, grad, path = (part[:, :size].astype(dtype, copy=False) for part in parts[:3])
    state, shapes = (
        dict(zip(program.arrays + program.scalars, parts[3:], strict=True)),
        own_shapes(program),
    )
    for name, part in state.items():
        if name in program.scalars:  # they stay in float64, as they do in a step
            state[name] = part[:, 0]
        else:
            part = part.reshape(taken, *shapes[name]) if name in shapes else part[:, :size]
            state[name] = part.astype(dtype, copy=False)
    return path, loss[:, 0], grad, {name: state[name] for name in program.slots}
