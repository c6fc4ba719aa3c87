"""Gradient noise as a pure function of the seed and the step.

It has no state, so every entrant, every fork and every cell of a sweep meets the same noise.
"""

from typing import Any

import numpy as np

from nnopt._base.checks import Array

# The constants of the SplitMix64 hash.
GOLDEN = 0x9E3779B97F4A7C15
MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
MAX_SEED = 2**63 - 1


def _mix(z: Array) -> Array:
    for shift, factor in MIXERS:
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = z ^ (z >> np.uint64(31))
    return mixed


def normals(seed: Any, step: Any) -> Array:
    """Two independent standard normal numbers, along a last axis, for each seed and step."""
    seed, step = (np.array(value, np.uint64, ndmin=1) for value in (seed, step))
    bits = _mix(_mix(seed + np.uint64(GOLDEN)) + (step + np.uint64(1)) * np.uint64(GOLDEN))
    # Box and Muller's transform of the two halves.
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) * 2.0**-32))
    angle = (bits & np.uint64(0xFFFFFFFF)) * (2 * np.pi * 2.0**-32)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def noise_rows(seed: int, first: int, end: int, width: int = 2) -> Array:
    """Standard normal numbers, with a row for each step from `first` to before `end`."""
    pairs = np.arange(-(-width // 2)) << 32  # beyond any step, so no two draws are the same
    found = normals(seed, np.arange(first, end)[:, None] + pairs)
    return found.reshape(end - first, 2 * len(pairs))[:, :width]
