"""The loss on a plane and along a line through weight space."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from nnopt._base.errors import InputTypeError
from nnopt._experiments.landscape.line import LossLine
from nnopt._experiments.landscape.plane import LossPlane, percent
from nnopt.plot._contours import draw_contours
from nnopt.plot._curve import Curve, draw_curve
from nnopt.plot._figure import figure_of, literal, new_axes, new_figure, tidy
from nnopt.plot._legends import legend
from nnopt.plot._levels import clip_path
from nnopt.plot._palette import INK, MUTED, Style, styles_for
from nnopt.plot._scales import fit_axes, value_range

IN_PLANE = (1.5, 1.5)  # the dash of a loss that the run never had


def axis_names(plane: LossPlane) -> list[str]:
    word = {"pca": "component", "random": "random direction"}.get(plane.method, "direction")
    return [
        f"{word} {i}" + (f" ({percent(share)} of variance)" if np.isfinite(share) else "")
        for i, share in enumerate(plane.explained, 1)
    ]


def loss_plane(plane: LossPlane, *, fig: Figure | None = None, ax: Axes | None = None) -> Figure:
    """Paths on the plane's contours, beside each one's true loss and its loss in the plane.

    With `ax`, only the map is drawn; its legend still gives both losses at each path's end.
    """
    if not isinstance(plane, LossPlane):
        raise InputTypeError(f"Expected what nnopt.loss_plane returns, not {type(plane).__name__}.")
    moving = any(len(path.steps) > 1 for path in plane.paths.values())
    side = None
    if ax is not None:
        axes, figure = new_axes(ax), figure_of(ax)
    elif moving:
        figure = new_figure(fig, (10, 4.8))
        axes, side = figure.subplots(1, 2, width_ratios=(3, 2))
    else:
        figure = new_figure(fig, (6.4, 5.2))
        axes = figure.add_subplot()
    looks = dict(zip(plane.paths, styles_for(plane.paths), strict=True))
    handles = _draw_map(axes, plane, looks)
    if side is not None:
        _draw_losses(side, plane, looks)
    root = figure.get_figure(root=True)
    if ax is None and root is not None and root.get_constrained_layout():
        options = {"frameon": False, "fontsize": "small", "ncols": 2 if moving else 1}
        figure.legend(handles=handles, loc="outside lower center", **options)
    else:
        legend(axes, handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    if ax is None:
        figure.suptitle(literal(plane.caption), fontsize="small", color=MUTED, wrap=True)
    return figure


def _draw_map(ax: Axes, plane: LossPlane, looks: dict[str, Style]) -> list[Line2D]:
    draw_contours(ax, plane.x, plane.y, plane.loss)
    _label_levels(ax, plane)
    frame = (plane.x[0], plane.x[-1]), (plane.y[0], plane.y[-1])
    handles = []
    for label, path in plane.paths.items():
        style, points = looks[label], path.points
        ax.plot(*clip_path(points, frame)[0].T, color=style.color, linewidth=1.6)
        marker: dict[str, Any] = {"marker": style.marker, "color": style.color, "mec": "white"}
        ending = "ran away"
        if path.fitted[-1]:
            ax.plot(*points[-1], markersize=8, zorder=4, **marker)
            ending = f"true loss {path.loss[-1]:.3g}, in plane {path.plane_loss[-1]:.3g}"
        if len(points) > 1:
            ax.plot(*points[0], "o", color="white", mec=INK, markersize=6, zorder=3)
        handles.append(Line2D([], [], markersize=7, label=literal(f"{label}: {ending}"), **marker))
    names = axis_names(plane)
    ax.set(xlabel=names[0], ylabel=names[1])
    return handles


def _label_levels(ax: Axes, plane: LossPlane) -> None:
    """Every other contour, but not under a path or cut by the frame, where it would be misread."""
    lines = ax.collections[-1] if ax.collections else None
    if not isinstance(lines, ContourSet):
        return
    low, sides = np.array([plane.x[0], plane.y[0]]), np.array([np.ptp(plane.x), np.ptp(plane.y)])
    taken = np.concatenate([path.points[path.fitted] for path in plane.paths.values()])
    taken = (taken - low) / sides
    look: dict[str, Any] = {"color": MUTED, "fontsize": "x-small", "ha": "center", "va": "center"}
    look["path_effects"] = [withStroke(linewidth=2, foreground="white", alpha=0.7)]
    for level, contour in list(zip(np.asarray(lines.levels), lines.get_paths(), strict=True))[::-2]:
        places = (np.asarray(contour.vertices) - low) / sides
        places = places[(np.abs(places - 0.5) < 0.44).all(axis=1)]
        if len(places):
            room = np.linalg.norm(places[:, None] - taken, axis=-1).min(axis=1)
            if room.max() > 0.05:
                place = places[np.minimum(room, 0.15).argmax()]
                ax.text(place[0], place[1], f"{level:.2g}", transform=ax.transAxes, **look)
                taken = np.vstack([taken, place])


def _draw_losses(ax: Axes, plane: LossPlane, looks: dict[str, Style]) -> None:
    columns = []
    for label, path in plane.paths.items():
        for values, dash in ((path.loss, ()), (path.plane_loss, IN_PLANE)):
            draw_curve(ax, Curve(path.steps, values, looks[label]._replace(dash=dash)))
            columns.append(np.where(path.fitted, values, np.nan))
    fit_axes(ax, columns)
    ax.set(xlabel="step", ylabel="loss")
    kinds = {"true": (), "in the plane": IN_PLANE}
    key = [
        Line2D([], [], label=name, **Style(INK, dash, "").line()) for name, dash in kinds.items()
    ]
    legend(ax, handles=key, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def loss_line(line: LossLine, *, ax: Axes | None = None) -> Axes:
    """The loss from one solution to another, with the barrier between them."""
    if not isinstance(line, LossLine):
        raise InputTypeError(f"Expected what nnopt.loss_line returns, not {type(line).__name__}.")
    axes = new_axes(ax, (6.4, 3.8))
    draw_curve(axes, Curve(line.t, line.loss, Style(INK, (), "o")))
    ends = line.loss[np.isin(line.t, (0, 1))]
    axes.plot((0, 1), ends, color=MUTED, linewidth=0.8, linestyle="--")
    for t, loss, label, style in zip(
        (0, 1), ends, line.labels, styles_for(line.labels), strict=True
    ):
        text = literal(f"{label}: loss {loss:.3g}")
        axes.plot(t, loss, style.marker, color=style.color, mec="white", markersize=9, label=text)
    if limits := value_range([line.loss], log=False)[1]:
        axes.set_ylim(limits)
    axes.set(xlabel=f"share of the way (the whole is {line.distance:.3g} long)", ylabel="loss")
    axes.set_title(f"barrier {line.barrier:.3g}", fontsize="medium")
    tidy(axes)
    legend(axes)
    return axes
