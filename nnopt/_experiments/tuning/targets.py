"""A loss to aim for that no entrant sets: one that two tuned baselines reach with time to spare."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.rules import Adam, Momentum
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.sweeps.grid import Axis, length
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.tuner import Tried, Tuning, own_start, try_all
from nnopt._problems.plane import lowest_loss
from nnopt._problems.problem import Problem

_RATES = np.logspace(-8, 1, 28)
_SHARE = 0.75  # of the steps, as in AlgoPerf
_SEEDS = (1000, 1001, 1002)  # far from those that entrants are tuned and reported on
TEXT = (
    "A target is the loss that both Momentum and Adam, each at the best of 28 constant rates, "
    "have after three quarters of the steps."
)


def _marks(horizons: Sequence[int]) -> list[int]:
    return [int(_SHARE * steps) for steps in horizons]


def baselines(trial: Trial, starts: Axis, horizons: Sequence[int]) -> list[Tuning]:
    """What must be tried to set the targets."""
    seeds = _SEEDS if trial.noise or trial.problem._is_seeded else _SEEDS[:1]
    wanted = OutcomeSpec(tuple(sorted({*_marks(horizons)})))
    trial = trial._replace(steps=wanted.marks[-1], seed=0)
    return [
        Tuning(trial._replace(optimizer=cls()), {"lr": _RATES}, seeds, starts, wanted)
        for cls in (Momentum, Adam)
    ]


def targets_from(results: Sequence[Tried], horizons: Sequence[int], tolerance: float) -> Array:
    """For each start and horizon. None is nearer than `tolerance` to the lowest known loss."""
    tuning, marks = results[0].tuning, _marks(horizons)
    found = np.empty((length(tuning.starts), len(marks)))
    for start, horizon in np.ndindex(found.shape):
        reached = [tried.scores(Goal(), start, marks[horizon]).min() for tried in results]
        # A baseline that diverges at every learning rate has no say.
        found[start, horizon] = max(filter(np.isfinite, reached), default=np.inf)
    floor = lowest_loss(tuning.trial.problem)
    return found if floor is None else np.maximum(found, floor + tolerance)


def own_target(problem: Problem, steps: Any) -> float:
    """From its own start."""
    trial = Trial.of(problem._frozen(), None, None, steps, 0, 0, None, np.float64)

    def work() -> float:
        tunings = baselines(trial, own_start(trial), [trial.steps])
        results = try_all(Study("auto", None, True), tunings, "target")
        return float(targets_from(results, [trial.steps], 1e-8)[0, 0])

    found: float = problem._remembered(("target", trial.steps), work)
    return found
