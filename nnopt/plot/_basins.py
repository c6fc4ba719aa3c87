"""The basin that each start of a sweep ends in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._experiments.captions import point_text
from nnopt._experiments.sweeps.result import Sweep
from nnopt.plot import _cells, _legends
from nnopt.plot._cells import HATCH, hatched
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import BASINS, INK, MUTED

_MOST_NAMED = len(BASINS)


def is_lattice(starts: Array) -> bool:
    """Whether the starts are laid out as `np.meshgrid` lays them, by either indexing."""
    if starts.shape[2:] != (2,) or min(starts.shape) < 2:
        return False
    x, y = starts[..., 0], starts[..., 1]
    return any((a == a[:1]).all() and (b == b[:, :1]).all() for a, b in ((x, y), (y, x)))


def basin_handles(sweep: Sweep, basin: Array, diverged: Array) -> list[Any]:
    """Legend entries for what occurs in those cells."""
    handles: list[Any] = []
    if len(sweep.minima) <= _MOST_NAMED:
        for i in np.unique(basin[basin >= 0]).tolist():
            place = point_text(float(f"{u:.3g}") for u in np.round(sweep.minima[i][:2], 4) + 0.0)
            handles.append(Patch(color=BASINS[i], label=f"{i}: {place}"))
    if ((basin < 0) & ~diverged).any():
        label = "elsewhere, or still moving"  # a run may rest in a minimum that is not listed
        handles.append(Patch(facecolor="white", edgecolor=MUTED, lw=0.6, label=label))
    if diverged.any():
        cross = Line2D([], [], marker="x", ms=4, color=MUTED, ls="", label="diverged")
        handles.append(Patch(**HATCH, label="diverged") if is_lattice(sweep.starts) else cross)
    return handles


def basins(
    sweep: Sweep,
    at: Mapping[str, Any] | None = None,
    *,
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """Colour each start by the minimum that its run reaches. Minima bear their number.

    If settings were swept too, `at` picks their values, as in {"lr": 0.1}.
    """
    places = _cells.picked(_cells.as_sweep(sweep), at)
    if sweep.starts.shape[-1] != 2:
        raise InputError("Basins need starts of two variables. For settings, see plot.sensitivity.")
    for name in (name for name in sweep.over if name not in places):
        example = sweep.over[name][0].item()
        raise InputError(
            f"The sweep has a map for each {name}. Pick one, as in at={{{name!r}: {example!r}}}, "
            "or draw them all with nnopt.plot.multiples."
        )
    index = tuple(places[name] for name in sweep.over)
    basin, diverged = np.asarray(sweep.basin[index]), np.asarray(sweep.diverged[index])
    x, y = sweep.starts[..., 0], sweep.starts[..., 1]
    shade = np.ma.masked_where(diverged, np.where(basin < 0, -1, basin % len(BASINS)))
    if len(sweep.minima) > _MOST_NAMED:  # by place, so that neighbours differ
        shade = np.ma.masked_where(diverged, np.r_[_apart(sweep), -1][basin])
    colors: dict[str, Any] = {"cmap": ListedColormap(["white", *BASINS]), "rasterized": True}
    colors |= {"vmin": -1.5, "vmax": len(BASINS) - 0.5}

    ax = new_axes(ax, (4.0, 4.3))
    if is_lattice(sweep.starts):
        hatched(ax)
        ax.pcolormesh(x, y, shade, shading="nearest", **colors)
    else:
        size = float(np.clip(12_000 / x.size, 2, 30))
        outline: dict[str, Any] = {"edgecolors": MUTED, "linewidths": 0.3 * (size > 8)}
        ax.scatter(x[~diverged], y[~diverged], size, shade.compressed(), **colors, **outline)
        ax.scatter(
            x[diverged], y[diverged], size, MUTED, marker="x", linewidths=0.6, rasterized=True
        )
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    for i, (u, v, _) in enumerate(sweep.minima):
        if not (left <= u <= right and bottom <= v <= top):
            continue
        if len(sweep.minima) > _MOST_NAMED:
            ax.plot(u, v, "o", ms=2, mfc=INK, mec="white", mew=0.4, scalex=False, scaley=False)
        else:
            ring = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": INK, "lw": 0.7}
            ax.text(u, v, str(i), ha="center", va="center", size="small", color=INK, bbox=ring)
    across, up = (literal(f"{name} at the start") for name in sweep.problem._variables)
    ax.set(xlabel=across, ylabel=up, aspect="equal")
    tidy(ax, grid=False)
    _cells.heading(ax, sweep, places)
    if legend:
        _legends.legend_below(ax, basin_handles(sweep, basin, diverged))
    return ax


def _apart(sweep: Sweep) -> Array:
    """A colour for each of many minima: the one whose nearest holder so far is farthest away."""
    points = np.array([minimum[:2] for minimum in sweep.minima])
    chosen = np.zeros(len(points), int)
    for i in range(1, len(points)):
        distance = np.hypot(*(points[:i] - points[i]).T)
        room = [distance[chosen[:i] == c].min(initial=np.inf) for c in range(len(BASINS))]
        chosen[i] = np.argmax(room)
    return chosen
