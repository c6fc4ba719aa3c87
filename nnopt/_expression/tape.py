"""The gradient of a NumPy function, by noting each operation and going back through them.

The function runs on real numbers at every call, so it may branch and loop as it likes.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from nnopt._base.checks import Array
from nnopt._expression.derivative import derivatives
from nnopt._expression.expr import Untraceable, as_number
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.lookalike import Lookalike
from nnopt._expression.printers import evaluator

# How the result's gradient goes back to one operand: it takes that gradient and a way to multiply.
_Back = Callable[[Any, Callable[[Any, Any], Any]], Any]

# The slope in operand i, for the commonest operations and for those that graphs lack.
_SLOPES: dict[str, Callable[[int, Sequence[Any], Any], Any]] = {
    "add": lambda i, args, result: 1.0,
    "subtract": lambda i, args, result: -1.0 if i else 1.0,
    "multiply": lambda i, args, result: args[1 - i],
    "divide": lambda i, args, result: -result / args[1] if i else np.divide(1, args[1]),
    "positive": lambda i, args, result: 1.0,
    "logaddexp": lambda i, args, result: np.exp(args[i] - result),
    "expit": lambda i, args, result: result * (1 - result),
    "log_expit": lambda i, args, result: -np.expm1(result),
    "erf": lambda i, args, result: 2 / np.sqrt(np.pi) * np.exp(-(args[0] ** 2)),
}


@functools.lru_cache(maxsize=256)
def _slope(function: Any, fixed: tuple[Any, ...], i: int) -> Callable[[Sequence[Any]], Any]:
    """From the derivative of a graph. `fixed` has a literal or ... for each operand."""
    names = [f"a{j}" for j in range(len(fixed))]
    args = (
        symbol(n) if literal is ... else literal for n, literal in zip(names, fixed, strict=True)
    )
    graph = Graph.of([as_number(function(*args))])
    evaluate = evaluator(Graph.of(derivatives(graph, names[i])), np.float64)
    return lambda values: evaluate(dict(zip(names, values, strict=False)))[0]


def _summed_to(shape: tuple[int, ...], g: Any) -> Any:
    """Undo a broadcast."""
    if g.shape == shape:
        return g
    g = g.sum(axis=tuple(range(g.ndim - len(shape))))
    return g.sum(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def _zero_wins(a: Any, b: Any) -> Any:
    """A product in which 0 × ∞ is 0, as in a sigmoid's tail or the branch that `where` drops."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


class Tape:
    """`steps` has, for each value, its shape and the ways back to the values that it came from."""

    def __init__(self) -> None:
        self.steps: list[tuple[tuple[int, ...], list[tuple[int, Any, _Back]]]] = []
        self.refusal, self.is_running = "", True
        self.floats: list[Taped] = []  # those that were made plain numbers, and so left the tape

    def noted(self, value: Any, ways: list[tuple[int, Any, _Back]]) -> "Taped":
        """Each way is an earlier value's number, the index that was read of it, and `back`."""
        self.steps.append((value.shape, ways))
        return Taped(self, len(self.steps) - 1, value)

    def gradients(self, result: "Taped", count: int) -> list[Array]:
        """Those of the first `count` values."""
        for times in (operator.mul, _zero_wins):
            found = {result.number: np.ones(result.shape)}
            for number in range(result.number, count - 1, -1):
                if (g := found.pop(number, None)) is None:
                    continue
                for earlier, index, back in self.steps[number][1]:
                    shape = self.steps[earlier][0]
                    if index is not ...:
                        if earlier not in found:
                            found[earlier] = np.zeros(shape)
                        np.add.at(found[earlier], index, g)
                    elif earlier in found:
                        found[earlier] += _summed_to(shape, back(g, times))
                    else:
                        found[earlier] = np.array(_summed_to(shape, back(g, times)), float)
            slopes = [found[i] if i in found else np.zeros(self.steps[i][0]) for i in range(count)]
            if not math.isnan(sum(np.vdot(slope, slope) for slope in slopes)):
                break
        return slopes


def _value(operand: Any) -> Any:
    if type(operand) is Taped:
        return operand.value
    is_plain = type(operand) in (np.ndarray, float, int) or operand is None
    return operand if is_plain else np.asarray(operand)[()]


