"""A grid of losses in the form that `plane.js` draws."""

from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt.plot._levels import contour_levels


def ground(values: Array, extent: Box, levels: Array | None = None, **more: Any) -> dict[str, Any]:
    """`values[y, x]` covers `extent`, edges included. The page opens on `frame=`, or on all."""
    levels = contour_levels(values) if levels is None else levels
    # Single precision halves the message; counted from a low level, in units of the levels'
    # span, it still resolves the floor of a valley at any height and scale.
    base = float(levels[0]) if len(levels) else float(np.nan_to_num(values.flat[0]))
    unit = float(levels[-1] - levels[0]) if len(levels) > 1 else 1.0
    with np.errstate(all="ignore"):
        relative = np.clip((values - base) / unit, -1e30, 1e30).astype(np.float32)
    return {
        "values": relative,
        "levels": (levels - base) / unit,
        "base": base,
        "unit": unit,
        "rows": values.shape[0],
        "columns": values.shape[1],
        "extent": extent,
        "frame": extent,
        **more,
    }
