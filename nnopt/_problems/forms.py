"""A loss of two variables with its derivatives: exact from a graph, or else point by point."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array, Point
from nnopt._expression.derivative import derivatives, singular, with_products
from nnopt._expression.expansion import cells, expanded
from nnopt._expression.expr import Untraceable, as_number
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.printers import evaluator
from nnopt._expression.symbols import Symbol, expr_of, symbolic
from nnopt._expression.tracer import DIFFERS, Tracer, check_agreement
from nnopt._problems.differences import differences
from nnopt._problems.losses import Loss

Function = Callable[..., Any]


class Frame(NamedTuple):
    """How a surface lies: its loss at (x, y) is gain · f(a·x + b·y + e, c·x + d·y + f)."""

    a: Any = 1.0
    b: Any = 0.0
    c: Any = 0.0
    d: Any = 1.0
    e: Any = 0.0
    f: Any = 0.0
    gain: Any = 1.0

    def inward(self, x: Any, y: Any) -> tuple[Any, Any]:
        """The point in the formula's own coordinates."""
        return self.a * x + self.b * y + self.e, self.c * x + self.d * y + self.f

    def outward(self, loss: Any, gx: Any, gy: Any) -> tuple[Any, Any, Any]:
        """The formula's value and gradient as those of the surface."""
        slopes = self.a * gx + self.c * gy, self.b * gx + self.d * gy
        return self.gain * loss, self.gain * slopes[0], self.gain * slopes[1]

    def moved(self, matrix: Array, about: Point, gain: float) -> "Frame":
        """The frame after the plane is mapped by `matrix`, with `about` staying put."""
        linear = np.array([[self.a, self.b], [self.c, self.d]]) @ np.linalg.inv(matrix)
        shift = np.array(self.inward(*about)) - linear @ about
        return Frame._make([*linear.ravel().tolist(), *shift.tolist(), self.gain * gain])


UNMOVED = Frame()
_MOST_EXPANDED = 1200  # operations on arrays' elements; beyond that, NumPy's own loops are faster
_AWKWARD = ((0.0, 0.0), (1.0, 1.0), (0.7, -1.3), (-0.02, 0.4), (-31.0, 100.0), (1e3, -17.5))
_AROUND = 2.0**-33 * np.array([[3, -2, -3, 2, 16, -24, -16, 24], [2, 3, -2, -3, 24, 16, -24, -16]])


def _evaluated(graph: Graph, values: Mapping[str, float], x: Array, y: Array) -> Array:
    """The outputs along a last axis."""
    inputs = {name: np.float64(value) for name, value in values.items()}
    parts = evaluator(graph, np.float64)(inputs | {"x": x, "y": y})
    result = np.empty((*x.shape, len(parts)))
    for i, part in enumerate(parts):
        result[..., i] = part
    return result


def trace_function(
    function: Callable[..., list[Any]],
    size: int,
    params: Mapping[str, float],
    points: Sequence[Point],
    passed: set[Any],
) -> Graph:
    """The graph of all the elements of the list `function(vector, **params)`.

    The vector has `size` elements, 1 or 2. The graph's inputs are x, y, k0, k1, ... It is checked
    at `points` and at some awkward ones, unless the same check is among those that have `passed`.
    """

    def on_symbols() -> Graph:
        tracer = Tracer(np.dtype(float))
        named = {name: Symbol.input(tracer, f"k{i}", 1.0) for i, name in enumerate(params)}
        with tracer.running():
            found = function(Symbol.input(tracer, "vector", np.ones(size)), **named)
            whole = Graph.of(as_number(expr_of(symbolic(tracer, part))) for part in found)
        results = expanded(whole, {"vector": cells([symbol(u) for u in "xy"[:size]])})
        graph = Graph.of(cell for result in results for cell in result.flat)
        if len(graph.nodes) > len(whole.nodes) + _MOST_EXPANDED:
            raise Untraceable("it does too much work on arrays")
        return graph

    def on_numbers(point: Point) -> Any:
        return np.concatenate(function(np.array(point[:size]), **params), None)

    graph = on_symbols()
    if (check := (graph, *params.values(), *points)) not in passed:
        if graph != on_symbols():
            raise Untraceable(DIFFERS)
        points = [*points, *_AWKWARD]
        values = {f"k{i}": value for i, value in enumerate(params.values())}
        with np.errstate(all="ignore"):
            traced = _evaluated(graph, values, *np.transpose(points))
        for point, row in zip(points, traced, strict=True):
            check_agreement([row], lambda point=point: [on_numbers(point)])  # type: ignore[misc]
        passed.add(check)
    return graph


def as_function(loss: Graph) -> Function:
    """What `trace_function` would turn into this graph."""

    def function(x: float, y: float, **params: float) -> Any:
        named = {f"k{i}": value for i, value in enumerate(params.values())}
        return evaluator(loss)(named | {"x": float(x), "y": float(y)})[0]

    return function


@functools.lru_cache(maxsize=256)
def with_gradient(loss: Graph, gradient: Graph | None, framed: bool) -> Graph:
    """The loss and its two slopes. A frame's numbers are the inputs frame_a, frame_b, ..."""
    slopes = gradient.call() if gradient else derivatives(loss, "x") + derivatives(loss, "y")
    graph = Graph.of(Graph.of(loss.call() + slopes).call(build=with_products))
    if not framed:
        return graph
    frame = Frame(*(symbol(f"frame_{name}") for name in Frame._fields))
    x, y = frame.inward(symbol("x"), symbol("y"))
    return Graph.of(frame.outward(*graph.call({"x": x, "y": y})))


