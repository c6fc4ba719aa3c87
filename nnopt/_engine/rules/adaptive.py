"""A rate for each coordinate, from the sizes of its past gradients."""

import numpy as np

from nnopt._engine import variants
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Size


@variants.offering(variants.Adagrad)
class Adagrad(Optimizer):
    """Divide by the root of the sum of all squared gradients (Duchi, Hazan and Singer, 2011)."""

    lr: float = 1e-2
    initial_accumulator: Size = 0.0
    eps: Size = 1e-10

    def init(self, x: Value) -> dict[str, Value]:
        return {"s": self.initial_accumulator}

    def update(self, x: Value, g: Value, s: Value, t: Value) -> Step:
        s = s + g**2
        return x - self.lr * g / (np.sqrt(s) + self.eps), s


@variants.offering(variants.RMSprop)
class RMSprop(Optimizer):
    """Divide by the root of a moving average of squared gradients (Tieleman and Hinton, 2012)."""

    lr: float = 1e-2
    alpha: Fraction = 0.99
    eps: Size = 1e-8

    def update(self, x: Value, g: Value, v: Value, t: Value) -> Step:
        v = self.alpha * v + (1 - self.alpha) * g**2
        return x - self.lr * g / (np.sqrt(v) + self.eps), v


class Adadelta(Optimizer):
    """RMSprop whose rate is the recent size of its own steps (Zeiler, 2012)."""

    lr: float = 1.0
    rho: Fraction = 0.9
    eps: Size = 1e-6

    def update(self, x: Value, g: Value, v: Value, u: Value, t: Value) -> Step:
        v = self.rho * v + (1 - self.rho) * g**2
        d = np.sqrt(u + self.eps) / np.sqrt(v + self.eps) * g
        u = self.rho * u + (1 - self.rho) * d**2
        return x - self.lr * d, v, u
