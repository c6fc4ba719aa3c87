"""A race on the lit surface, in three dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import LightSource, LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from nnopt._base import checks
from nnopt._base.checks import Array, Box
from nnopt._base.errors import InputError
from nnopt._base.words import shortened
from nnopt._experiments.runs.run import Run
from nnopt._problems.plane import surface_of
from nnopt._problems.surfaces.surface import Surface
from nnopt.plot import _legends
from nnopt.plot._figure import literal, new_axes, new_figure
from nnopt.plot._levels import contour_levels, heights, relief_scale, sample
from nnopt.plot._palette import CONTOUR, MUTED, RULE
from nnopt.plot._paths import Paths, frame_for, handles, problem_and_runs

_SHADES = LinearSegmentedColormap.from_list("relief", ["#FDFDFA", "#A8BCD2"])


def _place_ticks(ax: Any) -> None:
    """Until it has drawn them, matplotlib 3.10 lays a figure out around unprojected ticks."""
    heavy = [collection for collection in ax.collections if collection.get_visible()]
    for collection in heavy:
        collection.set_visible(False)
    ax.draw(RendererAgg(1, 1, ax.figure.dpi))  # type: ignore[no-untyped-call]
    for collection in heavy:
        collection.set_visible(True)


def draw_relief(
    ax: Any,
    surface: Surface,
    runs: Sequence[Run],
    frame: Box,
    elevation: float = 45,
    azimuth: float = -118,
) -> Paths:
    """Draw the surface, and make ready to draw the runs on it."""
    xs, ys, values = sample(surface, frame, 121, 121)
    scale = relief_scale(values)
    z, (x, y) = heights(values, scale), np.meshgrid(xs, ys)
    levels = np.unique(heights(contour_levels(values), scale))
    spans = np.ptp(frame, axis=1) / np.ptp(frame, axis=1).max()
    light = LightSource(240, 55).hillshade(np.nan_to_num(z), 0.4, *spans / 120)
    colors = _SHADES(np.nan_to_num(z))
    colors[..., :3] *= 0.78 + 0.22 * light[..., None]
    # Paths go on top: matplotlib can't interleave a line with a surface.
    ax.computed_zorder = False
    look = {"shade": False, "linewidth": 0.3, "rasterized": True, "clip_on": False, "zorder": 1}
    ax.plot_surface(x, y, z, facecolors=colors, rstride=1, cstride=1, **look)
    if len(levels):
        ax.contour(x, y, np.ma.masked_invalid(z), levels, colors=CONTOUR, linewidths=0.4, zorder=2)

    low, knee, top = scale
    at_heights = low + knee * np.expm1(np.linspace(0, top, 4))
    marks = np.unique(
        [float(f"{loss:.2g}") if abs(loss) > 1e-2 * knee else 0 for loss in at_heights]
    )
    ax.set_zticks(heights(marks, scale), [f"{loss:g}".replace("-", "−") for loss in marks])
    across, up = surface._variables
    ax.set(xlim=frame[0], ylim=frame[1], zlim=(0, 1), xlabel=literal(across), ylabel=literal(up))
    ax.set_box_aspect((*spans, 0.42), zoom=1.0)
    ax.view_init(elevation, azimuth)
    # A label on the z axis would be cut off, since layout engines do not see it.
    ax.set_title(
        literal(f"{shortened(surface.name, 32)} (height: loss)"), fontsize="medium", loc="left"
    )
    ax.grid(False)
    ax.tick_params(labelsize="small", color=MUTED, pad=1)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.pane.set(facecolor="none", edgecolor=RULE)
        axis.line.set(color=MUTED, linewidth=0.6)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))

    _place_ticks(ax)

    def height(x: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.minimum(heights(np.asarray(surface(x, y)), scale), 1.05)

    return Paths(ax, surface.minima, runs, frame, height)


def surface3d(
    race: Any,
    *,
    ax: Any = None,
    step: int | None = None,
    frame: Box | None = None,
    elevation: float = 45,
    azimuth: float = -118,
    legend: bool = True,
) -> Any:
    """The paths of a race or a run on the lit surface, whose height is compressed by a logarithm.

    `ax` must have been made with `projection="3d"`. The angles are in degrees.
    """
    problem, runs = problem_and_runs(race)
    surface = surface_of(problem, "A relief")
    step = None if step is None else checks.whole("step", step)
    angles = checks.number("elevation", elevation), checks.number("azimuth", azimuth)
    if ax is None:
        ax = new_figure(size=(7.4, 5)).add_subplot(projection="3d")
    elif new_axes(ax).name != "3d":
        raise InputError('ax must be 3-D axes: make it with fig.add_subplot(projection="3d").')
    draw_relief(ax, surface, runs, frame_for(surface, runs, frame), *angles).show(step)
    if legend and runs:
        _legends.legend(ax, handles=handles(runs))
    return ax
