"""What takes many runs: the map of settings, the basins and the cloud.

The page computes these itself where it can (`explorer/maps.js`). This serves the rules and surfaces
that can't be traced, and the still picture. It gives only where the runs went: the page and
`nnopt.plot` do the colouring.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.constructors import derives_from_settings
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.compiled.planar import in_plane, program_on
from nnopt._experiments.runs.run import Run
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.sweeps.sweep import sweep
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.explorer.pictures.theory import draw_theory
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.runner import Runner
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo
from nnopt._widgets.ranges import Span, setting_title, span

MOST_STEPS = 5000
_MOST_UNFUSED_STEPS = 500
_FUSED_WORK = 12_000_000  # steps of all the runs of one picture
_UNFUSED_WORK = 40_000
_SET_UP = 60  # what it costs to begin an unfused run, in steps
_CLOUD_FRAMES = 100


class Grid(NamedTuple):
    """The ends of runs over two `axes`: the start's coordinates, or two hyperparameters."""

    axes: Mapping[str, Span]
    ends: Array  # x, y and loss for each [row, column]; NaN if the run diverged
    steps: int
    first: float = math.nan  # the loss at the start, if the runs share one

    @property
    def centres(self) -> Array:
        """The two values at the middle of each cell."""
        return _centres(self.axes, *self.ends.shape[:2])

    def part(self) -> dict[str, Any]:
        """As `explorer/maps.js` makes it."""
        return {
            "ends": self.ends,
            "rows": self.ends.shape[0],
            "columns": self.ends.shape[1],
            "extent": [(axis.low, axis.high) for axis in self.axes.values()],
            "log": [axis.log for axis in self.axes.values()],
            "horizon": self.steps,
            "first": self.first,
        }


class Cloud(NamedTuple):
    """`places` holds x and y of each run, at each of `steps`."""

    places: Array
    steps: Array

    def part(self) -> dict[str, Any]:
        """As `explorer/maps.js` makes it."""
        return self._asdict() | {"particles": self.places.shape[1], "horizon": self.steps[-1]}


class Pictures(NamedTuple):
    """Those that are on screen. `theory` holds the lines to draw on the map."""

    basins: Grid | None = None
    cloud: Cloud | None = None
    map: Grid | None = None
    theory: Sequence[Mapping[str, Any]] = ()

    def parts(self) -> dict[str, Any]:
        """For the page, by name."""
        pictures = {"basins": self.basins, "cloud": self.cloud, "map": self.map}
        return {name: picture.part() for name, picture in pictures.items() if picture}


def _centres(axes: Mapping[str, Span], rows: int, columns: int) -> Array:
    across, up = axes.values()
    return np.stack(np.meshgrid(across.centres(columns), up.centres(rows)), axis=-1)


