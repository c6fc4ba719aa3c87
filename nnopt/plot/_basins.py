"""The basin that each start of a sweep ends in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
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
Minimum = tuple[float, float, float]  # x, y and loss


def is_lattice(starts: Array) -> bool:
    """Whether the starts are laid out as `np.meshgrid` lays them, by either indexing."""
    if starts.shape[2:] != (2,) or min(starts.shape) < 2:
        return False
    x, y = starts[..., 0], starts[..., 1]
    return any((a == a[:1]).all() and (b == b[:, :1]).all() for a, b in ((x, y), (y, x)))


def draw_basins(
    ax: Axes,
    starts: Array,
    basin: Array,
    diverged: Array,
    minima: Sequence[Minimum],
    palette: Sequence[str] = BASINS,
) -> None:
    """Colour each start by its `basin`, which is an index of `minima`, or -1 for none."""
    x, y = starts[..., 0], starts[..., 1]
    if len(minima) > _MOST_NAMED:  # by place, so that neighbours differ
        basin = np.r_[_apart(minima), -1][basin]
    shade = np.ma.masked_where(diverged, basin)
    colors: dict[str, Any] = {"cmap": ListedColormap(["white", *palette]), "rasterized": True}
    colors |= {"vmin": -1.5, "vmax": len(palette) - 0.5}
    if is_lattice(starts):
        hatched(ax, ax.pcolormesh(x, y, shade, shading="nearest", **colors))
        return
    size = float(np.clip(12_000 / x.size, 2, 30))
    colors |= {"edgecolors": MUTED, "linewidths": 0.3 if size > 8 else 0}
    ax.scatter(x[~diverged], y[~diverged], size, shade.compressed(), **colors)
    ax.scatter(x[diverged], y[diverged], size, MUTED, marker="x", linewidths=0.6, rasterized=True)


def _minimum_handles(minima: Sequence[Minimum], basin: Array) -> list[Artist]:
    """Legend entries for the minima that were reached, unless there are too many."""
    handles: list[Artist] = []
    if len(minima) <= _MOST_NAMED:
        for i in np.unique(basin[basin >= 0]).tolist():
            place = point_text(float(f"{u:.3g}") for u in np.round(minima[i][:2], 4) + 0.0)
            handles.append(Patch(color=BASINS[i], label=f"{i}: {place}"))
    return handles


def failure_handles(starts: Array, basin: Array, diverged: Array) -> list[Artist]:
    """Legend entries for the runs that reached no minimum, if there are any."""
    handles: list[Artist] = []
    if ((basin < 0) & ~diverged).any():
        label = "elsewhere, or still moving"  # a run may rest in a minimum that is not listed
        handles.append(Patch(facecolor="white", edgecolor=MUTED, lw=0.6, label=label))
    if diverged.any():
        cross = Line2D([], [], marker="x", ms=4, color=MUTED, ls="", label="diverged")
        handles.append(Patch(**HATCH, label="diverged") if is_lattice(starts) else cross)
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
    if unpicked := [name for name in sweep.over if name not in places]:
        name = unpicked[0]
        example = sweep.over[name][0].item()
        raise InputError(
            f"The sweep has a map for each {name}. Pick one, as in at={{{name!r}: {example!r}}}, "
            "or draw them all with nnopt.plot.multiples."
        )
    index = tuple(places[name] for name in sweep.over)
    basin, diverged = np.asarray(sweep.basin[index]), np.asarray(sweep.diverged[index])
    ax = new_axes(ax, (4.0, 4.3))
    draw_basins(ax, sweep.starts, basin, diverged, sweep.minima)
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
        handles = _minimum_handles(sweep.minima, basin)
        _legends.legend_below(ax, handles + failure_handles(sweep.starts, basin, diverged))
    return ax


def _apart(minima: Sequence[Minimum]) -> Array:
    """A colour for each of many minima: the one whose nearest holder so far is farthest away."""
    points = np.array([minimum[:2] for minimum in minima])
    chosen = np.zeros(len(points), int)
    for i in range(1, len(points)):
        distance = np.hypot(*(points[:i] - points[i]).T)
        room = [distance[chosen[:i] == c].min(initial=np.inf) for c in range(len(BASINS))]
        chosen[i] = np.argmax(room)
    return chosen
