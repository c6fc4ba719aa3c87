"""The picture that a notebook keeps of an explorer, for readers who have no kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from nnopt._experiments.runs.run import Run
from nnopt._experiments.sweeps.result import nearest_minimum
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.pictures.drawing import Drawing, Panel
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt.plot._curve import draw_curve
from nnopt.plot._figure import literal, tidy
from nnopt.plot._legends import legend
from nnopt.plot._losses import losses
from nnopt.plot._palette import BASINS, INK, RULE
from nnopt.plot._paths import handles
from nnopt.plot._pictures import draw_picture
from nnopt.plot._relief import draw_relief
from nnopt.plot._scales import loss_axis

Part = Mapping[str, Any]


def _notes(ax: Axes, notes: Iterable[Part], on: str, shift: float = 0.0) -> list[Any]:
    limits, drawn = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}, []
    for note in (note for note in notes if note["on"] == on):
        look: dict[str, Any] = {"color": note["color"] or INK, "label": literal(note["label"])}
        look |= {"lw": 1, "ls": "--" if note["dashed"] else "-", "zorder": 7}
        look |= (
            {"path_effects": [withStroke(linewidth=2, foreground="white")]} if on == "map" else {}
        )
        look |= {"marker": "o", "ls": "", "mfc": "white"} if note["kind"] == "point" else {}
        if "x" not in note:
            drawn.append(ax.axhline(note["y"][0] - shift, **look))
        elif "y" not in note:
            drawn.append(ax.axvline(note["x"][0], **look))
        else:
            drawn += ax.plot(note["x"], (note["y"] - shift).clip(-1e30, 1e30), **look)
    ax.set(**limits)
    return [line for line in drawn if not str(line.get_label()).startswith("_")]


def _cells(ax: Axes, part: Part, cells: Any, **look: Any) -> None:
    sides = zip(part["extent"], ("columns", "rows"), part.get("log", (False, False)), strict=True)
    edges = [(np.geomspace if log else np.linspace)(a, b, part[n] + 1) for (a, b), n, log in sides]
    shape = (part["rows"], part["columns"], *cells.shape[1:])
    ax.pcolormesh(*edges, cells.reshape(shape), zorder=1.5, **look)


def _basins(ax: Axes, part: Part, surface: Surface) -> None:
    ends, count = part["ends"], len(surface.minima)
    colors = to_rgba_array([*(BASINS[i % len(BASINS)] for i in range(count)), RULE, "none"])
    colors[:, 3] *= 0.62
    nearest = nearest_minimum(surface.minima, surface.domain, ends[:, :2])
    cells = np.where(np.isnan(ends[:, 2]), count, nearest)
    _cells(ax, part, colors[cells])


def _picture(figure: Figure, scene: Scene, runs: list[Run], view: str, parts: Part) -> Any:
    ax = figure.add_subplot(1, 2 if runs else 1, 1, projection="3d" if view == "3d" else None)
    if view in parts:
        runs = [run for run in runs if scene.chosen and run.label == scene.chosen.label]
    if view == "3d":
        draw_relief(ax, scene.plane, runs, scene.frame).show()
    else:
        frame = scene.frame if scene.problem.size == 2 else None
        draw_picture(ax, scene.problem, [] if "cloud" in parts else runs, frame).show()
    if "basins" in parts:
        _basins(ax, parts["basins"], scene.plane)
    if "cloud" in parts and scene.selected is not None:
        look: dict[str, Any] = {"color": scene.styles[scene.selected].color, "alpha": 0.6, "mew": 0}
        ax.plot(*parts["cloud"]["places"][-1].clip(-1e9, 1e9).T, ".", ms=3, zorder=4, **look)
    return ax


def _own_panel(ax: Axes, title: str, panel: Panel, steps: int) -> list[Any]:
    ax.set_yscale("log" if panel.log else "linear")
    low = 1e-30 if panel.log else -1e30
    drawn = [draw_curve(ax, curve.clipped(low, 1e30)) for curve in panel.curves]
    ax.set(xlabel="step", ylabel=literal(title), xlim=(0, steps))
    tidy(ax)
    return drawn


def _map(ax: Axes, part: Part, scene: Scene) -> None:
    assert scene.chosen
    scales = ["log" if log else "linear" for log in part["log"]]
    ax.set(xscale=scales[0], yscale=scales[1], xlim=part["extent"][0], ylim=part["extent"][1])
    ax.set(xlabel=literal(part["titles"][0]), ylabel=literal(part["titles"][1]), facecolor=RULE)
    title = f"{scene.chosen.label}: loss after {part['horizon']:,} steps (bright: low; grey: rose)"
    ax.set_title(literal(title), fontsize="small", loc="left")
    losses = np.where(part["ends"][:, 2] <= part["first"], part["ends"][:, 2], np.nan)
    if np.isfinite(losses).any():
        gaps = losses - min([np.nanmin(losses), *(m.loss for m in scene.plane.minima[:1])])
        decades = np.log10(np.maximum(gaps, gaps[gaps > 0].min(initial=1)))
        _cells(ax, part, np.sqrt(np.nanmax(decades) - decades), cmap="viridis")
    chosen = (getattr(scene.chosen.optimizer, name) for name in part["names"])
    ax.plot(*chosen, "o", color=INK, mec="white", zorder=8)
    tidy(ax, grid=False)


def draw_still(
    figure: Figure, scene: Scene, runs: list[Run], drawing: Drawing, page: Part, parts: Part
) -> None:
    """The open view beside the open panel. The losses stand in for a panel that needs a cursor."""
    left = _picture(figure, scene, runs, page["view"], parts)
    if not runs:
        return
    entries = handles(runs)
    entries += [] if page["view"] == "3d" else _notes(left, drawing._lines, "surface")
    right, panel = figure.add_subplot(1, 2, 2), page["panel"]
    if panel in drawing._panels:
        entries += _own_panel(right, panel, drawing._panels[panel], scene.steps)
        entries += _notes(right, drawing._lines, panel)
    elif panel == "map" and "map" in parts:
        _map(right, parts["map"], scene)
        entries += _notes(right, [*parts["map"]["notes"], *drawing._lines], "map")
    else:
        losses(runs, ax=right, legend=False)
        entries += _notes(right, drawing._lines, "loss", loss_axis(runs, scene.problem).shift)
    # One legend serves both pictures.
    first = {entry.get_label(): entry for entry in reversed(entries)}
    legend(right, handles=[entry for entry in entries if first[entry.get_label()] is entry])
