"""Cut a grid of runs into tasks, each of which one loop can serve.

How a cell is computed depends on the grid alone, never on who works on the tasks.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.choose import Load, name_for
from nnopt._devices.jit import can_compile
from nnopt._engine.constructors import derives_from_settings
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values
from nnopt._engine.tracing import is_ours
from nnopt._experiments.compiled.first_state import first_state
from nnopt._experiments.compiled.loop import HEALTH, TRACKED, lane_loop, loop_body
from nnopt._experiments.compiled.planar import box_values, program_on
from nnopt._experiments.sweeps.batch_steppers import batch_rules, parts_and_values
from nnopt._experiments.sweeps.eager import Batched, OneByOne
from nnopt._experiments.sweeps.grid import NOISE, SEED, START, Axis, cell, length, place
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.tasks import SideBySide, Task, lanes_class
from nnopt._experiments.trial import Trial
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator
from nnopt._problems.forms import Traced
from nnopt._problems.ready_made import batch_width, can_use_gpu

COMPILE_FROM = 4_000_000  # steps, over all runs
NUMPY_FROM = 24  # runs; fewer go faster on plain floats
_IDLE_RUNS = 200  # a step on NumPy costs about as much as this many runs before it does any work
_APART_FROM = 1024  # runs for each value of a setting
_STACK_COMPILES_FROM = 30_000_000  # parameters × steps, over all runs
_LANE_STEP = 50  # operations, for a step on a surface


class _Method(NamedTuple):
    back_end: str
    stacks: bool = False


def _is_input(axis: Axis, opt: Optimizer) -> bool:
    """Whether one loop serves all its values. An `__init__` may derive anything from them."""
    members = opt._members()
    plain = not any(derives_from_settings(type(member)) for member in members)
    return all(name.startswith(":") or (plain and name in opt._floats) for name in axis)


def _method(trial: Trial, axes: Sequence[Axis], device: Any) -> _Method:
    problem, steps = trial.problem, trial.steps
    if not problem._fused_form():
        if not batch_width(problem):
            return _Method("numpy")
        runs = math.prod(map(length, axes))
        load = Load.of_networks(problem.size, problem._batches.size, steps, trial.dtype, runs)
        name = name_for(device, load) if can_use_gpu(problem) else "cpu"
        big = runs * problem.size * steps >= _STACK_COMPILES_FROM
        return _Method(_back_end(name, big), stacks=True)
    alike = math.prod(length(axis) for axis in axes if _is_input(axis, trial.optimizer))
    big = (alike + _IDLE_RUNS) * steps >= COMPILE_FROM
    name = name_for(device, Load(alike * steps * _LANE_STEP, 0, alike, trial.dtype))
    return _Method(_back_end(name, big))


def _back_end(device: str, is_worth_compiling: bool) -> str:
    if device != "cpu":
        return device
    return "numba" if is_worth_compiling and can_compile() else "numpy"


def _side_by_side(trial: Trial, axes: Sequence[Axis], how: _Method) -> list[bool]:
    """For each axis, whether its places become lanes, or are taken one after the other."""
    if how.stacks:  # they are sorted into stacks later
        return [True] * len(axes)
    inputs = [_is_input(axis, trial.optimizer) for axis in axes]
    cheap = [
        ok and axis.keys() <= {"lr", START, SEED, NOISE}
        for ok, axis in zip(inputs, axes, strict=True)
    ]
    # A setting that differs from lane to lane may cost each of them a power at every step.
    many = math.prod(length(axis) for ok, axis in zip(cheap, axes, strict=True) if ok)
    return cheap if how.back_end == "numba" and many >= _APART_FROM else inputs


def _lanes_task(
    trial: Trial, program: Program, form: Traced, values: Axis, wanted: OutcomeSpec, how: _Method
) -> SideBySide:
    opt = trial.optimizer
    settings = {name: each for name, each in values.items() if name in opt._floats}
    swept = {opt._floats[name]: each for name, each in settings.items()}
    if NOISE in values:
        swept["noise"] = values[NOISE]
    noisy = bool(trial.noise) or NOISE in values
    body = loop_body(
        program,
        form.graph,
        HEALTH if wanted.target is None else HEALTH + TRACKED,
        size=trial.problem.size,
        boxed=trial.box is not None,
        scheduled=opt.schedule is not None,
        noisy=noisy,
    )
    loop = lane_loop(body, tuple(swept), noisy and SEED in values)
    fixed = {**form.values, **setting_values(opt), **box_values(trial.box)}
    fixed |= {"noise": trial.noise, "target": wanted.target or 0.0}
    with np.errstate(over="ignore"):
        first, scalars = first_state(opt, program, settings, values[START].astype(trial.dtype))
    wide = np.vstack([scalars, *swept.values()])
    seeds = values[SEED] if SEED in values else np.full(length(values), trial.seed, np.int64)
    return SideBySide(
        loop, how.back_end, wanted, fixed, opt.schedule, program.calls, first, wide, seeds
    )


def _same_branch(guards: Graph, opt: Optimizer, values: Mapping[str, Array]) -> Any:
    """The runs whose settings take the same branches of the rule as `opt`'s."""
    inputs: dict[str, Any] = {key: np.float64(v) for key, v in setting_values(opt).items()}
    inputs |= {key: values[name] for name, key in opt._floats.items() if name in values}
    fits = True
    with np.errstate(all="ignore"):
        for holds in evaluator(guards, np.float64)(inputs):
            fits = fits & holds
    return fits


