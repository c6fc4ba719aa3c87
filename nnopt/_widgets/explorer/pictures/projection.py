"""What is shown of more than two variables: curves, layers, a plane, and what a network does."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nnopt._experiments.landscape.plane import LossPlane, loss_plane
from nnopt._experiments.runs.run import Run
from nnopt._experiments.tracks import Recorded
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.sources import OfNetwork
from nnopt._widgets.explorer.pictures import charts
from nnopt._widgets.explorer.scene.reasons import with_reasons
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo
from nnopt._widgets.packing import pack
from nnopt.plot import _planes, _training
from nnopt.plot._boundary import Samples, has_picture
from nnopt.plot._entries import Entry
from nnopt.plot._pictures import plane_through

DIRECTIONS = {"pca": "principal components", "random": "random, filter-normalised"}
_DWARFS = 3  # a path that is so many times as wide as the median one would hide the others


def _framed(loss_fn: Callable[..., Any], paths: Mapping[str, Recorded], kind: str) -> LossPlane:
    """The plane through the paths. A few that overshoot far do not choose it, and may leave it."""
    plane = plane_through(loss_fn, paths, kind)
    widths = {
        label: float(np.ptp(path.points[path.fitted], axis=0).max())
        for label, path in plane.paths.items()
        if path.fitted.any()
    }
    usual = np.median(list(widths.values())) if len(widths) > 2 else 0
    calm = {label: paths[label] for label, width in widths.items() if width <= _DWARFS * usual}
    if not usual or len(calm) == len(widths):
        return plane
    near = plane_through(loss_fn, calm, kind)
    frame: dict[str, Any] = {"center": near.center, "extent": (near.x[[0, -1]], near.y[[0, -1]])}
    return loss_plane(
        loss_fn, paths, near.directions, resolution=len(near.x), progress=False, **frame
    )


class Projection:
    """`plane` is a kind of directions, a finished plane, or None. `tabs` open first."""

    def __init__(self, plane: LossPlane | str | None = "pca", tabs: Sequence[str] = ()) -> None:
        self.plane, self.tabs, self._memo = plane, tabs, Memo()

    def loss_fn(self, scene: Scene) -> Callable[..., Any] | None:
        """Of the parameters, or None if there is none to be had."""
        return scene.problem

    def samples(self, scene: Scene) -> Samples | None:
        """The data of a network that has a picture."""
        source, data = scene.problem._source, scene.problem._data
        if not (isinstance(source, OfNetwork) and has_picture(source.net)):
            return None
        return Samples(source.net, data[0], data[1], source.net.classes)

    def network(self, scene: Scene, source: Recorded) -> MLP | None:
        """Whose parameters a run's snapshots are."""
        net: MLP = scene.problem._source.net
        return net

    def views(self, scene: Scene) -> dict[str, str]:
        """The titles of the pictures, by key."""
        samples = self._samples(scene)
        found = {"boundary": "decision boundary" if samples.classes else "fit"} if samples else {}
        has_plane = isinstance(self.plane, LossPlane) or (self.plane and self.loss_fn(scene))
        return found | ({"plane": "loss plane"} if has_plane else {})

    def _samples(self, scene: Scene) -> Samples | None:
        return self._memo.get("samples", (scene.problem,), lambda: self.samples(scene))

    def plane_of(self, scene: Scene, runs: Mapping[int, Recorded]) -> LossPlane | None:
        """The plane through these runs."""
        kind, loss_fn = self.plane, self.loss_fn(scene)
        if isinstance(kind, LossPlane):
            return kind
        if kind is None or loss_fn is None or not runs:
            return None
        paths = {scene[key].label: run for key, run in runs.items()}
        return self._memo.get("plane", (kind, paths), lambda: _framed(loss_fn, paths, kind))

    def parts(self, scene: Scene, runs: Mapping[int, Recorded]) -> dict[str, Any]:
        """For `explorer/projection.js`. Each is packed again only if it would differ."""
        drawn = {key: Entry(scene[key].label, run, scene.styles[key]) for key, run in runs.items()}
        memo, plane, samples = self._memo, self.plane_of(scene, runs), self._samples(scene)
        memo.keep(lambda name: ":" not in name or int(name.partition(":")[2]) in drawn)

        def packed(name: str, make: Callable[..., object], *sources: object) -> dict[str, bytes]:
            return {name: memo.get(f"packed {name}", sources, lambda: pack(make(*sources)))}

        menu = [*DIRECTIONS.items()] if isinstance(self.plane, str) and plane else []
        parts: dict[str, Any] = {"projection": {"open": self.tabs, "planes": menu}}
        parts["projection"]["plane"] = self.plane if menu else None
        explained = {key: self._explained(key, entry) for key, entry in drawn.items()}
        parts |= packed("runs", charts.runs, drawn)
        parts |= packed("curves", charts.curves, explained, plane)
        if plane:
            parts |= packed("plane", charts.plane_part, drawn, plane)
        if samples:
            parts |= packed("samples", charts.samples_part, samples)
        for key, entry in drawn.items():
            parts |= packed(f"layers:{key}", charts.layers, entry)
            if samples and (net := self.network(scene, entry.source)):
                parts |= packed(f"film:{key}", functools.partial(charts.film, net), samples, entry)
        return parts

    def _explained(self, key: int, entry: Entry) -> Entry:
        if not isinstance(run := entry.source, Run):
            return entry
        return entry._replace(
            source=self._memo.get(f"reasons:{key}", (run,), lambda: with_reasons(run))
        )

    def draw_still(self, figure: Figure, scene: Scene, runs: Mapping[int, Recorded]) -> None:
        """The plane, or else the curves."""
        sources = {scene[key].label: run for key, run in runs.items()}
        curves = [Entry("", run, scene.styles[key]).curves() for key, run in runs.items()]
        if plane := self.plane_of(scene, runs):
            _planes.loss_plane(plane, fig=figure)
        elif curves and all({"loss", "sharpness"} <= set(found) for found in curves):
            left, right = figure.subplots(1, 2)
            _training.training(sources, "loss", ax=left)
            _training.sharpness(sources, ax=right)
        elif any(curves):
            _training.training(sources, fig=figure)
        elif runs:
            _training.layers(sources, fig=figure)
