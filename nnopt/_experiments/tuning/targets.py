"""A loss to aim for that no entrant sets: one that two tuned baselines reach with time to spare."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.rules import Adam, Momentum
from nnopt._experiments.sweeps.grid import SEED, START
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec
from nnopt._experiments.sweeps.study_file import Order
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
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


def target_orders(trial: Trial, starts: Array, horizons: Sequence[int]) -> list[Order]:
    """The baselines' sweeps."""
    seeds = _SEEDS if trial.noise or trial.problem._is_seeded else _SEEDS[:1]
    marks = tuple(sorted({*_marks(horizons)}))
    axes = [{"lr": _RATES}, {SEED: np.array(seeds)}, {START: starts}]
    return [
        (trial._replace(optimizer=cls(), steps=marks[-1], seed=0), axes, OutcomeSpec(marks))
        for cls in (Momentum, Adam)
    ]


def targets_from(
    orders: Sequence[Order], outcomes: Sequence[Outcome], horizons: Sequence[int], tolerance: float
) -> Array:
    """For each start and horizon. None is nearer than `tolerance` to the lowest known loss."""
    trial, (_, seeds, starts), wanted = orders[0]
    shape = len(_RATES), len(seeds[SEED]), len(starts[START]), len(wanted.marks)
    losses = np.array([outcome.losses.reshape(shape) for outcome in outcomes], float)
    tuned = np.median(np.where(np.isnan(losses), np.inf, losses), axis=2).min(axis=1)
    found = np.where(np.isinf(tuned), tuned.min(axis=0), tuned).max(axis=0)  # one may never hold
    floor = lowest_loss(trial.problem)
    found = found if floor is None else np.maximum(found, floor + tolerance)
    return np.take(found, np.searchsorted(wanted.marks, _marks(horizons)), axis=1)


def own_target(problem: Problem, steps: Any) -> float:
    """From its own start."""
    trial = Trial.of(problem._frozen(), None, None, steps, 0, 0, None, np.float64)

    def work() -> float:
        orders = target_orders(
            trial,
            np.empty((1, 0)) if problem._draw else problem._start_for()[None],
            [trial.steps],
        )
        outcomes = Study("auto", None, True).carry_out(orders, "target")
        return float(targets_from(orders, outcomes, [trial.steps], 1e-8)[0, 0])

    found: float = problem._remembered(("target", trial.steps), work)
    return found
