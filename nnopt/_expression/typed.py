"""Symbols for users' code, which know what type of value they stand for.

A graph holds only floats and conditions. Python has also whole numbers, two kinds of boolean and
arrays that change in place. So each operation is done on an example of the real type as well, and
the trace ends where the graph would mean something else.
"""

import functools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import MAX_STEPS
from nnopt._expression.symbols import CONDITIONS, Expr, Tracer, Untraceable, is_constant

_PYTHON: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in (float, int, bool)}
_BITWISE = ("and_", "or_", "iand", "ior", "invert", "bitwise_and", "bitwise_or")
_RAISING = ("truediv", "itruediv", "mod", "imod", "pow", "ipow")  # on Python's own numbers


class Provoked(ZeroDivisionError, OverflowError):
    """Raised in place of a result, to see whether the traced code would catch the real error."""


class TypedTracer(Tracer):
    """`risks` has, for each place where Python itself could raise, the operation's number.

    The operation whose number is `provoke` does raise. If `foreign`, arrays are not of NumPy's
    class, as they are not on a GPU.
    """

    def __init__(self, *args: Any, provoke: int = -1, foreign: bool = False) -> None:
        super().__init__(*args)
        self.foreign = foreign
        self.risks: dict[Any, int] = {}
        self._provoke, self._count = provoke, 0
        self._bounds: dict[int, float] = {}

    def like(self, name: str, example: Any) -> Expr:
        """A new input of the type of `example`."""
        return Typed(self.symbol(name), example)

    def attribute(self, value: "Typed", name: str) -> Any:
        """`value.name`. This and the next three are for a tracer of arrays to extend."""
        return Expr.__getattr__(value, name)

    def function(self, value: "Typed", function: Any, args: Any, options: Any) -> Any:
        """One of NumPy's that is no ufunc."""
        return Expr.__array_function__(value, function, None, args, options)

    def item(self, value: "Typed", index: Any) -> Any:
        """`value[index]`."""
        value._refuse_array()

    def branch(self, value: "Typed") -> bool:
        """`if value`."""
        return bool(plain(value))

    def _note_risk(self) -> None:
        self._count += 1
        if self._count == self._provoke:
            raise Provoked
        stack = traceback.walk_stack(sys._getframe())
        self.risks.setdefault(tuple((f.f_code, f.f_lasti) for f, _ in stack), self._count)

    def _bound(self, expr: Expr) -> float:
        """How large a whole number can be. The only whole input is the step count."""
        if expr.op == "const":
            return max(abs(float(expr.payload)), 1.0)
        if expr.op == "in" or expr.op in CONDITIONS:
            return MAX_STEPS if expr.op == "in" else 1.0
        if expr.serial not in self._bounds:
            sizes = [self._bound(arg) for arg in expr.args[: 1 if expr.op == "fill" else None]]
            ways: dict[str, Any] = {"add": np.add, "sub": np.add, "mul": np.multiply}
            ways |= {"pow": np.power, "mod": lambda _, divisor: divisor}
            self._bounds[expr.serial] = functools.reduce(ways.get(expr.op, max), map(float, sizes))
        return self._bounds[expr.serial]

    def _inexact(self, result: Expr, example: Any, wholes: list[Expr]) -> bool:
        """Whether floats could give something else than whole numbers do in this operation."""
        sizes = list(map(self._bound, wholes))
        if isinstance(example, np.integer | np.ndarray) and example.dtype.kind == "i":
            # NumPy's wrap around, and give 0 for a remainder by 0.
            by_zero = result.op == "mod" and (
                result.args[1].op != "const" or is_constant(result.args[1], 0)
            )
            if by_zero or self._bound(result) >= 2**63:
                return True
        exact = 2**24 if np.ndim(example) else 2**53  # an array may be worked on in float32
        rounded = sum(size > exact for size in sizes)
        if result.op in ("add", "sub", "eq", "ne"):  # these can cancel all the digits that are left
            return rounded > 1
        return rounded > 0 if result.op == "mod" else sizes.count(np.inf) > 1

    def operate(self, function: Callable[..., Any], *operands: Any) -> "Typed":
        """`function` of symbols and numbers."""
        try:
            return self._result(function, operands)
        except Provoked:
            raise
        except Exception as error:  # noted, since the traced code might catch it
            reason = str(error) if isinstance(error, Untraceable) else f"it raises {error!r}"
            self.refusal = self.refusal or reason
            raise

    def _result(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> "Typed":
        name, symbols, examples, wholes = function.__name__, [], [], []
        for part in operands:
            symbols.append(plain(part))
            examples.append(part.example if type(part) is Typed else part)
            if type(part) is Typed and _dtype(part.example).kind == "i":
                wholes.append(part.expr)
        result, example = function(*symbols), function(*examples)
        dtype = _dtype(example)
        if dtype not in _PYTHON.values():
            raise Untraceable(f"it computes in {dtype}")
        if name in _BITWISE and dtype.kind != "b":
            raise Untraceable("it uses &, | or ~ on a whole number, or ~ on Python's own bool")
        truncates = dtype.kind != "f" and name in ("reciprocal", "full_like")
        if truncates or ((wholes or dtype.kind == "i") and self._inexact(result, example, wholes)):
            raise Untraceable("it needs the exact arithmetic of whole numbers")
        if dtype.kind == "b" and result.op == "add":  # NumPy's sum of conditions is their "or"
            result = result != 0
        if type(example) not in _PYTHON:
            if not {"raise", "call"}.isdisjoint(np.geterr().values()):
                raise Untraceable("it has NumPy raise its floating-point errors")
        elif name in _RAISING:
            self._note_risk()
        if dtype.kind != "f" or type(example) is float:  # a 1 keeps later examples from raising
            example = np.ones_like(example) if type(example) is np.ndarray else type(example)(1)
        return Typed(result, example)


class Typed(Expr):
    """One Python object of the traced code. Several may hold the same expression."""

    __slots__ = ("example", "expr", "is_shared", "overwritten")
    tracer: TypedTracer

    def __init__(self, expr: Expr, example: Any) -> None:
        super().__init__(expr.op, expr.args, expr.payload, expr.tracer)
        self.serial, self.expr, self.example, self.overwritten = expr.serial, expr, example, False
        self.is_shared = False  # whether NumPy would let it share memory with another

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for it, and so answers as it would for the real value."""
        kind = type(self.example)
        return Typed if kind is np.ndarray and self.tracer.foreign else kind

    def __bool__(self) -> bool:
        return self.tracer.branch(self)

    def __getattr__(self, name: str) -> Any:
        return self.tracer.attribute(self, name)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return self.tracer.function(self, function, args, options)

    def __getitem__(self, index: Any) -> Any:
        return self.tracer.item(self, index)

    def __len__(self) -> int:  # type: ignore[override]
        return len(np.empty(self.shape))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return map(self.__getitem__, range(len(self)))

    def sharing(self, view: "Typed") -> "Typed":
        """`view`, after noting that a change to either would show in the other."""
        self.is_shared = view.is_shared = True
        return view

    def __copy__(self, *_: Any) -> Expr:
        return Typed(plain(self), self.example)

    def __repr__(self) -> str:
        # It does not raise, so that debuggers and error messages can still show a symbol.
        self.tracer.refusal = self.tracer.refusal or "it turns a value into text"
        return "a symbol"

    def __format__(self, _: str) -> str:
        return repr(self)

    copy = __deepcopy__ = __copy__
    __xor__ = __rxor__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = Expr._refuse_number
    __divmod__ = __rdivmod__ = __trunc__ = Expr._refuse_number

    def _numpy(self, function: Any, args: tuple[Any, ...]) -> Expr:
        return self.tracer.operate(function, *args)


def _dtype(example: Any) -> np.dtype[Any]:
    return _PYTHON[type(example)] if type(example) in _PYTHON else np.asarray(example).dtype


def plain(value: Any) -> Any:
    """The expression that a typed symbol holds, and anything else as it is."""
    if type(value) is not Typed:
        return value
    if value.overwritten:
        value.refuse("it changes an array in place, and reads the same thing by another name")
    return value.expr


def _method(function: Callable[..., Any], way: str = "") -> Callable[..., Expr]:
    def method(self: Typed, *others: Any) -> Expr:
        result = self.tracer.operate(
            function, *((*others, self) if way == "r" else (self, *others))
        )
        self.overwritten = way == "i" and type(self.example) is np.ndarray
        if self.overwritten and self.is_shared:
            self.refuse("it changes an array in place, and has another view of it")
        return result

    return method


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Typed, f"__{_name}__", _method(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "pow", "mod", "and", "or", "matmul"):
    for _way in ("", "r", "i"):
        _function = getattr(operator, f"__{_way.strip('r')}{_name}__")
        setattr(Typed, f"__{_way}{_name}__", _method(_function, _way))
