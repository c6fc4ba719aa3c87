"""A run taken one `step` at a time, for a rule that can't be traced."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.cpu import CPU
from nnopt._engine import stepping
from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import Program
from nnopt._engine.state import LeafState
from nnopt._engine.tracing import own_attributes
from nnopt._experiments.runs.guest import Guest, Measure, Walker
from nnopt._experiments.runs.leg import Leg, Rows
from nnopt._experiments.runs.noise import noise_rows
from nnopt._experiments.surfaces.forms import Form

if TYPE_CHECKING:
    from nnopt._experiments.runs.run import Run

_ON_SELF = "on self"  # among the carried slots: what the rule keeps in attributes


class _OwnWalker:
    """Steps one point with an optimizer's own `update`, and shows its slots."""

    def __init__(self, leg: Leg) -> None:
        self.optimizer = opt = leg.optimizer
        slots = dict(leg.slots)
        first_settings, kept = slots.pop(_ON_SELF, ({}, {}))
        changed = {n for n, value in first_settings.items() if getattr(opt, n) != value}
        vars(opt).update({n: value for n, value in kept.items() if n not in changed})
        program = opt._program()
        self.shown = program.slots if isinstance(program, Program) else opt._slots
        state = LeafState(leg.x.shape, leg.x.dtype, leg.age, slots)
        first = stepping.starting_slots(opt, state, leg.x, CPU)
        state.slots = dict(zip(opt._slots, first, strict=True))
        opt._memory.leaves[()], opt._memory.outline = state, True
        opt._memory.steps = opt._memory.epochs = leg.age
        vars(opt)["check_finite"] = False  # a run checks for itself

    def slots(self) -> dict[str, Any]:
        slots = self.optimizer._memory.leaves[()].slots
        return {name: slots[name] for name in self.shown}

    def step(self, x: Array, g: Array, measure: Measure) -> None:
        stepping.step(self.optimizer, x, g, fuse=False)
        self.optimizer.next_epoch()


def _walker(leg: Leg) -> Walker:
    return leg.optimizer._walker(leg) if isinstance(leg.optimizer, Guest) else _OwnWalker(leg)


def _stacked(values: list[Any]) -> Array:
    """The rows of one slot. It may start as a scalar, or as zeros like x, and then find a shape."""
    shape = np.shape(values[-1])
    first = np.asarray(values[0])
    if first.shape != shape and first.ndim:
        values = [np.full(shape, 0.0 if not first.any() else np.nan), *values[1:]]
    rows: Array = np.array([np.broadcast_to(value, shape) for value in values])
    return rows.astype(np.result_type(values[-1], 0.0), copy=False)


def carried_slots(run: "Run", at: int) -> dict[str, Any]:
    """The slots with which a fork at step `at` goes on.

    A user's rule that can't be traced, or another library's, may keep more than the rows show, so
    its steps are taken again. The latter's one slot is the walker that took them.
    """
    stretches = [(run, at)]
    while _is_replayed(run) and run._parent and (run.forked_at or 0) > run._born:
        run, at = run._parent, run.forked_at or 0
        stretches.append((run, at))
    slots: dict[str, Any] = {}
    for run, at in reversed(stretches):
        slots = _slots_at(run, at, slots)
    return slots


def _is_replayed(run: "Run") -> bool:
    opt = run.optimizer
    return not (is_built_in(type(opt)) or isinstance(opt.replace()._program(), Program))


def _slots_at(run: "Run", at: int, slots: dict[str, Any]) -> dict[str, Any]:
    """Those at step `at`, from those with which the run's own steps began."""
    opt, shown = run.optimizer, {name: rows[at] for name, rows in run.state.items()}
    if not _is_replayed(run):
        return shown
    first = run.forked_at or 0
    rates, noise = run.lr[first:at], noise_rows(run.noise, run.seed, first, at)
    age = first - run._born
    leg = Leg(opt.replace(), run.path[first], slots, age, rates, noise, run.box)
    walker = _walker(leg)
    with np.errstate(all="ignore"):
        _steps(walker, run.surface._form(), leg)
    if isinstance(opt, Guest):
        return {"walker": walker}
    fresh, stepped = opt.replace(), leg.optimizer
    kept = {  # a value that the steps left alone may rest on a setting that the fork changes
        name: value
        for name, value in (stepped.settings | own_attributes(stepped)).items()
        if value is not getattr(fresh, name, None)
        and not (np.isscalar(value) and np.all(value == getattr(fresh, name, None)))
    }
    return shown | {_ON_SELF: ({n: v for n, v in opt.settings.items() if n in kept}, kept)}


def walk(surface: Form, leg: Leg) -> Rows:
    """Take the steps of `leg`."""
    return _steps(_walker(leg), surface, leg)


def _steps(walker: Walker, surface: Form, leg: Leg) -> Rows:
    x, steps, k = leg.x.copy(), len(leg.rates), 0
    path, grad = np.empty((2, steps + 1, 2), x.dtype)
    loss = np.empty(steps + 1, x.dtype)
    slots = []

    def exact(point: Array) -> tuple[Any, Array]:
        u, v = np.array(point[0], float), np.array(point[1], float)
        return surface.derivative(0, u, v)[0], surface.derivative(1, u, v).astype(x.dtype)

    def noisy(g: Array) -> Array:
        return g if leg.noise is None else g + leg.noise[k].astype(x.dtype)

    def measure(point: Array) -> tuple[Any, Array]:
        value, g = exact(point)
        return value, noisy(g)

    for k in range(steps + 1):
        path[k], (loss[k], grad[k]) = x, exact(x)
        slots.append(walker.slots())
        if k == steps or not np.isfinite([*x, loss[k], *grad[k]]).all():
            break
        walker.step(x, noisy(grad[k].copy()), measure)
        if leg.box:
            np.clip(x, *np.transpose(leg.box).astype(x.dtype), out=x)
    state = {name: _stacked([row.get(name, 0.0) for row in slots]) for name in slots[-1]}
    return Rows(path[: k + 1], loss[: k + 1], grad[: k + 1], state)
