"""Gradient descent, and descent with momentum."""

from nnopt._engine import variants
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction


class SGD(Optimizer):
    """Step against the gradient (Robbins and Monro, 1951)."""

    def update(self, x: Value, g: Value, t: Value) -> Value:
        return x - self.lr * g


@variants.offering(variants.Momentum)
class Momentum(Optimizer):
    """Step along a decaying sum of gradients: the heavy ball (Polyak, 1964)."""

    momentum: Fraction = 0.9

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        b = self.momentum * b + g
        return x - self.lr * b, b


@variants.offering(variants.Nesterov)
class Nesterov(Optimizer):
    """Momentum that looks one step ahead (Nesterov, 1983)."""

    momentum: Fraction = 0.9

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        b = self.momentum * b + g
        return x - self.lr * (g + self.momentum * b), b
