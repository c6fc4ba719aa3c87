"""One trace of a function: the branches that it took, and the check against real numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from nnopt._base.errors import LimitError, RuleError
from nnopt._expression.branches import Found, merged
from nnopt._expression.expr import BRANCHES, Expr, Untraceable
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator

DIFFERS = "it does not compute the same thing on real numbers, or at every call"
_MOST_PATHS = 8


class Tracer:
    """What one trace learns beside the graph itself.

    With no `dtype`, the arrays' shapes are unknown, and the graph suits arrays of any size. An `if`
    that reads only the `known` inputs is decided by their values, and kept in `guards`. A graph
    whose arrays may have `any_size` can be interpreted, but not written out as scalars.
    """

    most_elements = 150  # beyond that, NumPy's own loops are faster than a graph of scalars

    def __init__(
        self, dtype: Any = None, known: Mapping[str, float] = {}, any_size: bool = False
    ) -> None:
        self.dtype, self.known, self.any_size = dtype, known, any_size
        self.guards: list[Expr] = []
        self.refusal = ""  # kept here too, since NumPy may catch the exception
        self.bounds: dict[int, float] = {}  # how large each whole number can be
        self._plan: Sequence[bool] | None = None
        self._tests: dict[Graph, tuple[Expr, bool]] = {}
        self._paths = 0

    def refuse(self, reason: str) -> NoReturn:
        """End the trace."""
        self.refusal = self.refusal or reason
        raise Untraceable(reason)

    def formatted(self, value: Any, form: str) -> str:
        """What a symbol reads as in an f-string."""
        return repr(value)

    def need_shape(self, what: str) -> None:
        """End the trace unless the shapes are known."""
        if self.dtype is None:
            self.refuse(f"it {what}, which depends on the array's shape or type")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a call on symbols. Whatever goes wrong becomes Untraceable, with the reason."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (LimitError, RuleError, Untraceable):
            raise
        except Exception as error:  # if the code is simply wrong, a call on real values will say so
            raise Untraceable(self.refusal or f"on symbols it raises {error!r}") from error
        if self.refusal:
            raise Untraceable(self.refusal)

    def branch(self, test: Expr, is_scalar: bool) -> bool:
        """The side that `if test` takes in this call."""
        graph = Graph.of([test])
        if graph.is_elementwise and self.known.keys() >= set(graph.inputs):
            outcome = bool(evaluator(graph)(self.known)[0])
            self.guards.append(test if outcome else ~test)
            return outcome
        if not is_scalar or self._plan is None:
            self.refuse(BRANCHES)
        if graph not in self._tests:
            depth = len(self._tests)
            if max(depth, self._paths) >= _MOST_PATHS:
                self.refuse("it loops on a value, or branches on values in too many ways")
            self._tests[graph] = test, depth >= len(self._plan) or self._plan[depth]
        return self._tests[graph][1]

    def every_path(self, call: Callable[[], Found], plan: Sequence[bool] = ()) -> Found:
        """`call()` once for each path through its branches, with np.where between the results."""
        self._plan, self._tests = plan, {}
        found, tests = call(), list(self._tests.values())
        self._paths += 1
        for i in reversed(range(len(plan), len(tests))):
            other = self.every_path(call, [*(taken for _, taken in tests[:i]), False])
            found = merged(tests[i][0], found, other)
        return found


def check_agreement(
    traced: Sequence[Any], function: Callable[[], Sequence[Any]], by_element: bool = True
) -> Sequence[Any] | None:
    """Raise Untraceable unless a graph's results are those of `function()`, but for rounding.

    It gives the function's results, or None if Python's own numbers raise where a graph gives inf
    or NaN. Unless `by_element`, rounding is relative to an array's largest value, as after a sum.
    """
    try:
        with np.errstate(all="ignore"):
            results = function()
    except (ArithmeticError, np.linalg.LinAlgError):
        return None
    except RuleError:
        raise
    except Exception as error:
        raise Untraceable(f"on real numbers it raises {error!r}") from error
    results = [np.where(np.imag(r) == 0, np.real(r), np.nan) for r in results]  # complex roots
    for ours, real in zip(traced, results, strict=True):
        size = np.abs(real) if by_element else 10 * np.abs(real[np.isfinite(real)]).max(initial=0)
        with np.errstate(all="ignore"):
            is_close = (ours == real) | (abs(ours - real) <= 1e-9 * size) & np.isfinite(real)
        if not (is_close | np.isnan(ours) & np.isnan(real)).all():
            raise Untraceable(DIFFERS)
    return results
