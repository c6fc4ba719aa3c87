"""Small experiments that lessons and checks share."""

import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

import nnopt
from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.memory import require_memory
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.loop import Loop
from nnopt._experiments.partitioned import stepper_for
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.batches import Batches
from nnopt._problems.layout import Layout


def _fresh(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(f"Give an optimizer such as nnopt.Adam(lr=0.1), not {optimizer!r}.")
    return optimizer.replace()


class _Gradients:
    """`gradient(x, t)` as the loop's loss, whose key is the step."""

    def __init__(self, name: str, gradient: Any, shape: tuple[int, ...], steps: int) -> None:
        self._name, self._gradient, self._shape, self._steps = name, gradient, shape, steps

    def value(self, x: Array, rows: None, key: int) -> NoReturn:
        raise InputError(f"{self._name} needs the loss, not just a gradient. Use nnopt.run.")

    def gradient(self, x: Array, rows: None, key: int) -> tuple[None, Array]:
        point = x.reshape(self._shape).copy()
        if key == self._steps:  # no step is taken from the last point
            return None, x
        return None, np.ravel(np.zeros_like(point) + self._gradient(point, key + 1))


def descend(
    optimizer: Optimizer, gradient: Callable[[Array, int], Any], start: Any, steps: int
) -> Array:
    """The path of a fresh copy of `optimizer` under `gradient(x, t)`, with t counting from 1.

    `start` is a number or an array of any shape. The path has steps + 1 rows, and is NaN from
    the first that is not finite.

    >>> descend(nnopt.SGD(lr=0.5), lambda x, t: x, start=1.0, steps=2)
    array([1.  , 0.5 , 0.25])
    """
    return path_of(_fresh(optimizer), gradient, start, checks.whole("steps", steps, 0))


def path_of(
    opt: Optimizer, gradient: Callable[[Array, int], Any], start: Any, steps: int, age: int = 0
) -> Array:
    """As `descend`, with `age` steps on the optimizer's clock already."""
    x = np.array(start, dtype=float)
    require_memory((steps + 1) * x.nbytes, "The path")
    path, flat = np.full((steps + 1, *x.shape), np.nan), x.reshape(-1)
    stepper = stepper_for(opt, Layout.of(x), Checkpoint(0, flat, age))
    loss = _Gradients(opt.name, gradient, x.shape, steps)
    loop = Loop(flat, loss, stepper, lambda _: opt.lr, Batches())
    with np.errstate(all="ignore"):
        for step in loop.points(0, steps):
            point = loop.point().reshape(x.shape)
            path[step] = np.where(np.isfinite(point), point, np.nan)
            if np.isnan(path[step]).any():
                break
    return path


def steps_until(reached: Any) -> int | None:
    """The first step at which a row of truth values is true, or None if it never is.

    >>> steps_until(np.array([8, 4, 2, 1]) < 3)
    2
    """
    flags = np.asarray(reached)
    if flags.ndim != 1 or flags.dtype != bool:
        raise InputError("Give one truth value for each step, such as run.loss < 1e-6.")
    return int(flags.argmax()) if flags.any() else None


def time_steps(optimizer: Optimizer, sizes: Iterable[int], device: Any = "cpu") -> Array:
    """The seconds that one step takes on float32 parameters of each size, at best.

    Compiling and moving the arrays are left out, and a GPU is waited for.
    """
    dev, seconds = nnopt.device(device), []
    for size in [checks.whole("a size", size, 1) for size in sizes]:
        opt = _fresh(optimizer)
        require_memory(4 * size * (4 + 2 * len(opt._slots)), "Timing that size")
        x, g = (dev.put(np.full(size, value, np.float32)) for value in (1, 0.5))
        repeats, rounds = min(max(2**20 // size, 2), 50), []
        for _ in range(4):  # the first round compiles, and touches the state's memory
            began = time.perf_counter()
            for _ in range(repeats):
                opt.step(x, g)
            dev.synchronize()
            rounds.append((time.perf_counter() - began) / repeats)
        seconds.append(min(rounds[1:]))
    return np.array(seconds)
