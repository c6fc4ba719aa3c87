"""One run's terms, checked once: the problem, the optimizer, and all that entrants meet alike."""

import numbers
import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, LimitError
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.noise import MAX_SEED
from nnopt._problems.plane import plane_of
from nnopt._problems.problem import Problem

if TYPE_CHECKING:
    from nnopt._experiments.steppers import Stepper

Bounds = tuple[tuple[float, float], ...]
"""The low and high end for each variable, or one pair for them all."""


def checked_steps(steps: Any) -> int:
    """A number of steps to record."""
    count = checks.whole("steps", steps)
    if count > checks.MAX_STEPS:
        raise LimitError(f"steps is {count:,}; a run records at most {checks.MAX_STEPS:,}.")
    return count


def checked_box(box: Any, problem: Problem) -> Bounds | None:
    """None for no box, and the domain of its picture for True."""
    if box is None or box is False:
        return None
    if box is True and (plane := plane_of(problem)):
        return plane.domain[: problem.size]
    is_pair = isinstance(box, tuple | list) and all(isinstance(end, numbers.Real) for end in box)
    if problem.size == 2 and not (is_pair and problem is not plane_of(problem)):
        return checks.box("box", box)
    sides = [box] * (1 + (problem.size == 2)) if is_pair else box
    if not hasattr(sides, "__len__") or len(sides) not in (1, problem.size):
        raise InputError("box must be (low, high), or such a pair for each variable.")
    return tuple(checks.box("box", (side, (0, 1)))[0] for side in sides)


def require_inside(points: Array, box: Bounds | None) -> None:
    """Refuse a start outside the box. The variables lie along the last axis."""
    if box:
        low, high = np.transpose(box)
        outside = points[((points < low) | (points > high)).any(axis=-1)]
        if len(outside):
            start, walls = reprlib.repr(tuple(outside[0].tolist())), reprlib.repr(box)
            raise InputError(f"The start {start} lies outside the box {walls}.")


class Trial(NamedTuple):
    """With no `start`, it is the problem's own for the seed."""

    problem: Problem
    optimizer: Optimizer
    steps: int
    noise: float
    seed: int
    box: Bounds | None
    dtype: np.dtype[Any]
    start: Array | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        optimizer: Any,
        start: Any,
        steps: Any,
        noise: Any,
        seed: Any,
        box: Any,
        dtype: Any,
    ) -> "Trial":
        """From a user's arguments. Parameters in float32 stay so."""
        dtype = min(checks.float_dtype(dtype), problem._layout.dtype)
        noise, seed = checks.number("noise", noise, 0), checks.whole("seed", seed, 0, MAX_SEED)
        x, steps = None if start is None else problem._vector(start), checked_steps(steps)
        return cls(problem, optimizer, steps, noise, seed, checked_box(box, problem), dtype, x)

    def fitted(self) -> "Trial":
        """With its schedules counting steps, and not fractions of the run."""
        return self._replace(optimizer=self.optimizer._for_run(self.steps))

    def beginning(self) -> "Checkpoint":
        """Before the first step."""
        x = self.problem._start_for(self.seed) if self.start is None else self.start
        require_inside(x[None], self.box)
        with np.errstate(over="ignore"):
            return Checkpoint(0, x.astype(self.dtype))

    def rates(self, since: "Checkpoint") -> Array:
        """The rate of each step that is left. With no batches to draw, a step is also an epoch."""
        opt, count, per_epoch = (
            self.optimizer,
            self.steps - since.step,
            self.problem._batches.per_epoch,
        )
        if opt.schedule is None:
            return np.full(count, opt.lr)
        ages = range(since.age, since.age + count)
        return np.fromiter((opt._lr_after(n, n // per_epoch) for n in ages), float, count)


class Checkpoint(NamedTuple):
    """Where a run stands."""

    step: int
    x: Array  # flat
    age: int = 0  # the steps that the optimizer has behind it
    slots: Mapping[str, Any] = {}  # those that are not to start afresh
    stepper: "Stepper | None" = None  # the one that got here, which may hold more than the slots
    point: Array | None = None  # the one that is drawn, if that is not x
    loss: Any = None  # the one that got here, which may hold batch norm's statistics

    def afresh(self) -> "Checkpoint":
        """At the same place, with no state."""
        return Checkpoint(self.step, self.x if self.point is None else self.point, loss=self.loss)