class Taped(Lookalike):
    """A real array with its number on a tape. After the call it is as good as that array."""

    def __init__(self, tape: Tape, number: int, value: Any) -> None:
        self.tape, self.number, self.value = tape, number, value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape  # type: ignore[no-any-return]

    def refuse(self, reason: str) -> NoReturn:
        self.tape.refusal = self.tape.refusal or reason  # the function might catch the error
        raise Untraceable(reason)

    def _from(self, result: Any, operands: Sequence[Any], back: Callable[..., Any]) -> Any:
        """`back(i, g, times)` gives the share of operand i."""
        if result.dtype.kind != "f" or not self.tape.is_running:
            if result.dtype.kind == "c":
                self.refuse("it computes with complex numbers")
            return result
        taped = ((i, part) for i, part in enumerate(operands) if type(part) is Taped)
        return self.tape.noted(
            result, [(t.number, ..., functools.partial(back, i)) for i, t in taped]
        )

    def elementwise(self, function: Callable[..., Any], *operands: Any) -> Any:
        args = [_value(operand) for operand in operands]
        result, known = function(*args), _SLOPES.get(function.__name__)

        def back(i: int, g: Any, times: Any) -> Any:
            if known:
                return times(g, known(i, args, result))
            fixed = tuple(a if a is None or type(a) in (int, float) else ... for a in args)
            return times(g, _slope(function, fixed, i)(args))

        return self._from(result, operands, back)

    def matmul(self, a: Any, b: Any) -> Any:
        left, right = _value(a), _value(b)

        def back(i: int, g: Any, _: Any) -> Any:
            if right.ndim == 1 and left.ndim < 3:  # the commonest, at the least cost
                return np.dot(g, left) if i else np.multiply.outer(g, right)
            g = g[..., None] if right.ndim == 1 else g
            g = g[..., None, :] if left.ndim == 1 else g
            if i:
                share = np.swapaxes(np.atleast_2d(left), -1, -2) @ g
                return share[..., 0] if right.ndim == 1 else share
            share = g @ (right[None] if right.ndim == 1 else np.swapaxes(right, -1, -2))
            return share[..., 0, :] if left.ndim == 1 else share

        return self._from(left @ right, (a, b), back)

    def reduced(self, ufunc: np.ufunc, axis: Any, keepdims: bool) -> Any:
        value = self.value
        kept = ufunc.reduce(value, axis, keepdims=True)

        def back(_: int, g: Any, times: Any) -> Any:
            g = g.reshape(kept.shape)
            if ufunc is np.add:
                return np.full(value.shape, g)
            if ufunc is np.multiply:  # the product of the others, also beside zeros
                zeros, rest = (value == 0), np.where(value == 0, 1.0, value)
                others = rest.prod(axis, keepdims=True) / rest
                return times(g, others * (zeros.sum(axis, keepdims=True) == zeros))
            return g * (value == kept) / (value == kept).sum(axis, keepdims=True)

        return self._from(kept if keepdims else kept.squeeze(axis)[()], [self], back)

    def arranged(self, name: str, function: Callable[..., Any], parts: Sequence[Any]) -> Any:
        values = [np.asarray(_value(part)) for part in parts]

        def back(i: int, g: Any, _: Any) -> Any:
            grids = [np.zeros(value.shape, int) for value in values]
            grids[i] = np.arange(1, values[i].size + 1).reshape(values[i].shape)
            sums = np.bincount(np.ravel(function(grids)), g.ravel(), values[i].size + 1)
            return sums[1:].reshape(values[i].shape)

        return self._from(function(values), parts, back)

    def __getitem__(self, index: Any) -> Any:
        if not self.tape.is_running:
            return self.value[index]
        return self.sharing(
            self.tape.noted(self.value[index], [(self.number, index, lambda g, _: g)])
        )

    def __setitem__(self, *_: Any) -> None:
        self.refuse("it assigns to elements of an array")

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        self.tape.floats.append(self)
        return float(self.value.item())

    item = __float__

    def __array__(self, *args: Any, **options: Any) -> Any:
        return (
            super().__array__() if self.tape.is_running else np.array(self.value, *args, **options)
        )

    def __repr__(self) -> str:
        return str(self.value)

    def __format__(self, form: str) -> str:
        return format(self.value, form)


def taped_gradient(function: Callable[..., Any], leaves: Sequence[Any]) -> tuple[Any, list[Array]]:
    """`function(leaves)`, and its gradient in each leaf. Raises Untraceable, with the reason."""
    tape = Tape()
    try:
        result = function([tape.noted(leaf, []) for leaf in leaves])
        if tape.floats:  # harmless only if that is the result itself, as in `return float(loss)`
            last = tape.floats[-1]
            is_result = result is last or (type(result) is float and result == last.value)
            if not is_result or any(one is not last for one in tape.floats):
                last.refuse("it needs a plain number (float, the math module, an array's element)")
            result = last
        if type(result) is not Taped or result.size != 1:
            found = _value(result), [np.zeros(leaf.shape) for leaf in leaves]
        else:
            found = result.value, tape.gradients(result, len(leaves))
    except Untraceable as refusal:
        raise Untraceable(tape.refusal or str(refusal)) from None
    except Exception as error:  # if the code is simply wrong, a plain call will say so
        raise Untraceable(tape.refusal or f"while traced it raises {error!r}") from error
    finally:
        tape.is_running, tape.steps = False, []
    if tape.refusal:
        raise Untraceable(tape.refusal)
    return found
