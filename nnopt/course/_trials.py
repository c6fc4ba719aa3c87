"""Small experiments that lessons and checks share."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import nnopt
from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.memory import require_memory
from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments import loop
from nnopt._experiments.steppers import stepper_for
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.layout import Layout


def _fresh(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(f"Give an optimizer such as nnopt.Adam(lr=0.1), not {optimizer!r}.")
    return optimizer.replace()


class _Path:
    """The journal of `descend`."""

    def __init__(self, opt: Optimizer, gradient: Any, x: Array, steps: int, age: int) -> None:
        self.opt, self.gradient, self.x, self.flat = opt, gradient, x, x.reshape(-1)
        self.stepper = stepper_for(opt, None, Layout.of(x), Checkpoint(0, self.flat, age))
        self.path = np.full((steps + 1, *x.shape), np.nan)
        self.path[0] = x

    def measure(self, step: int, x: Array) -> tuple[float, Array]:
        point = x.reshape(self.x.shape).copy()
        return 0.0, np.ravel(np.zeros_like(point) + self.gradient(point, step + 1))

    def objective(self, step: int, loss: Any) -> RuleObjective:
        def f(_: Array) -> float:
            raise InputError(f"{self.opt.name} needs the loss, not just a gradient. Use nnopt.run.")

        f.grad = lambda x: self.measure(step, x)[1]  # type: ignore[attr-defined]
        return RuleObjective(f, self.flat)

    def before(self, step: int, loss: Any, g: Any) -> tuple[float, bool] | None:
        return None if np.isnan(self.path[step]).any() else (self.opt.lr, False)

    def after(self, step: int) -> None:
        point = self.stepper.solution(self.flat).reshape(self.x.shape)
        self.path[step + 1] = np.where(np.isfinite(point), point, np.nan)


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
    journal = _Path(opt, gradient, x, steps, age)
    with np.errstate(all="ignore"):
        loop.descend(journal.flat, range(steps), journal.stepper, journal)
    return journal.path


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
