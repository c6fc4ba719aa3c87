"""Tune every entrant on the same budget, for the run that will be drawn or on other seeds."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.table import Table
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.eager import scored_steps
from nnopt._experiments.runs.entrants import warn_of_vectors
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race, race_seeds
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.seeds import fresh_seeds, seeds_text
from nnopt._experiments.sweeps.grid import SEED, START, Axis, cell, place
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import Tried, idle_settings, warn_of_idle
from nnopt._experiments.tuning.search import best_first, best_trial, field_and_search, medians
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
        edge = f" Best on the edge of the range: {', '.join(self.on_edge)}." * bool(self.on_edge)
        return f"{super().caption} Tuned for the {self._goal.text} with {self._search}.{edge}"

    def _tuned_settings(self, label: str) -> list[str]:
        return list(self.trials[label])[: -1 if self._goal.target is None else -2]

    def table(self) -> Table:
        """The ranking, with every tuned setting."""
        plain = super().table()
        tuned = dict.fromkeys(name for k in self.trials for name in self._tuned_settings(k))
        names = [name for name in tuned if name != "lr"]
        rows = [
            (*row[:3], *(setting_cell(self[row[1]].optimizer, name) for name in names), *row[3:])
            for row in plain.rows
        ]
        return Table([*plain.header[:3], *names, *plain.header[3:]], rows, plain.caption)


def setting_cell(optimizer: Optimizer, name: str) -> Any:
    """A setting's value for a table."""
    value = optimizer.settings.get(name)
    return repr(value) if name == "schedule" and value else "none" if name == "schedule" else value


def _confirmed(terms: Trial, axis: Axis, loss: Array, start: Any, label: str) -> tuple[int, Run]:
    """The best trial, in full.

    A chaotic trial may not repeat its luck on another back end, so `loss` is put right and the
    next best is looked at.
    """
    seen: dict[int, Run] = {}
    while len(seen) < _SECOND_LOOKS and (best := int(best_first(loss)[0])) not in seen:
        run = seen[best] = run_of(cell(terms, place(axis, best) | {START: start}), label)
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
    surface: Any,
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
    problem = as_problem(surface, start)._frozen()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    goal, reported = Goal.of(problem, metric, target), race_seeds(seeds, shared.seed)
    is_split = seeds is not None or tuning_seeds is not None
    tuning = fresh_seeds(tuning_seeds, reported) if is_split else reported
    start = shared._replace(dtype=np.dtype(float)).beginning().x
    start = start[:0] if problem._draw and shared.start is None else start
    field, search = field_and_search(optimizers, over, budget, problem)
    require_room(problem, [*field.values()] * len(reported), shared.steps)
    warn_of_vectors(problem, field.values())

    terms = {label: shared._replace(optimizer=opt, seed=tuning[0]) for label, opt in field.items()}
    looks = [] if target is None else list(scored_steps(shared, 0))
    marks = tuple(sorted({*looks[:: len(looks) // _MOST_LOOKS + 1], shared.steps}))
    wanted = OutcomeSpec(marks, metrics=(goal.metric,), counts=target is not None)
    inner: list[Axis] = [{SEED: np.array(tuning)}] * (len(tuning) > 1) + [{START: start[None]}]
    study = Study(device, executor, progress, checkpoint, (reported, goal.target))
    outcomes = study.carry_out([(terms[k], [search.trials[k], *inner], wanted) for k in field])

    groups, trials, by_seed, on_edge, details, idle = [], {}, {}, {}, {}, {}
    for label, outcome in zip(field, outcomes, strict=True):
        axis, shape = search.trials[label], (search.budget, len(tuning), -1)
        curves, spent = (
            outcome.losses.reshape(shape),
            outcome.evaluations.reshape(*shape[:2], len(marks) * wanted.counts),
        )
        idle[label] = idle_settings(axis, [Tried(terms[label], start, curves[..., -1])])
        last = goal.sign * medians(goal.badness(curves[..., -1]))
        last[np.isinf(last)] = np.nan
        if goal == Goal() and not is_split:
            best, run = _confirmed(terms[label], axis, last, start, label)
            groups.append([run])
        else:
            best = best_trial(goal, curves, spent)
            chosen = cell(terms[label], place(axis, best) | {START: start})
            groups.append([run_of(chosen._replace(seed=each), label) for each in reported])
        trials[label] = axis | {"last_" * (goal.metric in axis) + goal.metric: last}
        by_seed[label] = curves[..., -1] if tuning[1:] else last[:, None]
        if target is not None:
            by_seed[label] = goal.cost(curves, spent)
            trials[label]["evaluations"] = medians(by_seed[label])
        if names := search.edges(label, field[label], best, idle[label]):
            on_edge[label] = names
            details[label] = ", ".join(f"{name}={axis[name][best]:.4g}" for name in names)
            details[label] += ", and every trial diverged" * bool(np.isnan(last).all())
    warn_of_idle(idle)
    warn_of_edges(details)
    text = search.text + f", by the median on {seeds_text(tuning)}" * is_split
    race = TunedRace([group[0] for group in groups], trials, on_edge, text)
    race._by_seed = by_seed
    return race._repeated(groups, goal)
