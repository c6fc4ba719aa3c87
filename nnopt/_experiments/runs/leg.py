"""A stretch of a run, from some state onward: what is asked for, and what comes back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._engine.optimizer import Optimizer


class Leg(NamedTuple):
    """The steps to take."""

    optimizer: Optimizer  # a copy of its own
    x: Array
    slots: Mapping[str, Any]  # those that are not to start afresh
    age: int  # the steps that the optimizer has behind it
    rates: Array  # one for each step
    noise: Array | None  # two for each step
    box: Box | None


class Rows(NamedTuple):
    """One row for each point visited. They may stop early, at a value that is not finite."""

    path: Array
    loss: Array
    grad: Array
    state: dict[str, Array]


def scheduled_rates(optimizer: Optimizer, age: int, steps: int) -> Array:
    """The rate of each step. A step on a surface sees the whole loss, so it is also an epoch."""
    if optimizer.schedule is None:
        return np.full(steps, optimizer.lr)
    factors = (optimizer.schedule._factor(n, n) for n in range(age, age + steps))
    return np.fromiter((optimizer.lr * factor for factor in factors), float, steps)
