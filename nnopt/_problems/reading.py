"""Turn whatever names a loss into a problem."""

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.errors import Error, FormulaError, InputError
from nnopt._expression.parser import parse
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.catalog import as_surface, is_listed
from nnopt._problems.surfaces.surface import Surface
from nnopt._problems.written import arguments_of, takes_one, without_sympy

_STARTS = (-2.25, 2.25, 0.6)  # of one variable; the first where the loss is finite is taken


def _from_anywhere(loss: Any) -> Problem:
    for start in _STARTS[:-1]:
        with contextlib.suppress(InputError):
            return Problem(loss, start)
    return Problem(loss, _STARTS[-1])


def _is_pair(start: Any) -> bool:
    """Whether it could be a surface's."""
    return start is None or (
        hasattr(start, "__len__") and getattr(start, "ndim", 1) == 1 and len(start) == 2
    )


def as_problem(thing: Any, start: Any = None) -> Problem:
    """From itself, a surface's name, a formula or a function, which `start` may explain."""
    if isinstance(thing, Problem):
        return thing
    loss = without_sympy(thing)
    is_number = isinstance(start, numbers.Real) or getattr(start, "shape", None) in ((), (1,))
    is_number |= isinstance(start, list | tuple) and len(start) == 1
    if isinstance(loss, str) and not is_listed(loss):
        try:
            graph, variables = parse(loss)
        except FormulaError:
            return as_surface(loss)  # which may know of a name that was meant
        is_curve = is_number or (start is None and loss is not thing)
        count = (
            1
            if variables == ("x", "y") and "x1" not in graph.inputs and is_curve
            else len(variables)
        )
    elif callable(loss) and (
        takes_one(loss) or (arguments_of(loss)[1] == 1 and not _is_pair(start))
    ):
        count = 1
        with contextlib.suppress(Error, TypeError):
            if start is None and np.ndim(Problem(loss, [0.6, 0.3]).start):
                return Surface(loss)
    else:
        count = max(arguments_of(loss)[1], 2) if callable(loss) else 2
    if count == 2:
        return as_surface(loss)
    if start is None and count > 2:
        raise InputError(f"The loss has {count} variables. Give a start with a number for each.")
    if start is None and callable(loss):
        try:
            return _from_anywhere(loss)
        except Error as error:
            raise InputError(
                f"Give a start: the loss takes neither one number nor two. {error}"
            ) from error
    return _from_anywhere(loss) if start is None else Problem(loss, start)


def one_of(thing: Any, starts: Any) -> Any:
    """The start that explains `thing`, where `starts` may be one or several."""
    if (
        isinstance(thing, Problem)
        or not isinstance(starts, list | tuple | np.ndarray)
        or not len(starts)
    ):
        return starts if isinstance(starts, Mapping) else None
    while np.ndim(starts[0]) or isinstance(starts[0], Mapping):
        if isinstance(starts := starts[0], Mapping):
            return starts
    try:  # one vector, or several numbers
        return (
            starts
            if as_problem(thing, starts).size == len(starts) or len(starts) == 1
            else starts[0]
        )
    except Error:
        return starts[0]
