"""Tune every entrant on the same budget, for the very run that will be drawn."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._base.table import Table
from nnopt._experiments.runs.entrants import entrants, warn_of_vectors
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run_of
from nnopt._experiments.sweeps.grid import START, Axis, cell, place
from nnopt._experiments.sweeps.tasks import Wanted
from nnopt._experiments.sweeps.working import carry_out
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import Tried, idle_settings, warn_of_idle
from nnopt._experiments.tuning.search import Search, best_first
from nnopt._problems.reading import as_problem

_SECOND_LOOKS = 8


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
        """By label: the values of each tuned setting, and "loss", which is NaN for divergence."""
        self.on_edge = dict(on_edge)
        """For each entrant whose best lies on the edge of the range, the settings at fault."""
        self._search = search

    @property
    def caption(self) -> str:
        """The protocol, the tuning included."""
        edge = f" Best on the edge of the range: {', '.join(self.on_edge)}." * bool(self.on_edge)
        return f"{super().caption} Tuned for the final loss with {self._search}.{edge}"

    def table(self) -> Table:
        """The ranking, with every tuned setting."""
        plain = super().table()
        tuned = dict.fromkeys(name for columns in self.trials.values() for name in columns)
        names = [name for name in tuned if name not in ("lr", "loss")]
        rows = [
            (*row[:3], *map(self[row[1]].optimizer.settings.get, names), *row[3:])
            for row in plain.rows
        ]
        return Table([*plain.header[:3], *names, *plain.header[3:]], rows, plain.caption)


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
    box: Box | bool | None = None,
    dtype: Any = np.float64,
    device: Any = "auto",
    executor: Any = None,
    progress: bool = True,
) -> TunedRace:
    """Race `optimizers` as `compare` would, each at the best of `budget` trials (61 if not given).

    `over` maps settings to a range (low, high) or a list of values; by default it is the rate,
    from 1e-6 to 10. An entrant spends its whole budget on those of the settings that it has.
    There is a warning if a best trial lies on the edge of the range, or a setting has no effect.

    >>> tune("(x² + y²)/2", "sgd", steps=3, over={"lr": (0.01, 100)}, budget=5)[0].optimizer
    SGD(lr=1.0)
    """
    problem = as_problem(surface, start)._now()
    shared = Trial.of(problem, None, start, steps, noise, seed, box, dtype)
    start = shared._replace(dtype=np.dtype(float)).beginning().x
    optimizers = list(optimizers) if isinstance(optimizers, Iterator) else optimizers
    search, starts = Search.of(over, budget, entrants(optimizers)), {START: start[None]}
    field = entrants(optimizers, None if "lr" in search.space else problem, search.space)
    search = search.for_labels(field)
    require_room(problem, field.values(), shared.steps)
    warn_of_vectors(problem, field.values())

    terms = {label: shared._replace(optimizer=opt) for label, opt in field.items()}
    wanted = Wanted((shared.steps,))
    orders = [(terms[k], [search.trials[k], starts], wanted) for k in field]
    outcomes = carry_out(orders, device, executor, progress)

    runs, trials, on_edge, details, idle = [], {}, {}, {}, {}
    for label, outcome in zip(field, outcomes, strict=True):
        axis, loss = search.trials[label], outcome.losses[:, 0]
        idle[label] = idle_settings(axis, [Tried(terms[label], start, outcome.losses)])
        best, run = _confirmed(terms[label], axis, loss, start, label)
        runs.append(run)
        trials[label] = axis | {"loss": loss}
        if names := search.edges(label, field[label], best, idle[label]):
            on_edge[label] = names
            details[label] = ", ".join(f"{name}={axis[name][best]:.4g}" for name in names)
            details[label] += ", and every trial diverged" * bool(np.isnan(loss).all())
    warn_of_idle(idle)
    warn_of_edges(details)
    return TunedRace(runs, trials, on_edge, search.text)
