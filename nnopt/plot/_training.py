"""Training over time: loss and accuracy, each layer's sizes, and sharpness."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._engine.facts import is_adaptive
from nnopt._experiments.recording.history import History
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race
from nnopt.plot._curve import Curve, draw_curve
from nnopt.plot._entries import (
    Entry,
    chosen,
    curve_title,
    entries,
    layer_styles,
    size_title,
)
from nnopt.plot._figure import figure_of, literal, new_axes, new_figure
from nnopt.plot._legends import legend, outer_legend
from nnopt.plot._palette import MUTED, Style
from nnopt.plot._scales import fit_axes

_LEGEND_COLUMNS, _LEGEND_ROW = 3, 0.19  # the most columns of tensors, and a row's height in inches


def handle(label: str, style: Style, **options: Any) -> Line2D:
    return Line2D([], [], label=literal(label), **style.line(), **options)


def training(
    histories: Any,
    quantities: str | Sequence[str] | None = None,
    *,
    fig: Figure | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Loss and accuracy of a race, a history or a recorder, or a list or dict of them.

    `quantities` names the panels: "loss", "accuracy", "validation_loss", "validation_accuracy",
    "batch_loss", "lr", or a recorded metric. `ax` takes a single one.
    """
    drawn = entries(histories)
    curves = [entry.curves() for entry in drawn]
    known = list(dict.fromkeys(name for found in curves for name in found))
    spare = {"batch_loss", "lr", "accuracy" if "validation_accuracy" in known else ""}
    default = [name for name in known if name not in spare][: 4 if ax is None else 1]
    names = chosen("quantity", quantities, known, default)
    if ax is not None and len(names) > 1:
        raise InputError("ax takes one quantity. For several, pass fig.")
    if ax is None:
        figure = new_figure(fig, (1.8 + 3.1 * max(len(names), 1.5), 3.4))
        axes = list(figure.subplots(1, len(names), squeeze=False)[0])
    else:
        axes = [new_axes(ax)]
        figure = figure_of(ax)

    batches = _steps_per_epoch(drawn)
    for panel, name in zip(axes, names, strict=True):
        draw_quantity(
            panel, drawn, name, batches, histories if isinstance(histories, Race) else None
        )
    if ax is None:
        outer_legend(figure, axes[-1], [handle(entry.title, entry.style) for entry in drawn])
    else:
        legend(ax)
    return figure


def draw_quantity(
    panel: Axes, drawn: list[Entry], name: str, batches: int | None = None, race: Race | None = None
) -> None:
    """Against the step, or the epoch of so many `batches`. The seeds of a `race` give bands."""
    lines = [(e, *found[name]) for e in drawn if name in (found := e.curves())]
    columns = []
    for entry, steps, values in lines:
        group = race.repeats[entry.label] if race else ()
        band = None
        if group[1:] and name != "lr":
            goal = Goal(name)
            better, values, worse = goal.quartiles(np.array([*map(goal.curve, group)]))
            band = better, worse
        draw_curve(panel, Curve(steps / (batches or 1), values, entry.style, entry.title, band))
        columns.append(values)
    failed = [(entry.style, entry.failure[1]) for entry, *_ in lines if entry.failure]
    for i, (style, step) in enumerate(failed):  # such a run may have no line at all
        top: dict[str, Any] = {"transform": panel.get_xaxis_transform(), "clip_on": False}
        panel.plot(step / (batches or 1), 1 - 0.04 * i, "X", color=style.color, zorder=5, **top)
    fit_axes(panel, columns, log="accuracy" not in name)
    if "accuracy" in name and not any((values > 1).any() for values in columns):
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.set(xlabel="epoch" if batches else "step", ylabel=literal(curve_title(name)))


def _steps_per_epoch(drawn: list[Entry]) -> int | None:
    """Where every run has the same."""
    gaps: set[int] = set()
    for entry in drawn:
        if not isinstance(entry.source, History):
            return None
        gaps.update(np.diff(entry.source.epoch_steps).tolist())
    return gaps.pop() if len(gaps) == 1 and gaps != {1} else None


