"""Pick a rate for a first picture: a calm path that stays in view and arrives in good time.

This is no tuning. For a fair comparison there is `nnopt.tune`.
"""

import math
from typing import Any

import numpy as np

from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.entrants import as_optimizer
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.sweeps.eager import ends_of_one
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.trial import Trial
from nnopt._problems.losses import Differenced
from nnopt._problems.plane import plane_of
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.minima import is_on_edge
from nnopt._problems.surfaces.surface import Surface

STEPS = 500
_GLANCE = 100  # steps, where each is dear
_IN_GOOD_TIME = 0.4 * STEPS
_NEAR_ONE = (1.0, 0.7, 0.5, 0.3, 0.2, 0.1)
_FINE = (1, 1.5, 2, 3, 5, 7)


def _badness(trial: Run, minima: Any) -> tuple[float, ...]:
    """Lower is better."""
    low, high = np.transpose(trial.surface.domain)
    span = math.dist(low, high)
    if trial.diverged_at is not None:
        return 3, trial.optimizer.lr
    outside = ((trial.path < low - span / 50) | (trial.path > high + span / 50)).any(axis=1)
    if outside.any() and not outside[0]:
        return 2, trial.optimizer.lr
    # Shaking lengthens a path, and a leap hides how it got there. Both count against it.
    strides = np.hypot(*np.diff(trial.path, axis=0).T) / span
    length, leaps = strides.sum(), strides.max() > 0.12
    if len(minima):
        distance = np.hypot(*(trial.path[:, None] - minima).T).min(axis=0) / span
        away = np.flatnonzero(distance > min(0.015, distance[0] / 8))
        if (not len(away) or away[-1] < _IN_GOOD_TIME) and length < 2 and not leaps:
            return 0, trial.optimizer.lr
    if trial.final_loss > trial.loss[0]:
        return 1, 3, trial.final_loss
    if length < 0.05:  # it hardly moves, which shows least of all
        return 1, 2, -length
    if not len(minima):
        return 1, leaps, max(length, 1.5), trial.final_loss
    return 1, leaps, math.log(distance[-STEPS // 2 :].mean() + 0.003) + length / 4, trial.final_loss


def searched_rate(surface: Surface, optimizer: Optimizer) -> float:
    """The best of the powers of ten, and then of the round rates on both sides of it."""
    if not surface.grad(*surface.start).any():  # no rate moves it, so there is nothing to judge
        return optimizer.lr
    # A run does not stop at the domain's edge.
    minima = np.array([m[:2] for m in surface.minima if not is_on_edge(m, surface.domain)])
    trial = Trial.of(surface, optimizer, None, STEPS, 0, 0, None, np.float64)
    scores: dict[float, tuple[float, ...]] = {}
    # The first that stays in the picture.
    for lr in _NEAR_ONE if optimizer._finds_rate else ():
        own = run_of(trial._replace(optimizer=optimizer.replace(lr=lr)))
        if _badness(own, minima)[0] < 2 and own.final_loss <= own.loss[0]:
            return lr

    def best(rates: list[float]) -> float:
        for lr in rates:
            if lr not in scores:
                scores[lr] = _badness(
                    run_of(trial._replace(optimizer=optimizer.replace(lr=lr))), minima
                )
            if scores[lr][0] == 0 or (scores[lr][0] == 3 and min(scores.values())[0] < 3):
                break  # the rates rise, so none beyond can be better
        return min(scores, key=scores.__getitem__)

    power = round(math.log10(best([float(f"1e{n}") for n in range(-8, 5)])))
    return best([float(f"{digit}e{n}") for n in (power - 1, power) for digit in _FINE])


def lowering_rate(problem: Problem, optimizer: Optimizer) -> float:
    """With no picture to judge: the rate that gets lowest soon, and with no leap uphill."""
    is_dear = (
        problem._data is not None or problem.size > 1000 or isinstance(problem._loss(), Differenced)
    )
    steps = _GLANCE if is_dear else STEPS
    trial = Trial.of(problem, optimizer, None, steps, 0, 0, None, np.float64)
    marks, ends = (0, 1, 2, 4, steps // 5, steps), {}

    def badness(place: int) -> tuple[bool, float]:
        if place not in ends:
            own = trial._replace(optimizer=optimizer.replace(lr=rate(place)))
            first, *early, middle, last = np.nan_to_num(
                ends_of_one(own, OutcomeSpec(marks)).losses[0], nan=np.inf
            )
            leaps = max(early) > first + abs(first) / 2
            ends[place] = leaps or max(middle, last) > first, middle + last
        return ends[place]

    def rate(place: int) -> float:
        return float(f"{(1, 3)[place % 2]}e{place // 2}")

    if optimizer._finds_rate and not badness(0)[0]:
        return rate(0)
    best = -4
    while badness(best)[0] and best > -24:
        best -= 2
    for stride in (2, -2, 1, -1):
        while -24 <= best + stride <= 8 and badness(best + stride) < badness(best):
            best += stride
    return rate(best - badness(best + 1)[0])


def first_rate(problem: Problem, thing: Any) -> float:
    """From the table for built-in pairs, and from a search, made once, for the rest."""
    optimizer = as_optimizer(thing)
    known = problem._rates if isinstance(problem, Surface) else {}
    if is_built_in(type(optimizer)) and optimizer.name in known:
        return known[optimizer.name]

    def search() -> float:
        plane = plane_of(problem) if problem._fused_form() or isinstance(problem, Surface) else None
        return (
            searched_rate(plane._frozen(), optimizer)
            if plane
            else lowering_rate(problem._frozen(), optimizer)
        )

    rate: float = problem._remembered((type(optimizer), repr(optimizer.replace(lr=1))), search)
    return rate
