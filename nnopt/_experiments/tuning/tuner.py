"""The tuner: sweep over some configurations, and choose the best by a score.

`tune`, `tournament`, `rate_for` and `target_for` differ only in what they ask of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.sweeps.grid import SEED, START, Axis, cell, length, place
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.study_file import Order
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial


class Tuning(NamedTuple):
    """One optimizer on one problem: every configuration, on every seed, from every start."""

    trial: Trial
    configurations: Axis  # if it is empty, there is one: the optimizer as it is
    seeds: tuple[int, ...]
    starts: Axis  # each may come with hyperparameters of its own
    wanted: OutcomeSpec

    def _order(self) -> Order:
        seeding = {} if self.seeds == (self.trial.seed,) else {SEED: np.array(self.seeds)}
        axes = [axis for axis in (self.configurations, seeding, self.starts) if axis]
        return self.trial, axes, self.wanted

    def one(self, configuration: int, start: int = 0) -> Trial:
        """One of its runs, on the first seed."""
        values = place(self.configurations, configuration) | place(self.starts, start)
        return cell(self.trial, values | {SEED: self.seeds[0]})


class Tried(NamedTuple):
    """A tuning's results. Arrays are laid out as (configurations, seeds, starts, ...)."""

    tuning: Tuning
    losses: Array  # or the first metric, at each of the marked steps
    evaluations: Array
    extras: Array  # the other metrics, at the end
    points: Array

    def scores(self, goal: Goal, start: int = 0) -> Array:
        """Each configuration's median at the end. Lower is better, and divergence is inf."""
        return medians(goal.badness(self.losses[:, :, start, -1]))

    def costs(self, goal: Goal, start: int = 0) -> Array:
        """For each configuration and seed, the evaluations until the goal's target."""
        return goal.cost(self.losses[:, :, start], self.evaluations[:, :, start])

    def best(self, goal: Goal, start: int = 0) -> int:
        """The configuration with the best score, of those that reach any target soonest."""
        scores = self.scores(goal, start)
        if goal.target is not None:
            costs = medians(self.costs(goal, start))
            finite = np.minimum(scores, np.finfo(scores.dtype).max)
            scores = np.where(costs == costs.min(), finite, np.inf)
        return int(best_first(scores)[0])


def try_all(study: Study, tunings: Sequence[Tuning], label: str = "") -> list[Tried]:
    """Take all their runs, under one progress bar."""
    found = []
    outcomes = study.carry_out([tuning._order() for tuning in tunings], label)
    for tuning, outcome in zip(tunings, outcomes, strict=True):
        count = length(tuning.configurations) if tuning.configurations else 1
        shape = count, len(tuning.seeds), length(tuning.starts)
        parts = outcome.losses, outcome.evaluations, outcome.extras, outcome.points
        found.append(Tried(tuning, *(part.reshape(*shape, *part.shape[1:]) for part in parts)))
    return found


def own_start(trial: Trial) -> Axis:
    """The trial's start. It is left empty if the problem draws one for each seed."""
    start = trial._replace(dtype=np.dtype(float)).beginning().x
    is_drawn = trial.problem._draw and trial.start is None
    return {START: start[None, :0] if is_drawn else start[None]}


def best_first(scores: Array) -> Array:
    """The configurations in order of score. Of several equal bests, the middle one leads."""
    scores = np.where(np.isnan(scores), np.inf, scores)
    order = np.argsort(scores, kind="stable")
    if np.isfinite(scores[order[0]]):
        middle = (int((scores == scores[order[0]]).sum()) - 1) // 2
        order[[0, middle]] = order[[middle, 0]]
    return order


def medians(values: Array) -> Array:
    """Over the seeds, which lie along the second axis."""
    with np.errstate(all="ignore"):
        return np.asarray(np.median(values, axis=1))
