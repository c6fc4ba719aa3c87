"""The kernel's own numbers, in the form that `explorer/race.js` takes them."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._experiments.compiled.planar import in_plane
from nnopt._experiments.runs.run import Run
from nnopt._problems.plane import plane_of
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.memo import Memo
from nnopt._widgets.packing import pack
from nnopt._widgets.stage import SPARE
from nnopt.plot._levels import kept_steps, sample

_SHAPES = (0.9, 1.7)  # the usual range of the picture's width over its height
_POINTS, _CURVE_POINTS = 12_000, 1501  # each costs a Python call


def _grid(surface: Surface, size: int, extent: Box) -> bytes:
    if size == 1:
        values = surface(np.linspace(*extent[0], _CURVE_POINTS), 0)
        return pack({"values": values, "extent": extent})
    shape = (extent[0][1] - extent[0][0]) / (extent[1][1] - extent[1][0])
    columns = round(math.sqrt(_POINTS * min(max(shape, 0.2), 5))) | 1
    values = sample(surface, extent, columns, _POINTS // columns | 1)[2]
    return pack({"values": values, "rows": len(values), "columns": columns, "extent": extent})


def _with_margins(frame: Box) -> Box:
    """Enough to fill a picture of any usual shape."""
    middle, size = np.mean(frame, axis=1), np.ptp(frame, axis=1)
    half = 0.52 * np.maximum(size, [size[1] * _SHAPES[1], size[0] / _SHAPES[0]])
    return (middle[0] - half[0], middle[0] + half[0]), (middle[1] - half[1], middle[1] + half[1])


def _slots(run: Run) -> dict[str, Array]:
    """Each as a few numbers for each step. A larger one goes by its norm."""
    found = {}
    for name, rows in run.state.items():
        flat = rows.reshape(len(rows), -1)
        if rows.shape == run.path.shape or rows.ndim == 1 == run.problem.size:
            found[name] = in_plane(flat)
        elif 0 < flat.shape[1] <= 4:
            found[name] = flat
        else:
            with np.errstate(all="ignore"):
                found[f"‖{name}‖"] = np.linalg.norm(flat, axis=1, keepdims=True)
    return found


def _rows(run: Run, steps: int, workings: bool) -> bytes:
    """Of the `workings`, row i holds the step that arrived at row i of the path."""
    shown = kept_steps(steps)
    shown = shown[shown <= run.steps]
    path = in_plane(run._points)
    found: dict[str, object] = {"path": path[shown], "loss": run.loss[shown]}
    found |= {"divergedAt": run.diverged_at, "forkedAt": run.forked_at}
    if run.problem.size == 1 and not run.problem._fused_form():  # the page can't find the tangent
        found["slopes"] = plane_of(run.problem).grad(*path[shown].T)[:, 0]  # type: ignore[union-attr]
    if workings:
        before = np.maximum(shown - 1, 0)
        found["workings"] = {
            "gradient": in_plane(run.noisy_grad.reshape(len(path), -1))[before],
            "lr": run.lr[before],
            "before": path[before],
            "looked": np.array(
                [
                    (row, *x)
                    for row, step in enumerate(shown.tolist())
                    if step in run._looked
                    for x in in_plane(run._looked[step])
                ],
                float,
            ),
            "slots": [
                {
                    "name": name,
                    "width": rows.shape[1],
                    "values": rows[shown],
                    "before": rows[before],
                }
                for name, rows in _slots(run).items()
            ],
        }
    return pack(found)


class Parts:
    """Packs each part again only when what it is made from has changed."""

    def __init__(self) -> None:
        self._memo = Memo()

    def runs(
        self,
        runs: Mapping[int, Run],
        steps: int,
        inspected: Collection[int],
        spare: Collection[int],
    ) -> dict[str, bytes]:
        """The `inspected` ones come with their gradients and state."""
        self._memo.keep(lambda name: isinstance(name, str) or name in runs)
        parts = {}
        for key, run in runs.items():
            sources = (run, steps, key in inspected)
            name = f"{SPARE}run:{key}" if key in spare else f"run:{key}"
            parts[name] = self._memo.get(key, sources, functools.partial(_rows, *sources))
        return parts

    def grids(self, surface: Surface, size: int, frame: Box, window: Box | None) -> dict[str, Any]:
        """The losses of a surface that the page can't compute, and those of a zoomed `window`."""
        extents = {"ground": _with_margins(frame)} | ({"detail": window} if window else {})
        return {
            name: self._memo.get(name, (surface, box), functools.partial(_grid, surface, size, box))
            for name, box in extents.items()
        }
