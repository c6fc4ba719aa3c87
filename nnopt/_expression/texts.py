"""Trace code that writes numbers into text, along every path through its branches."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from nnopt._expression.expr import Expr, Untraceable
from nnopt._expression.graph import Graph
from nnopt._expression.interpreter import interpreted
from nnopt._expression.symbols import Symbol, expr_of, symbolic
from nnopt._expression.tracer import Tracer

T = TypeVar("T")
_MOST_PATHS = 8
_FORMAT = re.compile(r"\+?,?(\.\d{1,2})?[efg%]")
_FIELD = re.compile("\ue000(\\d+):(.*?)\ue001")  # between two characters that no font has


class Writer(Tracer):
    """A trace of one path. It collects `outputs`, which hold only while all its `guards` do."""

    most_elements = 4002  # the longest path that a page shows in full

    def __init__(self, plan: Sequence[bool] = ()) -> None:
        super().__init__(np.dtype(float))
        self.outputs: list[Expr] = []
        self.taken: list[bool] = []
        self._wanted = plan

    def branch(self, test: Expr, is_scalar: bool) -> bool:
        if not is_scalar or len(self.taken) >= _MOST_PATHS:
            self.refuse("it branches on an array, or loops on a value")
        depth = len(self.taken)
        self.taken.append(depth >= len(self._wanted) or self._wanted[depth])
        self.guards.append(test if self.taken[-1] else ~test)
        return self.taken[-1]

    def output(self, value: Any) -> int:
        """Add a number, an array or a list of them, any of which may be symbols. Give its place."""
        if isinstance(value, list | tuple) and any(type(part) is Symbol for part in value):
            value = np.hstack(value)
        elif type(value) is not Symbol:
            value = symbolic(self, np.asarray(value, float))
        self.outputs.append(expr_of(value))
        return len(self.outputs) - 1

    def formatted(self, value: Any, form: str) -> str:
        if np.ndim(value) or not _FORMAT.fullmatch(form):
            self.refuse("it writes a value with no format such as .2f")
        return f"\ue000{self.output(value)}:{form}\ue001"

    @property
    def graph(self) -> Graph:
        """The outputs, and then the guards."""
        return Graph.of([*self.outputs, *self.guards])

    def values(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The outputs on real numbers, or None if those take another path."""
        with np.errstate(all="ignore"):
            found = interpreted(self.graph, inputs, np, np.asarray)
        count = len(self.outputs)
        return found[:count] if all(found[count:]) else None


def each_path(call: Callable[[Writer], T]) -> Iterator[tuple[Writer, T]]:
    """`call` on a new trace for each of the first few paths that can be traced."""
    plans: list[list[bool]] = [[]]
    for plan in plans:
        writer = Writer(plan)
        try:
            with writer.running():
                found = call(writer)
        except Untraceable:
            pass
        else:
            yield writer, found
        others = ([*writer.taken[:i], False] for i in range(len(plan), len(writer.taken)))
        plans += list(others)[: _MOST_PATHS - len(plans)]


def template(text: str) -> list[Any]:
    """Traced text as its words, with (place of an output, format) for each number between them."""
    pieces = _FIELD.split(text)
    found: list[Any] = [pieces[0]]
    for i in range(1, len(pieces), 3):
        found += [(int(pieces[i]), pieces[i + 1]), pieces[i + 2]]
    return found


def filled(text: str, values: Sequence[Any]) -> str:
    """Traced text with its numbers."""
    return _FIELD.sub(lambda field: format(float(values[int(field[1])]), field[2]), text)
