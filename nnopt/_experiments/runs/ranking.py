"""A race as a table of ranks, and the cells that a tournament's tables share with it."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.cells import Estimate
from nnopt._base.checks import Array
from nnopt._base.spread import differing, mean_and_error
from nnopt._base.table import Table, table_of_rows
from nnopt._experiments.runs.goal import Goal, final_value
from nnopt._experiments.runs.run import Run
from nnopt._problems.surfaces.surface import Surface

if TYPE_CHECKING:
    from nnopt._experiments.runs.race import Race

NOT_APART = "not significantly different from"
_MOST_NAMED = 8


def statistics_text(seeds: int, family: str = "all pairs") -> str:
    """For the caption of a table of means."""
    return (
        f"Values are the mean ± its standard error over {seeds} seeds. Bold marks the best, and "
        "those not significantly different from it by a paired t-test at 5%, with Holm's "
        f"correction over {family}."
    )


def heading(metric: str) -> str:
    """Of a metric's column."""
    return "final loss" if metric == "loss" else metric.replace("_", " ")


def cost_cell(cost: float) -> Any:
    """Steps or evaluations to a target."""
    return int(cost) if math.isfinite(cost) else "not reached"


def mean_cell(values: Array, is_best: bool = False, failure: str = "diverged") -> Any:
    """From a value for each seed. If any run failed there is no mean, so it says how many."""
    if failed := int((~np.isfinite(values)).sum()):
        return failure if len(values) == 1 else f"{failed} of {len(values)} {failure}"
    return Estimate(*mean_and_error(values), is_best)


def by_mean(scores: Array) -> tuple[float, float]:
    """To sort by: how many of the seeds failed, and then the mean of the rest. Lower is better."""
    finite = scores[np.isfinite(scores)]
    return len(scores) - len(finite), mean_and_error(finite)[0] if len(finite) else 0.0


def ties_cell(labels: Sequence[str], differs: Array, own: int) -> str:
    """The other optimizers that are not significantly different from one."""
    alike = [labels[i] for i in np.flatnonzero(~differs).tolist() if i != own]
    more = len(alike) - _MOST_NAMED
    return ", ".join(alike[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def range_cells(scores: Array, sign: int, word: str, failure: str = "diverged") -> dict[str, Any]:
    """The best and the worst over the seeds. In `scores`, lower is better."""
    ends = {f"best {word}": scores.min(), f"worst {word}": scores.max()}
    return {k: sign * float(end) if math.isfinite(end) else failure for k, end in ends.items()}


def _schedule_cell(schedule: Any) -> str:
    """One in fractions of the run is short, as in "Cosine, warmup 0.05"."""
    if getattr(schedule, "per", "") != "run" or not hasattr(schedule, "length"):
        return str(schedule or "none")
    usual = {field.name: field.default for field in dataclasses.fields(schedule)}
    usual |= {"length": 1, "per": "run"}
    own = [f"{name} {value:g}" for name, value in vars(schedule).items() if value != usual[name]]
    return ", ".join([type(schedule).__name__, *own])


def setting_cells(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Hyperparameters, with a schedule as text."""
    return {
        name: _schedule_cell(value) if name.rpartition(".")[2] == "schedule" else value
        for name, value in settings.items()
    }


def _costs(run: Run, goal: Goal) -> dict[str, float]:
    if goal.target is not None:
        spent = {"steps": run.loss_steps, "evaluations": run.evaluations, "seconds": run.seconds}
        return {f"{k} to target": float(goal.cost(goal.curve(run), v)) for k, v in spent.items()}
    if isinstance(run.problem, Surface):
        return {}
    return {"evaluations": int(run.evaluations[-1]), "seconds": float(run.seconds[-1])}


def _cells_of_one(run: Run, goal: Goal) -> dict[str, Any]:
    problem = run.problem
    names = [*(problem._variables if problem.size <= 3 else ())]
    ends = zip(names, run._points[-1, :3].tolist(), strict=False)
    cells: dict[str, Any] = {"final loss": run.final_loss} | {f" {u}": value for u, value in ends}
    cells |= {heading(name): float(rows[-1]) for name, rows in run.metrics.items()}
    if run.diverged_at is not None:
        cells = dict.fromkeys(cells) | {"final loss": run._outcome()}
    for name, cost in _costs(run, goal).items():
        if name.startswith("seconds"):
            cells[name] = cost if math.isfinite(cost) else None
        else:
            cells[name] = cost_cell(cost)
    return cells


def _cells_of_seeds(runs: Sequence[Run], goal: Goal, is_best: bool) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name in ("loss", *runs[0].metrics):
        values = np.array([final_value(run, name) for run in runs])
        is_ranked = goal.target is None and name == goal.ranked_by
        cells[heading(name)] = mean_cell(values, is_best and is_ranked)
    costs = [_costs(run, goal) for run in runs]
    for name in costs[0]:
        values = np.array([one[name] for one in costs])
        cells[name] = mean_cell(values, is_best and name == "evaluations to target", "not reached")
    scores = np.array([goal.key(run)[0] for run in runs])
    if goal.target is None:
        cells |= range_cells(scores, goal.sign, goal.metric.rpartition("_")[2])
    else:
        cells |= range_cells(scores, 1, "evaluations", "not reached")
    return cells | {"diverged": sum(run.diverged_at is not None for run in runs)}


def _for_a_paper(
    rows: Iterable[Mapping[str, Any]], settings: Iterable[str], goal: Goal
) -> list[str]:
    """The columns that LaTeX shows by default."""
    wanted = {"optimizer", "lr", *settings, heading(goal.metric), heading(goal.ranked_by)}
    wanted |= {"steps to target", "evaluations to target"}
    return list(dict.fromkeys(n.lstrip() for row in rows for n in row if n.lstrip() in wanted))


def race_table(race: "Race", tuned: Mapping[str, Mapping[str, Any]] | None = None) -> Table:
    """As `Race.table` describes it. `tuned` has, by label, further settings to show."""
    ranked, goal, seeds = race.ranking(), race._goal, len(race._seeds)
    labels, tuned = [run.label for run in ranked], tuned or {}
    if seeds:
        scores = np.array([[goal.key(run)[0] for run in race.repeats[k]] for k in labels])
        differs = differing(scores)
    rows, first_with = [], dict[tuple[float, ...], int]()
    for i, run in enumerate(ranked):
        rank = first_with.setdefault(race._key(run)[:-1], i + 1)
        row = {"rank": rank, "optimizer": run.label, "lr": run.optimizer.lr}
        own = setting_cells(tuned.get(run.label, {}))
        row |= {f"  {name}": cell for name, cell in own.items() if name != "lr"}
        if seeds:
            row |= _cells_of_seeds(race.repeats[run.label], goal, not differs[0, i])
            row[NOT_APART] = ties_cell(labels, differs[i], i)
        else:
            row |= _cells_of_one(run, goal)
        rows.append(row)
    table = table_of_rows(rows, race.caption + (f" {statistics_text(seeds)}" if seeds else ""))
    table._brief = _for_a_paper(rows, (name for own in tuned.values() for name in own), goal)
    return table
