"""Several optimizers on one problem, from one start, with the same batches and noise."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self, overload

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.errors import InputError, InputTypeError, UnknownNameError, suggestion
from nnopt._base.table import HasColumns, ShownAsTable, Table
from nnopt._base.words import distinct
from nnopt._devices.threads import in_parallel
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments import captions
from nnopt._experiments.compiled.one_run import LONG_RUN
from nnopt._experiments.recording.measures import Measures
from nnopt._experiments.runs.entrants import as_optimizer, entrants, warn_of_vectors
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.ranking import by_mean, race_table
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.runs.tidy import race_columns
from nnopt._experiments.seeds import listed_seeds, seeds_text
from nnopt._experiments.trial import Trial
from nnopt._problems.problem import Problem
from nnopt._problems.reading import as_problem


class Race(Sequence[Run], HasColumns, ShownAsTable):
    """Runs on one problem, by position or by label. `Race([run, run.fork(100)])` makes one too."""

    def __init__(self, runs: Iterable[Run]) -> None:
        given = tuple(runs)
        if not given:
            raise InputError("A race needs at least one run.")
        if not all(isinstance(one, Run) for one in given):
            raise InputTypeError("A race is made of runs. To race optimizers, use nnopt.compare.")
        if len(names := {(one.problem.name, one.problem.size) for one in given}) > 1:
            listed = sorted(name for name, _ in names)
            raise InputError(f"A race has one surface or problem, but these runs are on {listed}.")
        self._runs = tuple(
            one if one.label == label else dataclasses.replace(one, label=label)
            for one, label in zip(given, distinct(one.label for one in given), strict=True)
        )
        self.repeats: dict[str, tuple[Run, ...]] = {one.label: (one,) for one in self._runs}
        """By label, a run for each seed. The race's own run is the median of these."""
        self._goal = Goal()

    def _repeated(self, groups: Iterable[Sequence[Run]], goal: Goal) -> Self:
        """Now with these runs of each entrant, in order."""
        self.repeats, self._goal = dict(zip(self.labels, map(tuple, groups), strict=True)), goal
        self._runs = tuple(sorted(g, key=goal.key)[len(g) // 2] for g in self.repeats.values())
        return self

    @property
    def _seeds(self) -> list[int]:
        """Empty unless there are several."""
        seeds = [one.seed for one in self.repeats[self._runs[0].label]]
        return seeds if seeds[1:] else []

    @overload
    def __getitem__(self, key: int | str) -> Run: ...
    @overload
    def __getitem__(self, key: slice) -> "Race": ...
    def __getitem__(self, key: int | str | slice) -> "Run | Race":
        if isinstance(key, slice):
            return Race(self._runs[key])._repeated([*self.repeats.values()][key], self._goal)
        if isinstance(key, str):
            if key not in self.labels:
                raise UnknownNameError(
                    f"No run is labelled {key!r}. {suggestion(key, self.labels)}"
                )
            key = self.labels.index(key)
        return self._runs[key]

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def problem(self) -> Problem:
        """The problem or surface that they all ran on."""
        return self._runs[0].problem

    @property
    def surface(self) -> Any:
        """The same as `problem`."""
        return self.problem

    @property
    def labels(self) -> tuple[str, ...]:
        """The runs' labels, in order."""
        return tuple(one.label for one in self._runs)

    def ranking(self) -> list[Run]:
        """The runs by final loss, or by what tuning reports. The first to diverge comes last.

        With seeds, the order is by how many of them failed, and then by the mean.
        """
        return sorted(self._runs, key=self._key)

    def _key(self, run: Run) -> tuple[float, ...]:
        if not (group := self.repeats[run.label])[1:]:
            return self._goal.key(run)
        keys = np.array([self._goal.key(one) for one in group])
        return *(part for scores in keys.T[:-1] for part in by_mean(scores)), keys[:, -1].mean()

    @property
    def caption(self) -> str:
        """The protocol, in a sentence fit to stand under a figure."""
        return self._protocol(())

    def _protocol(self, tuned: Collection[str]) -> str:
        problem, closing = self.problem, []
        spent = {
            one.label: f"{one._costs[-1, 1] / one._costs[-1, 0]:.3g}"
            for one in self._runs
            if one._costs is not None and one._costs[-1, 0]
        }
        if len({*spent.values()}) > 1:
            counts = captions.for_each(spent, "{}")
            closing.append(f"unequal numbers of evaluations for a step ({counts})")
        if count := len(self._seeds):
            same = all(
                np.array_equal(one.loss, group[0].loss, equal_nan=True)
                for group in self.repeats.values()
                for one in group
            )
            first, *others = self.repeats[self._runs[0].label]
            has_own_start = any((one._points[0] != first._points[0]).any() for one in others)
            varied = captions.seeds_vary_text(problem, has_own_start, first.noise)
            closing.append(f"all {count} seeds give the same runs" if same else varied)
        setups = {one.label: self._setup(one) for one in self._runs}
        return captions.caption(
            captions.problem_text(problem), problem, setups, tuned, ["f"], closing
        )

    def _setup(self, run: Run) -> captions.Setup:
        problem, seeds = run.problem, seeds_text(self._seeds or [run.seed])
        first, *others = (one._points[0] for one in self.repeats[run.label])
        start = first[:0] if any((first != other).any() for other in others) else first
        is_random = problem._is_seeded or any(one.optimizer._takes_rng for one in self._runs)
        clauses = [
            f"{run.steps} steps from {captions.start_text(problem, start)}",
            captions.data_text(problem, seeds),
            seeds if is_random and problem._batches.per_epoch == 1 else "",
        ]
        noise = f"noise {run.noise:g}, {seeds}" if run.noise else ""
        return captions.Setup(run.optimizer, clauses, noise, run.box, run.path.dtype)

    def table(self) -> Table:
        """The ranking. Runs that end alike share a rank.

        With seeds, it gives means with their standard errors, and the optimizers that are not
        significantly different, by paired t-tests at 5% with Holm's correction.
        """
        return race_table(self)

    def columns(self) -> dict[str, Array]:
        """A tidy table with one row for each run and step, as `pandas.DataFrame` takes it."""
        runs = [one for group in self.repeats.values() for one in group]
        seeds = np.repeat([one.seed for one in runs], [len(one.loss) for one in runs])
        return race_columns(runs) | ({"seed": seeds} if self._seeds else {})


def race_seeds(seeds: Any, seed: int) -> tuple[int, ...]:
    """Those to report on."""
    return (seed,) if seeds is None else listed_seeds("seeds", seeds, seed)


def compare(
    problem: Any,
    optimizers: Any = None,
    start: Any = None,
    steps: int = 500,
    *,
    noise: float = 0.0,
    seed: int = 0,
    seeds: Any = None,
    dtype: Any = np.float64,
    box: Box | bool | None = None,
    measure: Any = None,
    measure_every: int | None = None,
) -> Race:
    """Race `optimizers`, a list or a dict by label, as `run` would run each.

    A class or a name gets its rate from the problem's `rate_for`. By default SGD, Momentum,
    Adagrad, RMSprop, Adam, AdamW and Adadelta race. For a fair ranking, see `nnopt.tune`.
    `seeds` lists seeds to repeat the race on, or counts them from `seed`.
    `measure` and `measure_every` are as for `run`.
    """
    problem = as_problem(problem, start)._frozen()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    field = entrants(optimizers, lambda one: as_optimizer(one, problem, shared.steps))
    seeds = race_seeds(seeds, shared.seed)
    measures = Measures.of(measure, measure_every)
    measures.check(problem._layout, problem._metrics)
    require_room(problem, [*field.values()] * len(seeds), shared.steps)
    warn_of_vectors(problem, field.values())

    def enter(label: str, opt: Optimizer) -> list[Run]:
        return [
            run_of(
                shared._replace(optimizer=opt.replace() if i else opt, seed=each), label, measures
            )
            for i, each in enumerate(seeds)
        ]

    # Compiled runs release the GIL. Users' code is never called from several threads.
    built_in = all(is_built_in(type(opt)) and not opt.schedule for opt in field.values())
    built_in &= not measures.chosen
    if shared.steps >= LONG_RUN and built_in and problem.execution.path == "fused":
        groups = in_parallel(enter, list(field.items()))
    else:
        groups = list(itertools.starmap(enter, field.items()))
    race = Race(group[0] for group in groups)
    return race._repeated(groups, Goal()) if seeds[1:] else race
