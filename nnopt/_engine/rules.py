"""The update rules, simplest first. Each is written once; every kernel is derived from it.

x is the parameter, g its gradient and t the step, from 1. Defaults are PyTorch's, or Optax's
where PyTorch lacks the optimizer.
"""

from typing import Annotated, Any, Literal

import numpy as np

from nnopt._base.errors import UnknownNameError, suggestion
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.settings import Fraction, Range, Size

Value = Any  # an array, or a symbol that stands for one
Step = tuple[Value, ...]
EpsAt = Literal["outside", "inside", "uncorrected", "guarded"]


def root(rule: Any, v: Value, c: Value = 1) -> Value:
    """√v, kept from zero. Libraries disagree on where epsilon goes."""
    if rule.eps_at == "inside":
        return np.sqrt(v + rule.eps)
    if rule.eps_at == "uncorrected":  # added before v was divided by its correction c
        return np.sqrt(v) + rule.eps / c**0.5
    if rule.eps_at == "guarded":  # where v is zero, so is the step
        return np.where(v > 0, np.sqrt(v) + rule.eps, np.inf)
    return np.sqrt(v) + rule.eps


def correction(rule: Any, beta: Value, t: Value) -> Value:
    """The share of its true value that an average started at zero has reached after t steps."""
    return 1 - beta**t if rule.bias_correction else 1


def where(test: Value, yes: Value, no: Value) -> Value:
    """np.where for a test on the step count, which is a plain number outside a trace."""
    return (yes if test else no) if type(test) is bool else np.where(test, yes, no)


def share(rule: Any, t: Value) -> Value:
    """How much of the gradient enters Momentum's buffer. In the textbook, all of it."""
    part = 1 - rule.momentum if rule.averaged else 1
    if rule.dampening and rule.momentum:
        return part * where(t == 1, 1, 1 - rule.dampening)
    return part


class SGD(Optimizer):
    """Step against the gradient (Robbins and Monro, 1951)."""

    def update(self, x: Value, g: Value, t: Value) -> Value:
        return x - self.lr * g


class Momentum(Optimizer):
    """Step along a decaying sum of gradients: the heavy ball (Polyak, 1964)."""

    momentum: Fraction = 0.9
    dampening: Fraction = 0.0
    lr_in_buffer: bool = False
    averaged: bool = False  # a moving average in place of a sum

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        if self.lr_in_buffer:  # the same path, until the rate changes
            b = self.momentum * b + self.lr * share(self, t) * g
            return x - b, b
        b = self.momentum * b + share(self, t) * g
        return x - self.lr * b, b


class Nesterov(Optimizer):
    """Momentum that looks one step ahead (Nesterov, 1983)."""

    momentum: Fraction = 0.9
    lr_in_buffer: bool = False

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        if self.lr_in_buffer:
            b = self.momentum * b + self.lr * g
            return x - (self.lr * g + self.momentum * b), b
        b = self.momentum * b + g
        return x - self.lr * (g + self.momentum * b), b


class Adagrad(Optimizer):
    """Divide by the root of the sum of all squared gradients (Duchi, Hazan and Singer, 2011)."""

    lr: float = 1e-2
    initial_accumulator: Size = 0.0
    eps: Size = 1e-10
    eps_at: EpsAt = "outside"

    def init(self, x: Value) -> dict[str, Value]:
        return {"s": self.initial_accumulator}

    def update(self, x: Value, g: Value, s: Value, t: Value) -> Step:
        s = s + g**2
        return x - self.lr * g / root(self, s), s


class RMSprop(Optimizer):
    """Divide by the root of a moving average of squared gradients (Tieleman and Hinton, 2012)."""

    lr: float = 1e-2
    alpha: Fraction = 0.99
    eps: Size = 1e-8
    momentum: Fraction = 0.0
    centered: bool = False
    eps_at: EpsAt = "outside"
    lr_in_buffer: bool = False
    keep_buffer: bool = False  # keep b even with no momentum

    def update(self, x: Value, g: Value, v: Value, a: Value, b: Value, t: Value) -> Step:
        v = variance = self.alpha * v + (1 - self.alpha) * g**2
        if self.centered:
            a = self.alpha * a + (1 - self.alpha) * g
            variance = np.maximum(v - a**2, 0)  # rounding could make it negative
        if not (self.momentum or self.keep_buffer):
            return x - self.lr * g / root(self, variance), v, a, b
        if self.lr_in_buffer:
            b = self.momentum * b + self.lr * g / root(self, variance)
            return x - b, v, a, b
        b = self.momentum * b + g / root(self, variance)
        return x - self.lr * b, v, a, b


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


