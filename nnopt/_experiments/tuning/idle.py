"""Find the tuned settings that change nothing, as when a rule never reads `lr`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._experiments.runs.run import run_of
from nnopt._experiments.sweeps.grid import START, Axis, cell, place
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.search import best_first

_GLANCE = 5  # steps; most settings show by then


class Tried(NamedTuple):
    """One entrant's trials on one surface."""

    trial: Trial
    start: Any
    losses: Array  # (trials, runs of each); the first run is from `start`


def _moves(name: str, axis: Axis, tried: Tried) -> bool:
    """Whether the best trial takes another path when that setting alone is changed."""
    best = place(axis, int(best_first(tried.losses[:, 0])[0])) | {START: tried.start}
    values = axis[name]
    ends = values.tolist() if values.dtype.kind == "O" else np.unique(values)[[0, -1]].tolist()
    ends = [end for i, end in enumerate(ends) if end != best[name] and end not in ends[:i]]
    for steps in sorted({min(_GLANCE, tried.trial.steps), tried.trial.steps}):
        trial = tried.trial._replace(steps=steps)
        path = run_of(cell(trial, best)).path
        others = (run_of(cell(trial, best | {name: end})).path for end in ends)
        if not all(np.array_equal(path, other, equal_nan=True) for other in others):
            return True
    return False


def idle_settings(axis: Axis, tried: Sequence[Tried]) -> list[str]:
    """The settings of `axis` that have no effect. Trials that all diverged show nothing."""
    names = [name for name, values in axis.items() if (values != values[0]).any()]
    tried = [one for one in tried if np.isfinite(one.losses).any()]
    if not tried:
        return []
    if all(((loss == loss[0]) | np.isnan(loss) & np.isnan(loss[0])).all() for *_, loss in tried):
        return names
    if len(names) < 2:
        return []
    # Settings change together from trial to trial, so one that works hides one that does not.
    return [name for name in names if not any(_moves(name, axis, one) for one in tried)]


def warn_of_idle(idle: Mapping[str, Sequence[str]]) -> None:
    """One warning for all entrants, pointing at the caller's caller."""
    if named := [f"{label} ({', '.join(names)})" for label, names in idle.items() if names]:
        warnings.warn(
            f"Tuning had no effect for {'; '.join(named)}: every value gave the same result. If "
            "the rule does not read that setting, name those that it does read in over.",
            stacklevel=3,
        )
