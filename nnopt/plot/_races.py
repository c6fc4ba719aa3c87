"""Figures of a race: its paths, its losses and its state."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path

from nnopt._base import checks
from nnopt._experiments.runs.run import Run
from nnopt.plot import _legends
from nnopt.plot._figure import literal, new_axes, new_figure, tidy
from nnopt.plot._levels import kept_steps
from nnopt.plot._palette import INK
from nnopt.plot._paths import MOST_POINTS, handles, setting, styles_of
from nnopt.plot._pictures import draw_picture
from nnopt.plot._scales import (
    LossAxis,
    as_runs,
    calm_rows,
    caption,
    is_lost,
    loss_axis,
    spans_decades,
)
from nnopt.plot._training import layers


def trajectories(
    race: Any,
    *,
    ax: Axes | None = None,
    step: int | None = None,
    frame: Any = None,
    legend: bool = True,
) -> Axes:
    """The paths of a race or a run, up to `step`, over the contours of the surface.

    One variable gives a curve. More than two give the plane of `nnopt.loss_plane`, whose contours
    are not the losses that the runs had.

    `frame` is ((x low, x high), (y low, y high)), by default the surface's domain. Stars mark the
    minima, and an arrowhead marks where a path leaves the frame.
    """
    problem, runs = setting(race)
    step = None if step is None else checks.whole("step", step)
    ax = new_axes(ax)
    draw_picture(ax, problem, runs, frame).show(step)
    if legend and runs:
        _legends.legend(ax, handles=handles(runs))
    return ax


def _last_above(run: Run, axis: LossAxis) -> int | None:
    """The last step that a log axis shows of a run that ends below it."""
    if not axis.log or run.final_loss - axis.shift >= axis.low:
        return None
    return int(run.loss_steps[run.loss.astype(float) - axis.shift >= axis.low].max(initial=0))


def _arrow(ax: Axes, step: int, color: str, up: bool) -> None:
    """An arrowhead on the lower or upper edge, which stays there if the limits change."""
    down = np.array([(-1, 1.6), (0, 1), (1, 1.6), (0, -1), (-1, 1.6)])
    tip = MarkerStyle(Path(-down if up else down, closed=True))
    look: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.6, "zorder": 5, "clip_on": False}
    ax.scatter(
        step, int(up), 260, color=color, marker=tip, transform=ax.get_xaxis_transform(), **look
    )


def losses(
    race: Any, *, ax: Axes | None = None, log: bool | None = None, legend: bool = True
) -> Axes:
    """The loss of each run against the step, on a log axis where the losses range widely.

    An arrow marks where a run falls below the axis, or rises above it, for good.
    """
    runs = as_runs(race)
    axis = loss_axis(runs, runs[0].problem, None if log is None else checks.flag("log", log))
    ax = new_axes(ax, (6.8, 3.6))
    last = max(run.steps for run in runs)
    ax.set_yscale("log" if axis.log else "linear")
    ax.set(xlim=(0, max(last, 1)), ylim=(axis.low, axis.high), xlabel="step", ylabel=axis.title)
    # Far enough out to leave the axes steeply, and near enough for the renderer's arithmetic.
    span = axis.high - axis.low
    bounds = (axis.low / 1e3, axis.high * 1e6) if axis.log else (axis.low - span, axis.high + span)
    for i, (run, style) in enumerate(zip(runs, styles_of(runs), strict=True)):
        rows = kept_steps(len(run.loss) - 1, MOST_POINTS)
        label = caption(run)
        if (last_seen := _last_above(run, axis)) is not None:
            _arrow(ax, last_seen, style.color, up=False)
            label += f" (ends at {run.final_loss:.2g})" * (not axis.shift)
        elif is_lost(run) and run.final_loss - axis.shift > axis.high:
            below = run.loss_steps[run.loss.astype(float) - axis.shift <= axis.high]
            _arrow(ax, int(below.max(initial=0)), style.color, up=True)
        ax.plot(
            run.loss_steps[rows],
            np.clip(run.loss[rows].astype(float) - axis.shift, *bounds),
            lw=1.4,
            marker=style.marker,
            ms=4.5,
            markevery=[int(len(rows) * (k + (i + 1) / (len(runs) + 1)) / 3) for k in range(3)],
            label=literal(label),
            **style.line(),
        )
    ax.locator_params(axis="x", integer=True)
    tidy(ax)
    if legend:
        _legends.legend(ax)
    return ax


def summary(race: Any, *, fig: Figure | None = None) -> Figure:
    """The paths and the losses of a race, side by side."""
    runs = as_runs(race)
    fig = new_figure(fig, (10.5, 4))
    left, right = fig.subplots(1, 2)
    trajectories(runs, ax=left, legend=False)
    losses(runs, ax=right)
    return fig


def state(race: Any, slots: Any = None, *, fig: Figure | None = None) -> Figure:
    """A row for each run: its gradient and state slots against the step, along each variable.

    For more than two variables it is `layers`, the sizes of those in each layer.
    `slots` picks some by name, from the runs' slots, "grad" and "lr".
    """
    runs = as_runs(race)
    if (problem := runs[0].problem).size > 2:
        slots = [slots] if isinstance(slots, str) else slots
        return layers(runs, slots and ["gradient" if s == "grad" else s for s in slots], fig=fig)
    tables = [{"grad": run.grad, **run.state} for run in runs]
    if slots is not None:
        tables = [table | {"lr": run.lr} for run, table in zip(runs, tables, strict=True)]
        known = dict.fromkeys(name for table in tables for name in table)
        slots = [slots] if isinstance(slots, str) else slots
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
            if is_pair := shown.shape[1] == problem.size == 2:
                across, up = (literal(f"along {u}") for u in problem._variables)
                ax.plot(steps, shown[:, 0], color=style.color, lw=1.4, label=across)
                ax.plot(steps, shown[:, 1], color=INK, lw=0.9, ls="--", label=up)
            else:  # a line for each element, whatever its shape
                ax.plot(
                    steps, shown[:, :25], color=style.color, lw=1.4 if shown.shape[1] == 1 else 0.8
                )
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
