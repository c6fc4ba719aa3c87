"""Tune every entrant on the same budget, for the run that will be drawn or on other seeds."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.table import Table
from nnopt._experiments.runs.eager import scored_steps
from nnopt._experiments.runs.entrants import warn_of_vectors
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race, race_seeds
from nnopt._experiments.runs.ranking import race_table
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.seeds import fresh_seeds, seeds_text
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import idle_settings, warn_of_idle
from nnopt._experiments.tuning.search import field_and_search
from nnopt._experiments.tuning.tuner import Tuning, best_first, medians, own_start, try_all
from nnopt._problems.reading import as_problem

_SECOND_LOOKS = 8
_MOST_LOOKS = 1024  # for a target, in each trial


class TunedRace(Race):
    """What `nnopt.tune` gives: the best run of each entrant, and all that was tried."""

    def __init__(
        self,
        runs: Iterable[Run],
        trials: Mapping[str, Mapping[str, Array]],
        on_edge: Mapping[str, tuple[str, ...]],
        search: str,
    ) -> None:
        super().__init__(runs)
        self.trials = {label: dict(columns) for label, columns in trials.items()}
        """By label: the values of each tuned setting, and of the metric, which is NaN for
        divergence. With a target there are "evaluations" too. With seeds these are medians."""
        self.on_edge = dict(on_edge)
        """For each entrant whose best lies on the edge of the range, the settings at fault."""
        self._search = search
        self._by_seed: dict[str, Array] = {}  # (trials, seeds): what was tuned for

    @property
    def caption(self) -> str:
        """The protocol, the tuning included."""
        text = f"{super().caption} Tuned for the {self._goal.text} with {self._search}."
        if self.on_edge:
            text += f" Best on the edge of the range: {', '.join(self.on_edge)}."
        return text

    def _tuned_settings(self, label: str) -> list[str]:
        return list(self.trials[label])[: -1 if self._goal.target is None else -2]

    def table(self) -> Table:
        """The ranking, with every tuned setting."""
        tuned = dict.fromkeys(name for k in self.trials for name in self._tuned_settings(k))
        return race_table(self, tuned)


def _confirmed(tuning: Tuning, loss: Array, label: str) -> tuple[int, Run]:
    """The best configuration, and its full run.

    A chaotic run may not repeat its luck on another back end, so `loss` is corrected and the
    next best is looked at.
    """
    seen: dict[int, Run] = {}
    while len(seen) < _SECOND_LOOKS and (best := int(best_first(loss)[0])) not in seen:
        run = seen[best] = run_of(tuning.one(best), label)
        loss[best] = run.final_loss if run.diverged_at is None else np.nan
    best = next(int(trial) for trial in best_first(loss) if trial in seen)
    return best, seen[best]


def warn_of_edges(where: Mapping[str, str]) -> None:
    """One warning for all entrants, pointing at the caller's caller."""
    if where:
        named = "; ".join(f"{label} ({detail})" for label, detail in where.items())
        warnings.warn(
            f"The best setting lies on the edge of the range for {named}. A better one may lie "
            "beyond, so widen the range.",
            stacklevel=3,
        )


def tune(
    problem: Any,
    optimizers: Any = None,
    start: Any = None,
    steps: int = 500,
    *,
    budget: int | None = None,
    over: Any = None,
    noise: float = 0.0,
    seed: int = 0,
    seeds: Any = None,
    tuning_seeds: Any = None,
    metric: str = "loss",
    target: float | None = None,
    box: Box | bool | None = None,
    dtype: Any = np.float64,
    device: Any = "auto",
    executor: Any = None,
    progress: bool = True,
    checkpoint: Any = None,
) -> TunedRace:
    """Race `optimizers` as `compare` would, each at the best of `budget` trials (61 if not given).

    `over` maps settings to a range (low, high) or a list of values; by default it is the rate,
    from 1e-6 to 10. "Adam.lr" is for that entrant alone. An entrant spends its whole budget on
    those of the settings that it has. There is a warning if a best trial lies on the edge of the
    range, or a setting has no effect.

    The best trial ends with the best `metric`, such as "validation_loss", or brings it to `target`
    with the fewest evaluations. With `seeds`, it is chosen by its median over `tuning_seeds`, by
    default up to three others. `checkpoint` is as for `sweep`.

    >>> tune("(x² + y²)/2", "sgd", steps=3, over={"lr": (0.01, 100)}, budget=5)[0].optimizer
    SGD(lr=1.0)
    """
    problem = as_problem(problem, start)._frozen()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    goal, reported = Goal.of(problem, metric, target), race_seeds(seeds, shared.seed)
    is_split = seeds is not None or tuning_seeds is not None
    chosen_on = fresh_seeds(tuning_seeds, reported) if is_split else reported
    starts = own_start(shared)
    field, search = field_and_search(optimizers, over, budget, problem)
    require_room(problem, [*field.values()] * len(reported), shared.steps)
    warn_of_vectors(problem, field.values())

    looks = [] if target is None else list(scored_steps(shared, 0))
    marks = tuple(sorted({*looks[:: len(looks) // _MOST_LOOKS + 1], shared.steps}))
    wanted = OutcomeSpec(marks, metrics=(goal.metric,), counts=target is not None)
    shared = shared._replace(seed=chosen_on[0])
    tunings = [
        Tuning(shared._replace(optimizer=opt), search.trials[label], chosen_on, starts, wanted)
        for label, opt in field.items()
    ]
    study = Study(device, executor, progress, checkpoint, (reported, goal.target))

    groups, trials, by_seed, on_edge, details, idle = [], {}, {}, {}, {}, {}
    for label, tried in zip(field, try_all(study, tunings), strict=True):
        axis, idle[label] = search.trials[label], idle_settings([tried])
        last = goal.sign * tried.scores(goal)
        last[np.isinf(last)] = np.nan
        if goal == Goal() and not is_split:
            best, run = _confirmed(tried.tuning, last, label)
            groups.append([run])
        else:
            best = tried.best(goal)
            chosen = tried.tuning.one(best)
            groups.append([run_of(chosen._replace(seed=each), label) for each in reported])
        trials[label] = axis | {f"last_{goal.metric}" if goal.metric in axis else goal.metric: last}
        by_seed[label] = tried.losses[:, :, 0, -1] if chosen_on[1:] else last[:, None]
        if target is not None:
            by_seed[label] = tried.costs(goal)
            trials[label]["evaluations"] = medians(by_seed[label])
        if names := search.edges(label, field[label], best, idle[label]):
            on_edge[label] = names
            details[label] = ", ".join(f"{name}={axis[name][best]:.4g}" for name in names)
            if np.isnan(last).all():
                details[label] += ", and every trial diverged"
    warn_of_idle(idle)
    warn_of_edges(details)
    text = f"{search.text}, by the median on {seeds_text(chosen_on)}" if is_split else search.text
    race = TunedRace([group[0] for group in groups], trials, on_edge, text)
    race._by_seed = by_seed
    return race._repeated(groups, goal)