class _Job:
    """Runs like the selected optimizer's, as many as can be computed in a moment."""

    def __init__(self, scene: Scene, entrant: Entrant, wanted: int) -> None:
        self.scene, self.entrant, self.protocol = scene, entrant, scene.protocol(entrant)
        dtype, box = self.protocol["dtype"], self.protocol["box"]
        program = program_on(scene.problem, entrant.optimizer.replace(), dtype, box)
        if program and scene.problem.execution.path == "fused" and entrant.parent is None:
            self.steps = min(self.protocol["steps"], MOST_STEPS)
            affordable = _FUSED_WORK // self.steps
        else:
            self.steps = min(self.protocol["steps"], _MOST_UNFUSED_STEPS)
            affordable = _UNFUSED_WORK // (self.steps + _SET_UP)
        self.protocol["steps"] = self.steps
        self.count = min(wanted, max(affordable, 64))
        self.region = np.array(self.protocol["box"] or scene.frame)
        self.start = np.array(self.protocol["start"])

    def shape(self, aspect: float) -> tuple[int, int]:
        """The rows and columns of a grid that is `aspect` times as wide as high."""
        columns = round(math.sqrt(self.count * aspect))
        return self.count // columns, columns

    def first_loss(self) -> float:
        """At the start."""
        return float(self.scene.plane(*in_plane(self.start)))

    def _fork(self, settings: Mapping[str, float], **protocol: Any) -> Run:
        """A fork's run begins as its parent's, so it is no cell of a sweep."""
        own, scene = self.protocol | protocol, self.scene.set(self.entrant.key, **settings)
        scene = scene.replace(
            entrants=tuple(entrant.replace(own=own) for entrant in scene.entrants)
        )
        return Runner().run_of(scene, scene[self.entrant.key])

    def _sweep(self, starts: Array, **options: Any) -> Sweep:
        protocol = {name: value for name, value in self.protocol.items() if name != "start"}
        problem, optimizer = self.scene.problem, self.entrant.optimizer
        starts = starts.reshape((*starts.shape[:-1], *problem._layout.shape))
        return sweep(problem, optimizer, starts=starts, progress=False, **protocol | options)

    def ends(self, starts: Array, over: Mapping[str, Array]) -> Array:
        """A row of x, y and loss for each setting and start. It is NaN if the run diverged."""
        if self.entrant.parent is None:
            result = self._sweep(starts, over=over or None)
            ends = np.column_stack([in_plane(result.final).reshape(-1, 2), result.loss.ravel()])
            return np.where(result.diverged.reshape(-1, 1), np.nan, ends.astype(float))
        rows = []
        for values in itertools.product(*over.values()):
            for start in starts.reshape(-1, self.scene.problem.size):
                run = self._fork(dict(zip(over, values, strict=True)), start=tuple(start))
                if run.diverged_at is None:
                    rows.append((*in_plane(run._points[-1]), run.loss[-1]))
                else:
                    rows.append((np.nan, np.nan, np.nan))
        return np.array(rows)

    def paths(self, starts: Array, seeds: Iterable[int], steps: Array) -> Array:
        """Where each run is at each of `steps`."""
        if self.entrant.parent is None:
            return self._sweep(starts, seed=seeds, record=steps.tolist()).path
        pairs = zip(starts, seeds, strict=True)
        return np.array(
            [self._fork({}, start=tuple(at), seed=seed)._points[steps] for at, seed in pairs]
        )


def _basins(scene: Scene, entrant: Entrant) -> Grid:
    job = _Job(scene, entrant, 160 * 160)
    (left, right), (bottom, top) = job.region.tolist()
    axes = {"x": Span(left, right, False), "y": Span(bottom, top, False)}
    rows, columns = job.shape(min(max((right - left) / (top - bottom), 0.25), 4))
    ends = job.ends(_centres(axes, rows, columns), {})
    return Grid(axes, ends.reshape(rows, columns, 3), job.steps)


