"""A graph on small arrays, written out as arrays of scalar expressions that any printer takes."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._expression.expr import (
    Expr,
    Untraceable,
    apply,
    as_expr,
    constant,
    details_of,
    is_elementwise,
)
from nnopt._expression.graph import LEAVES, Graph

OBJECTIVE = ("loss", "grad", "hessian", "hvp")  # the calls of a rule's f
_ROUNDING = 2.0**-53


def cells(values: Any, shape: tuple[int, ...] | None = None) -> Array:
    """An expression, a number or a flat list of them, as an array of expressions."""
    if type(values) is np.ndarray and values.dtype == object:
        return values
    listed = values if isinstance(values, list | tuple) else [values]
    array = np.empty(len(listed), object)
    for i, value in enumerate(listed):
        array[i] = as_expr(value)
    return array.reshape(shape if shape is not None else -1 if listed is values else ())


def _where(test: Expr, yes: list[Any], no: list[Any]) -> list[Expr]:
    return [apply("where", test, a, b) for a, b in zip(yes, no, strict=True)]


def _det(A: Array) -> Any:
    return A[0, 0] if len(A) == 1 else A[0, 0] * A[1, 1] - A[0, 1] * A[1, 0]


def _adjugate(A: Array) -> Array:
    return cells([1] if len(A) == 1 else [A[1, 1], -A[0, 1], -A[1, 0], A[0, 0]], A.shape)


def _eigh(A: Array) -> tuple[Array, Array]:
    """With the order and the signs that LAPACK gives, since a rule may keep the vectors."""
    if len(A) == 1:
        return A[0], cells([1], A.shape)
    a, b, c = A[0, 0], A[1, 0], A[1, 1]
    gap = apply("hypot", a - c, 2 * b)
    falls = a + c < 0
    far = (a + c + apply("where", falls, -gap, gap)) / 2  # the value that is further from 0
    near = apply("where", far == 0, 0, a / far * c - b / far * b)
    slope = -2 * b / (a - c + apply("where", a >= c, gap, -gap))
    v = apply("where", (a == c) & (b > 0), -1, 1) / apply("hypot", 1, slope)
    u, v = _where(falls & (a < c) | ~falls & (a >= c), [-v, slope * v], [slope * v, v])
    is_diagonal = abs(b) <= _ROUNDING * abs(a) ** 0.5 * abs(c) ** 0.5
    far, near, u, v = _where(is_diagonal, [a, c, 1, 0], [far, near, u, v])
    found = _where(near < far, [near, far, -v, u, u, v], [far, near, u, -v, v, u])
    return cells(found[:2]), cells(found[2:], A.shape)


def _qr_q(A: Array) -> Array:
    """Householder's reflection."""
    if len(A) == 1:
        return cells([1], A.shape)
    a, b = A[:, 0]
    length = apply("hypot", a, b) * apply("where", 1 / a >= 0, -1, 1)  # -0 counts as negative
    u, v = a / length, b / length
    return cells(_where(b == 0, [1, 0, 0, 1], [u, v, v, -u]), A.shape)


def _take(a: Array, order: Array, axis: int) -> Array:
    swapped = np.flip(a, axis)
    return _each("where", cells(order[0] == 0), a, swapped)


def _pick(*parts: Array, places: Any) -> Array:
    return np.concatenate([*map(np.ravel, parts), cells([0])])[np.array(places)]  # type: ignore[no-any-return]


def _along(a: Array, op: str, axes: list[int], shape: tuple[int, ...]) -> Array:
    rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(int(np.prod(shape)), -1)
    join = functools.partial(apply, {"sum": "add", "prod": "mul", "amax": "max"}[op])
    return cells([functools.reduce(join, row) for row in rows], shape)


def _each(op: str, *args: Array) -> Array:
    return cells(np.frompyfunc(functools.partial(apply, op), len(args), 1)(*args))


_UP_TO_TWO: Mapping[str, Callable[..., Any]] = {
    "det": _det,
    "inv": lambda A: _adjugate(A) / cells(_det(A)),
    "solve": lambda A, b: _adjugate(A) @ b / cells(_det(A)),
    "eigenvalues": lambda A: _eigh(A)[0],
    "eigenvectors": lambda A: _eigh(A)[1],
    "qr_q": _qr_q,
    "qr_r": lambda A: np.where(np.tri(len(A), k=-1) > 0, cells(0), _qr_q(A).T @ A),
    "argsort": lambda a: cells(_where(a[0] > a[-1], [1, 0], [0, 1])[: len(a)]),
}


def _operation(op: str, args: list[Array], f: Any) -> Any:
    if is_elementwise(op):
        return _each(op, *args)
    name, details = details_of(op)
    if name in _UP_TO_TWO:
        if len(args[0]) > 2:
            raise Untraceable(f"it takes {name} of more than two rows")
        return _UP_TO_TWO[name](*args)
    if name in OBJECTIVE:
        return (f if name == "loss" else getattr(f, name))(*args)
    match name:
        case "matmul":
            return args[0] @ args[1]
        case "pick":
            return _pick(*args, places=details[1])
        case "take":
            return _take(args[0], args[1], *details)
        case "along":
            return _along(args[0], *details)
    return _along(args[0], name, [*range(args[0].ndim)], ())


def expanded(
    graph: Graph, inputs: Mapping[str, Array], f: Any = None, over: tuple[int, ...] | None = None
) -> list[Array]:
    """The outputs. An input that is not given stays a scalar. `f` works on such arrays too.

    For a graph that was traced with no shape, every sum is `over` this one.
    """
    values: list[Array] = []
    with np.errstate(all="ignore"):
        for op, *operands in graph.nodes:
            if op in LEAVES:
                leaf = constant(float(operands[0])) if op == "const" else Expr(op, (), operands[0])
                value = inputs.get(operands[0], leaf) if op == "in" else leaf
            else:
                args = [values[i] for i in operands]
                spread = over is not None and op in ("sum", "amax")
                value = _operation(op, [np.broadcast_to(args[0], over)] if spread else args, f)  # type: ignore[arg-type]
            values.append(cells(value))
    return [values[i] for i in graph.outputs]
