"""Find the tuned settings that change nothing, as when a rule never reads `lr`."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from nnopt._experiments.hyperparameters import values_of, with_values
from nnopt._experiments.runs.run import run_of
from nnopt._experiments.sweeps.grid import varies
from nnopt._experiments.tuning.tuner import Tried, best_first

_GLANCE = 5  # steps; most settings show by then


def _moves(name: str, tried: Tried) -> bool:
    """Whether the best configuration takes another path when that setting alone is changed."""
    best = tried.tuning.one(int(best_first(tried.losses[:, 0, 0, -1])[0]))
    values = tried.tuning.configurations[name]
    ends = values.tolist() if values.dtype.kind == "O" else np.unique(values)[[0, -1]].tolist()
    own = values_of(best.optimizer)[name]
    ends = [end for i, end in enumerate(ends) if end != own and end not in ends[:i]]
    for steps in sorted({min(_GLANCE, best.steps), best.steps}):
        path = run_of(best._replace(steps=steps)).path
        for end in ends:
            other = best._replace(steps=steps, optimizer=with_values(best.optimizer, {name: end}))
            if not np.array_equal(path, run_of(other).path, equal_nan=True):
                return True
    return False


def _end_alike(tried: Tried) -> bool:
    last = tried.losses[..., -1]
    return np.array_equal(last, np.broadcast_to(last[0], last.shape), equal_nan=True)


def idle_settings(results: Sequence[Tried]) -> list[str]:
    """One optimizer's tuned settings that have no effect. Runs that all diverged show nothing."""
    axis = results[0].tuning.configurations
    names = [name for name, values in axis.items() if varies(values)]
    results = [tried for tried in results if np.isfinite(tried.losses[..., -1]).any()]
    if not results:
        return []
    if all(map(_end_alike, results)):
        return names
    if len(names) < 2:
        return []
    # Settings change together from trial to trial, so one that works hides one that does not.
    return [name for name in names if not any(_moves(name, tried) for tried in results)]


def warn_of_idle(idle: Mapping[str, Sequence[str]]) -> None:
    """One warning for all entrants, pointing at the caller's caller."""
    if named := [f"{label} ({', '.join(names)})" for label, names in idle.items() if names]:
        warnings.warn(
            f"Tuning had no effect for {'; '.join(named)}: every value gave the same result. If "
            "the rule does not read that setting, name those that it does read in over.",
            stacklevel=3,
        )
