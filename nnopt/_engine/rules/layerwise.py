"""Rules that size each tensor's step by that tensor's own size."""

from typing import Annotated

import numpy as np

from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Range, Size


class LAMB(Optimizer):
    """Adam's direction, at a length in proportion to each tensor's (You et al., 2020)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-6
    decay = "own"
    convention = "optax"

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        m_hat = m / (1 - self.beta1**t)
        v_hat = v / (1 - self.beta2**t)
        u = m_hat / (np.sqrt(v_hat) + self.eps) + self.weight_decay * x
        a, b = np.linalg.norm(x), np.linalg.norm(u)
        trust = np.where((a > 0) & (b > 0), a / b, 1)
        return x - self.lr * trust * u, m, v


def rms(a: Value) -> Value:
    """The root mean square."""
    return np.linalg.norm(a) / a.size**0.5


class Adafactor(Optimizer):
    """RMSprop that keeps only a matrix's row and column means (Shazeer and Stern, 2018).

    A vector keeps the whole of v. An `eps1` of 0 stands for the precision of the parameters' type.
    """

    lr: float = 1e-2
    beta2_decay: Annotated[float, Range(-1, 0)] = -0.8
    eps1: Size = 0.0
    eps2: Size = 1e-3
    d: Annotated[float, Range(1)] = 1.0
    decay = "own"

    def init(self, x: Value) -> dict[str, Value]:
        return {"r": 0.0, "c": 0.0, "v": 0.0}

    def update(self, x: Value, g: Value, r: Value, c: Value, v: Value, t: Value) -> Step:
        beta = 1 - t**self.beta2_decay
        eps1 = self.eps1 or float(np.finfo(x.dtype).eps)
        if x.ndim > 1:
            r = beta * r + (1 - beta) * np.mean(g**2, axis=-1, keepdims=True)
            c = beta * c + (1 - beta) * np.mean(g**2, axis=-2, keepdims=True)
            V = r * c / np.maximum(np.mean(r, axis=-2, keepdims=True), eps1)
        else:
            V = v = beta * v + (1 - beta) * g**2
        u = g / np.maximum(np.sqrt(V), eps1)
        alpha = np.minimum(self.lr, t**-0.5) * np.maximum(self.eps2, rms(x))
        step = alpha / np.maximum(1, rms(u) / self.d)
        return (1 - self.lr * self.weight_decay) * x - step * u, r, c, v
