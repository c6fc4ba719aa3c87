"""Several optimizers on one problem, from one start, with the same batches and noise."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.errors import InputError, InputTypeError, UnknownNameError, suggestion
from nnopt._base.table import HasColumns, ShownAsTable, Table
from nnopt._base.words import distinct
from nnopt._devices.threads import in_parallel
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs import captions
from nnopt._experiments.runs.entrants import entrants, warn_of_vectors
from nnopt._experiments.runs.fused import COMPILE_FROM
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.runs.tidy import race_columns
from nnopt._experiments.trial import Trial
from nnopt._problems.problem import Problem
from nnopt._problems.reading import as_problem
from nnopt._problems.surfaces.surface import Surface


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

    @overload
    def __getitem__(self, key: int | str) -> Run: ...
    @overload
    def __getitem__(self, key: slice) -> "Race": ...
    def __getitem__(self, key: int | str | slice) -> "Run | Race":
        if isinstance(key, slice):
            return Race(self._runs[key])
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
        """The runs by final loss, best first. Those that diverged come last, the earliest last."""
        return sorted(self._runs, key=lambda one: (one.final_loss, -(one.diverged_at or 0)))

    @property
    def caption(self) -> str:
        """The protocol, in a sentence fit to stand under a figure."""

        def clause(form: str, value: Any, otherwise: str = "") -> str:
            return captions.for_each({one.label: value(one) for one in self._runs}, form, otherwise)

        problem = self.problem
        seeded = "seed {}" * bool(problem._draw and problem._batches.per_epoch == 1)
        clauses = [
            clause(
                "{}", lambda r: f"{r.steps} steps from {captions.start_text(problem, r._points[0])}"
            ),
            clause("{}", lambda r: captions.data_text(r.problem, f"seed {r.seed}")),
            clause("{}", lambda r: seeded.format(r.seed)),
            clause("noise {}", lambda r: f"{r.noise:g}, seed {r.seed}" * bool(r.noise), "no noise"),
            clause("kept inside {}", lambda r: captions.box_text(r.box)),
            clause("{}", lambda r: "float32" * (r.path.dtype == np.float32)),
            *captions.arithmetic(
                problem, {one.label: one.optimizer for one in self._runs}, told=["f"]
            ),
        ]
        spent = {
            one.label: f"{one._costs[-1, 1] / one._costs[-1, 0]:.3g}"
            for one in self._runs
            if one._costs is not None and one._costs[-1, 0]
        }
        if len({*spent.values()}) > 1:
            counts = captions.for_each(spent, "{}")
            clauses.append(f"unequal numbers of evaluations for a step ({counts})")
        return captions.sentence(captions.problem_text(problem), clauses)

    def table(self) -> Table:
        """The ranking. Runs that end on the same loss share a rank."""
        ranked = self.ranking()
        losses = [one.final_loss for one in ranked]
        problem, rows = self.problem, []
        names = [*(problem._variables if problem.size <= 3 else ())]
        if isinstance(problem, Surface) and problem.formula is None:
            names = ["x", "y"]  # programs read these columns, whatever a function calls them
        metrics = list(ranked[0].metrics)
        costs = [] if isinstance(problem, Surface) else ["evaluations", "seconds"]
        for one in ranked:
            end = [one.final_loss, *one._points[-1, : len(names)].tolist()]
            end += [
                float(one.metrics[name][-1]) if name in one.metrics else None for name in metrics
            ]
            if one.diverged_at is not None:
                end = [one._outcome(), *[None] * len(end[1:])]
            end += [int(one.evaluations[-1]), float(one.seconds[-1])] if costs else []
            rows.append([1 + losses.index(one.final_loss), one.label, one.optimizer.lr, *end])
        header = [
            "rank",
            "optimizer",
            "lr",
            "final loss",
            *names,
            *(n.replace("_", " ") for n in metrics),
        ]
        return Table(header + costs, rows, self.caption)

    def columns(self) -> dict[str, Array]:
        """A tidy table with one row for each run and step, as `pandas.DataFrame` takes it."""
        return race_columns(self._runs)


def compare(
    surface: Any,
    optimizers: Any = None,
    start: Any = None,
    steps: int = 500,
    *,
    noise: float = 0.0,
    seed: int = 0,
    dtype: Any = np.float64,
    box: Box | bool | None = None,
) -> Race:
    """Race `optimizers`, a list or a dict by label, as `run` would run each.

    A class or a name gets its rate from the problem's `rate_for`. By default SGD, Momentum,
    Adagrad, RMSprop, Adam, AdamW and Adadelta race. For a fair ranking, see `nnopt.tune`.
    """
    problem = as_problem(surface, start)._now()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    field = entrants(optimizers, problem)
    require_room(problem, field.values(), shared.steps)
    warn_of_vectors(problem, field.values())

    def enter(label: str, opt: Optimizer) -> Run:
        return run_of(shared._replace(optimizer=opt), label)

    # Compiled runs release the GIL. Users' code is never called from several threads.
    built_in = all(is_built_in(type(opt)) and not opt.schedule for opt in field.values())
    if shared.steps >= COMPILE_FROM and built_in and problem.execution.path == "fused":
        return Race(in_parallel(enter, list(field.items())))
    return Race(itertools.starmap(enter, field.items()))
