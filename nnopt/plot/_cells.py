"""What the figures of sweeps share: picking and pooling cells, and their scales and titles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patches import Rectangle

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, MissingCodeError
from nnopt._base.words import shortened
from nnopt._experiments.captions import setting_text, value_text
from nnopt._experiments.sweeps.result import Sweep
from nnopt._problems.plane import lowest_loss
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface
from nnopt.plot._figure import literal
from nnopt.plot._palette import MUTED
from nnopt.plot._scales import above_text

SIZE = (4.0, 3.7)  # inches; at a column's 3.3 the smallest text is still 7 points
HATCH: dict[str, Any] = {"facecolor": "white", "edgecolor": MUTED, "hatch": "////", "lw": 0}
_VALUES = ("loss", "best_loss", "steps_to_tolerance")
_DECADES = 14


def as_sweep(thing: object) -> Sweep:
    """`thing`, if it is a sweep."""
    if not isinstance(thing, Sweep):
        raise InputTypeError(f"Give what nnopt.sweep returns, not {type(thing).__name__}.")
    return thing


def picked(sweep: Sweep, at: object) -> dict[str, int]:
    """The place on each axis that `at` gives a value for. An axis of one value needs none."""
    if not isinstance(at, Mapping | None):
        raise InputTypeError(f'at must be a dict such as {{"lr": 0.1}}, not {at!r}.')
    places = {name: 0 for name, values in sweep.over.items() if len(values) == 1}
    for name, value in (at or {}).items():
        values = sweep.over[checks.choice("axis", name, sweep.over)]
        words = values.dtype.kind in "UO" or isinstance(value, str)
        matches = values == value if words else np.isclose(values, value, rtol=1e-3, atol=0)
        if not matches.any():
            shown = ", ".join(map(value_text, values[:12].tolist()))
            if len(values) > 12:
                shown += ", ..."
            raise InputError(f"The sweep has no {name}={value!r}. It has {shown}.")
        places[name] = int(matches.argmax() if words else abs(values - float(value)).argmin())
    return places


def pooled(sweep: Sweep, values: Array, kept: Sequence[str], places: Mapping[str, int]) -> Array:
    """`values` with an axis for each name in `kept`, then one for the runs that share a cell."""
    fixed = {name: i for name, i in places.items() if name not in kept}
    left = [name for name in sweep.over if name not in fixed]
    part = values[tuple(fixed.get(name, slice(None)) for name in sweep.over)]
    part = np.moveaxis(part, [left.index(name) for name in kept], range(len(kept)))
    return part.reshape(*part.shape[: len(kept)], -1)


def quantile(values: Array, share: float) -> Array:
    """Along the last axis, with no arithmetic, so that infinity may stand for failure."""
    return np.asarray(np.quantile(values, share, axis=-1, method="closest_observation"))


def floor_of(problem: Problem, minima: Sequence[tuple[float, float, float]] = ()) -> float:
    """The lowest minimum's loss, which figures take off so that a log scale can show the rest.

    Give a sweep's own `minima`, since a loaded sweep may lack the problem's function.
    """
    lowest = minima[0][2] if minima else lowest_loss(problem)
    return float(lowest) if lowest and abs(lowest) > 1e-12 else 0.0


def above_minimum(words: str, floor: float) -> str:
    """The name of a loss from which `floor` was taken off."""
    return above_text(words, floor) if floor else words


def outcome(sweep: Sweep, value: str) -> tuple[Array, str]:
    """One of the results with infinity for failure, and the words for it."""
    if getattr(sweep, checks.choice("value", value, _VALUES)) is None:
        raise InputError(f"This sweep was made with track=False, and so has no {value}.")
    if value == "steps_to_tolerance":
        if sweep.target is None:
            raise InputError(f"{sweep.problem.name} has no known minimum. Give the sweep a target.")
        steps, words = sweep.steps_to_tolerance, f"steps to a loss of {sweep.target:.4g}"
        if np.isclose(sweep.target - sweep.tolerance, floor_of(sweep.problem, sweep.minima)):
            words = f"steps to within {sweep.tolerance:g}"
        return np.where(steps < 0, np.inf, steps), words
    floor = floor_of(sweep.problem, sweep.minima)
    loss = np.where(sweep.diverged, np.inf, getattr(sweep, value).astype(float) - floor)
    words = "final loss" if value == "loss" else "best loss"
    return loss, above_minimum(words, floor)


def first_values(sweep: Sweep, value: str = "loss") -> Array:
    """Values that no sound run ends far above."""
    if value == "steps_to_tolerance":
        return np.array([sweep.steps])
    starts = (
        sweep.starts.reshape(-1, sweep.problem.size)
        if sweep.starts.size
        else sweep.problem._start_for()[None]
    )
    try:
        if isinstance(sweep.problem, Surface):
            loss = sweep.problem(*starts[:: len(starts) // 1024 + 1].T)
        else:
            loss = np.array(
                [sweep.problem._loss().value(x) for x in starts[:: len(starts) // 16 + 1]]
            )
    except MissingCodeError:
        loss = (sweep.loss if sweep.best_loss is None else sweep.best_loss).ravel()
    return np.asarray(loss - floor_of(sweep.problem, sweep.minima), float)


def outcome_range(values: Array, first: Array) -> tuple[float, float, bool]:
    """The ends of a scale that leaves out runaways, and whether it is logarithmic."""
    values, first = values.astype(float), first.astype(float)
    finite = values[np.abs(values) < 1e300]
    if not finite.size:
        return 0.0, 1.0, False
    low, high = float(finite.min()), float(finite.max())
    ceiling = 10 * float(np.abs(first[np.abs(first) < 1e299]).max(initial=0))
    if low < ceiling < high:
        high = ceiling
    if high > 20 * max(low, 0) and low > -1e-9 * high:
        return min(max(finite[finite > 0].min(), high / 10**_DECADES), high / 21), high, True
    spare = 0.0 if high - low > 1e-12 * abs(high) else abs(high) / 2 or 0.5
    return low - spare, high + spare, False


def heading(ax: Axes, sweep: Sweep, places: Mapping[str, int]) -> None:
    """The optimizer, the surface, and the values that were picked."""
    values = [setting_text(name, sweep.over[name].item(i)) for name, i in places.items()]
    title(ax, ", ".join([f"{sweep.optimizer.name} on {sweep.problem.name}", *values]))


def title(ax: Axes, text: str) -> None:
    """A title that stays within a column."""
    ax.set_title(literal(shortened(text, 42)), fontsize="medium", loc="left")


def title_across(ax: Axes, text: str) -> None:
    """The same, centred over axes that are narrow between their labels."""
    ax.set_title(literal(shortened(text, 42)), fontsize="medium")


def in_words(setting: str) -> str:
    """A hyperparameter, as an axis names it."""
    return "learning rate" if setting == "lr" else setting


def is_geometric(values: Array) -> bool:
    """Whether they lie more evenly on a log axis."""
    levels = np.unique(values)
    if levels.dtype.kind not in "if" or len(levels) < 3 or levels[0] <= 0:
        return False
    linear, log = np.diff(levels), np.diff(np.log(levels))
    return bool(log.std() / log.mean() < linear.std() / linear.mean())


def hatched(ax: Axes, mesh: QuadMesh) -> None:
    """Whatever the mesh leaves transparent shows as failure."""
    corners = np.reshape(mesh.get_coordinates(), (-1, 2))
    width, height = np.ptp(corners, axis=0)
    ax.add_artist(Rectangle(corners.min(axis=0), width, height, zorder=0, in_layout=False, **HATCH))
