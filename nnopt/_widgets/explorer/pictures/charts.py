"""Runs or histories, and their plane, in the form that `explorer/projection.js` draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._experiments.landscape.plane import LossPlane
from nnopt._experiments.recording.measures import TITLES
from nnopt._experiments.runs.run import Run
from nnopt._problems.networks.mlp import MLP
from nnopt._widgets.explorer.scene.reasons import LIMIT
from nnopt.plot._boundary import Samples
from nnopt.plot._curve import Curve
from nnopt.plot._entries import Entry, curve_title, is_logarithmic, layer_styles, size_title
from nnopt.plot._levels import kept_steps
from nnopt.plot._palette import class_style
from nnopt.plot._planes import IN_PLANE, axis_names
from nnopt.plot._scales import value_range

_GRID = 40  # the page interpolates logits, so a coarse grid still gives a smooth boundary
_FILM_BYTES = 300_000  # for each run
_MOST_ROWS = 600
_TITLES = {  # of the tab, and of the chart
    "sharpness": ("sharpness", "sharpness, preconditioned if adaptive (band: stability limit)"),
    "effective_lr": ("effective learning rate", "effective learning rate (band: stability limit)"),
    "steep_share": ("steep and flat", "share of the loss along steep directions; the rest is flat"),
} | {name: (name.replace("_", " "), title) for name, title in TITLES.items()}
Drawn = Mapping[int, Entry]  # by the entrant's key


def _line(curve: Curve, **more: Any) -> dict[str, Any]:
    line = curve.thinned(_MOST_ROWS).for_page()
    values = np.asarray(line["y"], float)
    with np.errstate(all="ignore"):
        short = values.astype(np.float32)  # half the bytes, if it can hold them
    fits = np.allclose(short, values, rtol=1e-6, atol=0, equal_nan=True)
    return line | {"y": short if fits else values, **more}


def _chart(
    title: str, series: list[dict[str, Any]], log: bool = True, **more: Any
) -> dict[str, Any]:
    columns = [line["y"].astype(float) for line in series]
    log, limits = value_range(columns, log)
    if log and limits:
        # Only the lowest line may leave at the bottom, so that the best runs do not look alike.
        lows = sorted(values[values > 1e-300].min(initial=np.inf) for values in columns)
        if len(lows) > 1 and lows[1] < limits[0]:
            limits = lows[1] / 1000, limits[1]
    return {"title": title, "series": series, "log": log, "range": limits, **more}


def _look(entry: Entry) -> dict[str, Any]:
    return {"color": entry.style.color, "marker": entry.style.marker, "dash": entry.style.dash}


def runs(drawn: Drawn) -> dict[str, Any]:
    """The clock's steps, and for each run its latest loss at each of them, and how it ended."""
    losses = {
        key: entry.curves().get("loss", (np.zeros(1), np.full(1, np.nan)))
        for key, entry in drawn.items()
    }
    known = [
        np.zeros(1),
        *(e.recorder.steps for e in drawn.values()),
        *(s for s, _ in losses.values()),
    ]
    steps = np.unique(np.concatenate(known)).astype(int)
    steps, found = steps[kept_steps(len(steps) - 1, _MOST_ROWS)], []
    for key, entry in drawn.items():
        (own, loss), (word, step) = losses[key], entry.failure or ("", None)
        rows = np.maximum(np.searchsorted(own, steps, "right") - 1, 0)
        ends = {"divergedAt": step if word == "diverged" else None, "lostAt": step}
        forked_at = entry.source.forked_at if isinstance(entry.source, Run) else None
        found.append({"key": key, "loss": loss[rows].astype(float), "forkedAt": forked_at, **ends})
    return {"steps": steps, "runs": found}


def tab_names(drawn: list[Entry]) -> list[str]:
    """Every tab that the view may have."""
    names = ["decision boundary", "fit", "loss plane", "in plane"]
    for entry in drawn:
        own = [name for name in entry.curves() if name != "batch_loss"]
        names += [_TITLES[name][0] if name in _TITLES else curve_title(name) for name in own]
        names += map(size_title, entry.recorder.sizes)
    return names


