"""Training over time: loss and accuracy, each layer's sizes, and sharpness."""

import fnmatch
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
from nnopt._engine.stability import is_adaptive
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.measures import BUILT_IN
from nnopt._experiments.recording.recorder import Recorder
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race
from nnopt.plot._curve import Curve, draw_curve
from nnopt.plot._entries import (
    Entry,
    chosen,
    curve_title,
    entries,
    is_logarithmic,
    layer_styles,
    size_title,
)
from nnopt.plot._figure import figure_of, literal, new_axes, new_figure
from nnopt.plot._legends import legend, outer_legend
from nnopt.plot._palette import MUTED, Style
from nnopt.plot._scales import fit_axes

_MOST_TENSORS = 20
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
        curve = _over_seeds(Curve(steps, values, entry.style, entry.title), entry, name, race)
        draw_curve(panel, curve._replace(x=curve.x / (batches or 1)))
        columns.append(curve.y)
    failed = [(entry.style, entry.failure[1]) for entry, *_ in lines if entry.failure]
    for i, (style, step) in enumerate(failed):  # such a run may have no line at all
        top: dict[str, Any] = {"transform": panel.get_xaxis_transform(), "clip_on": False}
        panel.plot(step / (batches or 1), 1 - 0.04 * i, "X", color=style.color, zorder=5, **top)
    fit_axes(panel, columns, log=is_logarithmic(name))
    if "accuracy" in name and not any((values > 1).any() for values in columns):
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.set(xlabel="epoch" if batches else "step", ylabel=literal(curve_title(name)))


def _over_seeds(curve: Curve, entry: Entry, name: str, race: Race | None) -> Curve:
    """The median and the quartiles, if the race has several seeds."""
    group = race.repeats[entry.label] if race else ()
    if not group[1:] or name == "lr":
        return curve
    goal = Goal(name)
    values = np.array([*map(goal.curve, group)])
    is_known = ~np.isnan(values).all(axis=0)
    is_known[-1] = True  # so that a curve that ran away is seen to
    better, middle, worse = goal.quartiles(values[:, is_known])
    return curve._replace(x=group[0].loss_steps[is_known], y=middle, band=(better, worse))


def metric(histories: Any, name: str, *, ax: Axes | None = None) -> Axes:
    """One metric over time, with a line for each optimizer.

    Parameters
    ----------
    histories : Race, Run, History or Recorder, or a list or dict of them
        For a race with several seeds, the line is the median and the band spans the quartiles.
    name : str
        A measure, such as "sharpness" or "alignment", or another metric, such as "test_accuracy".
    ax : matplotlib.axes.Axes, optional
    """
    known = [key for entry in entries(histories) for key in entry.curves()]
    if name in BUILT_IN and name not in known:
        raise InputError(
            f"These runs did not measure {name}. Pass measure=[{name!r}] to make them."
        )
    if name == "sharpness":
        return sharpness(histories, ax=ax)
    axes = new_axes(ax)
    training(histories, checks.choice("metric", name, dict.fromkeys(known)), ax=axes)
    return axes


def _steps_per_epoch(drawn: list[Entry]) -> int | None:
    """Where every run has the same."""
    gaps: set[int] = set()
    for entry in drawn:
        if not isinstance(entry.source, History):
            return None
        gaps.update(np.diff(entry.source.epoch_steps).tolist())
    return gaps.pop() if len(gaps) == 1 and gaps != {1} else None


def layers(
    histories: Any,
    quantities: str | Sequence[str] | None = None,
    *,
    only: str | Sequence[str] | None = None,
    fig: Figure | None = None,
) -> Figure:
    """Each layer's gradient, update, state or measures over time, with a row for each run.

    Parameters
    ----------
    histories : Race, Run, History or Recorder, or a list or dict of them
    quantities : str or list of str, optional
        The columns: the size of the "parameter", the "gradient", the "update" or a state slot, or
        the measures "update_ratio", "alignment" and "effective_rank".
    only : str or list of str, optional
        Patterns for the names of the tensors to draw, such as "*attn*.weight". By default all are
        drawn, or, of more than 20, those with at least two axes.
    fig : matplotlib.figure.Figure, optional
    """
    drawn = entries(histories)
    tensors = _selected(drawn, only)
    sizes = [
        {name: {t: own[t] for t in own if t in tensors} for name, own in entry.by_tensor().items()}
        for entry in drawn
    ]
    known = list(dict.fromkeys(name for found in sizes for name in found))
    default = [name for name in known[1:] if name not in BUILT_IN]
    names = chosen("quantity", quantities, known, default or known)
    rows = [[name for name in names if name in found] for found in sizes]
    width = max(map(len, rows))
    shown = {tensor for found in sizes for name in names for tensor in found.get(name, ())}
    if not shown:
        raise InputError(f"None of these tensors has a value of {', '.join(names)}.")
    look = layer_styles(tensor for tensor in tensors if tensor in shown)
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
            for layer, (steps, values) in found[name].items():
                curve = Curve(steps, values, look[layer])
                apart = len(values) // 4 + 1
                draw_curve(panel, curve, linewidth=1.1, markevery=apart, **marks[layer])
            # One scale for a quantity, so that the rows can be compared.
            every = [v for other in sizes for _, v in other.get(name, {}).values()]
            fit_axes(panel, every, log=is_logarithmic(name))
            is_size_among_measures = name not in BUILT_IN and {*names} & {*BUILT_IN}
            title = size_title(name) + (" (root mean square)" if is_size_among_measures else "")
            panel.set_title(literal(title), fontsize="medium")
        for panel in axes[len(row) :]:
            panel.set_visible(False)
        axes[0].set_ylabel(
            literal(entry.title.replace(f"{entry.label}: ", f"{entry.label}\n"))
            + ("" if {*names} & {*BUILT_IN} else "\nroot mean square")
        )
    for column in grid.T:
        [panel for panel in column if panel.get_visible()][-1].set_xlabel("step")
    named, heading, most = list(look), None, _LEGEND_COLUMNS * lines
    if len(named) > most:
        heading = f"{most} of the {len(named):,} tensors, from the input to the output"
        named = [named[round(i)] for i in np.linspace(0, len(named) - 1, most)]
    handles = [handle(name, look[name], **marks[name]) for name in named]
    outer_legend(figure, grid[0, -1], handles, ncols=math.ceil(len(named) / lines), title=heading)
    return figure