class Adam(Optimizer):
    """Momentum and RMSprop together, corrected for their start at zero (Kingma and Ba, 2015)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    bias_correction: bool = True
    eps_at: EpsAt = "outside"

    def update(self, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        c1, c2 = correction(self, self.beta1, t), correction(self, self.beta2, t)
        m_hat, v_hat = m / c1, v / c2
        return x - self.lr * m_hat / root(self, v_hat, c2), m, v


class AdamW(Adam):
    """Adam with weight decay that bypasses the gradient (Loshchilov and Hutter, 2019)."""

    weight_decay = 1e-2
    decay = "decoupled"


class AMSGrad(Optimizer):
    """Adam that never forgets its largest second moment (Reddi, Kale and Kumar, 2018)."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    bias_correction: bool = True
    eps_at: EpsAt = "outside"
    max_corrected: bool = False

    def update(self, x: Value, g: Value, m: Value, v: Value, v_max: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        c1, c2 = correction(self, self.beta1, t), correction(self, self.beta2, t)
        if self.max_corrected:
            v_max = np.maximum(v_max, v / c2)
            m_hat, v_hat = m / c1, v_max
        else:
            v_max = np.maximum(v_max, v)
            m_hat, v_hat = m / c1, v_max / c2
        return x - self.lr * m_hat / root(self, v_hat, c2), m, v, v_max


class Adamax(Optimizer):
    """Adam with a decaying maximum in place of the root mean square (Kingma and Ba, 2015)."""

    lr: float = 2e-3
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: Size = 1e-8
    eps_at: Literal["inside", "outside"] = "inside"

    def update(self, x: Value, g: Value, m: Value, u: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        m_hat = m / (1 - self.beta1**t)
        if self.eps_at == "outside":
            u = np.maximum(self.beta2 * u, abs(g))
            return x - self.lr * m_hat / (u + self.eps), m, u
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


class Muon(Optimizer):
    """Momentum made nearly orthogonal, so that all directions move alike (Jordan et al., 2024).

    It is meant for matrices. A parameter with more axes, such as a convolution's, counts as a
    matrix with one row for each index of its first axis. A vector or a scalar counts as a single
    row, so its step is its momentum scaled to a length near `lr`.
    """

    momentum: Fraction = 0.95
    ns_steps: Annotated[int, Range(0, 100)] = 5
    eps: Size = 1e-7
    weight_decay = 0.1
    decay = "decoupled"

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        b = self.momentum * b + (1 - self.momentum) * g
        ahead = (1 - self.momentum) * g + self.momentum * b
        rows = x.shape[0] if x.ndim > 1 and x.size else 1
        columns = x.size // rows
        U = ahead.reshape(rows, columns)
        U = U.T if rows > columns else U  # so that A is the smaller of the two products
        U = U / np.maximum(np.sqrt((U**2).sum()), self.eps)
        for _ in range(self.ns_steps):  # Newton-Schulz: every singular value moves towards 1
            A = U @ U.T
            U = 3.4445 * U + (-4.775 * A + 2.0315 * A @ A) @ U
        U = U.T if rows > columns else U
        return x - self.lr * max(1, rows / max(columns, 1)) ** 0.5 * U.reshape(x.shape), b


CLASSIC: tuple[type[Optimizer], ...] = (SGD, Momentum, Adagrad, RMSprop, Adam, AdamW, Adadelta)
_LATER = (Nesterov, AMSGrad, Adamax, NAdam, RAdam, AdaBelief, Lion, Muon)
RULES: dict[str, type[Optimizer]] = {cls.__name__: cls for cls in (*CLASSIC, *_LATER)}


def rule_named(name: str) -> type[Optimizer]:
    """The built-in optimizer of that name, in any case."""
    for key, cls in RULES.items():
        if key.lower() == name.strip().lower():
            return cls
    raise UnknownNameError(f"Unknown optimizer {name!r}. {suggestion(name, RULES)}")
