"""The loss on a plane through weight space, with an account of what the plane leaves out."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array, Box
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._base.table import ShownAsTable, Table
from nnopt._experiments.landscape import directions as find
from nnopt._experiments.landscape.evaluation import evaluating
from nnopt._experiments.recording.loss_functions import LossFunction, checked_function
from nnopt._experiments.recording.models import Carried
from nnopt._experiments.tracks import Recorded, blew_up_at, labelled, tracks_of
from nnopt._problems.layout import Layout

_RUNAWAY = 100  # times the largest starting loss
_MARGIN = 0.15


@dataclass(frozen=True, eq=False)
class PlanePath:
    """A trajectory's shadow on the plane, with a row for each snapshot.

    `points` are its coordinates. `loss` is the true loss of the snapshot, `plane_loss` the loss
    at its shadow, and `distance` how far apart the two are in weight space. `fitted` is False for
    snapshots that had run away, which did not count towards the plane or its frame.
    """

    steps: Array
    points: Array
    loss: Array
    plane_loss: Array
    distance: Array
    fitted: Array


@dataclass(frozen=True, eq=False, repr=False)
class LossPlane(ShownAsTable):
    """The result of `loss_plane`. `loss[i, j]` is the loss at `params_at(x[j], y[i])`.

    `method` is "pca", "random" or "given". `explained` is the share of the snapshots' variance
    that each axis holds. `paths` has a `PlanePath` for each label.
    """

    x: Array
    y: Array
    loss: Array
    paths: dict[str, PlanePath]
    method: str
    seed: int
    explained: tuple[float, float]
    _layout: Layout
    _basis: Array  # the center and the two directions
    _carried: Carried = field(default_factory=lambda: Carried({}, {}, {}))

    def _placed(self, vector: Array) -> Any:
        return self._layout.place(vector.astype(self._layout.dtype))

    @property
    def center(self) -> Any:
        """The parameters at (0, 0)."""
        return self.params_at(0, 0)

    @property
    def directions(self) -> tuple[Any, Any]:
        """The two axes, as parameter trees."""
        across, up = (self._layout.tree(self._placed(axis)) for axis in self._basis[1:])
        return across, up

    def params_at(self, x: float, y: float) -> Any:
        """The parameter tree at a point of the plane."""
        x, y = checks.number("x", x), checks.number("y", y)
        vector = self._basis[0] + x * self._basis[1] + y * self._basis[2]
        return self._carried.tree(self._layout, self._placed(vector), _shares(self.paths, x, y))

    @property
    def caption(self) -> str:
        """How the plane was chosen, and how much of the paths it holds."""
        how = {
            "pca": "the first two principal components of the snapshots",
            "random": f"two filter-normalised random directions (seed {self.seed})",
            "given": "two given directions",
        }[self.method]
        text = f"A plane through {self._layout.size:,} parameters, along {how}."
        if np.isfinite(self.explained).all():
            text += f" It holds {percent(sum(self.explained))} of the paths' variance."
        if self._carried.dtypes:
            text += " Buffers, such as batch norm's, are blended from the nearest snapshots."
        if lost := sum(int((~path.fitted).sum()) for path in self.paths.values()):
            text += f" Runaway snapshots left out: {lost}."
        return text

    def table(self) -> Table:
        """Where each path ends: its true loss, the loss that the plane shows there, and the gap."""
        rows = [
            (label, float(path.loss[-1]), float(path.plane_loss[-1]), float(path.distance[-1]))
            for label, path in self.paths.items()
        ]
        return Table(
            ("Path", "True loss", "In-plane loss", "Distance to plane"), rows, self.caption
        )


def _shares(paths: dict[str, PlanePath], x: float, y: float) -> Array:
    """Each snapshot's part in the buffers at a point: it falls with the distance to its shadow."""
    points, fitted = (
        np.concatenate([getattr(p, n) for p in paths.values()]) for n in ("points", "fitted")
    )
    with np.errstate(all="ignore"):
        gaps = np.where(fitted, np.hypot(*(points - (x, y)).T), np.inf)
        shares = np.where(gaps == gaps.min(), 1.0, (gaps.min() / gaps) ** 4)
    return np.asarray(shares / shares.sum())


