"""What is kept of each run of a sweep."""

from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array


class OutcomeSpec(NamedTuple):
    """What to keep of each run."""

    marks: tuple[int, ...]  # rising steps; the last is the end
    target: float | None = None  # the loss that counts as arrived, if the way there matters
    width: int = 0  # of the points to keep
    metrics: tuple[str, ...] = ("loss",)  # the first stands for the loss; the rest are for the end
    counts: bool = False  # whether to keep the evaluations


class Outcome(NamedTuple):
    """One row for each run."""

    points: Array  # (runs, marks, width)
    losses: Array  # (runs, marks)
    best_loss: Array
    arrived_at: Array
    diverged_at: Array
    evaluations: Array  # (runs, marks), or with no columns
    extras: Array  # (runs, further metrics)

    @classmethod
    def blank(cls, runs: int, wanted: OutcomeSpec, dtype: np.dtype[Any]) -> "Outcome":
        """Room for the results."""
        marks = len(wanted.marks)
        return cls(
            np.empty((runs, marks, wanted.width), dtype),
            np.empty((runs, marks), dtype),
            np.empty(runs, dtype),
            np.empty(runs, np.int32),
            np.empty(runs, np.int32),
            np.empty((runs, marks * wanted.counts)),
            np.empty((runs, len(wanted.metrics) - 1), dtype),
        )

    def put(self, rows: Array, part: "Outcome") -> None:
        """Fill in some rows, given in rising order."""
        unbroken = rows[-1] - rows[0] == len(rows) - 1
        for whole, values in zip(self, part, strict=True):
            whole[slice(rows[0], rows[-1] + 1) if unbroken else rows] = values

    def fill(
        self,
        wanted: OutcomeSpec,
        steps: Array,
        losses: Array,
        points: Array,
        lived: Array,
        evaluations: Array,
        extras: Array,
    ) -> None:
        """From the `losses` at some `steps`, and each run's count of points that were finite."""
        losses = np.where(steps < lived[:, None], losses, np.nan)
        self.losses[:] = losses[:, steps.searchsorted(wanted.marks)]
        self.points[:] = np.where(np.isnan(self.losses)[..., None], np.nan, points)
        self.best_loss[:] = np.fmin.reduce(losses, axis=1, initial=np.inf)
        there = losses <= (wanted.target or 0.0)
        self.arrived_at[:] = np.where(there.any(axis=1), steps[there.argmax(axis=1)], -1)
        self.diverged_at[:] = np.where(lived > wanted.marks[-1], -1, lived)
        self.evaluations[:] = evaluations if wanted.counts else 0
        self.extras[:] = np.where(self.diverged_at[:, None] < 0, extras, np.nan)