@functools.lru_cache(maxsize=512)
def of_order(graph: Graph, order: int) -> Graph:
    """The loss, its slopes, or its four second derivatives and whether the point is on a kink."""
    if order < 2:
        return graph.select([[0], [1, 2]][order])
    slopes = graph.select([1, 2])
    by_x, by_y = (derivatives(slopes, name, second=True) for name in "xy")
    return Graph.of([*by_x, by_x[1], by_y[1], singular(graph.select([0]))])


class Traced(NamedTuple):
    """A graph of (loss, slope in x, slope in y), and the values of its other inputs."""

    graph: Graph
    values: Mapping[str, float]
    reads_outside: bool = False  # whether it froze values that other code could change

    def derivative(self, order: int, x: Array, y: Array) -> Array:
        """The loss, gradient or Hessian, with its 1, 2 or 4 numbers along a last axis."""
        result = _evaluated(of_order(self.graph, order), self.values, x, y)
        if order == 2:
            result, on_kink = result[..., :4].copy(), result[..., 4] != 0
            if on_kink.any():
                result[on_kink] = self._limit(result[on_kink], x[on_kink], y[on_kink])
        return result

    def _limit(self, hessians: Array, x: Array, y: Array) -> Array:
        """A smooth loss may have parts that are not, as |x|² has. The chain rule then fails on
        the kink itself, and the second derivatives are those that all points around it share."""
        dx, dy = _AROUND[..., None] * np.maximum(1, np.abs([x, y]))[:, None]
        around = _evaluated(of_order(self.graph, 2), self.values, x + dx, y + dy)[..., :4]
        limit = around.mean(axis=0)
        gap = abs(hessians - limit)
        shared = np.ptp(around, axis=0) <= 1e-4 * np.fmax(abs(limit), gap)
        failed = shared & ~(gap <= 1e-6 * abs(limit))
        return np.where(failed, limit, hessians)


class Pointwise(NamedTuple):
    """A function that can't be traced. It only ever gets single points, whatever it does."""

    function: Loss  # of `size` variables; to one of x alone, y² is added
    size: int
    frame: Frame
    reason: str
    scale: float = 1.0  # the size of the features that differences must resolve

    def _point(self, x: float, y: float) -> Array:
        return np.array((self.frame.inward(x, y) if self.frame != UNMOVED else (x, y))[: self.size])

    def loss(self, x: float, y: float) -> float:
        """The loss at one point."""
        value = self.function.value(self._point(x, y))
        return float(self.frame.gain * value) if self.size == 2 else value + y * y

    def both(self, x: float, y: float) -> tuple[float, float, float]:
        """The loss and its two slopes at one point."""
        if not (math.isfinite(x) and math.isfinite(y)):
            return self.loss(x, y), math.nan, math.nan
        value, slopes = self.function.gradient(self._point(x, y))
        if self.size == 1:
            return value + y * y, float(slopes[0]), 2 * y
        return (
            self.frame.outward(value, *slopes.tolist())
            if self.frame != UNMOVED
            else (value, *slopes.tolist())
        )

    def slopes(self, x: float, y: float) -> Array:
        """The gradient at one point."""
        return np.array(self.both(x, y)[1:])

    def curvature(self, x: float, y: float) -> Array:
        """The Hessian at one point, flat."""
        if not (math.isfinite(x) and math.isfinite(y)):
            return np.full(4, np.nan)
        share = self.function.hessian_share
        hessian = differences(
            lambda at: self.slopes(*at.tolist()), np.array([x, y]), self.scale, share
        )
        symmetric: Array = (hessian + hessian.T) / 2
        return symmetric.ravel()

    def derivative(self, order: int, x: Array, y: Array) -> Array:
        """The loss, gradient or Hessian, with its 1, 2 or 4 numbers along a last axis."""
        at: Function = (self.loss, self.slopes, self.curvature)[order]
        values = [at(*point) for point in zip(x.ravel().tolist(), y.ravel().tolist(), strict=True)]
        return np.array(values, float).reshape(*x.shape, 2**order)


Form = Traced | Pointwise


class OfForm(Loss):
    """A form as the loss of a flat vector of one or two variables."""

    def __init__(self, form: Form) -> None:
        self.form, self.how = form, form.reason if isinstance(form, Pointwise) else ""
        self._both = form.both if isinstance(form, Pointwise) else self._from_graph

    def _from_graph(self, x: float, y: float) -> tuple[float, ...]:
        assert isinstance(self.form, Traced)
        return evaluator(self.form.graph)({**self.form.values, "x": x, "y": y})

    def _derivative(self, order: int, x: Array) -> Array:
        u, v = [*x.tolist(), 0.0][:2]
        return self.form.derivative(order, np.array(u), np.array(v))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return float(self._derivative(0, x)[0])

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        loss, *slopes = self._both(*[*x.tolist(), 0.0][:2])
        return loss, np.array(slopes[: x.size], x.dtype)

    def hessian(self, x: Array, rows: Array | None = None) -> Array:
        return self._derivative(2, x).reshape(2, 2)[: x.size, : x.size]

    def hvp(self, x: Array, v: Array, rows: Array | None = None) -> Any:
        return self.hessian(x).astype(x.dtype) @ v
