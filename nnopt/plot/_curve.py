"""A curve as plain data, and how it is drawn: by matplotlib, or by the page's charts."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nnopt._base.checks import Array
from nnopt.plot._figure import literal
from nnopt.plot._levels import kept_steps
from nnopt.plot._palette import Style

_DRAWABLE = 1e100  # matplotlib's transforms overflow on what a diverging run reaches


class Curve(NamedTuple):
    """y against x, with a gap wherever y is NaN."""

    x: Array
    y: Array
    style: Style
    label: str = ""
    band: tuple[Array, Array] | None = None  # its lower and upper edge

    def thinned(self, most: int = 2000) -> "Curve":
        """With about `most` points, of which the early ones lie closest."""
        rows = kept_steps(len(self.x) - 1, most)
        band = self.band and (self.band[0][rows], self.band[1][rows])
        return self._replace(x=self.x[rows], y=self.y[rows], band=band)

    def clipped(self, low: float, high: float) -> "Curve":
        band = self.band and (self.band[0].clip(low, high), self.band[1].clip(low, high))
        return self._replace(y=self.y.clip(low, high), band=band)

    def for_page(self) -> dict[str, Any]:
        """As one of a chart's `series`."""
        look = {"color": self.style.color, "dash": self.style.dash, "marker": self.style.marker}
        return {"x": self.x, "y": self.y, "label": self.label, **look}


def draw_curve(ax: Axes, curve: Curve, **options: Any) -> Line2D:
    """`options` are matplotlib's, by their full names. A lone point gets its marker."""
    x, y, style, label, band = curve
    y = np.where(np.abs(np.asarray(y, float)) <= _DRAWABLE, y, np.nan)
    lone = {"marker": style.marker} if np.isfinite(y).sum() == 1 else {}
    look: dict[str, Any] = {"linewidth": 1.4, **style.line(), **lone, **options}
    (line,) = ax.plot(x, y, label=literal(label) or None, **look)
    if band:
        ax.fill_between(x, *band, color=style.color, alpha=0.18, linewidth=0)
    return line
