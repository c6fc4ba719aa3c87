"""Checks of plain arguments. Each returns the value in its normal form or names the fault."""

import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnopt._base.errors import InputError, InputTypeError, UnknownNameError, suggestion

MAX_STEPS = 10**7  # that a run or a training records

Array = NDArray[Any]
Point = tuple[float, float]
Box = tuple[Point, Point]


class Default(int):
    """The value of an argument that was left out, where that differs from giving it."""


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite real number from `low` to `high`."""
    if type(value) is not float:
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise InputTypeError(f"{name} must be a number, not {reprlib.repr(value)}.")
    result = float(value)
    if not math.isfinite(result):
        raise InputError(f"{name} must be finite, not {result}.")
    if result < low:
        raise InputError(f"{name} must be at least {low:g}, not {result:g}.")
    if result > high:
        raise InputError(f"{name} must be at most {high:g}, not {result:g}.")
    return result


def whole(name: str, value: Any, low: float = 0, high: float = math.inf) -> int:
    """A whole number from `low` to `high`. 1e4 counts as one."""
    exact = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not exact and not number(name, value).is_integer():
        raise InputError(f"{name} must be a whole number, not {value}.")
    result = int(value)
    if not low <= result <= high:
        bound = f"at least {low:,}" if result < low else f"at most {high:,}"
        raise InputError(f"{name} must be {bound}, not {result:,}.")
    return result


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, not {reprlib.repr(value)}.")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of some words."""
    if not isinstance(value, str) or value not in choices:
        raise UnknownNameError(f"Unknown {name} {value!r}. {suggestion(value, choices)}")
    return value


def _pair(name: str, value: Any, form: str) -> tuple[Any, Any]:
    try:
        first, second = [] if isinstance(value, str) else value
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {form}, not {reprlib.repr(value)}.") from None
    return first, second


def point(name: str, value: Any) -> Point:
    """Two finite numbers."""
    x, y = _pair(name, value, "two numbers (x, y)")
    return number(f"{name}'s x", x), number(f"{name}'s y", y)


def box(name: str, value: Any) -> Box:
    """A rectangle ((x low, x high), (y low, y high))."""
    form = "((x low, x high), (y low, y high))"
    sides = []
    for axis, side in zip("xy", _pair(name, value, form), strict=True):
        low, high = (number(f"{name}'s {axis} limit", end) for end in _pair(name, side, form))
        if low >= high:
            raise InputError(f"{name}'s {axis} must go from low to high, not {low:g} to {high:g}.")
        sides.append((low, high))
    return sides[0], sides[1]


def float_dtype(value: Any) -> np.dtype[Any]:
    """float32 or float64."""
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except TypeError:
        raise InputTypeError(f"dtype must be float32 or float64, not {value!r}.") from None
    if dtype not in (np.float32, np.float64):
        raise InputTypeError(f"dtype must be float32 or float64, not {dtype}.")
    return dtype
