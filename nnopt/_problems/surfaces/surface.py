"""A loss of two variables, with the frame and the start that make a picture of it."""

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array, Box, Point
from nnopt._base.errors import (
    Error,
    FormulaError,
    InputError,
    InputTypeError,
    UnknownNameError,
    caret_hint,
    suggestion,
)
from nnopt._base.escaping import markdown_text
from nnopt._engine.program import Execution
from nnopt._expression.elements import vector_of
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.parser import RESERVED, parse
from nnopt._expression.symbols import Untraceable
from nnopt._expression.typeset import typeset
from nnopt._expression.variables import canonical
from nnopt._problems.batches import Batches
from nnopt._problems.forms import (
    Form,
    Frame,
    Function,
    OfForm,
    Pointwise,
    Traced,
    as_function,
    trace_function,
    with_gradient,
)
from nnopt._problems.gradients import differentiated, warn_of_mismatch
from nnopt._problems.layout import Layout
from nnopt._problems.losses import Called, Loss, NoGradientError
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.framing import DOMAIN, starts_to_try, widened
from nnopt._problems.surfaces.minima import (
    Minimum,
    best_first,
    find_minima,
    polished,
)
from nnopt._problems.written import Spread, arguments_of, name_for, takes_one, without_sympy


class Surface(Problem):
    """A loss of two variables, from a typed formula, a SymPy expression or a Python function.

    >>> bowl = Surface("x² + 10y²")
    >>> bowl(1, 2), bowl.grad(1, 2)
    (41.0, array([ 2., 40.]))

    `params` names further numbers in the formula, or keyword arguments of the function. `grad`
    is a function's own gradient; without it, derivatives are exact if the function can be
    traced, and differences if not. `domain` is ((x low, x high), (y low, y high)).
    """

    teaches = ""
    """For a built-in surface, what it is good for showing."""

    _layout, _batches = Layout.of(np.zeros(2)), Batches()
    _data = _validation = None
    _is_spread = False

    def __init__(
        self,
        formula: str | Function,
        *,
        grad: Function | None = None,
        params: Mapping[str, float] | None = None,
        domain: Box | None = None,
        start: Point | None = None,
        name: str | None = None,
    ) -> None:
        if not (grad is None or callable(grad)):
            raise InputTypeError(f"grad must be a function of x and y, not {grad!r}.")
        if not isinstance(params, Mapping | None):
            raise InputTypeError(f"params must be a dict such as {{'k': 10}}, not {params!r}.")
        formula = without_sympy(formula, params or ())
        if not (isinstance(formula, str) or callable(formula)):
            raise InputTypeError(f"A surface is a formula or a function of x and y: {formula!r}.")
        self._params = {key: checks.number(key, value) for key, value in (params or {}).items()}
        for key in self._params:
            if not str(key).isidentifier() or key in (*RESERVED, "domain", "start", "name"):
                raise InputError(f"{key!r} can't be the name of a surface's parameter.")
        self._source, self._grad, self._draw, self._pinned = formula, grad, None, None
        self._typed: Graph | None = None
        self._read(formula)
        self._frame = Frame()
        self._key = ""  # in the catalogue
        self._moves: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # rotations and scalings
        self._listed: tuple[Point, ...] = ()  # known minima
        self._rates: Mapping[str, float] = {}
        self._found = {}
        self._name = name_for(formula, self._heads) if name is None else str(name)
        self._domain = DOMAIN if domain is None else checks.box("domain", domain)
        self._bounded = domain is not None  # whether its edge counts, and is no mere frame
        starts = starts_to_try(self._domain) if start is None else [checks.point("start", start)]
        self._start = starts[0]  # a trace is checked there
        self._start = next(filter(self._is_finite_at, starts), starts[0])
        if self._start != starts[0]:
            self._found = {}
        if grad:
            warn_of_mismatch(self._loss(), self._first, scale=self._scale)
        if domain is None:
            with contextlib.suppress(NoGradientError):  # it can still be drawn
                self._domain = widened(self._form(), self._start, self._variables != ("x", "y"))

    def _read(self, source: Any) -> None:
        """Find the variables' names, and how the loss takes them."""
        self._takes_vector = callable(source) and takes_one(source, self._params)
        if isinstance(source, str):
            graph, self._heads = parse(source, self._params)
            if len(self._heads) != 2:
                raise FormulaError(
                    f"A surface has two variables, and this formula has {', '.join(self._heads)}. "
                    "nnopt.Problem, run, compare and explore take any number."
                )
            self._typed = Graph.of(graph.call({"x0": symbol("x"), "x1": symbol("y")}))
        else:
            names = arguments_of(source, self._params)[0]
            self._heads = (names[0],) if self._takes_vector else (*names, "y")[:2]

    @property
    def _first(self) -> Array:  # type: ignore[override]
        return np.array(self._start)

    @property
    def _scale(self) -> float:
        """The size of the features that differences must resolve."""
        return min(high - low for low, high in self._domain) / 8

    def _vector(self, tree: Any, what: str = "start") -> Array:
        return np.array(checks.point(what, tree))

    def _loss(self) -> Loss:
        return OfForm(self._form())

    def _scores(self, x: Array) -> dict[str, float]:
        return {"loss": self._loss().value(x)}

    def _fused_form(self) -> Form:
        return self._form()

    def _of_vector(self, function: Function) -> Function:
        """The user's loss or gradient as a function of one point."""
        return function if self._takes_vector else Spread(function)

    def _is_finite_at(self, point: Point) -> bool:
        """The first call of the user's function, so that its faults show when it is given."""
        try:
            with contextlib.suppress(NoGradientError):
                self.grad(*point)
            return math.isfinite(self(*point))
        except Exception as error:
            if isinstance(error, Error) and not error.__cause__:
                raise
            error = error.__cause__ if isinstance(error, Error) else error  # type: ignore[assignment]
            raise InputError(
                f"The surface's function fails when called as f{point}: {error!r}"
                + caret_hint(error)
            ) from error

    def _form(self) -> Form:
        """The surface as it is now. A function is traced anew, since its globals may change."""
        if self._pinned:
            return self._pinned  # type: ignore[no-any-return]
        try:
            loss = self._loss_graph()
            slopes = self._graph_of(self._grad, 2) if self._grad else None
        except Untraceable as refusal:
            reason = str(refusal)
            return Pointwise(self._called(reason), 2, self._frame, reason, self._scale)
        values = {f"k{i}": value for i, value in enumerate(self._params.values())}
        values |= {f"frame_{name}": value for name, value in self._frame._asdict().items()}
        return Traced(with_gradient(loss, slopes, self._frame != Frame()), values)

    def _called(self, reason: str) -> Loss:
        """What can't be traced, before any rotation or scaling."""
        if "called" not in self._found:
            source = as_function(self._typed) if self._typed else self._source
            loss, grad = (
                f and functools.partial(self._of_vector(f), **self._params)
                for f in (source, self._grad)
            )
            x = np.array(self._frame.inward(*self._start))
            plain = Called(loss, self._layout)
            self._found["called"] = differentiated(plain, grad, x, reason=reason, scale=self._scale)
        found: Loss = self._found["called"]
        return found.afresh()

    def _loss_graph(self) -> Graph:
        return self._typed or self._graph_of(self._source, 1)

    def _graph_of(self, function: Any, results: int) -> Graph:
        points = [self._frame.inward(*p) for p in (self._start, *itertools.product(*self._domain))]
        passed = self._found.setdefault("trials", set())

        def call(x: Any, y: Any, /, **params: Any) -> list[Any]:
            found = function(*([vector_of(x, y)] if self._takes_vector else (x, y)), **params)
            return [found] if results == 1 else list(found)

        return trace_function(call, [function], self._params, results, points, passed)

    def _frozen(self) -> Self:
        """A copy that later edits of the function's globals leave alone, for a run to keep."""
        if self._pinned or (self._typed and not self._grad):
            return self
        twin = copy.copy(self)
        twin._pinned = self._form()
        return twin

    def _derivative(self, order: int, x: Any, y: Any) -> Array:
        try:
            x, y = x if y is None else (x, y)
            x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        except (TypeError, ValueError) as error:
            raise InputError(f"x and y must be numbers, or arrays that fit: {error}") from None
        with np.errstate(all="ignore"):
            return self._form().derivative(order, x, y)

    def __call__(self, x: Any, y: Any = None) -> Any:
        """The loss at a point, given as two numbers or one pair, or at arrays of points."""
        loss = self._derivative(0, x, y)[..., 0]
        return loss if loss.ndim else float(loss)

    def grad(self, x: Any, y: Any = None) -> Array:
        """The gradient, along a last axis of 2."""
        return self._derivative(1, x, y)

    def hessian(self, x: Any, y: Any = None) -> Array:
        """The second derivatives, along two last axes of 2."""
        flat = self._derivative(2, x, y)
        return flat.reshape(*flat.shape[:-1], 2, 2)

    @property
    def formula(self) -> str | None:
        """The formula as it was typed, before any rotation or scaling. None for a function."""
        return self._source if isinstance(self._source, str) else None

    @property
    def latex(self) -> str | None:
        """The formula typeset, before any rotation or scaling. None if it can't be traced."""
        try:
            loss = self._loss_graph()
        except Untraceable:
            return None
        letters = {f"k{i}": symbol(key) for i, key in enumerate(self._params)}
        letters |= {
            u: symbol(canonical(name)) for u, name in zip("xy", self._variables, strict=True)
        }
        return typeset(loss.call(letters)[0]).latex

    @property
    def params(self) -> dict[str, float]:
        """The surface's own parameters."""
        return dict(self._params)

    @property
    def domain(self) -> Box:
        """The region that pictures show. Paths may leave it."""
        return self._domain

    @property
    def start(self) -> Point:
        """Where runs begin unless told otherwise."""
        return self._start

    @property
    def execution(self) -> Execution:
        """Whether it is "fused" into kernels or called point by point ("array"), and why."""
        form = self._form()
        if isinstance(form, Pointwise):
            return Execution("array", form.reason)
        return Execution("fused", "it is elementwise arithmetic")

    def _fingerprint(self) -> Any:
        trial = np.array(self._start)[:, None] + [0, 0.37, -1.1]
        return None if self._typed else self(*trial).tobytes()

    @property
    def minima(self) -> tuple[Minimum, ...]:
        """The local minima (x, y, loss), best first. Unless built in, those a search finds.

        If a domain was given, they include points on its edge that lie below all those inside.
        """

        def work() -> tuple[Minimum, ...]:
            if self._listed:
                return best_first(polished(self._form(), np.array(self._listed), 1e-3))
            return find_minima(self._form(), self._domain, self._bounded)

        minima: tuple[Minimum, ...] = self._remembered("minima", work)
        return minima

    def _changed(self, **attributes: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update({f"_{key}": value for key, value in attributes.items()}, _found={})
        twin._pinned = None
        return twin

    def _framed(self, domain: Any, bounded: bool = False) -> Self:
        """With a domain that only frames a picture, and has no minima on its edge."""
        return self._changed(domain=checks.box("domain", domain), bounded=bounded)

    def replace(
        self,
        *,
        domain: Box | None = None,
        start: Point | None = None,
        name: str | None = None,
        **params: float,
    ) -> Self:
        """The same surface with another domain, start, name or values of its parameters."""
        for key in params.keys() - self._params:
            hint = suggestion(key, [*self._params, "domain", "start", "name"])
            raise UnknownNameError(f"The surface has no parameter {key!r}. {hint}")
        values = self._params | {key: checks.number(key, value) for key, value in params.items()}
        return self._changed(
            params=values,
            domain=self._domain if domain is None else checks.box("domain", domain),
            bounded=self._bounded or domain is not None,
            start=self._start if start is None else checks.point("start", start),
            name=self._name if name is None else str(name),
            **({} if values == self._params else {"listed": (), "rates": {}}),
        )

    def _moved(self, matrix: Array, about: Point, gain: float, **attributes: Any) -> Self:
        """The surface after the plane is mapped by `matrix`, with `about` staying put."""

        def move(points: Any) -> list[Point]:
            moved = (np.reshape(points, (-1, 2)) - about) @ matrix.T + about
            return [(x, y) for x, y in moved.tolist()]

        xs, ys = zip(*move([(x, y) for x in self._domain[0] for y in self._domain[1]]), strict=True)
        return self._changed(
            frame=self._frame.moved(matrix, about, gain),
            domain=((min(xs), max(xs)), (min(ys), max(ys))),
            start=move(self._start)[0],
            listed=tuple(move(self._listed)),
            **attributes,
        )

    def rotated(self, degrees: float, about: Point = (0.0, 0.0)) -> Self:
        """Turned anticlockwise. The start, the minima and the domain turn with it."""
        degrees, about = checks.number("degrees", degrees), checks.point("about", about)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        name = f"{self._name}, rotated {degrees:g}°" if degrees else self._name
        moves = (*self._moves, ("rotated", (degrees, about)))
        bounded = self._bounded and not degrees % 90  # else the new domain only frames the old
        turn = np.array([[cos, -sin], [sin, cos]])
        return self._moved(turn, about, 1.0, name=name, moves=moves, bounded=bounded)

    def scaled(self, loss: float = 1.0, x: float = 1.0, y: float = 1.0) -> Self:
        """With its loss multiplied, or stretched along an axis, by these positive factors."""
        factors = {"loss": loss, "x": x, "y": y}
        factors = {key: checks.number(key, value, 0) for key, value in factors.items()}
        for key in (key for key, value in factors.items() if not value):
            raise InputError(f"The factor for {key} must be above 0.")
        name = self._name + "".join(f", {key} × {v:g}" for key, v in factors.items() if v != 1)
        moves = (*self._moves, ("scaled", tuple(factors.values())))
        stretch = np.diag([factors["x"], factors["y"]])
        return self._moved(stretch, (0.0, 0.0), factors["loss"], name=name, moves=moves, rates={})

    def __repr__(self) -> str:
        return f"<Surface {self._name!r}>"

    def _repr_markdown_(self) -> str:
        latex = self.latex
        formula = f"\n\n$$f({', '.join(self._variables)}) = {latex}$$" if latex else ""
        return f"**{markdown_text(self._name)}**. {self.teaches}".strip() + formula
