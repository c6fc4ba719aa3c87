"""A learning rate for a first picture, from a small sweep. For a fair one there is `tune`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.entrants import untuned
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.tuner import Tuning, own_start, try_all
from nnopt._problems.plane import plane_of
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface

_TIE = 1e-3  # of the best drop in the loss; a picture does not show smaller differences
_TABLE_STEPS = 500  # for which the built-in surfaces list their learning rates
_MOST_PICTURE_STEPS = 10_000


def _drops(trial: Trial, rates: Sequence[float], picture: Box | None) -> Array:
    """How far each lowers the loss, or -inf if it does not, or leaps away.

    The highest loss of the second half counts, so that a run can't win by one lucky step.
    """
    last = trial.steps
    if picture:
        marks = {*range(min(last, _TABLE_STEPS)), *range(0, last, last // _TABLE_STEPS or 1)}
    else:
        marks = {0, 1, 2, 3 * last // 4, last - 1}
    width = trial.problem.size if picture else 0
    wanted = OutcomeSpec(tuple(sorted({*marks, last // 2, last})), width=width)
    tuning = Tuning(trial, {"lr": np.array(rates)}, (trial.seed,), own_start(trial), wanted)
    (tried,) = try_all(Study("cpu", None, True), [tuning], "finding a learning rate")
    losses = tried.losses[:, 0, 0]
    drops = losses[:, 0] - losses[:, wanted.marks.index(last // 2) :].max(axis=1)
    works = drops >= 0  # not after divergence, which gives NaN
    if picture:
        low, high = np.transpose(picture[: wanted.width])
        margin, path = (high - low) / 50, tried.points[:, 0, 0]
        outside = ((path < low - margin) | (path > high + margin)).any(axis=-1)
        works &= outside[:, 0] | ~outside.any(axis=1)
    else:  # with no picture to leave, the sign of a leap is a loss that doubles
        works &= losses.max(axis=1) <= losses[:, 0] + abs(losses[:, 0])
    return np.where(works, drops, -np.inf)


def _round_rates(digits: Sequence[int], low: int, high: int) -> list[float]:
    return [float(f"{digit}e{power}") for power in range(low, high + 1) for digit in digits]


def _swept_rate(problem: Problem, optimizer: Optimizer, steps: int) -> float:
    is_drawn = isinstance(problem, Surface) or problem._fused_form()
    plane = plane_of(problem) if is_drawn else None
    picture = plane.domain if plane else None
    trial = Trial.of(problem._frozen(), optimizer, None, steps, 0, 0, None, np.float64)
    drops: dict[float, float] = {}

    def add(rates: Sequence[float]) -> None:
        drops.update(zip(rates, _drops(trial, rates, picture).tolist(), strict=True))

    def chosen() -> float:
        """The lowest rate that does as well as any."""
        best = max(drops.values())
        enough = best - _TIE * abs(best) if picture else best
        return min(rate for rate, drop in drops.items() if drop >= enough)

    if optimizer._finds_rate:  # its lr only scales the step that it finds, so 1 is natural
        add([1.0, 0.7, 0.5, 0.3, 0.2, 0.1] if picture else [1.0])
        if good := [rate for rate, drop in drops.items() if drop >= 0]:
            return max(good)
    # Runs on a picture are cheap, so more of them are taken.
    coarse, fine = ((1, 3), (2, 5, 7)) if picture else ((1,), (3,))
    add(_round_rates(coarse, -5, 0))
    if chosen() == min(drops):
        add(_round_rates(coarse, -15, -6))
    elif chosen() == max(drops):
        add(_round_rates(coarse, 1, 4))
    if max(drops.values()) == 0:  # no rate moves it
        return optimizer.lr
    rough = chosen()
    add([rate for rate in _round_rates(fine, -16, 4) if rough / 3.5 < rate < rough * 3.5])
    return chosen()


def first_rate(problem: Problem, thing: Any, steps: int) -> float:
    """From the table for built-in pairs, and otherwise from a sweep, which is made once.

    The sweep's runs are as long as the one to come, so its cost is in proportion.
    """
    optimizer, steps = untuned(thing, [problem]), max(steps, 2)
    if problem._fused_form():  # then a run is cheap, and a short one shows the start of a picture
        steps = min(max(steps, _TABLE_STEPS), _MOST_PICTURE_STEPS)
    known = problem._rates if isinstance(problem, Surface) and steps <= _TABLE_STEPS else {}
    if is_built_in(type(optimizer)) and optimizer.name in known:
        return known[optimizer.name]
    key = type(optimizer), repr(optimizer.replace(lr=1)), steps
    rate: float = problem._remembered(key, lambda: _swept_rate(problem, optimizer, steps))
    return rate
