"""Maps of a sweep: the basin of each start, and the outcome over two settings."""

import math
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, NullLocator

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._experiments.sweeps.captions import point_text, value_text
from nnopt._experiments.sweeps.result import Sweep
from nnopt.plot import _cells
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import INK, MUTED

# They differ in lightness, so they stay apart in greyscale.
_BASINS = ("#F6E27A", "#1F6FB2", "#9BCDEB", "#C8662F", "#4A2C6B", "#5DBE96")
_MOST_NAMED = len(_BASINS)
_HATCH: dict[str, Any] = {"facecolor": "white", "edgecolor": MUTED, "hatch": "////", "lw": 0}
_STAR: dict[str, Any] = {"marker": "*", "ms": 11, "mfc": "white", "mec": INK, "mew": 0.8, "ls": ""}


def _hatched(ax: Axes) -> None:
    """Whatever is left transparent shows as failure."""
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, **_HATCH))


def is_lattice(starts: Array) -> bool:
    """Whether the starts are laid out as `np.meshgrid` lays them, by either indexing."""
    if starts.ndim != 3 or min(starts.shape) < 2:
        return False
    x, y = starts[..., 0], starts[..., 1]
    return any((a == a[:1]).all() and (b == b[:, :1]).all() for a, b in ((x, y), (y, x)))


def basin_handles(sweep: Sweep, basin: Array, diverged: Array) -> list[Any]:
    """Legend entries for what occurs in those cells."""
    handles: list[Any] = []
    if len(sweep.minima) <= _MOST_NAMED:
        for i in np.unique(basin[basin >= 0]).tolist():
            place = point_text(float(f"{u:.3g}") for u in np.round(sweep.minima[i][:2], 4) + 0.0)
            handles.append(Patch(color=_BASINS[i], label=f"{i}: {place}"))
    if ((basin < 0) & ~diverged).any():
        label = "elsewhere, or still moving"  # a run may rest in a minimum that is not listed
        handles.append(Patch(facecolor="white", edgecolor=MUTED, lw=0.6, label=label))
    if diverged.any():
        cross = Line2D([], [], marker="x", ms=4, color=MUTED, ls="", label="diverged")
        handles.append(Patch(**_HATCH, label="diverged") if is_lattice(sweep.starts) else cross)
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
    for name in (name for name in sweep.over if name not in places):
        example = sweep.over[name][0].item()
        raise InputError(
            f"The sweep has a map for each {name}. Pick one, as in at={{{name!r}: {example!r}}}, "
            "or draw them all with nnopt.plot.multiples."
        )
    index = tuple(places[name] for name in sweep.over)
    basin, diverged = np.asarray(sweep.basin[index]), np.asarray(sweep.diverged[index])
    x, y = sweep.starts[..., 0], sweep.starts[..., 1]
    shade = np.ma.masked_where(diverged, np.where(basin < 0, -1, basin % len(_BASINS)))
    if len(sweep.minima) > _MOST_NAMED:  # by place, so that neighbours differ
        shade = np.ma.masked_where(diverged, np.r_[_apart(sweep), -1][basin])
    colors: dict[str, Any] = {"cmap": ListedColormap(["white", *_BASINS]), "rasterized": True}
    colors |= {"vmin": -1.5, "vmax": len(_BASINS) - 0.5}

    ax = new_axes(ax, (4.0, 4.3))
    if is_lattice(sweep.starts):
        _hatched(ax)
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
    ax.set(xlabel="x at the start", ylabel="y at the start", aspect="equal")
    tidy(ax, grid=False)
    _cells.heading(ax, sweep, places)
    if legend:
        _cells.legend_below(ax, basin_handles(sweep, basin, diverged))
    return ax


def _apart(sweep: Sweep) -> Array:
    """A colour for each of many minima: the one whose nearest holder so far is farthest away."""
    points = np.array([minimum[:2] for minimum in sweep.minima])
    chosen = np.zeros(len(points), int)
    for i in range(1, len(points)):
        distance = np.hypot(*(points[:i] - points[i]).T)
        room = [distance[chosen[:i] == c].min(initial=np.inf) for c in range(len(_BASINS))]
        chosen[i] = np.argmax(room)
    return chosen


def _edges(ax: Axes, which: str, values: Array) -> tuple[Array, Array, Array]:
    """Scale one axis to suit `values`: their order, and the centres and edges of their cells."""
    axis, order = getattr(ax, f"{which}axis"), np.argsort(values, kind="stable")
    scale, ordered = getattr(ax, f"set_{which}scale"), values[order]
    if values.dtype.kind not in "if" or len(np.unique(values)) < max(len(values), 7):
        order = order if values.dtype.kind in "if" else np.arange(len(values))
        axis.set_ticks(range(len(values)), [literal(value_text(v)) for v in values[order].tolist()])
        return order, np.arange(len(values)), np.arange(len(values) + 1) - 0.5
    if _cells.is_geometric(ordered):
        scale("log")
    elif ordered[0] >= 0 and ordered[-1] < 1 and _cells.is_geometric(1 - ordered):
        scale(
            "function",
            functions=(lambda v: -np.log(np.fmax(1 - v, 1e-300)), lambda u: -np.expm1(-u)),
        )
        nines = [1 - 10.0**-k for k in range(math.floor(-math.log10(1 - ordered[-1]) + 1e-9) + 1)]
        axis.set_ticks(sorted({0.5, *nines}))
        axis.set_major_formatter(FuncFormatter(lambda v, _: f"{v:.10g}"))
        axis.set_minor_locator(NullLocator())
    transform = axis.get_transform()
    at = transform.transform(ordered.astype(float))
    between = np.r_[1.5 * at[0] - at[1] / 2, (at[1:] + at[:-1]) / 2, 1.5 * at[-1] - at[-2] / 2]
    return order, ordered, transform.inverted().transform(between)


