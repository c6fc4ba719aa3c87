"""Other libraries' forms of the classic rules, and the hyperparameters that select them.

While these hyperparameters have the defaults given here, an optimizer runs its textbook `update` in
`rules`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

from nnopt._engine import settings
from nnopt._engine.settings import Fraction, NonNegative
from nnopt._engine.values import Step, Value
from nnopt._engine.whole_step import signature_of

EpsAt = Literal["outside", "inside", "uncorrected", "guarded"]
Class = TypeVar("Class")


def with_variant(variant: Any) -> Callable[[Class], Class]:
    """Return a class decorator that adds a variant's hyperparameters and state to a rule.

    The variant's `update` runs whenever one of these hyperparameters differs from its default.
    """
    switches, signature = settings.declared(variant, {}), inspect.signature(variant.update)

    def extend(cls: Any) -> Any:
        textbook, count = cls.update, len(cls._slots)

        @functools.wraps(textbook)
        def choose(self: Any, *args: Any, **named: Any) -> Any:
            if any(getattr(self, name) != field.default for name, field in switches.items()):
                return variant.update(self, *args, **named)
            x, g, *slots, t = signature.bind(self, *args, **named).args[1:] if named else args
            return *textbook(self, x, g, *slots[:count], t), *slots[count:]

        choose.__signature__ = signature  # type: ignore[attr-defined]
        cls.update, cls._slots = choose, signature_of(variant)[0]
        for name, field in switches.items():
            setattr(cls, name, field.default)
        settings.assign(cls, cls._fields | switches)
        cls.__signature__ = settings.signature(cls._defaults)
        return cls

    return extend


def root(rule: Any, v: Value, c: Value = 1) -> Value:
    """Return √v with epsilon added. Libraries disagree on where epsilon goes."""
    if rule.eps_at == "inside":
        return np.sqrt(v + rule.eps)
    if rule.eps_at == "uncorrected":  # added before v was divided by its correction c
        return np.sqrt(v) + rule.eps / c**0.5
    if rule.eps_at == "guarded":  # where v is zero, so is the step
        return np.where(v > 0, np.sqrt(v) + rule.eps, np.inf)
    return np.sqrt(v) + rule.eps


def correction(rule: Any, beta: Value, t: Value) -> Value:
    """Return the bias correction for a moving average that started at zero t steps ago."""
    return 1 - beta**t if rule.bias_correction else 1


def where(test: Value, yes: Value, no: Value) -> Value:
    """Act like np.where for a test on the step count, which is a plain bool outside a trace."""
    if type(test) is bool:
        return yes if test else no
    return np.where(test, yes, no)


def gradient_weight(rule: Any, t: Value) -> Value:
    """Return the factor on the gradient in Momentum's buffer. In the textbook it is 1."""
    part = 1 - rule.momentum if rule.averaged else 1
    if rule.dampening and rule.momentum:
        return part * where(t == 1, 1, 1 - rule.dampening)
    return part


class Momentum:
    dampening: Fraction = 0.0
    lr_in_buffer: bool = False
    averaged: bool = False  # a moving average in place of a sum

    def update(self: Any, x: Value, g: Value, b: Value, t: Value) -> Step:
        if self.lr_in_buffer:  # the steps are the same until the learning rate changes
            b = self.momentum * b + self.lr * gradient_weight(self, t) * g
            return x - b, b
        b = self.momentum * b + gradient_weight(self, t) * g
        return x - self.lr * b, b


class Nesterov:
    lr_in_buffer: bool = False

    def update(self: Any, x: Value, g: Value, b: Value, t: Value) -> Step:
        b = self.momentum * b + self.lr * g
        return x - (self.lr * g + self.momentum * b), b


class Adagrad:
    eps_at: EpsAt = "outside"

    def update(self: Any, x: Value, g: Value, s: Value, t: Value) -> Step:
        s = s + g**2
        return x - self.lr * g / root(self, s), s


class RMSprop:
    momentum: Fraction = 0.0
    centered: bool = False
    eps_at: EpsAt = "outside"
    lr_in_buffer: bool = False
    keep_buffer: bool = False  # keep b even with no momentum

    def update(self: Any, x: Value, g: Value, v: Value, a: Value, b: Value, t: Value) -> Step:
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


class Adam:
    bias_correction: bool = True
    eps_at: EpsAt = "outside"

    def update(self: Any, x: Value, g: Value, m: Value, v: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        c1, c2 = correction(self, self.beta1, t), correction(self, self.beta2, t)
        m_hat, v_hat = m / c1, v / c2
        return x - self.lr * m_hat / root(self, v_hat, c2), m, v


class AMSGrad:
    bias_correction: bool = True
    eps_at: EpsAt = "outside"
    max_corrected: bool = False

    def update(self: Any, x: Value, g: Value, m: Value, v: Value, v_max: Value, t: Value) -> Step:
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


class Adamax:
    eps_at: Literal["inside", "outside"] = "inside"

    def update(self: Any, x: Value, g: Value, m: Value, u: Value, t: Value) -> Step:
        m = self.beta1 * m + (1 - self.beta1) * g
        m_hat = m / (1 - self.beta1**t)
        u = np.maximum(self.beta2 * u, abs(g))
        return x - self.lr * m_hat / (u + self.eps), m, u


class Prodigy:
    d_coef: NonNegative = 1.0  # a factor on the estimate of d
    safeguard_warmup: bool = False  # keep a small learning rate from inflating that estimate

    def update(
        self: Any,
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
        s = self.beta2**0.5 * s + (1 if self.safeguard_warmup else self.lr) * (d * d) * g
        norm = np.sum(abs(s))
        d_next = np.where(norm > 0, np.maximum(d, self.d_coef * r / norm), d)
        u = m / (np.sqrt(v) + d_next * self.eps) + self.weight_decay * x
        return x - self.lr * d * u, m, v, s, x0, r, d_next
