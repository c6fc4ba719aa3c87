"""The map of the final loss over two settings."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.words import short_number
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.surfaces.surface import Surface
from nnopt._widgets.ranges import Span, span

_SHADES = 48


def checked_axes(over: Any) -> dict[str, Span] | None:
    """`map_over`, checked."""
    if over is None:
        return None
    if not isinstance(over, Mapping) or len(over) != 2:
        raise InputError(
            'map_over needs two settings, as in {"lr": (0.01, 1), "momentum": (0, 0.99)}.'
        )
    return {str(name): span(f"The map's {name!r}", ends) for name, ends in over.items()}


def default_axes(optimizer: Optimizer, limit: float) -> dict[str, Span]:
    """The rate, to somewhat past `limit`, and the rule's first memory or else the weight decay."""
    high = 4 * limit
    low = min(high / 1000, optimizer.lr / 4 or high)
    fields = [f for f in optimizer._fields.values() if f.kind == "float" and f.group == "rule"]
    memory = next((f.name for f in fields if f.name != "lr" and f.is_fraction), None)
    second = (
        {memory: Span(0.0, 0.99, False)} if memory else {"weight_decay": Span(1e-3, 10.0, True)}
    )
    return {"lr": Span(low, high, True), **second}


def centres(ends: Span, count: int) -> Array:
    """The middles of `count` cells from one end to the other."""
    edges = (np.geomspace if ends.log else np.linspace)(ends.low, ends.high, 2 * count + 1)
    return edges[1::2]


def shaded(losses: Array, first: float, surface: Surface) -> dict[str, Any]:
    """Colours for final losses, brightest at the best. `first` is the loss at the start."""
    with np.errstate(all="ignore"):
        fell = np.isfinite(losses) & (losses <= first)
    colormap = matplotlib.colormaps["viridis_r"]
    colors = [*(to_hex(colormap(i / (_SHADES - 1))) for i in range(_SHADES)), "failed"]
    cells, ends = np.full(losses.shape, _SHADES, np.uint8), ["", ""]
    if fell.any():
        good = losses[fell].astype(float)
        floor = min([good.min(), *(minimum.loss for minimum in surface.minima[:1])])
        gaps = good - floor
        # A gap of zero counts as the least that the arithmetic told from it.
        least = max(gaps[gaps > 0].min(), 1e-15 * abs(floor)) if gaps.any() else 1.0
        decades = np.log10(np.maximum(gaps, least))
        down = (decades.max() - decades) / (np.ptp(decades) or 1.0)
        # The square root keeps the first few decades visible beside a hundred more.
        cells[fell] = np.rint((1 - np.sqrt(down)) * (_SHADES - 1))
        ends = [short_number(float(end), 2) for end in (good.min(), good.max())]
    return {"cells": cells, "colors": colors, "ends": ends}
