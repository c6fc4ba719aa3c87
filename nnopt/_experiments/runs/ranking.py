"""A race as a table of ranks."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.spread import alike
from nnopt._base.table import Table, table_of_rows
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.run import Run
from nnopt._problems.surfaces.surface import Surface

if TYPE_CHECKING:
    from nnopt._experiments.runs.race import Race

NOT_APART = "can't be told from"
TEST = "Entrants are told apart by a paired t-test over the seeds, at 5% for each pair."


def cost_cell(cost: float) -> Any:
    """Steps or evaluations to a target."""
    return int(cost) if math.isfinite(cost) else "not reached"


def _end(run: Run) -> dict[str, Any]:
    problem = run.problem
    names = [*(problem._variables if problem.size <= 3 else ())]
    found = {
        f" {name}": value for name, value in zip(names, run._points[-1, :3].tolist(), strict=False)
    }
    found |= {name.replace("_", " "): float(rows[-1]) for name, rows in run.metrics.items()}
    if run.diverged_at is not None:
        return {"final loss": run._outcome()} | dict.fromkeys(found)
    return {"final loss": run.final_loss} | found


def _costs(run: Run, goal: Goal) -> dict[str, Any]:
    if goal.target is not None:
        spent = run.loss_steps, run.evaluations, run.seconds
        steps, evaluations, seconds = (float(goal.cost(goal.curve(run), each)) for each in spent)
        return {
            "steps to target": cost_cell(steps),
            "evaluations to target": cost_cell(evaluations),
            "seconds to target": seconds if math.isfinite(steps) else None,
        }
    if isinstance(run.problem, Surface):
        return {}
    return {"evaluations": int(run.evaluations[-1]), "seconds": float(run.seconds[-1])}


def score_cell(goal: Goal, score: float) -> Any:
    """What `goal` ranks by: a cost, or a last value."""
    if goal.target is not None:
        return cost_cell(score)
    return goal.sign * float(score) if math.isfinite(score) else "diverged"


def seed_cells(goal: Goal, scores: Array) -> dict[str, Any]:
    """From one score for each seed."""
    best, worst = (score_cell(goal, score) for score in (scores.min(), scores.max()))
    return {"best seed": best, "worst seed": worst}


def setting_cells(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Hyperparameters, with a schedule as text."""
    cells = dict(settings)
    if "schedule" in cells:
        cells["schedule"] = str(cells["schedule"] or "none")
    return cells


def race_table(race: "Race", settings: Iterable[str] = ()) -> Table:
    """As `Race.table` describes it, with a column for `lr` and each of `settings`."""
    ranked, goal = race.ranking(), race._goal
    keys = [goal.key(one)[:-1] for one in ranked]
    scores = {
        one.label: np.array([goal.key(r)[0] for r in race.repeats[one.label]]) for one in ranked
    }
    rows = []
    for run, key in zip(ranked, keys, strict=True):
        row = {"rank": 1 + keys.index(key), "optimizer": run.label, "lr": run.optimizer.lr}
        own = {name: run.optimizer.settings.get(name) for name in settings if name != "lr"}
        row |= {f"  {name}": cell for name, cell in setting_cells(own).items()}
        row |= _end(run) | _costs(run, goal)
        if race._seeds:
            row |= seed_cells(goal, scores[run.label])
            row["diverged"] = sum(one.diverged_at is not None for one in race.repeats[run.label])
            row[NOT_APART] = ", ".join(alike(scores, run.label))
        rows.append(row)
    note = f" The best and worst seed give the {goal.text}. {TEST}" if race._seeds else ""
    return table_of_rows(rows, race.caption + note)