def _cloud(scene: Scene, entrant: Entrant, particles: int) -> Cloud:
    job = _Job(scene, entrant, particles)
    # The first steps are the largest, so every one of those is kept.
    later = np.linspace(0, job.steps, _CLOUD_FRAMES * 3 // 4).round()
    steps = np.union1d(np.arange(min(_CLOUD_FRAMES // 4, job.steps)), later).astype(int)
    starts, seed = np.tile(job.start, (job.count, 1)), job.protocol["seed"]
    if not job.protocol["noise"]:
        low, high = job.region.T
        starts = np.random.default_rng(seed).uniform(low, high, (job.count, 2))
    paths = job.paths(starts, seed + np.arange(job.count), steps)
    with np.errstate(over="ignore"):
        return Cloud(paths.swapaxes(0, 1).astype(np.float32), steps)


def _rate_span(scene: Scene, entrant: Entrant) -> Span:
    """It takes in both the optimizer's learning rate, and the one at which it starts to fail."""
    rate = entrant.optimizer.lr
    rates = (rate or 0.01) * np.logspace(0, 3, 13)
    job = _Job(scene, entrant.replace(parent=None), 1)
    job.protocol["steps"] = min(job.steps, 200)
    fell = job.ends(job.start, {"lr": rates})[:, 2] <= job.first_loss()
    high = 4 * float(rates[-1 if fell.all() else fell.argmin()])
    return Span(min(high / 1000, rate / 4 or high), high, True)


def _outcomes(scene: Scene, entrant: Entrant, axes: Mapping[str, Span]) -> Grid:
    job = _Job(scene, entrant, 144 * 96)
    rows, columns = job.shape(1.5)
    across, up = axes
    ends = job.ends(job.start, {up: axes[up].centres(rows), across: axes[across].centres(columns)})
    return Grid(axes, ends.reshape(rows, columns, 3), job.steps, job.first_loss())


def _other_settings(optimizer: Optimizer, axes: Collection[str]) -> tuple[object, ...]:
    others = {name: value for name, value in optimizer.settings.items() if name not in axes}
    return type(optimizer), repr(others), optimizer.schedule


class Maps:
    """Computes each picture only while it is on screen, and only when it would differ."""

    def __init__(self, over: object, particles: object) -> None:
        if over is not None and (not isinstance(over, Mapping) or len(over) != 2):
            raise InputError(
                'map_over needs two settings, as in {"lr": (0.01, 1), "momentum": (0, 0.99)}.'
            )
        self.over = {str(n): span(f"The map's {n!r}", ends) for n, ends in (over or {}).items()}
        self.particles = checks.whole("particles", particles, 1, 20_000)
        self._memo = Memo()

    def _axes(self, optimizer: Optimizer) -> Mapping[str, Any]:
        """The rate, whose ends are yet to be fitted, and the first memory or else the decay."""
        rule = (f for f in optimizer._fields.values() if f.kind == "float" and f.group == "rule")
        memory = next((f.name for f in rule if f.name != "lr" and f.is_fraction), None)
        second = Span(0.0, 0.99, False) if memory else Span(1e-3, 10.0, True)
        return self.over or {"lr": None, memory or "weight_decay": second}

    def axes_part(self, scene: Scene, entrant: Entrant) -> dict[str, Any]:
        """The settings of an entrant's map, and what theory says of them."""
        optimizer, axes = entrant.optimizer, self._axes(entrant.optimizer)
        plain = not scene.protocol(entrant)["box"] and entrant.parent is None

        def make() -> dict[str, Any]:
            theory = Drawing({}, {})
            if plain and isinstance(scene.base, Surface):
                draw_theory(theory, scene.base, optimizer, axes)
            # A constructor of its own may derive anything from a setting.
            own = derives_from_settings(type(optimizer))
            titles = [setting_title(name) for name in axes]
            return {
                "names": [*axes],
                "titles": titles,
                "spans": [*axes.values()],
                "notes": theory._lines,
                "inPage": axes.keys() <= optimizer._floats.keys() and not own,
            }

        sources = (scene.base, _other_settings(optimizer, axes), plain)
        return self._memo.get(("axes", entrant.key), sources, make)

    def _fitted(self, scene: Scene, entrant: Entrant) -> Mapping[str, Span]:
        if self.over:
            return self.over
        # The map holds still while the rate moves about on it.
        optimizer = entrant.optimizer
        sources = (entrant.key, type(optimizer), scene.base)
        held = self._memo.get("rates", sources, lambda: [_rate_span(scene, entrant)])
        if optimizer.lr and not held[0].low <= optimizer.lr <= held[0].high:
            held[0] = _rate_span(scene, entrant)
        return {**self._axes(optimizer), "lr": held[0]}

    def pictures(self, scene: Scene, shown: Collection[str | None]) -> Pictures:
        """Those of "map", "basins" and "cloud" that are `shown`."""
        entrant, memo = scene.chosen, self._memo
        axes_in_use = [("axes", one.key) for one in scene.listed]
        memo.keep({"rates", *shown, *axes_in_use}.__contains__)
        if entrant is None:
            return Pictures()
        optimizer, protocol = entrant.optimizer, scene.protocol(entrant)
        *past, _ = (one.optimizer for one in scene.lineage(entrant))
        common = (scene.problem, entrant.key, past)
        basins = cloud = None
        sources: tuple[object, ...]
        if "basins" in shown:
            sources = (*common, optimizer, scene.frame, protocol | {"start": None})
            basins = memo.get("basins", sources, lambda: _basins(scene, entrant))
        if "cloud" in shown:
            sources = (*common, optimizer, scene.frame, protocol)
            cloud = memo.get("cloud", sources, lambda: _cloud(scene, entrant, self.particles))
        if "map" not in shown or not self.over.keys() <= optimizer._fields.keys():
            return Pictures(basins, cloud)
        axes = self._fitted(scene, entrant)
        sources = (*common, _other_settings(optimizer, axes), axes, protocol)
        outcomes = memo.get("map", sources, lambda: _outcomes(scene, entrant, axes))
        return Pictures(basins, cloud, outcomes, self.axes_part(scene, entrant)["notes"])
