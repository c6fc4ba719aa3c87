"""Adam, and the rules that were made from it."""

from typing import Annotated

import numpy as np

from nnopt._engine import variants
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Range, Size
from nnopt._engine.variants import EpsAt, root, where


@variants.offering(variants.Adam)
class Adam(Optimizer):
    """Momentum and RMSprop together, corrected for their start at zero (Kingma and Ba, 2015)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        m_hat = m / (1 - self.beta1**t)
        v_hat = v / (1 - self.beta2**t)
        return x - self.lr * m_hat / (np.sqrt(v_hat) + self.eps), m, v


class AdamW(Adam):
    """Adam with weight decay that bypasses the gradient (Loshchilov and Hutter, 2019)."""

    weight_decay = 1e-2
    decay = "decoupled"


@variants.offering(variants.AMSGrad)
class AMSGrad(Optimizer):
    """Adam that never forgets its largest second moment (Reddi, Kale and Kumar, 2018)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8

    def update(self, x: Value, g: Value, m: Value, v: Value, v_max: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        v_max = np.maximum(v_max, v)
        m_hat = m / (1 - self.beta1**t)
        v_hat = v_max / (1 - self.beta2**t)
        return x - self.lr * m_hat / (np.sqrt(v_hat) + self.eps), m, v, v_max


@variants.offering(variants.Adamax)
class Adamax(Optimizer):
    """Adam with a decaying maximum in place of the root mean square (Kingma and Ba, 2015)."""

    lr: float = 2e-3
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8

    def update(self, x: Value, g: Value, m: Value, u: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        m_hat = m / (1 - self.beta1**t)
        u = np.maximum(self.beta2 * u, abs(g) + self.eps)
        return x - self.lr * m_hat / u, m, u


class NAdam(Optimizer):
    """Adam with Nesterov's look-ahead, and momentum that warms up (Dozat, 2016)."""

    lr: float = 2e-3
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    momentum_decay: Size = 4e-3

    def init(self, x: Value) -> dict[str, Value]:
        return {"mu_product": 1.0}

    def update(self, x: Value, g: Value, m: Value, v: Value, mu_product: Value, t: Value) -> Step:
        mu = self.beta1 * (1 - 0.5 * 0.96 ** (t * self.momentum_decay))
        mu_next = self.beta1 * (1 - 0.5 * 0.96 ** ((t + 1) * self.momentum_decay))
        mu_product = mu_product * mu
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        m_hat = mu_next / (1 - mu_product * mu_next) * m + (1 - mu) / (1 - mu_product) * g
        v_hat = v / (1 - self.beta2**t)
        return x - self.lr * m_hat / (np.sqrt(v_hat) + self.eps), m, v, mu_product


class RAdam(Optimizer):
    """Adam that trusts its second moment only once that has enough samples (Liu et al., 2020)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    threshold: Annotated[float, Range(4)] = 5.0
    eps_at: EpsAt = "uncorrected"

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        m_hat = m / (1 - self.beta1**t)
        c2 = 1 - self.beta2**t
        R = 2 / (1 - self.beta2) - 1
        r = R - 2 * t * self.beta2**t / c2
        trust = np.sqrt(np.divide((r - 4) * (r - 2) * R, (R - 4) * (R - 2) * r))
        d = where(r > self.threshold, trust * m_hat / root(self, v / c2, c2), m_hat)
        return x - self.lr * d, m, v


class AdaBelief(Optimizer):
    """Adam that divides by how far gradients stray from their average (Zhuang et al., 2020)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-16
    eps_root: Size = 1e-16
    decay = "decoupled"
    convention = "optax"

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * (g - m) ** 2 + self.eps_root
        m_hat = m / (1 - self.beta1**t)
        v_hat = v / (1 - self.beta2**t)
        return x - self.lr * m_hat / (np.sqrt(v_hat) + self.eps), m, v


class AdEMAMix(Optimizer):
    """AdamW with a second, far slower average of gradients (Pagliardini et al., 2024)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    beta3: Fraction = 0.9999
    alpha: Size = 5.0
    eps: Size = 1e-8
    decay = "decoupled"
    convention = "optax"

    def update(self, x: Value, g: Value, m: Value, v: Value, s: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        s = self.beta3 * s + (1 - self.beta3) * g
        m_hat = m / (1 - self.beta1**t)
        v_hat = v / (1 - self.beta2**t)
        return x - self.lr * (m_hat + self.alpha * s) / (np.sqrt(v_hat) + self.eps), m, v, s


class ADOPT(Optimizer):
    """Adam that divides by the previous second moment, before momentum (Taniguchi et al., 2024).

    The first step only measures the gradient.
    """

    beta1: Fraction = 0.9
    beta2: Fraction = 0.9999
    eps: Size = 1e-6

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        if t == 1:
            return x, m, g**2
        z = np.clip(g / np.maximum(np.sqrt(v), self.eps), -(t**0.25), t**0.25)
        m = self.beta1 * m + (1 - self.beta1) * z
        v = self.beta2 * v + (1 - self.beta2) * g**2
        return x - self.lr * m, m, v


class MARS(Optimizer):
    """AdamW on a gradient that is corrected by its latest change (Yuan et al., 2025).

    This is the paper's MARS-approx, which takes the previous gradient from the previous batch.
    """

    lr: float = 3e-3
    beta1: Fraction = 0.95
    beta2: Fraction = 0.99
    gamma: Size = 0.025
    eps: Size = 1e-8
    decay = "decoupled"

    def update(self, x: Value, g: Value, m: Value, v: Value, last: Value, t: Value) -> Step:
        c = g + self.gamma * self.beta1 / (1 - self.beta1) * (g - last)
        c = c / np.maximum(np.sqrt(np.sum(c**2)), 1)
        m = self.beta1 * m + (1 - self.beta1) * c
        v = self.beta2 * v + (1 - self.beta2) * c**2
        m_hat = m / (1 - self.beta1**t)
        v_hat = v / (1 - self.beta2**t)
        return x - self.lr * m_hat / (np.sqrt(v_hat) + self.eps), m, v, g


class Lion(Optimizer):
    """Step along the sign of a blend of momentum and gradient (Chen et al., 2023)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.99
    weight_decay = 1e-3
    decay = "decoupled"
    convention = "optax"

    def update(self, x: Value, g: Value, m: Value, t: Value) -> Step:
        c = self.beta1 * m + (1 - self.beta1) * g
        m = self.beta2 * m + (1 - self.beta2) * g
        return x - self.lr * np.sign(c), m
