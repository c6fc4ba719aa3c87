"""What takes many runs: the map of settings, the basins and the cloud.

The page computes these itself where it can (`explorer/maps.js`). This serves the rules and surfaces
that can't be traced, and the still picture.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.constructors import derives_from_settings
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.compiled.planar import in_plane, program_on
from nnopt._experiments.runs.run import Run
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
_FUSED_WORK = 12_000_000  # steps of all the runs of one picture
_UNFUSED_WORK = 40_000
_SET_UP = 60  # what it costs to begin an unfused run, in steps
_CLOUD_FRAMES = 100


def centres(ends: Span, count: int) -> Array:
    """The middles of `count` cells from one end to the other."""
    edges = (np.geomspace if ends.log else np.linspace)(ends.low, ends.high, 2 * count + 1)
    return edges[1::2]


class _Job:
    """Runs like the selected entrant's, as many as can be had in a moment."""

    def __init__(self, scene: Scene, entrant: Entrant, wanted: int) -> None:
        self.scene, self.entrant, self.protocol = scene, entrant, scene.protocol(entrant)
        program = program_on(scene.problem, entrant.optimizer.replace(), self.protocol["dtype"])
        swept = program and scene.problem.execution.path == "fused" and entrant.parent is None
        self.steps = min(self.protocol["steps"], MOST_STEPS if swept else 500)
        self.protocol["steps"] = self.steps
        affordable = _FUSED_WORK // self.steps if swept else _UNFUSED_WORK // (self.steps + _SET_UP)
        self.count = min(wanted, max(affordable, 64))
        self.region = np.array(self.protocol["box"] or scene.frame)

    def _fork(self, settings: Mapping[str, float], **protocol: Any) -> Run:
        """A fork's run begins as its parent's, so it is no cell of a sweep."""
        own, scene = self.protocol | protocol, self.scene.set(self.entrant.key, **settings)
        scene = scene.replace(
            entrants=tuple(entrant.replace(own=own) for entrant in scene.entrants)
        )
        return Runner().run_of(scene, scene[self.entrant.key])

    def _sweep(self, starts: Any, **options: Any) -> Any:
        protocol = {name: value for name, value in self.protocol.items() if name != "start"}
        surface, optimizer = self.scene.problem, self.entrant.optimizer
        starts = np.reshape(starts, (*np.shape(starts)[:-1], *surface._layout.shape))
        return sweep(surface, optimizer, starts=starts, progress=False, **protocol | options)

    def ends(self, starts: Any, over: Mapping[str, Array]) -> Array:
        """A row of x, y and loss for each setting and start. It is NaN if the run diverged."""
        if self.entrant.parent is None:
            result = self._sweep(starts, over=over or None)
            ends = np.column_stack([in_plane(result.final).reshape(-1, 2), result.loss.ravel()])
            return np.where(result.diverged.reshape(-1, 1), np.nan, ends.astype(float))
        cells = zip(
            *(grid.ravel() for grid in np.meshgrid(*over.values(), indexing="ij")), strict=True
        )
        settings = [dict(zip(over, cell, strict=True)) for cell in cells] or [{}]
        runs = (
            self._fork(s, start=tuple(start))
            for s in settings
            for start in np.reshape(starts, (-1, self.scene.problem.size))
        )
        return np.array(
            [
                [*in_plane(r._points[-1]), r.loss[-1]] if r.diverged_at is None else [np.nan] * 3
                for r in runs
            ]
        )

    def paths(self, starts: Array, seeds: Iterable[int], steps: Array) -> Array:
        """Where each run is at each of `steps`."""
        if self.entrant.parent is None:
            found: Array = self._sweep(starts, seed=seeds, record=steps.tolist()).path
            return found
        pairs = zip(starts, seeds, strict=True)
        return np.array(
            [self._fork({}, start=tuple(at), seed=seed)._points[steps] for at, seed in pairs]
        )


def _basins(scene: Scene, entrant: Entrant) -> dict[str, Any]:
    job = _Job(scene, entrant, 160 * 160)
    shape = min(max(np.ptp(job.region[0]) / np.ptp(job.region[1]), 0.25), 4)
    columns = round(math.sqrt(job.count * shape))
    rows = job.count // columns
    sides = zip(job.region, (columns, rows), strict=True)
    xs, ys = (centres(Span(side[0], side[1], False), n) for side, n in sides)
    ends = job.ends(np.stack(np.meshgrid(xs, ys), axis=-1), {})
    grid = {"rows": rows, "columns": columns, "extent": job.region.tolist()}
    return {"ends": ends, "horizon": job.steps, **grid}