def _like_the_first(opt: Optimizer, values: Axis, branches: Iterable[Any]) -> Array:
    """The runs that one loop can take with the first, whose optimizer is `opt`."""
    fits = np.ones(len(values[START]), bool)
    for name in (name for name in values if not _is_input({name: values[name]}, opt)):
        fits &= values[name] == values[name][0]
    for same in branches:
        fits &= same
    fits[0] = True
    return fits


def _first_task(
    trial: Trial, values: Axis, wanted: OutcomeSpec, how: _Method
) -> tuple[Array, Task]:
    """The task of the first run, and which of the runs it takes."""
    leader = cell(trial, place(values, 0)).fitted()
    problem, opt = leader.problem, leader.optimizer

    def chosen(fits: Array) -> Axis:
        return values if fits.all() else {name: each[fits] for name, each in values.items()}

    if how.stacks and (rules := batch_rules(opt, problem._layout)):
        parts = zip(parts_and_values(opt, problem._layout, values), rules, strict=True)
        branches = (_same_branch(r.guards, p.optimizer, own) for (p, own), r in parts if r)
        fits = _like_the_first(opt, values, branches)
        stays_on_cpu = None in rules and how.back_end != "numpy"
        back_end = "numba" if stays_on_cpu else how.back_end
        return fits, Batched(leader, wanted, chosen(fits), rules, back_end)
    form = problem._fused_form() if values[START].shape[-1] else None
    program = program_on(problem, opt, trial.dtype, trial.box)
    if not (program and form):
        alone = not (program or is_ours(opt))
        return np.ones(len(values[START]), bool), OneByOne(trial, wanted, values, alone)
    fits = _like_the_first(opt, values, [_same_branch(program.guards, opt, values)])
    if how.back_end == "numpy" and fits.sum() < NUMPY_FROM:
        return fits, OneByOne(trial, wanted, chosen(fits))
    return fits, _lanes_task(leader, program, form, chosen(fits), wanted, how)


def _by_branch(
    trial: Trial, cells: Array, values: Axis, wanted: OutcomeSpec, how: _Method
) -> Iterator[tuple[Array, Task]]:
    while len(cells):
        fits, task = _first_task(trial, values, wanted, how)
        yield cells[fits], task
        cells, values = cells[~fits], {name: each[~fits] for name, each in values.items()}


def plan(
    trial: Trial, axes: Sequence[Axis], wanted: OutcomeSpec, device: Any
) -> Iterator[tuple[Array, Task]]:
    """Each task, with the flat indices of its cells. The last axis holds the starts."""
    how = _method(trial, axes, device)
    lengths = [length(axis) for axis in axes]
    strides = [math.prod(lengths[i + 1 :]) for i in range(len(axes))]
    # The starts always lie side by side, even if each comes with a schedule of its own.
    inner = [i for i, lanes in enumerate([*_side_by_side(trial, axes, how)[:-1], True]) if lanes]
    outer = [i for i in range(len(axes)) if i not in inner]
    shape, most = [lengths[i] for i in inner], lanes_class(how.back_end).most
    most = min(most, max(1, (1 << 24) // max(1, axes[-1][START].shape[-1])))  # each has its start
    for where in np.ndindex(*(lengths[i] for i in outer)):
        places = list(zip(outer, where, strict=True))
        group = cell(trial, {k: v for i, j in places for k, v in place(axes[i], j).items()})
        for low in range(0, math.prod(shape), most):
            indices = np.unravel_index(np.arange(low, min(low + most, math.prod(shape))), shape)
            lanes = list(zip(inner, indices, strict=True))
            cells = np.asarray(sum(strides[i] * index for i, index in [*places, *lanes]))
            values = {
                name: each.take(index, axis=0)
                for i, index in lanes
                for name, each in axes[i].items()
            }
            yield from _by_branch(group, cells, values, wanted, how)