def percent(share: float) -> str:
    """Never rounds a little to none, or nearly all to all."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    return "over 99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def loss_plane(
    loss_fn: LossFunction,
    trajectories: Any,
    directions: str | Sequence[Any] = "pca",
    *,
    center: Any = None,
    resolution: int = 41,
    extent: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> LossPlane:
    """The loss on a `resolution` × `resolution` grid over a plane, with the paths projected on it.

    `loss_fn` takes a parameter tree like those recorded and returns a number, as a Problem
    does. `trajectories` is a race, a run, a history or a recorder, or a list or dict of them;
    a network or a tree counts as one point.

    `directions` is "pca", "random" (filter-normalised, from `seed`) or a pair of trees. The plane
    passes through `center`: by default the end of the first trajectory, except that PCA of several
    passes through their mean, which favours none. `extent` is ((x low, x high), (y low, y high)),
    and by default holds the paths.
    """
    loss_fn = checked_function(loss_fn)
    resolution, seed = checks.whole("resolution", resolution, 2), checks.whole("seed", seed)
    box = None if extent is None else checks.box("extent", extent)
    things = labelled(trajectories)
    given = {f"The parameters of {label!r}": thing for label, thing in things.items()}
    every = tracks_of(given | ({} if center is None else {"The center's parameters": center}))
    tracks, layout = dict(zip(things, every, strict=False)), every[0].layout
    counts = [len(track.vectors) for track in tracks.values()]
    carried = Carried.joined([track.carried for track in tracks.values()], counts)
    firsts = dict(zip(tracks, np.cumsum([0, *counts]).tolist(), strict=False))

    def own(label: str) -> Iterator[Array]:
        """For each of its snapshots, the shares that give that one's own buffers."""
        return (
            np.eye(1, sum(counts), firsts[label] + i)[0] for i in range(len(tracks[label].vectors))
        )

    if layout.size < 2:
        raise InputError("A plane needs at least two parameters. For one, use loss_line.")
    require_memory(8 * (14 * layout.size + 5 * resolution**2), "The plane")
    method, axes = _method(directions, layout, carried)
    live = [array for track in every for array in track.live]
    origin = None if center is None else every[-1].vectors[-1]

    calls = resolution**2 + 2 * sum(len(track.vectors) for track in tracks.values())
    with evaluating(
        loss_fn, layout, carried, live, calls, checks.flag("progress", progress)
    ) as loss_at:
        true = {
            label: np.array(
                [
                    loss_at(loss_at.place(v), s) if _finite(v) else np.nan
                    for v, s in zip(t.vectors, own(label), strict=True)
                ]
            )
            for label, t in tracks.items()
        }
        fitted = _calm(true)
        for label, thing in things.items():
            if isinstance(thing, Recorded) and (step := blew_up_at(thing)) is not None:
                fitted[label] &= tracks[label].steps < step
        calm = [
            v for k, t in tracks.items() for v, ok in zip(t.vectors, fitted[k], strict=True) if ok
        ]
        if origin is None and method == "pca" and len(tracks) > 1:
            origin = find.mean_of(calm)
        elif origin is None:
            origin = calm[next(int(ok.sum()) for ok in fitted.values() if ok.any()) - 1]
        origin = origin.astype(np.float64)
        if not _finite(origin):
            raise InputError("The center's parameters are not all finite.")
        if axes is None:
            pca = method == "pca"
            axes = (
                find.principal(calm, seed) if pca else find.filter_normalised(layout, origin, seed)
            )

        project, paths = find.projector(axes), {}
        for label, track in tracks.items():
            rows = np.full((len(track.vectors), 4), np.nan)
            for row, vector, shares in zip(rows, track.vectors, own(label), strict=True):
                if _finite(vector):
                    row[:2] = project @ (vector - origin)
                    shadow = origin + row[:2] @ axes
                    row[2:] = (
                        loss_at(loss_at.place(shadow), shares),
                        np.linalg.norm(vector - shadow),
                    )
            paths[label] = PlanePath(
                track.steps, rows[:, :2], true[label], rows[:, 2], rows[:, 3], fitted[label]
            )
        box = box or _frame(np.concatenate([p.points[p.fitted] for p in paths.values()]), method)
        xs, ys = (np.linspace(*side, resolution) for side in box)
        grid = loss_at.grid([origin, *axes], xs, ys, functools.partial(_shares, paths))

    if (grid == grid.flat[0]).all() and all((t == grid.flat[0]).all() for t in true.values()):
        raise InputError(
            f"loss_fn returned {grid.flat[0]:g} everywhere. It must use the parameters that it is "
            "given; in PyTorch, through torch.func.functional_call(model, params, X)."
        )
    explained = find.explained(calm, axes)
    return LossPlane(
        xs, ys, grid, paths, method, seed, explained, layout, np.array([origin, *axes]), carried
    )


def _finite(vector: Array) -> bool:
    return bool(np.isfinite(vector).all())


def _method(directions: Any, layout: Layout, carried: Carried) -> tuple[str, Array | None]:
    if isinstance(directions, str):
        return checks.choice("directions", directions, ("pca", "random")), None
    if not isinstance(directions, list | tuple | np.ndarray) or len(directions) != 2:
        raise InputError('directions must be "pca", "random", or a pair of parameter trees.')
    return "given", np.array(
        [layout.vector(carried.without(tree), "The directions") for tree in directions]
    )


def _calm(losses: dict[str, Array]) -> dict[str, Array]:
    """Which snapshots have not run away. One that has would decide the whole picture."""
    starts = [abs(loss[0]) for loss in losses.values() if np.isfinite(loss[0])]
    if not starts:
        raise InputError("loss_fn is not finite at the first snapshot.")
    limit = _RUNAWAY * max(starts) or np.inf
    return {label: np.isfinite(loss) & (np.abs(loss) <= limit) for label, loss in losses.items()}


def _frame(points: Array, method: str) -> Box:
    """Around the paths and the center. Neither side is so short that equal scales squash it."""
    reach = 1.0 if method == "random" or not points.any() else 0.0
    low, high = np.minimum(points.min(axis=0), -reach), np.maximum(points.max(axis=0), reach)
    if reach and np.abs(points).max() <= reach:
        return (-1.0, 1.0), (-1.0, 1.0)
    middle, sides = (low + high) / 2, high - low
    half = np.maximum(sides, 0.7 * sides.max()) / 2 + _MARGIN * sides.max()
    return checks.box("extent", np.column_stack([middle - half, middle + half]))
