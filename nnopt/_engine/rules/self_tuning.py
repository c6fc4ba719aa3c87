"""Rules that need no schedule, because they average, or no rate, because they estimate it."""

from typing import Annotated, Any

import numpy as np

from nnopt._engine import variants
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Range, Size


def warmed_up(rule: Any, t: Value) -> Value:
    """The rate, rising in a straight line over the first steps."""
    return rule.lr * min(1, t / rule.warmup_steps) if rule.warmup_steps else rule.lr


class ScheduleFreeSGD(Optimizer, solution="mean"):
    """Descend with z, average it, and take the gradient between the two (Defazio et al., 2024)."""

    lr: float = 1.0
    momentum: Fraction = 0.9
    warmup_steps: Annotated[int, Range(0)] = 0

    def init(self, x: Value) -> dict[str, Value]:
        return {"z": x, "w": 0.0}

    def update(self, x: Value, g: Value, z: Value, mean: Value, w: Value, t: Value) -> Step:
        gamma = warmed_up(self, t)
        z = z - gamma * g
        w = w + gamma * gamma
        c = gamma * gamma / np.where(w > 0, w, 1)
        mean = (1 - c) * mean + c * z
        return (1 - self.momentum) * z + self.momentum * mean, z, mean, w


class ScheduleFreeAdamW(Optimizer, solution="mean"):
    """The same averaging, around steps like RMSprop's (Defazio et al., 2024)."""

    lr: float = 2.5e-3
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    warmup_steps: Annotated[int, Range(0)] = 0
    decay = "own"

    def init(self, x: Value) -> dict[str, Value]:
        return {"z": x, "w": 0.0}

    def update(
        self, x: Value, g: Value, v: Value, z: Value, mean: Value, w: Value, t: Value
    ) -> Step:
        gamma = warmed_up(self, t)
        v = self.beta2 * v + (1 - self.beta2) * g**2
        v_hat = v / (1 - self.beta2**t)
        z = z - gamma * (g / (np.sqrt(v_hat) + self.eps) + self.weight_decay * x)
        w = w + gamma * gamma
        c = gamma * gamma / np.where(w > 0, w, 1)
        mean = (1 - c) * mean + c * z
        return (1 - self.beta1) * z + self.beta1 * mean, v, z, mean, w


class Polyak(Optimizer):
    """Step to where the tangent reaches the least loss, `f_min` (Loizou et al., 2021).

    `lr` is the largest rate that it may choose.
    """

    lr: float = 1.0
    f_min: float = 0.0
    convention = "optax"
    _finds_rate = True

    def update(self, x: Value, g: Value, t: Value, *, f: Any) -> Value:
        gap, slope = np.maximum(f(x) - self.f_min, 0), g @ g
        gamma = np.where(slope > 0, np.minimum(gap / slope, self.lr), 0)
        return x - gamma * g


@variants.offering(variants.Prodigy)
class Prodigy(Optimizer, joint=True):
    """Adam whose rate d estimates the distance to the solution (Mishchenko and Defazio, 2024)."""

    lr: float = 1.0
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    d0: Annotated[float, Range(1e-12)] = 1e-6
    decay = "own"
    _finds_rate = True

    def init(self, x: Value) -> dict[str, Value]:
        return {"x0": x, "r": 0.0, "d": self.d0}

    def update(
        self,
        x: Value,
        g: Value,
        m: Value,
        v: Value,
        s: Value,
        x0: Value,
        r: Value,
        d: Value,
        t: Value,
    ) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * d * g
        v = self.beta2 * v + (1 - self.beta2) * (d * d) * g**2
        r = self.beta2**0.5 * r + self.lr * (d * d) * (g @ (x0 - x))
        s = self.beta2**0.5 * s + self.lr * (d * d) * g
        norm = np.sum(abs(s))
        d_next = np.where(norm > 0, np.maximum(d, r / norm), d)
        u = m / (np.sqrt(v) + d_next * self.eps) + self.weight_decay * x
        return x - self.lr * d * u, m, v, s, x0, r, d_next