def map_axes(sweep: Sweep, x: Any, y: Any, places: Mapping[str, int]) -> list[str]:
    """The two settings to map: those named, and else the first that are free."""
    named = [checks.choice("axis", name, sweep.over) for name in (x, y) if name is not None]
    free = iter(name for name in sweep.over if name not in (*places, *named))
    names = [next(free, None) if name is None else name for name in (x, y)]
    if None in names or names[0] == names[1]:
        raise InputError(
            f"A map needs a sweep over two settings, and this one is over {list(sweep.over)}. "
            "For one setting there is nnopt.plot.sensitivity."
        )
    return [str(name) for name in names]


def _best_cell(sweep: Sweep, cells: Array, x: str, y: str, places: Mapping[str, int]) -> Any:
    """Its row and column. Ties go to the lower final loss, then as in the sweep's table."""
    rows, columns = np.nonzero(cells == cells.min())
    loss = _cells.pooled(sweep, sweep.loss, [y, x], places)[rows, columns]
    loss = _cells.quantile(np.where(np.isnan(loss), np.inf, loss), 0.5)
    names = list(sweep.over)
    order = (rows, columns) if names.index(x) < names.index(y) else (columns, rows)
    first = np.lexsort((*order, loss))[0]
    return rows[first], columns[first]


def settings_map(
    sweep: Sweep,
    x: str | None = None,
    y: str | None = None,
    *,
    value: str = "loss",
    at: Mapping[str, Any] | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """The "loss", "best_loss" or "steps_to_tolerance" over two settings, the best one starred.

    `at` picks values of further settings. Where runs still share a cell, as for several starts
    or seeds, it shows their median. `limits` fixes the ends of the colour scale.
    """
    places = _cells.picked(_cells.as_sweep(sweep), at)
    x, y = map_axes(sweep, x, y, places)
    values, words = _cells.outcome(sweep, value)
    runs = _cells.pooled(sweep, values, [y, x], places)
    cells = _cells.quantile(runs, 0.5)
    low, high, log = _cells.value_range(cells, _cells.first_values(sweep, value))
    if limits is not None:
        low, high = checks.box("limits", (limits, (0, 1)))[0]
        log = low > 0 and high > 20 * low

    ax = new_axes(ax, _cells.SIZE)
    (columns, xs, x_edges), (rows, ys, y_edges) = (
        _edges(ax, which, sweep.over[name]) for which, name in (("x", x), ("y", y))
    )
    row, column = _best_cell(sweep, cells, x, y, places)
    star = xs[columns == column], ys[rows == row]
    cells = cells[np.ix_(rows, columns)]
    failed = ~np.isfinite(cells)
    _hatched(ax)
    mesh = ax.pcolormesh(
        x_edges,
        y_edges,
        np.ma.masked_where(failed, np.clip(cells, low, high)),
        cmap=matplotlib.colormaps["viridis"],
        norm=(LogNorm if log else Normalize)(low, high),
        rasterized=True,
    )
    if not failed.all():
        ax.plot(*star, **_STAR, clip_on=False, zorder=5)
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]], xlabel=literal(x), ylabel=literal(y))
    tidy(ax, grid=False)
    _cells.heading(ax, sweep, {name: i for name, i in places.items() if name not in (x, y)})
    if legend:
        words += f", median of {runs.shape[-1]:,}" * (runs.shape[-1] > 1)
        colorbar(mesh, [ax], words, cells)
        _cells.legend_below(ax, map_handles(value, cells))
    return ax


def map_handles(value: str, cells: Array) -> list[Any]:
    """Legend entries for the star and the hatching, where they occur."""
    failure = "not arrived" if value == "steps_to_tolerance" else "diverged"
    entries = Line2D([], [], **_STAR, label="best"), Patch(**_HATCH, label=failure)
    occur = np.isfinite(cells).any(), np.isinf(cells).any()
    return [entry for entry, occurs in zip(entries, occur, strict=True) if occurs]


def colorbar(mesh: Any, axes: list[Axes], words: str, cells: Array) -> None:
    """A bar whose pointed ends show that values go beyond it."""
    finite = cells[np.isfinite(cells)]
    beyond = (finite < mesh.norm.vmin).any(), (finite > mesh.norm.vmax).any()
    extend = ("neither", "min", "max", "both")[beyond[0] + 2 * beyond[1]]
    bar = axes[0].figure.colorbar(mesh, ax=axes, extend=extend, aspect=25, pad=0.03)
    bar.set_label(words, size="small")
    tidy(bar.ax, grid=False)