def curves(drawn: Drawn, plane: LossPlane | None) -> list[dict[str, Any]]:
    """The charts that compare the runs."""
    found, charts = {key: entry.curves() for key, entry in drawn.items()}, []
    for name in dict.fromkeys(name for own in found.values() for name in own):
        lines = {key: own[name] for key, own in found.items() if name in own}
        if name in _TITLES:  # a measure may not apply to an optimizer
            lines = {key: line for key, line in lines.items() if not np.isnan(line[1]).all()}
        if (
            not lines
            or name in ("batch_loss", "effective_lr" + LIMIT)
            or (name == "lr" and all(len(set(c[1])) < 2 for c in lines.values()))
        ):
            continue
        series = [_line(Curve(*one, drawn[key].style), key=key) for key, one in lines.items()]
        tab, title = _TITLES.get(name) or (curve_title(name),) * 2
        for key in lines:
            if limit := drawn[key].limit() if name == "sharpness" else found[key].get(name + LIMIT):
                solid = drawn[key].style._replace(dash=())
                series.append(_line(Curve(*limit, solid), width=5, faint=True))
        charts.append(_chart(title, series, is_logarithmic(name), tab=tab))
    if plane:
        series = [
            _line(
                Curve(
                    path.steps,
                    np.where(path.fitted, values, np.nan),
                    entry.style._replace(dash=dash),
                ),
                key=key,
            )
            for key, entry in drawn.items()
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
            _line(Curve(steps, values, look[layer], layer)) for layer, values in sizes[name].items()
        ]
        title = f"{entry.label}: root mean square of {size_title(name)}"
        charts.append(_chart(title, series, tab=size_title(name)))
    return charts


def plane_part(drawn: Drawn, plane: LossPlane) -> dict[str, Any]:
    extent = (plane.x[0], plane.x[-1]), (plane.y[0], plane.y[-1])
    values = np.where(np.isfinite(plane.loss), plane.loss, np.nan)
    tracks = [
        {
            "key": key,
            "path": np.where(path.fitted[:, None], path.points, np.nan),
            "steps": path.steps,
            "loss": path.loss,
            "planeLoss": path.plane_loss,
            **_look(entry),
        }
        for key, entry in drawn.items()
        if (path := plane.paths.get(entry.label))
    ]
    grid = {"values": values, "rows": len(plane.y), "columns": len(plane.x), "extent": extent}
    return {"grid": grid | {"names": axis_names(plane)}, "tracks": tracks, "caption": plane.caption}


def samples_part(scene: Samples) -> dict[str, Any]:
    classes = [
        {"label": label, "color": class_style(i).color, "marker": class_style(i).marker}
        for i, label in enumerate(scene.classes)
    ]
    points = scene.points.astype(np.float32)
    return {
        "points": points,
        "index": scene.index,
        "classes": classes,
        "frame": scene.frame,
        "names": scene.names,
    }


def film(net: MLP, scene: Samples, entry: Entry) -> dict[str, Any]:
    """The network's output at each snapshot. A logit is a byte, counted from the first class's."""
    steps, snapshots = entry.recorder.snapshot_steps, entry.recorder.snapshots
    most = max(8, _FILM_BYTES // (_GRID**2 * max(1, len(scene.classes) - 1)))
    rows = np.unique(np.linspace(0, len(steps) - 1, most).round().astype(int))
    size = _GRID if scene.classes else 3 * _GRID
    values = np.array([scene.values(net._with(snapshots[row]), size) for row in rows])
    with np.errstate(all="ignore"):
        if not scene.classes:
            return {"steps": steps[rows], "size": size, "values": values.astype(np.float32)}
        leads = values[:, 1:] - values[:, :1]
        units = np.abs(leads).max(axis=(1, 2, 3)) / 127
        levels = np.nan_to_num(leads / units[:, None, None, None]).round() + 128
    return {"steps": steps[rows], "size": size, "values": levels.astype(np.uint8), "units": units}
