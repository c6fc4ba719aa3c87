"""One optimizer on one surface, with everything recorded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array, Box, Point
from nnopt._base.errors import InputError
from nnopt._base.table import HasColumns
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.settings import MEANING
from nnopt._experiments.runs.entrants import as_optimizer
from nnopt._experiments.runs.noise import MAX_SEED, noise_rows
from nnopt._experiments.runs.recording import (
    Course,
    Recording,
    checked_box,
    checked_steps,
    joined,
    record,
)
from nnopt._experiments.runs.stepwise import carried_slots
from nnopt._experiments.runs.tidy import run_columns
from nnopt._experiments.surfaces.catalog import as_surface
from nnopt._experiments.surfaces.surface import Surface


@dataclass(eq=False, repr=False)
class Run(HasColumns):
    """What `nnopt.run` gives. `path`, `loss`, `grad` and each slot have steps + 1 rows.

    If a value stops being finite, `diverged_at` is that step, and all later rows are NaN.
    """

    optimizer: Optimizer
    """Unstepped. For a fork, the one that takes over."""
    label: str
    surface: Surface
    noise: float
    seed: int
    box: Box | None
    path: Array
    loss: Array
    grad: Array
    """The true gradient at each point."""
    lr: Array
    """The rate of each step."""
    state: Mapping[str, Array]
    diverged_at: int | None
    forked_at: int | None = None
    _parent: "Run | None" = None
    _born: int = 0  # the step at which the optimizer's state was fresh

    @property
    def steps(self) -> int:
        """How many steps were asked for."""
        return len(self.lr)

    @property
    def start(self) -> Point:
        """The first point."""
        return float(self.path[0, 0]), float(self.path[0, 1])

    @property
    def final_loss(self) -> float:
        """The last loss, or infinity if the run diverged."""
        return float(self.loss[-1]) if self.diverged_at is None else math.inf

    @property
    def noisy_grad(self) -> Array:
        """The gradient that the optimizer is given at each point."""
        noise = noise_rows(self.noise, self.seed, 0, self.steps + 1)
        return self.grad.copy() if noise is None else self.grad + noise.astype(self.grad.dtype)

    def fork(
        self,
        at: int,
        optimizer: Any = None,
        *,
        reset: bool = False,
        steps: int | None = None,
        label: str | None = None,
        **settings: Any,
    ) -> "Run":
        """Another future from step `at`: a whole run, `steps` long, that shares the rows so far.

        Keywords change settings. The state and the schedule's clock go on, unless `reset` is
        set or `optimizer` is of another class. The noise stays the same.
        """
        at = checks.whole("at", at, 0, self.steps)
        steps = checked_steps(self.steps if steps is None else steps)
        if steps < at:
            raise InputError(f"steps counts from the start, so it must be at least at={at}.")
        if self.diverged_at is not None and at >= self.diverged_at:
            raise InputError(f"The run diverged at step {self.diverged_at}. Fork it before that.")
        past = self
        while past._parent and past.forked_at and at < past.forked_at:
            past = past._parent
        old = past.optimizer
        new = as_optimizer(old if optimizer is None else optimizer, self.surface)
        new = new.replace(**settings)
        goes_on = not checks.flag("reset", reset) and type(new) is type(old)
        for name in MEANING:
            if goes_on and new.settings.get(name) != old.settings.get(name):
                raise InputError(f"With another {name} the state means something else: reset=True.")
        born = past._born if goes_on else at
        slots = carried_slots(past, at) if goes_on and at else {}
        course = Course(self.surface, self.noise, self.seed, self.box)
        later = record(course, new, past.path[at], steps, at, at - born, slots)
        same_slots = past.state if type(new) is type(old) else {}
        earlier = Recording(past.path, past.loss, past.grad, past.lr, same_slots, None)
        if label is None:
            label = f"{self.label if type(new) is type(old) else new.name} from step {at}"
        numbers = joined(earlier, later, at)._asdict()
        return Run(new, str(label), *course, **numbers, forked_at=at, _parent=past, _born=born)

    def columns(self) -> dict[str, Array]:
        """A tidy table with one row for each step, as `pandas.DataFrame` takes it.

        `lr` is the rate of the step that led to the row.
        """
        return run_columns(self)

    def _outcome(self) -> str:
        if self.diverged_at is None:
            return f"loss {self.final_loss:.4g} after {self.steps} steps"
        return f"diverged at step {self.diverged_at}"

    def __repr__(self) -> str:
        return f"<Run of {self.label} on {self.surface.name}: {self._outcome()}>"


def run(
    surface: Any,
    optimizer: Any,
    start: Any = None,
    steps: int = 500,
    *,
    noise: float = 0.0,
    seed: int = 0,
    dtype: Any = np.float64,
    box: Box | bool | None = None,
    label: str | None = None,
) -> Run:
    """Record a fresh copy of `optimizer` on `surface`: a Surface, name, formula or function.

    `noise` is the standard deviation of normal noise on each component of the gradient. `box`
    keeps the path inside ((x low, x high), (y low, y high)), or inside the domain if True.

    >>> from nnopt import SGD
    >>> run("(x² + y²)/2", SGD(0.5), start=(1, 1), steps=2).path
    array([[1.  , 1.  ],
           [0.5 , 0.5 ],
           [0.25, 0.25]])
    """
    surface = as_surface(surface)._now()
    start = surface.start if start is None else checks.point("start", start)
    steps, dtype = checked_steps(steps), checks.float_dtype(dtype)
    noise, seed = checks.number("noise", noise, 0), checks.whole("seed", seed, 0, MAX_SEED)
    walls = checked_box(box, surface)
    if walls and not all(low <= u <= high for u, (low, high) in zip(start, walls, strict=True)):
        raise InputError(f"The start {start} lies outside the box {walls}.")
    optimizer = as_optimizer(optimizer, surface)
    course = Course(surface, noise, seed, walls)
    with np.errstate(over="ignore"):
        x = np.array(start, dtype)
    label = optimizer.name if label is None else str(label)
    return Run(optimizer, label, *course, **record(course, optimizer, x, steps)._asdict())
