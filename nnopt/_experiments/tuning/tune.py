"""Tune every entrant on the same budget, for the run that will be drawn or on other seeds."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.table import Table
from nnopt._base.words import counted
from nnopt._experiments.recording.measures import Measures
from nnopt._experiments.runs.eager import scored_steps
from nnopt._experiments.runs.entrants import warn_of_vectors
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race, race_seeds
from nnopt._experiments.runs.ranking import heading, race_table
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.seeds import REPORTED_SEEDS, chosen_text, fresh_seeds
from nnopt._experiments.sweeps.grid import place, varies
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
        self._chosen: dict[str, dict[str, Any]] = {}  # the values of the tuned settings

    @property
    def caption(self) -> str:
        """The protocol, the tuning included."""
        goal, tuned = self._goal, {name for own in self._chosen.values() for name in own}
        text = f"{self._protocol(tuned)} Tuned for the {goal.text} with {self._search}."
        if goal.reported:
            text += f" Ranked by the {heading(goal.reported)}."
        if self.on_edge:
            text += f" Best on the edge of the range: {', '.join(self.on_edge)}."
        return text

    def table(self) -> Table:
        """The ranking, with every tuned setting."""
        table = race_table(self, self._chosen)
        # The caption has any setting that is the same in all the trials.
        for name in {name for own in self._chosen.values() for name in own} - {"lr"}:
            if not varies(
                np.concatenate([own[name] for own in self.trials.values() if name in own])
            ):
                table._brief = [other for other in table._brief if other != name]
        return table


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


def warn_of_choices(on_edge: Mapping[str, str], failed: Mapping[str, str]) -> None:
    """Each has details by label. The warnings point at the caller's caller."""

    def named(details: Mapping[str, str]) -> str:
        return "; ".join(f"{label} ({detail})" for label, detail in details.items())

    if on_edge:
        warnings.warn(
            f"The best setting lies on the edge of the range for {named(on_edge)}. A better one "
            "may lie beyond, so widen the range.",
            stacklevel=3,
        )
    if failed:
        warnings.warn(
            f"Every trial diverged or gave NaN for {named(failed)}. Look for a division by zero in "
            "the rule, or for a gradient so large that even the lowest learning rate is too high.",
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
    metric: str | None = None,
    target: float | None = None,
    box: Box | bool | None = None,
    dtype: Any = np.float64,
    device: Any = "auto",
    executor: Any = None,
    progress: bool = True,
    checkpoint: Any = None,
    measure: Any = None,
    measure_every: int | None = None,
) -> TunedRace:
    """Race optimizers as `compare` would, each with the best of the same number of trials.

    Parameters
    ----------
    problem, optimizers, start, steps, noise, seed, box, dtype
        As for `compare`.
    budget : int, optional
        The number of trials for each optimizer, by default 61.
    over : dict, optional
        A range (low, high) or a list of values for each hyperparameter to tune. By default it is
        the learning rate, from 1e-6 to 10. "Adam.lr" is for that optimizer alone, "matrix.lr" for
        that part of a Partition, and "schedule.warmup" is a number of the schedule.
    seeds, tuning_seeds : int or list, optional
        Wherever there is randomness, results come from five seeds by default, and the best trial
        is chosen by its median on three others.
    metric : str, optional
        What the best trial ends with. By default it is the validation loss if there is one, and
        otherwise the training loss. Results are reported on the test data, if there are any. For
        a metric of your own, say which way is better, as in "max validation_bleu".
    target : float, optional
        Tune instead for the fewest evaluations until `metric` reaches this value. The metric is
        then by default the training loss.
    device, executor, progress, checkpoint
        As for `sweep`.
    measure, measure_every
        As for `run`. Only the reported runs are measured, and not the trials.

    Returns
    -------
    TunedRace

    Examples
    --------
    >>> tune("(x² + y²)/2", "sgd", steps=3, over={"lr": (0.01, 100)}, budget=5)[0].optimizer
    SGD(lr=1.0)
    """
    problem = as_problem(problem, start)._frozen()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    field, search = field_and_search(optimizers, over, budget, [problem], shared.steps)
    measures, draws = Measures.of(measure, measure_every), any(o._takes_rng for o in field.values())
    if seeds is None and (shared.noise or problem._is_seeded or draws):
        seeds = REPORTED_SEEDS
    goal, reported = Goal.of(problem, metric, target), race_seeds(seeds, shared.seed)
    has_seeds = seeds is not None or tuning_seeds is not None
    chosen_on = fresh_seeds(tuning_seeds, reported) if has_seeds else reported
    starts = own_start(shared)
    measures.check(problem._layout, problem._metrics)
    require_room(problem, [*field.values()] * len(reported), shared.steps)
    warn_of_vectors(problem, field.values())

    looks = [] if target is None else list(scored_steps(shared, 0))
    marks = tuple(sorted({*looks[:: len(looks) // _MOST_LOOKS + 1], shared.steps}))
    also = () if goal.metric == "loss" or problem._is_expensive else ("loss",)
    wanted = OutcomeSpec(marks, metrics=(goal.metric, *also), counts=target is not None)
    shared = shared._replace(seed=chosen_on[0])
    tunings = [
        Tuning(shared._replace(optimizer=opt), search.trials[label], chosen_on, starts, wanted)
        for label, opt in field.items()
    ]
    study = Study(device, executor, progress, checkpoint, (reported, goal.target))

    groups, trials, by_seed, chosen, on_edge, idle, failed = [], {}, {}, {}, {}, {}, {}
    for label, tried in zip(field, try_all(study, tunings), strict=True):
        axis, idle[label] = search.trials[label], idle_settings([tried])
        last = goal.sign * tried.scores(goal)
        last[np.isinf(last)] = np.nan
        if goal.is_final_loss and chosen_on == reported[:1] == reported:
            best, run = _confirmed(tried.tuning, last, label)
            groups.append([run_of(run._trial, label, measures) if measures.chosen else run])
        else:
            best = tried.best(goal)
            groups.append(
                [run_of(tried.tuning.one(best)._replace(seed=s), label, measures) for s in reported]
            )
        results = {name: medians(tried.extras[:, :, 0, i]) for i, name in enumerate(also)}
        results[goal.metric] = last
        trials[label] = axis | {f"last_{n}" if n in axis else n: v for n, v in results.items()}
        by_seed[label] = tried.losses[:, :, 0, -1] if chosen_on[1:] else last[:, None]
        if target is not None:
            by_seed[label] = tried.costs(goal)
            trials[label]["evaluations"] = medians(by_seed[label])
        chosen[label] = place(axis, best)
        if np.isnan(last).all():
            failed[label] = counted(len(last), "trial")
        elif names := search.edges(label, field[label], best, idle[label]):
            on_edge[label] = names
    warn_of_idle(idle)
    edges = {k: ", ".join(f"{n}={chosen[k][n]:.4g}" for n in names) for k, names in on_edge.items()}
    warn_of_choices(edges, failed)
    text = search.text + (f", {chosen_text(chosen_on, reported)}" if has_seeds else "")
    race = TunedRace([group[0] for group in groups], trials, on_edge, text)
    race._by_seed, race._chosen = by_seed, chosen
    return race._repeated(groups, goal)
