"""What takes many runs: the map of settings, the basins and the cloud."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._experiments.sweeps.sweep import sweep
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.explorer.pictures.outcomes import centres, checked_axes, default_axes, shaded
from nnopt._widgets.explorer.pictures.theory import draw_theory
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo
from nnopt._widgets.ranges import Span, setting_title
from nnopt.plot._palette import style_at

MOST_STEPS = 5000
_FUSED_WORK = 12_000_000  # steps of all the runs of one picture
_UNFUSED_WORK = 40_000
_CLOUD_FRAMES = 100


class _Job:
    """Runs like the selected entrant's, as many as can be had in a moment."""

    def __init__(self, scene: Scene, entrant: Entrant, wanted: int) -> None:
        self.surface, self.optimizer = scene.surface, entrant.optimizer
        self.protocol = scene.protocol(entrant)
        self.start, asked = self.protocol.pop("start"), self.protocol["steps"]
        fused = self.surface.execution.path == self.optimizer.execution.path == "fused"
        work = _FUSED_WORK if fused else _UNFUSED_WORK
        self.steps = self.protocol["steps"] = min(asked, MOST_STEPS if fused else 500)
        self.count = min(wanted, max(work // self.steps, 64))
        self.subject = entrant.label + " (from step 0)" * (entrant.parent is not None)
        self.horizon = f"{'the first ' * (self.steps < asked)}{self.steps:,} steps"

    def sweep(self, **options: Any) -> Any:
        return sweep(self.surface, self.optimizer, progress=False, **self.protocol | options)

    def region(self, scene: Scene) -> Array:
        """Where runs may start: the box if there is one, else the frame."""
        return np.array(self.protocol["box"] or scene.frame)


def _basins(scene: Scene, entrant: Entrant) -> dict[str, Any]:
    job = _Job(scene, entrant, 160 * 160)
    region = job.region(scene)
    shape = min(max(np.ptp(region[0]) / np.ptp(region[1]), 0.25), 4)
    columns = round(math.sqrt(job.count * shape))
    rows = job.count // columns
    xs, ys = (
        centres(Span(side[0], side[1], False), n)
        for side, n in zip(region, (columns, rows), strict=True)
    )
    result = job.sweep(starts=np.stack(np.meshgrid(xs, ys), axis=-1))
    minima = list(result.minima)[:250]
    colors = [style_at(i).color for i in range(len(minima))]
    settled = (result.basin >= 0) & (result.basin < len(minima))
    cells = np.where(result.diverged, 1, np.where(settled, result.basin + 2, 0)).astype(np.uint8)
    caption = f"Where {job.subject} ends after {job.horizon}, from each start."
    for cell, meaning in enumerate(["Clear: at no minimum", "Hatched: diverged"]):
        caption += f" {meaning}." * bool((cells == cell).any())
    return {
        "cells": cells,
        "colors": [None, "failed", *colors],
        "ends": [(m[0], m[1], color) for m, color in zip(minima, colors, strict=True)],
        "rows": rows,
        "columns": columns,
        "extent": region.tolist(),
        "caption": caption,
    }


def _cloud(scene: Scene, entrant: Entrant, particles: int) -> dict[str, Any]:
    job = _Job(scene, entrant, particles)
    # The first steps are the largest, so every one of those is kept.
    later = np.linspace(0, job.steps, _CLOUD_FRAMES * 3 // 4).round()
    steps = np.union1d(np.arange(min(_CLOUD_FRAMES // 4, job.steps)), later).astype(int)
    starts, seed = job.start, job.protocol["seed"]
    caption = f"{job.count:,} runs of {job.subject} for {job.horizon}, each with its own noise."
    if not job.protocol["noise"]:
        low, high = job.region(scene).T
        starts = np.random.default_rng(seed).uniform(low, high, (job.count, 2))
        caption = f"{job.count:,} runs of {job.subject} for {job.horizon}, from all over. No noise."
    result = job.sweep(starts=starts, seed=seed + np.arange(job.count), record=steps.tolist())
    with np.errstate(over="ignore"):
        places = result.path.swapaxes(0, 1).astype(np.float32)
    if diverged := int(result.diverged.sum()):
        caption += f" {diverged:,} diverged."
    return {"places": places, "steps": steps, "particles": job.count, "caption": caption}


def _fitted_axes(scene: Scene, entrant: Entrant) -> dict[str, Span]:
    """Axes that take in both the entrant's rate and the rate at which it starts to fail."""
    job, rates = _Job(scene, entrant, 1), (entrant.optimizer.lr or 0.01) * np.logspace(0, 3, 13)
    losses = job.sweep(starts=job.start, over={"lr": rates}, steps=min(job.steps, 200)).loss
    fell = losses.ravel() <= scene.surface(*job.start)
    return default_axes(entrant.optimizer, float(rates[-1 if fell.all() else fell.argmin()]))


def _outcomes(scene: Scene, entrant: Entrant, axes: dict[str, Span]) -> dict[str, Any]:
    missing = [name for name in axes if name not in entrant.optimizer._fields]
    if missing:
        return {"caption": f"{entrant.label} has no {missing[0]}. Select another optimizer."}
    job = _Job(scene, entrant, 144 * 96)
    columns = round(math.sqrt(job.count * 1.5))
    rows = job.count // columns
    (across, x_ends), (up, y_ends) = axes.items()
    over = {up: centres(y_ends, rows), across: centres(x_ends, columns)}
    losses = job.sweep(starts=job.start, over=over).loss.reshape(rows, columns)
    theory = Drawing({}, {})
    if not job.protocol["box"]:
        draw_theory(theory, scene.surface, entrant.optimizer, axes)
    return (
        shaded(losses, scene.surface(*job.start), scene.surface)
        | {"rows": rows, "columns": columns, "extent": [x_ends[:2], y_ends[:2]]}
        | {"log": [x_ends.log, y_ends.log], "names": [setting_title(name) for name in axes]}
        | {"caption": f"{job.subject}: loss after {job.horizon}", "notes": theory._lines}
    )


class Maps:
    """Computes each picture only while it is on screen, and only when it would differ."""

    def __init__(self, over: Any, particles: Any) -> None:
        self._over = checked_axes(over)
        self._particles = checks.whole("particles", particles, 1, 20_000)
        self._memo = Memo()

    def _axes(self, scene: Scene, entrant: Entrant) -> dict[str, Span]:
        if self._over:
            return self._over
        # The map holds still while the rate moves about on it.
        optimizer = entrant.optimizer
        sources = (entrant.key, type(optimizer), scene.base)
        axes = self._memo.get("axes", sources, lambda: _fitted_axes(scene, entrant))
        if optimizer.lr and not axes["lr"].low <= optimizer.lr <= axes["lr"].high:
            axes.update(_fitted_axes(scene, entrant))
        return dict(axes)

    def picked(self, scene: Scene, across: float, up: float) -> Scene:
        """With the selected entrant at a point of the map."""
        if scene.chosen is None:
            return scene
        names = self._axes(scene, scene.chosen)
        return scene.set(scene.chosen.key, **dict(zip(names, (across, up), strict=True)))

    def parts(self, scene: Scene, shown: Collection[str | None]) -> dict[str, Any]:
        """Those of "map", "basins" and "cloud" that are `shown`."""
        entrant, memo = scene.chosen, self._memo
        memo.keep(lambda name: name == "axes" or name in shown)
        if entrant is None:
            return {}
        optimizer, protocol = entrant.optimizer, scene.protocol(entrant)
        common = (scene.surface, entrant.label, type(optimizer))
        parts: dict[str, Any] = {}
        sources: tuple[Any, ...]
        if "basins" in shown:
            sources = (*common, optimizer, scene.frame, protocol | {"start": None})
            parts["basins"] = memo.get("basins", sources, lambda: _basins(scene, entrant))
        if "cloud" in shown:
            sources = (*common, optimizer, scene.frame, protocol)
            parts["cloud"] = memo.get(
                "cloud", sources, lambda: _cloud(scene, entrant, self._particles)
            )
        if "map" in shown:
            axes, settings = self._axes(scene, entrant), optimizer.settings
            others = repr({name: value for name, value in settings.items() if name not in axes})
            sources = (*common, (others, optimizer.schedule), axes, protocol)
            parts["map"] = memo.get("map", sources, lambda: _outcomes(scene, entrant, axes))
            parts["chosen"] = [settings.get(name) for name in axes]
        return parts
