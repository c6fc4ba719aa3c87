"""Runs as tidy tables: one row for each optimizer and step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.conventions import is_built_in
from nnopt._problems.surfaces.surface import Surface

if TYPE_CHECKING:
    from nnopt._experiments.runs.run import Run


def run_columns(run: "Run") -> dict[str, Array]:
    """The columns of one run. Of more than two variables, points and slots are left out."""
    steps, size = run.loss_steps, run.problem.size
    count, axes = len(steps), "xy"[:size] if size <= 2 else ""
    table: dict[str, Array] = {"optimizer": np.full(count, run.label, object), "step": steps}
    table |= dict(zip(axes, run._points.T, strict=False)) | {"loss": run.loss}
    table |= {f"grad_{axis}": run.grad.reshape(count, -1)[:, i] for i, axis in enumerate(axes)}
    table["lr"] = np.r_[np.nan, run.lr][steps]
    table |= run.metrics
    if not isinstance(run.problem, Surface):
        table |= {"evaluations": run.evaluations, "seconds": run.seconds}
    for name, rows in run.state.items() if axes else ():
        flat = rows.reshape(count, -1).T
        if len(flat) > 4 and is_built_in(type(run.optimizer)):  # LBFGS's history
            continue
        endings = {1: [""], 2: ["_x", "_y"]}.get(len(flat), [f"_{i}" for i in range(len(flat))])
        for ending, column in zip(endings, flat, strict=True):
            title = name + ending
            table[f"state_{title}" if title in table else title] = column
    return {name: column.copy() for name, column in table.items()}


def race_columns(runs: Sequence["Run"]) -> dict[str, Array]:
    """One run below another, with NaN for the slots that an optimizer lacks."""
    tables = [run_columns(run) for run in runs]
    names = dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.concatenate([t.get(name, np.full(len(t["step"]), np.nan)) for t in tables])
        for name in names
    }
