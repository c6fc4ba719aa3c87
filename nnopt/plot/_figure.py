"""Helpers for all figures: making and styling axes, escaping text, and writing PNG images."""

import functools
import io
import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, FigureBase
from matplotlib.scale import LogTransform
from matplotlib.ticker import LogLocator
from PIL import Image, ImageChops

from nnopt._base.aliases import PathOrFile
from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt.plot._palette import MUTED, RULE

_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # not in XML


def literal(text: object) -> str:
    """Escape `text`, so that matplotlib shows it unchanged in a title or a legend."""
    plain = _UNPRINTABLE.sub("\ufffd", str(text).replace("$", r"\$"))
    # A legend drops a label that starts with an underscore.
    return "\u200b" + plain if plain.startswith("_") else plain


def _savefig(figure: Figure, fname: PathOrFile, **options: Any) -> None:
    """Save the figure as `matplotlib.figure.Figure.savefig` does, but with TrueType fonts."""
    from matplotlib.backends.backend_pdf import PdfPages

    # PdfPages writes its fonts when it is closed, and they must be of the type that its pages use.
    is_page = isinstance(fname, PdfPages)
    with rc_context({} if is_page else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def use_truetype(figure: FigureBase) -> None:
    """Make this figure save PDF and PostScript without Type 3 fonts, which publishers reject.

    matplotlib has only a global setting for that, and reads it while the figure is saved.
    """
    if (root := figure.get_figure(root=True)) is not None:
        vars(root).setdefault("savefig", functools.partial(_savefig, root))


def new_figure(fig: Figure | None = None, size: tuple[float, float] = (6.8, 4.4)) -> Figure:
    """Return `fig`, or else a new pyplot figure, which a notebook or `plt.show()` then shows."""
    if fig is None:
        import matplotlib.pyplot as plt

        fig = plt.figure(figsize=size, layout="constrained")
    if not isinstance(fig, FigureBase):
        raise InputTypeError(f"fig must be a matplotlib figure, not {type(fig).__name__}.")
    use_truetype(fig)
    return fig


def new_axes(ax: Axes | None = None, size: tuple[float, float] = (6.8, 4.4)) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    if ax is None:
        return new_figure(size=size).add_subplot()
    if not isinstance(ax, Axes):
        raise InputTypeError(f"ax must be matplotlib axes, not {type(ax).__name__}.")
    use_truetype(ax.figure)
    return ax


def figure_of(ax: Axes) -> Figure:
    """Return the figure or subfigure that holds the axes. nnopt treats the two alike."""
    return cast(Figure, ax.figure)


class _MinorLogTicks(LogLocator):
    """Minor ticks for a log axis, but none over many decades, where they run together."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        is_wide = max(vmin, vmax) > 1000 * min(vmin, vmax)
        return [] if is_wide else super().tick_values(vmin, vmax)


def tidy(ax: Axes, grid: bool = True) -> None:
    """Apply nnopt's style: a faint grid and no box for a chart, or with no `grid` a faint box."""
    for side, spine in ax.spines.items():
        spine.set_color(MUTED)
        spine.set_linewidth(0.6)
        spine.set_visible(not grid or side in ("left", "bottom"))
    ax.tick_params(which="both", color=MUTED, width=0.6, labelsize="small")
    if grid:
        ax.grid(color=RULE, linewidth=0.6)
        ax.set_axisbelow(True)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(scale := axis.get_transform(), LogTransform) and axis.isDefault_minloc:
            axis.set_minor_locator(_MinorLogTicks(scale.base, subs="auto"))
    low, high = ax.get_ylim()
    if ax.get_yscale() == "log" and 1e-3 < low < high < 1e4 and 5 * low < high < 100 * low:
        ax.set_yticks([], minor=True)  # 0.2 and 0.5 read better than 2 × 10⁻¹ and 5 × 10⁻¹
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")


def _error(image: Image.Image, indexed: Image.Image) -> Array:
    """Return each pixel's largest error among its three channels."""
    channels = ImageChops.difference(image, indexed.convert("RGB")).split()
    return np.asarray(np.max([np.asarray(channel) for channel in channels], axis=0))


def quantized(image: Image.Image, colors: int = 256) -> Image.Image:
    """Reduce an image to a palette. Each pixel takes the better result of two of Pillow's methods.

    Alone, median cut dulls the thin lines, and maximum coverage tints the pale bands.
    """
    common = image.quantize(96, Image.Quantize.MEDIANCUT)
    rare = image.quantize(colors - 96, Image.Quantize.MAXCOVERAGE)
    is_common = _error(image, common) <= _error(image, rare)
    common_colors, rare_colors = common.getpalette() or [], rare.getpalette() or []
    rare_index = np.asarray(rare) + np.uint8(len(common_colors) // 3)
    result = Image.fromarray(np.where(is_common, np.asarray(common), rare_index))
    result.putpalette(common_colors + rare_colors)
    return result


def png(figure: Figure, dpi: int = 80) -> bytes:
    """Return the figure as a PNG that is small enough to store in a notebook."""
    canvas: Any = FigureCanvasAgg(figure)
    figure.set(dpi=dpi, facecolor="white")
    canvas.draw()  # savefig would draw twice, because the figure has a layout engine
    file = io.BytesIO()
    quantized(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")).save(file, "png")
    return file.getvalue()