def _cloud(scene: Scene, entrant: Entrant, particles: int) -> dict[str, Any]:
    job = _Job(scene, entrant, particles)
    # The first steps are the largest, so every one of those is kept.
    later = np.linspace(0, job.steps, _CLOUD_FRAMES * 3 // 4).round()
    steps = np.union1d(np.arange(min(_CLOUD_FRAMES // 4, job.steps)), later).astype(int)
    starts, seed = np.tile(job.protocol["start"], (job.count, 1)), job.protocol["seed"]
    if not job.protocol["noise"]:
        low, high = job.region.T
        starts = np.random.default_rng(seed).uniform(low, high, (job.count, 2))
    paths = job.paths(starts, seed + np.arange(job.count), steps)
    with np.errstate(over="ignore"):
        places = paths.swapaxes(0, 1).astype(np.float32)
    return {"places": places, "steps": steps, "particles": job.count, "horizon": job.steps}


def _rate_span(scene: Scene, entrant: Entrant) -> Span:
    """It takes in both the entrant's rate, and the rate at which it starts to fail."""
    rate = entrant.optimizer.lr
    job, rates = (
        _Job(scene, entrant.replace(parent=None), 1),
        (rate or 0.01) * np.logspace(0, 3, 13),
    )
    job.protocol["steps"], start = min(job.steps, 200), job.protocol["start"]
    fell = job.ends(start, {"lr": rates})[:, 2] <= scene.plane(*in_plane(np.array(start)))
    high = 4 * float(rates[-1 if fell.all() else fell.argmin()])
    return Span(min(high / 1000, rate / 4 or high), high, True)


def _outcomes(scene: Scene, entrant: Entrant, axes: Mapping[str, Span]) -> dict[str, Any]:
    job = _Job(scene, entrant, 144 * 96)
    columns = round(math.sqrt(job.count * 1.5))
    rows = job.count // columns
    (across, x_ends), (up, y_ends) = axes.items()
    start = job.protocol["start"]
    ends = job.ends(start, {up: centres(y_ends, rows), across: centres(x_ends, columns)})
    grid = {"rows": rows, "columns": columns, "extent": [x_ends[:2], y_ends[:2]]}
    more = {"log": [x_ends.log, y_ends.log], "first": scene.plane(*in_plane(np.array(start)))}
    return {"ends": ends, "horizon": job.steps, **grid, **more}


def _other_settings(optimizer: Optimizer, axes: Collection[str]) -> Any:
    others = {name: value for name, value in optimizer.settings.items() if name not in axes}
    return type(optimizer), repr(others), optimizer.schedule


class Maps:
    """Computes each picture only while it is on screen, and only when it would differ."""

    def __init__(self, over: Any, particles: Any) -> None:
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

    def parts(self, scene: Scene, shown: Collection[str | None]) -> dict[str, Any]:
        """Those of "map", "basins" and "cloud" that are `shown`."""
        entrant, memo = scene.chosen, self._memo
        axes_in_use = [("axes", one.key) for one in scene.listed]
        memo.keep({"rates", *shown, *axes_in_use}.__contains__)
        if entrant is None:
            return {}
        optimizer, protocol = entrant.optimizer, scene.protocol(entrant)
        *past, _ = (one.optimizer for one in scene.lineage(entrant))
        common = (scene.problem, entrant.key, past)
        parts: dict[str, Any] = {}
        sources: tuple[Any, ...]
        if "basins" in shown:
            sources = (*common, optimizer, scene.frame, protocol | {"start": None})
            parts["basins"] = memo.get("basins", sources, lambda: _basins(scene, entrant))
        if "cloud" in shown:
            sources = (*common, optimizer, scene.frame, protocol)
            parts["cloud"] = memo.get(
                "cloud", sources, lambda: _cloud(scene, entrant, self.particles)
            )
        if "map" in shown and self.over.keys() <= optimizer._fields.keys():
            axes = self._fitted(scene, entrant)
            sources = (*common, _other_settings(optimizer, axes), axes, protocol)
            parts["map"] = memo.get("map", sources, lambda: _outcomes(scene, entrant, axes))
        return parts
