"""Functions of Python floats that give inf or NaN, as NumPy does, where `math` would raise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._expression.expr import FUNCTIONS


def _total(fast: Callable[..., float], patient: Any) -> Callable[..., float]:
    def function(*args: float) -> float:
        try:
            return fast(*args)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(patient(*map(float, args)))

    return function


def _namespace() -> dict[str, Any]:
    names = {"np": np, "inf": math.inf, "nan": math.nan, "sqrt": math.sqrt}
    for name in {*FUNCTIONS, "arctan2", "hypot"} - {"abs", "sign", "sqrt", "floor", "ceil"}:
        names[name] = _total(getattr(math, name.replace("arc", "a")), getattr(np, name))
    return names | {
        "floor": _total(lambda a: math.copysign(math.floor(a), a), np.floor),
        "ceil": _total(lambda a: math.copysign(math.ceil(a), a), np.ceil),
        "power": _total(math.pow, np.power),
        "divide": _total(lambda a, b: a / b, np.divide),
        "remainder": _total(lambda a, b: a % b, np.remainder),
    }


NAMESPACE = _namespace()
