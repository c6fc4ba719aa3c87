"""Wrappers: they change the step of another optimizer, or the gradient that it gets."""

from typing import Annotated, Any

import numpy as np

from nnopt._engine.optimizer import Step, Value
from nnopt._engine.rules.adam import AdamW
from nnopt._engine.rules.wrapping import Wrapper
from nnopt._engine.settings import Range, Size


class Lookahead(Wrapper, solution="slow"):
    """After every k steps of `base`, go back to a point part of the way (Zhang et al., 2019).

    It takes the settings of a fresh copy of `base` as its own. One whose name it needs itself,
    such as RMSprop's alpha, becomes base_alpha.
    """

    k: Annotated[int, Range(1)] = 5
    alpha: Annotated[float, Range(0, np.nextafter(1, 2))] = 0.5

    def update(self, x: Value, g: Value, slow: Value, t: Value, *, base: Any) -> Step:
        fast = base(x, g)
        if t % self.k == 0:
            fast = slow = slow + self.alpha * (fast - slow)
        return fast, slow


class SAM(Wrapper):
    """Step `base` with the gradient from a little way uphill (Foret et al., 2021).

    It takes the settings of a fresh copy of `base` as its own. Adadelta's rho becomes base_rho.
    """

    rho: Size = 0.05

    def gradient(self, x: Value, g: Value, f: Any) -> Value:
        norm = np.linalg.norm(g)
        e = np.where(norm > 0, self.rho / norm, 0) * g
        return f.grad(x + e)


class Cautious(Wrapper):
    """Drop the parts of `base`'s step that go uphill, and scale up the rest (Liang et al., 2024).

    The default base is AdamW. `floor` is the least share of a tensor that is counted as kept.
    """

    floor: Annotated[float, Range(1e-30, np.nextafter(1, 2))] = 1e-3
    _default_base = AdamW

    def update(self, x: Value, g: Value, t: Value, *, base: Any) -> Value:
        u = x - base(x, g)
        mask = np.where(u * g > 0, np.ones_like(x), 0)
        return x - u * mask / np.maximum(np.mean(mask), self.floor)