def layers(
    histories: Any, quantities: str | Sequence[str] | None = None, *, fig: Figure | None = None
) -> Figure:
    """The size of each layer's gradient, update and state over time, with a row for each run.

    `quantities` picks the columns among "parameter", "gradient", "update" and the state slots.
    """
    drawn = entries(histories)
    sizes = [entry.recorder.sizes for entry in drawn]
    known = list(dict.fromkeys(name for found in sizes for name in found))
    names = chosen("quantity", quantities, known, known[1:] or known)
    rows = [[name for name in names if name in found] for found in sizes]
    width = max(map(len, rows))
    look = layer_styles(dict.fromkeys(name for found in sizes for name in found["parameter"]))
    size, lines = _room_for(list(look), width, len(drawn))
    figure = new_figure(fig, size)
    grid = figure.subplots(len(drawn), width, squeeze=False)
    # Where neighbouring layers have similar colours, their markers tell them apart.
    is_deep = len({style.color for style in look.values()}) > 4
    marks = {
        layer: {"marker": style.marker, "markersize": 3.5} if is_deep else {}
        for layer, style in look.items()
    }

    for axes, entry, found, row in zip(grid, drawn, sizes, rows, strict=True):
        for panel, name in zip(axes, row, strict=False):
            for layer, values in found[name].items():
                curve = Curve(entry.recorder.steps, values, look[layer])
                apart = len(values) // 4 + 1
                draw_curve(panel, curve, linewidth=1.1, markevery=apart, **marks[layer])
            # One scale for a quantity, so that the rows can be compared.
            fit_axes(panel, [v for other in sizes for v in other.get(name, {}).values()])
            panel.set_title(literal(size_title(name)), fontsize="medium")
        for panel in axes[len(row) :]:
            panel.set_visible(False)
        axes[0].set_ylabel(
            literal(entry.title.replace(f"{entry.label}: ", f"{entry.label}\n"))
            + "\nroot mean square"
        )
    for column in grid.T:
        [panel for panel in column if panel.get_visible()][-1].set_xlabel("step")
    named, title, most = list(look), None, _LEGEND_COLUMNS * lines
    if len(named) > most:
        title = f"{most} of the {len(named):,} tensors, from the input to the output"
        named = [named[round(i)] for i in np.linspace(0, len(named) - 1, most)]
    handles = [handle(name, look[name], **marks[name]) for name in named]
    outer_legend(figure, grid[0, -1], handles, ncols=math.ceil(len(named) / lines), title=title)
    return figure


def _room_for(tensors: list[str], columns: int, rows: int) -> tuple[tuple[float, float], int]:
    """The size of a grid of panels beside a legend of the tensors, and the legend's lines."""
    height = max(0.7 + 2.1 * rows, 0.5 + _LEGEND_ROW * min(len(tensors), 24))
    lines = round((height - 0.5) / _LEGEND_ROW)
    across = min(math.ceil(len(tensors) / lines), _LEGEND_COLUMNS)
    legend_width = across * (0.7 + 0.065 * max(map(len, tensors)))
    return (0.5 + 2.4 * max(columns, 1.7) + legend_width, height), lines


def sharpness(histories: Any, *, relative: bool = False, ax: Axes | None = None) -> Axes:
    """The sharpness that `train(sharpness=True)` recorded, against each optimizer's limit.

    With `relative` it is divided by that limit, so that different optimizers share one scale.
    """
    drawn = entries(histories)
    for entry in drawn:
        if "sharpness" not in entry.recorder.metrics:
            raise InputError(
                f"{entry.label!r} has no record of its sharpness. Train it with sharpness=True, "
                "or pass sharpness= to its recorder."
            )
        if checks.flag("relative", relative) and entry.limit() is None:
            raise InputError(f"No stability limit is known for {entry.label!r}.")
    axes, columns, handles, limited = new_axes(ax), [], [], False
    preconditioned = [
        isinstance(entry.source, History) and is_adaptive(entry.source.optimizer) for entry in drawn
    ]
    for entry, adaptive in zip(drawn, preconditioned, strict=True):
        steps, values = entry.curves()["sharpness"]
        limit = entry.limit()
        if relative and limit:
            values, limit = values / limit[1][steps], (limit[0], np.ones(len(limit[0])))
        draw_curve(axes, Curve(steps, values, entry.style))
        label = f"{entry.title} (preconditioned)" if adaptive else entry.title
        handles.append(handle(label, entry.style))
        columns.append(values)
        if limit:
            draw_curve(axes, Curve(*limit, entry.style._replace(dash=())), linewidth=5, alpha=0.22)
            columns.append(np.minimum(limit[1], 10 * np.nanmin(limit[1], initial=np.inf)))
            limited = True
    if limited:
        handles.append(Line2D([], [], color=MUTED, linewidth=5, alpha=0.3, label="stability limit"))
    fit_axes(axes, columns, log=not relative)
    if all(preconditioned):
        matrix = "of P⁻¹H"
    elif any(preconditioned):
        matrix = "of H or P⁻¹H"
    else:
        matrix = "of H"
    meaning = "÷ stability limit" if relative else f"(top eigenvalue {matrix})"
    axes.set(xlabel="step", ylabel=f"sharpness {meaning}")
    legend(axes, handles=handles)
    return axes
