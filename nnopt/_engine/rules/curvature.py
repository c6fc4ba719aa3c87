"""Rules that ask the loss how far to go: line search, Newton's method, and its cheap imitation."""

import math
from typing import Annotated, Any

import numpy as np

from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Range, Size


class Backtracking(Optimizer):
    """Descent whose rate a shrinks until the loss falls enough (Armijo, 1966).

    `lr` is the largest rate that it tries. If no trial lowers the loss, it stays where it is.
    """

    lr: float = 1.0
    slope_rtol: Fraction = 1e-4
    decrease_factor: Fraction = 0.8
    increase_factor: Annotated[float, Range(1)] = 1.5
    max_steps: Annotated[int, Range(0)] = 15
    convention = "optax"
    _finds_rate = True

    def init(self, x: Value) -> dict[str, Value]:
        return {"a": self.lr}

    def update(self, x: Value, g: Value, a: Value, t: Value, *, f: Any) -> Step:
        a = min(self.increase_factor * max(a, 1e-20), self.lr)  # never 0, which could not grow
        loss, trial = f(x), f(x - a * g)
        for _ in range(self.max_steps):
            if trial <= loss - self.slope_rtol * a * (g @ g):
                break
            a = self.decrease_factor * a
            trial = f(x - a * g)
        return x - a * g if trial <= loss else x, a


class Newton(Optimizer):
    """Step to the minimum of the local quadratic, with `damping` added to every curvature.

    A negative curvature counts by its size, so the step goes downhill, away from a saddle. A
    direction with no curvature counts as the most curved one, or as 1 if there is none.
    """

    lr: float = 1.0
    damping: Size = 0.0
    _finds_rate = True

    def update(self, x: Value, g: Value, t: Value, *, f: Any) -> Value:
        H = f.hessian(x)
        h, Q = np.linalg.eigh(H)
        h = abs(h) + self.damping
        top = np.where(h.max() > 0, h.max(), 1)
        h = np.where(h > (1e-10 if x.dtype == np.float64 else 1e-5) * top, h, top)
        return x - self.lr * (Q @ (Q.T @ g / h))


def wolfe_step(f: Any, x: Value, g: Value, p: Value, a: float) -> float:
    """A step along p after which the loss is lower and the slope gentler, by bisection, or 0."""
    loss, slope, low, high = f(x), g @ p, 0.0, math.inf
    for _ in range(25 if loss + a * slope < loss else 0):  # else no fall could be measured
        if not f(x + a * p) <= loss + 1e-4 * a * slope:
            high = a
        elif f.grad(x + a * p) @ p < 0.9 * slope:
            low = a
        else:
            return a
        a = min(2 * a, (low + high) / 2) if high < math.inf else 2 * a
    return low


class LBFGS(Optimizer):
    """Newton's step, as the latest changes in x and in g suggest it (Liu and Nocedal, 1989).

    The line search first tries the step `lr`. If it finds none, the history is forgotten.
    """

    lr: float = 1.0
    history_size: Annotated[int, Range(1)] = 100
    line_search: bool = True
    _finds_rate = True

    def init(self, x: Value) -> dict[str, Value]:
        return {"S": np.zeros((0, x.size)), "Y": np.zeros((0, x.size)), "x_old": x}

    def update(
        self,
        x: Value,
        g: Value,
        S: Value,
        Y: Value,
        x_old: Value,
        g_old: Value,
        t: Value,
        *,
        f: Any,
    ) -> Step:
        if (x - x_old) @ (g - g_old) > 1e-10:
            S = np.vstack([S, x - x_old])[-self.history_size :]
            Y = np.vstack([Y, g - g_old])[-self.history_size :]
        q, alphas, sy = g, [], np.sum(S * Y, axis=1)
        for i in reversed(range(len(S))):
            alphas.append(S[i] @ q / sy[i])
            q = q - alphas[-1] * Y[i]
        q = q * sy[-1] / (Y[-1] @ Y[-1]) if len(S) else q / max(1, np.sum(abs(g)))
        for i in range(len(S)):
            q = q + (alphas.pop() - Y[i] @ q / sy[i]) * S[i]
        a = wolfe_step(f, x, g, -q, self.lr) if self.line_search else self.lr
        return (x - a * q, S, Y, x, g) if a else (x, S[:0], Y[:0], x, g)
