"""Spot code whose effects a graph would freeze or drop, although it traces without complaint."""

import inspect
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

_EFFECTS = {
    "print": "it prints",
    "append": "it appends to a list",
    **dict.fromkeys(("random", "default_rng", "rand", "randn"), "it draws random numbers"),
}
_LIBRARIES = ("numpy", "nnopt")


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for value in code.co_consts:
        if isinstance(value, types.CodeType):
            yield from _names(value)


def _is_generator(value: Any) -> bool:
    value = getattr(value, "__self__", value) if callable(value) else value
    kinds: tuple[type, ...] = (random.Random,)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += (numpy_random.Generator, numpy_random.RandomState)
    return isinstance(value, kinds)


def reachable(function: Callable[..., Any], owner: Any = None) -> Iterator[Any]:
    """The names in `function`, and the values that they stand for, through the user's helpers.

    The search follows globals, closures, defaults and the attributes of `owner`.
    """
    waiting: list[Any] = [function]
    seen = set()
    while waiting:
        value = waiting.pop()
        if not isinstance(value, str):
            yield value
        value = value.fget if isinstance(value, property) else value
        value = value.__func__ if isinstance(value, types.MethodType | staticmethod) else value
        if not isinstance(value, types.FunctionType) or value in seen:
            continue
        seen.add(value)
        if str(value.__module__).partition(".")[0] in _LIBRARIES:
            continue
        for name in _names(value.__code__):
            yield name
            waiting += value.__globals__.get(name), inspect.getattr_static(owner, name, None)
        waiting += value.__defaults__ or ()
        for cell in value.__closure__ or ():
            try:
                waiting.append(cell.cell_contents)
            except ValueError:  # a variable that is not assigned yet
                continue


def side_effect(function: Callable[..., Any], owner: Any = None) -> str:
    """Why `function` must really be called at every step, or "" if no reason is seen."""
    for found in reachable(function, owner):
        name = "random" if _is_generator(found) else found
        if isinstance(name, str) and name in _EFFECTS:
            return _EFFECTS[name]
    return ""
