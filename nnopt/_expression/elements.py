"""Small arrays of scalar symbols, so that a loss over a vector or a few samples makes a graph."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from nnopt._base.checks import Array
from nnopt._expression.lookalike import Lookalike
from nnopt._expression.typed import Typed, TypedTracer

_MOST_OPERATIONS = 600  # beyond that, NumPy's own loops are faster than the graph


class ArrayTracer(TypedTracer):
    """A symbol that meets an array is spread over it."""

    room = _MOST_OPERATIONS

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        for operand in operands:
            if type(operand) is Elements or (_is_table(operand) and operand.ndim):
                return Elements(self, [], np.empty(0)).elementwise(function, *operands)
        return super().operate(function, *operands)


def _is_table(value: Any) -> bool:
    return type(value) is np.ndarray or hasattr(type(value), "to_numpy")


class Elements(Lookalike):
    """The array whose elements are `items[places]`."""

    def __init__(self, tracer: ArrayTracer, items: Sequence[Any], places: Array) -> None:
        self.tracer, self.items, self.places, self.shape = tracer, items, places, places.shape

    def refuse(self, reason: str) -> NoReturn:
        self.tracer.refuse(reason)

    def __bool__(self) -> bool:
        self.refuse("it branches on a value (if, and, or, min, max); np.where can be traced")

    def _spend(self, operations: int) -> None:
        self.tracer.room -= operations
        if self.tracer.room < 0:
            self.refuse(f"it takes more than {_MOST_OPERATIONS} operations on arrays' elements")

    def _of(self, value: Any) -> "Elements":
        if type(value) is Elements:
            return value
        if type(value) is Typed or not np.ndim(value):
            return Elements(self.tracer, [value], np.array(0))
        array = np.asarray(value)
        return Elements(self.tracer, array.ravel(), np.arange(array.size).reshape(array.shape))  # type: ignore[arg-type]

    def _made(self, items: Sequence[Any], shape: tuple[int, ...]) -> Any:
        places = np.arange(len(items)).reshape(shape)
        return Elements(self.tracer, items, places) if shape else items[0]

    def elementwise(self, function: Callable[..., Any], *operands: Any) -> Any:
        parts = [self._of(operand) for operand in operands]
        grids = np.broadcast_arrays(*(part.places for part in parts))
        self._spend(grids[0].size)
        columns = ([p.items[i] for i in grid.flat] for p, grid in zip(parts, grids, strict=True))
        return self._made(list(map(function, *columns)), grids[0].shape)

    def reduced(self, ufunc: np.ufunc, axis: Any, keepdims: bool) -> Any:
        axes = list(range(self.ndim)) if axis is None else np.atleast_1d(axis).tolist()
        rows = np.moveaxis(self.places, axes, range(-len(axes), 0))
        rows = rows.reshape(-1, math.prod(self.shape[i] for i in axes))
        self._spend(self.size)
        items = [functools.reduce(ufunc, [self.items[i] for i in row]) for row in rows]
        return self._made(items, np.shape(self.places.sum(axis, keepdims=keepdims)))

    def arranged(self, function: Callable[..., Any], parts: Sequence[Any]) -> Any:
        items: list[Any] = []
        grids = []
        for part in map(self._of, parts):
            grids.append(part.places + len(items))
            items += list(part.items)
        places = np.asarray(function(grids))
        return self._made([items[i] for i in places.flat], places.shape)


def vector_of(*numbers: Any) -> Any:
    """An array of numbers or of symbols."""
    if type(numbers[0]) is Typed:
        return Elements(numbers[0].tracer, numbers, np.arange(len(numbers)))  # type: ignore[arg-type]
    return np.array(numbers)


def elements_of(value: Any) -> list[Any]:
    """The numbers or symbols in an array, or the one that `value` is."""
    return list(value.ravel()) if type(value) in (Elements, np.ndarray) else [value]
