"""Figures of a race: its paths and its state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.checks import Box
from nnopt.plot import _legends
from nnopt.plot._curve import Curve, draw_curve
from nnopt.plot._figure import literal, new_axes, new_figure, tidy
from nnopt.plot._levels import kept_steps
from nnopt.plot._losses import losses
from nnopt.plot._palette import INK
from nnopt.plot._paths import MOST_POINTS, handles, problem_and_runs, styles_of
from nnopt.plot._pictures import draw_picture
from nnopt.plot._scales import (
    Runs,
    as_runs,
    calm_rows,
    caption,
    is_lost,
    spans_decades,
)
from nnopt.plot._training import layers


def trajectories(
    race: Any,
    *,
    ax: Axes | None = None,
    step: int | None = None,
    frame: Box | None = None,
    legend: bool = True,
) -> Axes:
    """The paths of a race or a run, up to `step`, over the contours of the surface.

    One variable gives a curve. More than two give the plane of `nnopt.loss_plane`, whose contours
    are not the losses that the runs had.

    `frame` is ((x low, x high), (y low, y high)), by default the surface's domain. Stars mark the
    minima, and an arrowhead marks where a path leaves the frame.
    """
    problem, runs = problem_and_runs(race)
    step = None if step is None else checks.whole("step", step)
    ax = new_axes(ax)
    draw_picture(ax, problem, runs, frame).show(step)
    if legend and runs:
        _legends.legend(ax, handles=handles(runs))
    return ax


def summary(race: Runs, *, fig: Figure | None = None) -> Figure:
    """The paths and the losses of a race, side by side."""
    runs = as_runs(race)
    fig = new_figure(fig, (10.5, 4))
    left, right = fig.subplots(1, 2)
    trajectories(runs, ax=left, legend=False)
    losses(race, ax=right)
    return fig


def state(
    race: Runs, slots: str | Sequence[str] | None = None, *, fig: Figure | None = None
) -> Figure:
    """A row for each run: its gradient and state slots against the step, along each variable.

    For more than two variables it is `layers`, the sizes of those in each layer.
    `slots` picks some by name, from the runs' slots, "grad" and "lr".
    """
    runs = as_runs(race)
    if isinstance(slots, str):
        slots = [slots]
    if (problem := runs[0].problem).size > 2:
        return layers(runs, slots and ["gradient" if s == "grad" else s for s in slots], fig=fig)
    tables = [{"grad": run.grad, **run.state} for run in runs]
    if slots is not None:
        tables = [table | {"lr": run.lr} for run, table in zip(runs, tables, strict=True)]
        known = dict.fromkeys(name for table in tables for name in table)
        names = [checks.choice("slot", name, known) for name in slots] or ["grad"]
        tables = [{name: table[name] for name in names if name in table} for table in tables]
    rows = [row for row in zip(runs, styles_of(runs), tables, strict=True) if row[2]]
    columns = max(len(table) for table in tables)
    fig = new_figure(fig, (3 * columns + 0.6, 1.8 * len(rows) + 0.5))
    grid = fig.add_gridspec(len(rows), columns)
    for row, (run, style, table) in enumerate(rows):
        for column, (name, values) in enumerate(table.items()):
            ax = fig.add_subplot(grid[row, column])
            steps = kept_steps(min(calm_rows(run), len(values)) - 1, MOST_POINTS)
            shown = np.where(np.abs(values[steps]) < 1e30, values[steps], np.nan)
            shown = shown.reshape(len(steps), -1)
            solid = style._replace(dash=())
            if is_pair := shown.shape[1] == problem.size == 2:
                across, up = (f"along {u}" for u in problem._variables)
                draw_curve(ax, Curve(steps, shown[:, 0], solid, across))
                dashed = solid._replace(color=INK, dash=(3.7, 1.6))
                draw_curve(ax, Curve(steps, shown[:, 1], dashed, up), linewidth=0.9)
            else:  # a line for each element, whatever its shape
                width = 1.4 if shown.shape[1] == 1 else 0.8
                for element in shown.T[:25]:
                    draw_curve(ax, Curve(steps, element, solid), linewidth=width)
            if name in run.state and spans_decades(shown):
                ax.set_yscale("log", nonpositive="mask")
            ax.set_xlim(0, max(calm_rows(run) - 1, 5) if is_lost(run) else max(run.steps, 1))
            title = f"{caption(run)}: {name}" if column == 0 else f"{run.label}: {name}"
            ax.set_title(literal(title), fontsize="medium", loc="left")
            tidy(ax)
            if column == 0 and is_pair:
                ax.legend(frameon=False, fontsize="small")
            if not any(len(later) > column for _, _, later in rows[row + 1 :]):
                ax.set_xlabel("step")
    return fig