def _selected(drawn: list[Entry], only: str | Sequence[str] | None) -> list[str]:
    """The names of the tensors to draw."""
    shapes: dict[str, tuple[int, ...]] = {}
    for entry in drawn:
        layout = entry.recorder._track()[0]
        pairs = zip(layout.names, layout.shapes, strict=True)
        shapes |= {name: shape for name, shape in pairs if name not in layout.buffers}
    if only is None:
        matrices = [name for name, shape in shapes.items() if shape[1:]]
        return matrices if matrices and len(shapes) > _MOST_TENSORS else list(shapes)
    patterns = [only] if isinstance(only, str) else list(only)
    for pattern in patterns:
        if not fnmatch.filter(shapes, pattern):
            raise InputError(f"No tensor is named like {pattern!r}. They are {', '.join(shapes)}.")
    return [name for name in shapes if any(fnmatch.fnmatchcase(name, one) for one in patterns)]


def _room_for(tensors: list[str], columns: int, rows: int) -> tuple[tuple[float, float], int]:
    """The size of a grid of panels beside a legend of the tensors, and the legend's lines."""
    height = max(0.7 + 2.1 * rows, 0.5 + _LEGEND_ROW * min(len(tensors), 24))
    lines = round((height - 0.5) / _LEGEND_ROW)
    across = min(math.ceil(len(tensors) / lines), _LEGEND_COLUMNS)
    legend_width = across * (0.7 + 0.065 * max(map(len, tensors)))
    return (0.5 + 2.4 * max(columns, 1.7) + legend_width, height), lines


def sharpness(histories: Any, *, relative: bool = False, ax: Axes | None = None) -> Axes:
    """The sharpness that was measured, against each optimizer's limit.

    With `relative` it is divided by that limit, so that different optimizers share one scale.
    """
    drawn = entries(histories)
    for entry in drawn:
        if "sharpness" not in entry.curves():
            raise InputError(
                f"{entry.label!r} has no record of its sharpness. Pass measure=['sharpness'] to "
                "run, compare, train or Recorder."
            )
        if checks.flag("relative", relative) and entry.limit() is None:
            raise InputError(f"No stability limit is known for {entry.label!r}.")
    axes, columns, handles, limited = new_axes(ax), [], [], False
    preconditioned = [
        not isinstance(entry.source, Recorder) and is_adaptive(entry.source.optimizer)
        for entry in drawn
    ]
    for entry, adaptive in zip(drawn, preconditioned, strict=True):
        race = histories if isinstance(histories, Race) else None
        curve = _over_seeds(
            Curve(*entry.curves()["sharpness"], entry.style), entry, "sharpness", race
        )
        limit = entry.limit()
        if relative and limit:
            unit = limit[1][curve.x]
            band = curve.band and (curve.band[0] / unit, curve.band[1] / unit)
            curve = curve._replace(y=curve.y / unit, band=band)
            limit = limit[0], np.ones(len(limit[0]))
        draw_curve(axes, curve)
        label = f"{entry.title} (preconditioned)" if adaptive else entry.title
        handles.append(handle(label, entry.style))
        columns.append(curve.y)
        if limit:
            draw_curve(axes, Curve(*limit, entry.style._replace(dash=())), linewidth=5, alpha=0.22)
            columns.append(np.minimum(limit[1], 10 * np.nanmin(limit[1], initial=np.inf)))
            limited = True
    if limited:
        handles.append(Line2D([], [], color=MUTED, linewidth=5, alpha=0.3, label="stability limit"))
    fit_axes(axes, columns, log=not relative)
    if all(preconditioned):
        matrix = "of P⁻¹H"
    elif any(preconditioned) or any(isinstance(entry.source, Recorder) for entry in drawn):
        matrix = "of H or P⁻¹H"
    else:
        matrix = "of H"
    meaning = "÷ stability limit" if relative else f"(top eigenvalue {matrix})"
    axes.set(xlabel="step", ylabel=f"sharpness {meaning}")
    legend(axes, handles=handles)
    return axes
