"""Take a run's steps by the fastest way open, and give every way the same end at divergence."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array, Box
from nnopt._base.errors import LimitError
from nnopt._base.memory import require_memory
from nnopt._engine.compiling import is_ours
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.state import Slots
from nnopt._engine.tracing import surroundings_of
from nnopt._experiments.runs import fused, stepwise
from nnopt._experiments.runs.leg import Leg, Rows, scheduled_rates
from nnopt._experiments.runs.noise import noise_rows
from nnopt._experiments.surfaces.forms import Form, Pointwise
from nnopt._experiments.surfaces.surface import Surface
from nnopt._expression.surroundings import Surroundings


class Course(NamedTuple):
    """What all entrants of a race meet alike."""

    surface: Surface
    noise: float
    seed: int
    box: Box | None


class Recording(NamedTuple):
    """The numbers of a run."""

    path: Array
    loss: Array
    grad: Array
    lr: Array
    state: Mapping[str, Array]
    diverged_at: int | None


def checked_steps(steps: Any) -> int:
    """A number of steps to record."""
    count = checks.whole("steps", steps)
    if count > checks.MAX_STEPS:
        raise LimitError(f"steps is {count:,}; a run records at most {checks.MAX_STEPS:,}.")
    return count


def checked_box(box: Any, surface: Surface) -> Box | None:
    """None for no box, and the surface's domain for True."""
    if box is None or box is False:
        return None
    return surface.domain if box is True else checks.box("box", box)


def _size(optimizer: Optimizer, steps: int) -> int:
    """The bytes that a run keeps. While it is made, it needs as many again."""
    return 8 * steps * (6 + 2 * len(optimizer._slots))


def require_room(optimizers: Collection[Optimizer], steps: int) -> None:
    """Refuse a race that would not fit the memory."""
    sizes = [_size(optimizer, steps) for optimizer in optimizers]
    need = sum(sizes) + max(sizes, default=0)
    require_memory(need, f"A race of {len(sizes)} runs of {steps:,} steps")


def run_state(slots: Mapping[str, Array]) -> Slots:
    """A run's slots by name."""
    return Slots(slots, "This optimizer keeps none.")


def _first_bad_row(rows: Rows) -> int | None:
    parts = (rows.path, rows.loss, rows.grad, *rows.state.values())
    finite = [np.isfinite(part) for part in parts]
    return min((int(p.argmin()) // (p.size // len(p)) for p in finite if not p.all()), default=None)


def _padded(rows: Array, kept: int, length: int) -> Array:
    if kept == length:
        return rows
    full = np.empty((length, *rows.shape[1:]), rows.dtype)
    full[:kept], full[kept:] = rows[:kept], np.nan
    return full


def program_on(form: Form, optimizer: Optimizer) -> Program | None:
    """The rule's program, unless it has none, or the loss may change a value that it has frozen."""
    program = optimizer._program()
    if not isinstance(program, Program):
        return None
    if isinstance(form, Pointwise) and not is_ours(optimizer):
        shared = surroundings_of(optimizer).places & Surroundings(*form[:2]).places
        return None if shared else program
    return program


def record(
    course: Course,
    optimizer: Optimizer,
    x: Array,
    end: int,
    first: int = 0,
    age: int = 0,
    slots: Mapping[str, Any] | None = None,
) -> Recording:
    """The steps from `first` to `end`, for an optimizer with `age` steps and `slots` behind it."""
    require_memory(2 * _size(optimizer, end), f"A run of {end:,} steps")
    steps = end - first
    rates = scheduled_rates(optimizer, age, steps)
    noise = noise_rows(course.noise, course.seed, first, end)
    leg = Leg(optimizer.replace(), x, slots or {}, age, rates, noise, course.box)
    form = course.surface._form()
    program = program_on(form, leg.optimizer)
    with np.errstate(all="ignore"):
        if program:
            rows = fused.walk(program, form, leg, long=end >= fused.COMPILE_FROM)
        else:
            rows = stepwise.walk(form, leg)
    bad = _first_bad_row(rows)
    kept = 1 + (steps if bad is None else bad)
    path, loss, grad = (_padded(part, kept, steps + 1) for part in rows[:3])
    state = {name: _padded(part, kept, steps + 1) for name, part in rows.state.items()}
    return Recording(path, loss, grad, _padded(rates, kept - 1, steps), run_state(state), bad)


def joined(earlier: Recording, later: Recording, at: int) -> Recording:
    """The first `at` rows of one, then all of the other. A slot is NaN before it exists."""

    def join(old: Array | None, new: Array) -> Array:
        if old is None or old.shape[1:] != new.shape[1:]:
            old = np.full((at, *new.shape[1:]), np.nan, new.dtype)
        return np.concatenate([old[:at], new])

    path, loss, grad, lr = map(join, earlier[:4], later[:4])
    state = {name: join(earlier.state.get(name), rows) for name, rows in later.state.items()}
    diverged_at = None if later.diverged_at is None else at + later.diverged_at
    return Recording(path, loss, grad, lr, run_state(state), diverged_at)
