"""A loss as people write it: a formula, a SymPy expression, or a function of any arguments."""

import inspect
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import FormulaError
from nnopt._expression.derivative import derivatives, with_products
from nnopt._expression.graph import Graph
from nnopt._expression.parser import parse
from nnopt._expression.printers import evaluator
from nnopt._expression.variables import canonical, in_order
from nnopt._problems.losses import Loss

Function = Callable[..., Any]


def without_sympy(thing: Any, params: Collection[str] = ()) -> Any:
    """A SymPy expression as a formula or, if it can't be one, a function. All else as it is."""
    sympy: Any = sys.modules.get("sympy")
    if not (sympy and isinstance(thing, sympy.Expr)):
        return thing
    symbols = {canonical(str(s)): s for s in thing.free_symbols if str(s) not in params}
    order = in_order(symbols) or sorted(symbols, key=lambda name: (len(name), name))
    head = "" if {*order} <= {"x", "y"} else f"f({', '.join(order)}) = "
    try:
        parse(text := head + str(thing), params)
        return text
    except FormulaError:
        named = [sympy.Symbol(name) for name in params]
        arguments = [*map(symbols.get, order), *named] if head else ["x", "y", *named]
        function = sympy.lambdify(arguments, thing)
        function.__name__ = str(thing)
        return function


def arguments_of(function: Function, params: Collection[str] = ()) -> tuple[list[str], int]:
    """The names of the arguments that it takes by position, and how many of them it needs."""
    try:
        listed = [
            p for p in inspect.signature(function).parameters.values() if p.name not in params
        ]
    except (TypeError, ValueError):
        listed = []
    named = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if isinstance(function, np.ufunc) or not named:
        return list("xy"[: getattr(function, "nin", 2)]), getattr(function, "nin", 0)
    is_open = any(p.kind is p.VAR_POSITIONAL for p in listed)
    return [p.name for p in named], 0 if is_open else sum(p.default is p.empty for p in named)


def takes_one(function: Function, params: Any = None) -> bool:
    """Whether it is a function of one vector or number, and not of x and y.

    A second argument that has a default is a constant, unless it is named y.
    """
    names, needed = arguments_of(function, params or ())
    return needed == 1 and names[1:2] != ["y"]


def name_for(source: Any, variables: Collection[str]) -> str:
    """What titles call a formula or a function."""
    if isinstance(source, str):
        return " ".join(source.split())
    name = str(getattr(source, "__name__", "f"))
    return name.replace("<lambda>", f"f({', '.join(variables)})")


@dataclass
class Spread:
    """A function of several numbers, as one of a vector."""

    function: Function

    def __call__(self, vector: Any, *rest: Any, **named: Any) -> Any:
        return self.function(*vector, *rest, **named)


class OfFormula(Loss):
    """A formula in any number of variables."""

    how = "its gradient comes from its formula"

    def __init__(self, formula: Graph, size: int) -> None:
        self.names = [f"x{i}" for i in range(size)]
        slopes = [slope for name in self.names for slope in derivatives(formula, name)]
        self.graph = Graph.of(Graph.of(formula.call() + slopes).call(build=with_products))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return float(self.gradient(x)[0])

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        loss, *slopes = evaluator(self.graph)(dict(zip(self.names, x.tolist(), strict=True)))
        return loss, np.array(slopes, x.dtype)
