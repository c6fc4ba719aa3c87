"""A problem of one or two variables in the form of a surface, to draw it and to fuse its runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._expression.elements import elements_of, vector_of
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.symbols import Untraceable
from nnopt._problems.forms import Form, Frame, Pointwise, Traced, trace_function, with_gradient
from nnopt._problems.layout import named_leaves
from nnopt._problems.losses import Called, Differenced, Given, Loss, TapedLoss
from nnopt._problems.written import OfFormula


def _graphs(
    loss: Loss, start: Array, reach: Sequence[Any], passed: set[Any]
) -> tuple[Graph, Graph | None]:
    """Of the loss, and of the gradient if that is given."""
    if isinstance(loss, OfFormula):
        return Graph.of(loss.graph.call({"x0": symbol("x"), "x1": symbol("y")})[:1]), None
    called: Any = loss.loss if isinstance(loss, Given | Differenced) else loss
    if type(called) not in (Called, TapedLoss) or called.layout.dtype != np.float64:
        raise Untraceable(loss.how)
    layout, data = called.layout, [] if called.data is None else [called.data]

    def trace(function: Any, results: int) -> Graph:
        def call(x: Any, y: Any) -> list[Any]:
            parts = layout.parts(vector_of(*(x, y)[: layout.size]))
            params = layout.holding(
                part[()] if type(part) is np.ndarray else part for part in parts
            )
            leaves = named_leaves(function(params, *data))
            order = layout.names if leaves.keys() == {*layout.names} else leaves
            return [one for name in order for one in elements_of(leaves[name])]

        x, y = [*start.tolist(), 0.0][:2]
        return trace_function(call, [*reach, *data], {}, results, [(x, y)], passed)

    slopes = trace(loss.grad, layout.size) if isinstance(loss, Given) else None
    return trace(called.function, 1), slopes


def form_of(loss: Loss, start: Array, reach: Sequence[Any], passed: set[Any]) -> Form:
    """To a loss of x alone, y² is added: its minima then lie on the line y = 0, where runs stay.

    `reach` and `passed` are as for `trace_function`.
    """
    try:
        value, slopes = _graphs(loss, start, reach, passed)
    except Untraceable as refusal:
        return Pointwise(loss, start.size, Frame(), str(refusal))
    if start.size == 1:
        y = symbol("y")
        value, slopes = (
            Graph.of([value.call()[0] + y * y]),
            slopes and Graph.of([*slopes.call(), 2 * y]),
        )
    return Traced(with_gradient(value, slopes, False), {})
