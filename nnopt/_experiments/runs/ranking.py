"""A race as a table of ranks."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.spread import alike
from nnopt._base.table import Table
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
    if isinstance(problem, Surface) and problem.formula is None:
        names = ["x", "y"]  # programs read these columns, whatever a function calls them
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


def _spread(race: "Race", scores: dict[str, Any], label: str) -> dict[str, Any]:
    goal = race._goal

    def cell(score: float) -> Any:
        if goal.target is not None:
            return cost_cell(score)
        return goal.sign * score if math.isfinite(score) else "diverged"

    return {
        "best seed": cell(float(scores[label].min())),
        "worst seed": cell(float(scores[label].max())),
        "diverged": sum(one.diverged_at is not None for one in race.repeats[label]),
        NOT_APART: ", ".join(alike(scores, label)),
    }


def race_table(race: "Race") -> Table:
    """As `Race.table` describes it."""
    ranked, goal = race.ranking(), race._goal
    keys = [goal.key(one)[:-1] for one in ranked]
    scores = {
        one.label: np.array([goal.key(r)[0] for r in race.repeats[one.label]]) for one in ranked
    }
    rows = [
        {"rank": 1 + keys.index(key), "optimizer": one.label, "lr": one.optimizer.lr}
        | _end(one)
        | _costs(one, goal)
        | (_spread(race, scores, one.label) if race._seeds else {})
        for one, key in zip(ranked, keys, strict=True)
    ]
    note = f" The best and worst seed give the {goal.text}. {TEST}" * bool(race._seeds)
    header = [name.lstrip() for name in rows[0]]  # a space keeps a variable apart from a column
    return Table(header, ([row.get(name) for name in rows[0]] for row in rows), race.caption + note)
