"""Pick a rate for a first picture: a calm path that stays in view and arrives in good time.

This is no tuning. For a fair comparison there is `nnopt.tune`.
"""

import math
from typing import Any

import numpy as np

from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.entrants import as_optimizer
from nnopt._experiments.runs.run import Run, run
from nnopt._experiments.surfaces.minima import is_on_edge
from nnopt._experiments.surfaces.surface import Surface

STEPS = 500
_IN_GOOD_TIME = 0.4 * STEPS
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
    scores: dict[float, tuple[float, ...]] = {}

    def best(rates: list[float]) -> float:
        for lr in rates:
            if lr not in scores:
                scores[lr] = _badness(run(surface, optimizer.replace(lr=lr), steps=STEPS), minima)
            if scores[lr][0] == 0 or (scores[lr][0] == 3 and min(scores.values())[0] < 3):
                break  # the rates rise, so none beyond can be better
        return min(scores, key=scores.__getitem__)

    power = round(math.log10(best([float(f"1e{n}") for n in range(-8, 5)])))
    return best([float(f"{digit}e{n}") for n in (power - 1, power) for digit in _FINE])


def first_rate(surface: Surface, thing: Any) -> float:
    """From the table for built-in pairs, and from a search, made once, for the rest."""
    optimizer = as_optimizer(thing)
    if is_built_in(type(optimizer)) and optimizer.name in surface._rates:
        return surface._rates[optimizer.name]
    key = type(optimizer), repr(optimizer.replace(lr=1))
    rate: float = surface._remembered(key, lambda: searched_rate(surface._now(), optimizer))
    return rate
