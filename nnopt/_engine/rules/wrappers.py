"""Optimizers around another: one changes the point that it reaches, one the gradient it gets."""

from typing import Annotated, Any

import numpy as np

from nnopt._engine.optimizer import Step, Value
from nnopt._engine.rules.descent import SGD
from nnopt._engine.settings import Range, Size
from nnopt._engine.wrapping import Wrapper


class Lookahead(Wrapper, solution="slow"):
    """After every k steps of `base`, go back to a point part of the way (Zhang et al., 2019).

    It takes the settings of a fresh copy of `base` as its own. One whose name it needs itself,
    such as RMSprop's alpha, becomes base_alpha.
    """

    k: Annotated[int, Range(1)] = 5
    alpha: Annotated[float, Range(0, np.nextafter(1, 2))] = 0.5
    _inside, _slots = SGD, ("slow",)

    def _after(self, fast: Value, slow: Value, t: Value) -> Step:
        if t % self.k == 0:
            fast = slow = slow + self.alpha * (fast - slow)
        return fast, slow


class SAM(Wrapper):
    """Step `base` with the gradient from a little way uphill (Foret et al., 2021).

    It takes the settings of a fresh copy of `base` as its own. Adadelta's rho becomes base_rho.
    """

    rho: Size = 0.05
    _inside, _looks_first = SGD, True

    def _look(self, x: Value, g: Value, f: Any) -> Value:
        norm = np.linalg.norm(g)
        e = np.where(norm > 0, self.rho / norm, 0) * g
        return f.grad(x + e)
