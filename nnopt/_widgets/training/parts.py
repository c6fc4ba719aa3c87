"""Histories and their plane in the form that `training.js` draws."""

from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._experiments.networks.landscape.plane import LossPlane
from nnopt._experiments.networks.recording.history import History
from nnopt.plot._boundary import Samples
from nnopt.plot._curves import Entry, curve_title, layer_styles, size_title, value_range
from nnopt.plot._levels import kept_steps
from nnopt.plot._palette import class_style
from nnopt.plot._planes import IN_PLANE, axis_names

_GRID = 40  # the page interpolates logits, so a coarse grid still gives a smooth boundary
_FILM_BYTES = 300_000  # for each run
_MOST_ROWS = 600


def _line(steps: Array, values: Array, **look: Any) -> dict[str, Any]:
    rows = kept_steps(len(steps) - 1, _MOST_ROWS)
    with np.errstate(over="ignore"):
        return {"x": steps[rows], "y": values[rows].astype(np.float32), **look}


def _chart(
    title: str, series: list[dict[str, Any]], log: bool = True, **more: Any
) -> dict[str, Any]:
    log, limits = value_range([line["y"].astype(float) for line in series], log)
    return {"title": title, "series": series, "log": log, "range": limits, **more}


def _look(entry: Entry) -> dict[str, Any]:
    return {"color": entry.style.color, "marker": entry.style.marker}


def clock_steps(drawn: list[Entry]) -> Array:
    steps = np.unique(np.concatenate([entry.recorder.steps for entry in drawn]))
    return steps[kept_steps(len(steps) - 1, _MOST_ROWS)]


def runs(drawn: list[Entry]) -> list[dict[str, Any]]:
    return [{"label": entry.label, "title": entry.title, **_look(entry)} for entry in drawn]


def tab_names(drawn: list[Entry]) -> list[str]:
    """Every tab that the view may have."""
    names = ["decision boundary", "fit", "loss plane", "in plane"]
    for entry in drawn:
        names += [curve_title(name) for name in entry.curves() if name != "batch_loss"]
        names += map(size_title, entry.recorder.sizes)
    return names


def curves(drawn: list[Entry], plane: LossPlane | None) -> list[dict[str, Any]]:
    """The charts that compare the runs."""
    found, labels = [entry.curves() for entry in drawn], [entry.label for entry in drawn]
    charts = []
    for name in dict.fromkeys(name for own in found for name in own):
        pairs = [(entry, own[name]) for entry, own in zip(drawn, found, strict=True) if name in own]
        if name == "batch_loss" or (name == "lr" and all(len(set(c[1])) < 2 for _, c in pairs)):
            continue
        series = [_line(*curve, run=labels.index(e.label), **_look(e)) for e, curve in pairs]
        title = tab = curve_title(name)
        limits = [(entry, entry.limit()) for entry, _ in pairs if name == "sharpness"]
        for entry, limit in limits:
            if limit:
                series.append(_line(*limit, color=entry.style.color, dash=(4, 3), width=1))
                title = "sharpness, preconditioned if adaptive (dashed: stability limit)"
        charts.append(_chart(title, series, "accuracy" not in name, tab=tab))
    if plane:
        series = [
            _line(path.steps, np.where(path.fitted, values, np.nan), dash=dash, **_look(entry))
            for entry in drawn
            if (path := plane.paths.get(entry.label))
            for values, dash in ((path.loss, ()), (path.plane_loss, IN_PLANE))
        ]
        charts.append(_chart("true loss (solid) and in the plane (dotted)", series, tab="in plane"))
    return charts


def layers(entry: Entry) -> list[dict[str, Any]]:
    """One run's charts of sizes."""
    sizes, steps = entry.recorder.sizes, entry.recorder.steps
    look = layer_styles(sizes["parameter"])
    charts = []
    for name in [*list(sizes)[1:], "parameter"]:
        series = [
            _line(steps, values, label=layer, color=look[layer].color, dash=look[layer].dash)
            for layer, values in sizes[name].items()
        ]
        title = f"{entry.label}: root mean square of {size_title(name)}"
        charts.append(_chart(title, series, tab=size_title(name)))
    return charts


def plane_part(drawn: list[Entry], plane: LossPlane) -> dict[str, Any]:
    extent = (plane.x[0], plane.x[-1]), (plane.y[0], plane.y[-1])
    values = np.where(np.isfinite(plane.loss), plane.loss, np.nan)
    tracks = [
        {"run": i, "path": path.points, "steps": path.steps, **_look(entry)}
        | {"loss": path.loss, "planeLoss": path.plane_loss}
        for i, entry in enumerate(drawn)
        if (path := plane.paths.get(entry.label))
    ]
    grid = {"values": values, "rows": len(plane.y), "columns": len(plane.x), "extent": extent}
    return {"grid": grid | {"names": axis_names(plane)}, "tracks": tracks, "caption": plane.caption}


def scene_part(scene: Samples) -> dict[str, Any]:
    classes = [
        {"label": label, "color": class_style(i).color, "marker": class_style(i).marker}
        for i, label in enumerate(scene.classes)
    ]
    points = scene.points.astype(np.float32)
    return {"points": points, "index": scene.index, "classes": classes, "frame": scene.frame}


def film(scene: Samples, history: History) -> dict[str, Any]:
    """The network's output at each snapshot. A logit is a byte, counted from the first class's."""
    steps = history.recorder.snapshot_steps
    most = max(8, _FILM_BYTES // (_GRID**2 * max(1, len(scene.classes) - 1)))
    rows = np.unique(np.linspace(0, len(steps) - 1, most).round().astype(int))
    size = _GRID if scene.classes else 3 * _GRID
    values = np.array([scene.values(history.network(row), size) for row in rows])
    with np.errstate(all="ignore"):
        if not scene.classes:
            return {"steps": steps[rows], "size": size, "values": values.astype(np.float32)}
        leads = values[:, 1:] - values[:, :1]
        units = np.abs(leads).max(axis=(1, 2, 3)) / 127
        levels = np.nan_to_num(leads / units[:, None, None, None]).round() + 128
    return {"steps": steps[rows], "size": size, "values": levels.astype(np.uint8), "units": units}
