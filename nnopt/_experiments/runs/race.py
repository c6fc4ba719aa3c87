"""Several optimizers on one surface, from one start, under the same noise."""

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
from nnopt._experiments.runs.entrants import entrants
from nnopt._experiments.runs.fused import COMPILE_FROM
from nnopt._experiments.runs.recording import checked_steps, require_room
from nnopt._experiments.runs.run import Run, run
from nnopt._experiments.runs.tidy import race_columns
from nnopt._experiments.surfaces.catalog import as_surface
from nnopt._experiments.surfaces.surface import Surface


class Race(Sequence[Run], HasColumns, ShownAsTable):
    """Runs on one surface, by position or by label. `Race([run, run.fork(100)])` makes one too."""

    def __init__(self, runs: Iterable[Run]) -> None:
        given = tuple(runs)
        if not given:
            raise InputError("A race needs at least one run.")
        if not all(isinstance(one, Run) for one in given):
            raise InputTypeError("A race is made of runs. To race optimizers, use nnopt.compare.")
        if len(names := {one.surface.name for one in given}) > 1:
            raise InputError(f"A race has one surface, but these runs are on {sorted(names)}.")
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
    def surface(self) -> Surface:
        """The surface that they all ran on."""
        return self._runs[0].surface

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

        clauses = [
            clause("{}", lambda r: f"{r.steps} steps from {captions.point_text(r.start)}"),
            clause("noise {}", lambda r: f"{r.noise:g}, seed {r.seed}" * bool(r.noise), "no noise"),
            clause("kept inside {}", lambda r: str(r.box or "")),
            clause("{}", lambda r: "float32" * (r.path.dtype == np.float32)),
            *captions.arithmetic({one.label: one.optimizer for one in self._runs}),
        ]
        return captions.sentence(captions.surface_text(self.surface), clauses)

    def table(self) -> Table:
        """The ranking. Runs that end on the same loss share a rank."""
        ranked = self.ranking()
        losses = [one.final_loss for one in ranked]
        rows = []
        for one in ranked:
            end = [one.final_loss, *one.path[-1].tolist()]
            if one.diverged_at is not None:
                end = [one._outcome(), None, None]
            rows.append([1 + losses.index(one.final_loss), one.label, one.optimizer.lr, *end])
        return Table(["rank", "optimizer", "lr", "final loss", "x", "y"], rows, self.caption)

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

    A class or a name gets the rate `surface.rate_for` gives it. By default SGD, Momentum,
    Adagrad, RMSprop, Adam, AdamW and Adadelta race. For a fair ranking, see `nnopt.tune`.
    """
    surface, steps = as_surface(surface)._now(), checked_steps(steps)
    field = entrants(optimizers, surface)
    require_room(field.values(), steps)

    def enter(label: str, opt: Optimizer) -> Run:
        return run(
            surface, opt, start, steps, noise=noise, seed=seed, dtype=dtype, box=box, label=label
        )

    # Compiled runs release the GIL. Users' code is never called from several threads.
    built_in = all(is_built_in(type(opt)) and not opt.schedule for opt in field.values())
    if steps >= COMPILE_FROM and built_in and surface.execution.path == "fused":
        return Race(in_parallel(enter, list(field.items())))
    return Race(itertools.starmap(enter, field.items()))
