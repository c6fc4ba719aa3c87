"""Derivatives from values alone, with a step that suits the digits that the function really has."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array

FINEST = 2.0**-14  # of a variable's size: the step for a function that is good to 16 digits
TRUSTED = 1e-3  # the largest relative error of a gradient to go by
Function = Callable[[Array], Any]


def slope(along: Callable[[float], Any], h: float) -> Any:
    """The derivative at 0, to fourth order; from one side at the edge of where it is defined."""
    found = (8 * (along(h) - along(-h)) - (along(2 * h) - along(-2 * h))) / (12 * h)
    for side in (h / 16, -h / 16):
        if not math.isfinite(found if isinstance(found, float) else found.sum()):
            found = (4 * along(side) - 3 * along(0) - along(2 * side)) / (2 * side)
    return found


def differences(function: Function, x: Array, scale: float, share: float = FINEST) -> Array:
    """The derivative in each variable. `scale` is the size of the features to resolve."""

    def in_variable(i: int, u: float) -> Any:
        def along(h: float) -> Any:
            moved = x.astype(float)
            moved[i] = u + h
            return function(moved)

        reach = max(abs(u) * min(share, 2.0**-6), scale * share)
        return slope(along, 2.0 ** round(math.log2(reach)))

    return np.array([in_variable(i, u) for i, u in enumerate(x.tolist())])


class Slope(NamedTuple):
    """The derivative along `direction` at `point`, how far off it may be, and its step."""

    point: Array
    direction: Array
    slope: float
    error: float
    share: float

    @property
    def is_trusted(self) -> bool:
        """Whether differences will do for a gradient."""
        return self.error <= TRUSTED * abs(self.slope) or self.share == FINEST


def _noise(along: Callable[[float], float]) -> float:
    """The size of the rounding errors: sixth differences leave nothing of a smooth function."""
    for h in (FINEST, 2.0**-10, 2.0**-7, 2.0**-4):
        values = np.array([along(1.1 * h * i) for i in range(9)])
        if np.count_nonzero(np.diff(values)) > 4:  # else the steps are finer than its digits
            return float(np.median(abs(np.diff(values, 6)))) / math.sqrt(math.comb(12, 6))
    return 0.0


def _is_stairs(along: Callable[[float], float]) -> bool:
    """Whether it is level everywhere, and yet changes, as a rounded loss does."""
    places = 0.27 * np.arange(-4, 5)
    return all(along(h) == along(h + FINEST) for h in places) and len({*map(along, places)}) > 2


def probed(function: Function, x: Array, scale: float, seed: int = 0) -> Slope | None:
    """Beside `x`, which may well lie on a kink. None if the function is not finite there."""
    random, sizes = np.random.default_rng(seed), np.maximum(abs(x), scale).astype(float)
    direction = sizes * random.uniform(0.5, 1, x.size) * random.choice([-1, 1], x.size)
    direction /= x.size**0.25
    for offset in (0.05, -0.05, 1e-3, -1e-3):
        point = x + offset * direction

        def along(h: float, point: Array = point) -> float:
            return float(function(point + h * direction))

        if math.isfinite(noise := _noise(along)) and math.isfinite(along(0)):
            break
    else:
        return None
    if not noise and not slope(along, FINEST) and _is_stairs(along):
        return Slope(point, direction, 0.0, math.inf, 1.0)
    tried: list[Slope] = []
    share, coarser = FINEST, slope(along, FINEST)
    while share < 2**10 and math.isfinite(found := coarser):
        coarser = slope(along, 2 * share)
        rounding, bending = 3 * noise / share, abs(found - coarser)
        if any(abs(found - finer.slope) > 2 * finer.error + rounding for finer in tried):
            break  # so wide a step smooths over something that is really there
        tried.append(Slope(point, direction, found, rounding + bending, share))
        if rounding <= 1e-7 * abs(found) or (bending > 30 * rounding and noise):
            break
        share *= 2
    return min(
        (one for one in tried if one.error == one.error), key=lambda one: one.error, default=None
    )
