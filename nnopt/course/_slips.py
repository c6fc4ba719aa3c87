"""The five rules that students write, each with switches for the mistakes that they make."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array

# Slips with the same key exclude one another.
_GROUPS = {
    "sign": {"wrong sign": "The step goes uphill. Subtract it from x."},
    "rate": {
        "no learning rate": "The step is never multiplied by self.lr.",
        "rate applied twice": "The step is multiplied by self.lr in two places. Keep one.",
    },
    "first": {
        "first moment not carried": "Earlier gradients have no effect on the step. Build on the "
        "memory that update is given, step along the result and not along g, and return it.",
        "first moment unused": "The step goes along g. It should go along the average, m.",
        "stale first moment": "The step uses the memory of the gradients from before this "
        "gradient was added. Update the memory first, then x.",
    },
    "second": {
        "second moment not carried": "The memory of the squared gradients starts from zero at "
        "every step. Build on the value that update is given, and return the new one.",
        "stale second moment": "The step uses the memory of the squared gradients from before "
        "this gradient was added. Update the memory first, then x.",
    },
    "buffer": {
        "average for sum": "The gradient enters multiplied by (1 − momentum). That is a moving "
        "average, with smaller steps; here b is a decaying sum.",
        "momentum on the gradient": "The momentum multiplies the new gradient. It belongs on "
        "the old buffer.",
        "look-ahead": "The step looks ahead along the buffer, as Nesterov's does. The heavy ball "
        "steps along the buffer itself.",
    },
    "weights": {
        "sum for average": "A new value enters an average with weight 1. Give it 1 minus the "
        "weight of the old average.",
        "weights swapped": "The old average and the new value have each other's weights. The "
        "old average gets the one near 1.",
    },
    "betas": {"betas swapped": "beta1 belongs to the gradient, and beta2 to its square."},
    "order": {
        "slots swapped": "update returns v before m. Return them in the order that it takes them."
    },
    "square": {"gradient not squared": "The second moment collects g, where it needs g**2."},
    "root": {
        "epsilon inside the root": "Epsilon is under the square root, as some libraries have it. "
        "Here it is added after the root is taken.",
        "no epsilon": "self.eps is not in the denominator, where it keeps a zero gradient from "
        "giving 0/0.",
        "epsilon outside the fraction": "Epsilon is added after the division. Put brackets "
        "around the whole denominator.",
        "no square root": "The denominator lacks its square root.",
    },
    "early": {
        "epsilon before bias correction": "Epsilon is added before v is corrected, as Keras has "
        "it, which makes it far stronger in the first steps. Correct v, take the root, then add."
    },
    "bias": {
        "no bias correction": "m and v start at zero, so at first they are too small. Divide "
        "each by 1 − beta**t.",
        "no bias correction of m": "v is corrected, but m is not divided by 1 − beta1**t.",
        "no bias correction of v": "m is corrected, but v is not divided by 1 − beta2**t.",
        "bias correction without t": "The correction divides by 1 − beta at every step, which "
        "is right only for the first. Use 1 − beta**t.",
        "steps counted from 0": "The first correction is 1 − beta**0, which is zero. t already "
        "is the number of this step, from 1: use it as it is.",
        "steps counted from 2": "t + 1 would be right if steps were counted from 0, but t "
        "already counts from 1: use it as it is.",
        "corrected moments carried": "The corrected m and v are kept, so they are corrected "
        "again at each step. Return the uncorrected ones.",
    },
    "decay": {
        "decay through the gradient": "The decay joins the gradient, and is rescaled with it: "
        "that is Adam with L2, which is also what you get if update never uses self.weight_decay. "
        "Shrink x itself, by self.lr * self.weight_decay * x.",
        "decay without the rate": "The decay is not multiplied by self.lr.",
        "decay after the step": "The decay shrinks the new x. It should use the old one.",
        "decay with the wrong sign": "The decay makes x grow.",
        "no decay": "self.weight_decay has no effect on x.",
    },
}
ADVICE = {name: text for group in _GROUPS.values() for name, text in group.items()}


class SlipsOfRule(NamedTuple):
    """The names of its settings, and the groups of slips that it can have."""

    settings: tuple[str, ...]
    groups: tuple[tuple[str, ...], ...]


class Probe(NamedTuple):
    """Values to try a rule on: a gradient for each step, after `age` steps on the clock."""

    settings: Mapping[str, float]
    start: Array
    gradients: Array
    age: int = 0


def _rule(groups: str, settings: str) -> SlipsOfRule:
    keys = ("sign", "rate", *groups.split())
    return SlipsOfRule(("lr", *settings.split()), tuple(tuple(_GROUPS[key]) for key in keys))


_ADAM = "first second weights betas order square root early bias"
RULES = {
    "Momentum": _rule("first buffer", "momentum"),
    "Adagrad": _rule("second square root", "eps"),
    "RMSprop": _rule("second weights square root", "alpha eps"),
    "Adam": _rule(_ADAM, "beta1 beta2 eps"),
    "AdamW": _rule(f"{_ADAM} decay", "beta1 beta2 eps weight_decay"),
}


def _weights(beta: float, slips: Collection[str]) -> tuple[float, float]:
    if "weights swapped" in slips:
        return 1 - beta, beta
    return beta, 1 if "sum for average" in slips else 1 - beta


def _corrections(b1: float, b2: float, t: int, slips: Collection[str]) -> tuple[float, float]:
    if "no bias correction" in slips:
        return 1, 1
    t += ("steps counted from 2" in slips) - ("steps counted from 0" in slips)
    t = 1 if "bias correction without t" in slips else t
    return (
        1 if "no bias correction of m" in slips else 1 - b1**t,
        1 if "no bias correction of v" in slips else 1 - b2**t,
    )


def _divided(push: Array, v: Array, eps: Array, slips: Collection[str]) -> Array:
    root = v if "no square root" in slips else np.sqrt(v)
    if "epsilon inside the root" in slips:
        return np.asarray(push / np.sqrt(v + eps))
    if "epsilon outside the fraction" in slips:
        return np.asarray(push / root - eps)  # x − a/b + ε
    return np.asarray(push / (root + eps * ("no epsilon" not in slips)))


def _moved(x: Array, step: Array, lr: float, decay: float, slips: Collection[str]) -> Array:
    step = step * (-1 if "wrong sign" in slips else 1)
    if "decay through the gradient" in slips or "no decay" in slips:
        return np.asarray(x - step)
    shrink = decay * (1 if "decay without the rate" in slips else lr)
    shrink *= -1 if "decay with the wrong sign" in slips else 1
    if "decay after the step" in slips:
        return np.asarray((1 - shrink) * (x - step))
    return np.asarray((1 - shrink) * x - step)


def follow(rule: str, trial: Probe, slips: Collection[str] = ()) -> Iterator[Array]:
    """The points that `rule` steps to with these slips."""
    given, x = trial.settings, trial.start
    b1, b2 = given.get("beta1", given.get("momentum", 0)), given.get("beta2", given.get("alpha", 0))
    b1, b2 = (b2, b1) if "betas swapped" in slips else (b1, b2)
    first, second = _weights(b1, slips), (1, 1) if rule == "Adagrad" else _weights(b2, slips)
    if rule == "Momentum":
        first = (b1, 1 - b1) if "average for sum" in slips else (b1, 1)
        first = (1, b1) if "momentum on the gradient" in slips else first
    adam, lr, decay = rule.startswith("Adam"), given["lr"], given.get("weight_decay", 0)
    rate = lr ** (1 - ("no learning rate" in slips) + ("rate applied twice" in slips))
    m = v = np.zeros_like(x)
    for t, g in enumerate(trial.gradients, trial.age + 1):
        g = g + decay * x if "decay through the gradient" in slips else g
        old_m, old_v = m, v
        m = first[0] * m * ("first moment not carried" not in slips) + first[1] * g
        square = g if "gradient not squared" in slips else g**2
        v = second[0] * v * ("second moment not carried" not in slips) + second[1] * square
        c1, c2 = _corrections(b1, b2, t, slips) if adam else (1, 1)
        m_hat = (old_m if "stale first moment" in slips else m) / c1
        v_hat = (old_v if "stale second moment" in slips else v) / c2
        m, v = (m_hat, v_hat) if "corrected moments carried" in slips else (m, v)
        m, v = (v, m) if "slots swapped" in slips else (m, v)
        if rule == "Momentum":
            step = rate * (g + b1 * m if "look-ahead" in slips else m_hat)
        else:
            eps = given["eps"] / np.sqrt(c2 if "epsilon before bias correction" in slips else 1)
            step = _divided(
                rate * (m_hat if adam and "first moment unused" not in slips else g),
                v_hat,
                eps,
                slips,
            )
        x = _moved(x, step, lr, decay, slips)
        yield x
