"""The Euclidean norm of many flat arrays, with one wait for each device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._devices.base import Device

ByDevice = Mapping[Device, Sequence[Any]]
_SHIFT = 2.0**600


def sum_squares(arrays: ByDevice, scale: float = 1.0) -> float:
    """NaN if and only if an element is NaN."""
    sums = []
    for device, flat in arrays.items():  # all are started before any is waited for
        sums.append(device._sum_squares(flat, scale))
    return sum(map(float, sums), 0.0)


def norm(arrays: ByDevice) -> float:
    """The norm, also where the squares of float64 values overflow or vanish."""
    total = sum_squares(arrays)
    if total < 1e-280 or total == math.inf:
        doubles = any(array.dtype == np.float64 for flat in arrays.values() for array in flat)
        if doubles:
            scale = _SHIFT if total < 1 else 1 / _SHIFT
            return math.sqrt(sum_squares(arrays, scale)) / scale
    return math.sqrt(total)
