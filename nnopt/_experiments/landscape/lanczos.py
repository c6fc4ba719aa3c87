"""The largest eigenvalue of a symmetric matrix that is known only by its products."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._base.memory import require_memory
from nnopt._devices.base import Device

_RESTARTS = 40


def top_eigenvalue(
    times: Callable[[Any], Any], size: int, device: Device, tolerance: float, seed: int
) -> float:
    """The most positive one, by Lanczos's method; NaN if a product is not finite.

    Power iteration would give the largest in magnitude, which near a saddle is negative. The basis
    is short and restarts from its best vector, so memory is a fixed number of vectors.
    """
    length, xp = min(size, 48 if size <= 200_000 else 16), device.xp
    if xp is np:
        require_memory(8 * (length + 6) * size, f"The sharpness of {size:,} parameters")
    basis = xp.empty((length, size))
    vector = device.put(np.random.default_rng(seed).standard_normal(size))
    for _ in range(_RESTARTS):
        vector /= xp.sqrt(vector @ vector)
        projected = np.zeros((length + 1, length + 1))
        for k in range(length):
            basis[k], known = vector, basis[: k + 1]
            vector = times(vector)
            along = known @ vector
            vector = vector - along @ known
            vector -= (known @ vector) @ known  # twice is enough to stay orthogonal
            pair = xp.stack([along[k], xp.sqrt(vector @ vector)])
            diagonal, rest = (pair if xp is np else pair.get()).tolist()
            if not math.isfinite(diagonal + rest):
                return math.nan
            projected[k, k], projected[k + 1, k] = diagonal, rest
            values, weights = np.linalg.eigh(projected[: k + 1, : k + 1])
            scale = max(abs(values[-1]), 1e-3 * abs(values[0]))
            if rest * abs(weights[-1, -1]) <= tolerance * scale or k + 1 == size:
                return float(values[-1])
            vector /= rest
        vector = device.put(weights[:, -1].copy()) @ basis
    message = f"The sharpness did not settle in {_RESTARTS * length} products; it may be larger."
    warnings.warn(message, stacklevel=4)
    return float(values[-1])
