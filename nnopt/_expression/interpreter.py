"""A graph on another library's arrays, such as PyTorch's or JAX's, one operation at a time."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._expression.expansion import OBJECTIVE
from nnopt._expression.expr import details_of, is_elementwise
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator

_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne", "pow", "matmul")
} | {"div": operator.truediv}
_NAMES = {"max": "maximum", "min": "minimum", "mod": "remainder", "amax": "max"}
_NAMES |= {name: f"logical_{name}" for name in ("and", "or", "not")}
_FACTORS = {
    "eigenvalues": ("eigh", 0),
    "eigenvectors": ("eigh", 1),
    "qr_q": ("qr", 0),
    "qr_r": ("qr", 1),
}


@functools.cache
def _on_floats(op: str, count: int) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    return evaluator(
        Graph((*(("in", str(i)) for i in range(count)), (op, *range(count))), (count,))
    )


@functools.lru_cache(maxsize=256)
def _last_uses(graph: Graph) -> list[list[int]]:
    """For each node, the values that nothing after it needs."""
    last = {
        j: i for i, (op, *args) in enumerate(graph.nodes) if op not in ("in", "const") for j in args
    }
    return [
        [j for j in last if last[j] == i and j not in graph.outputs]
        for i in range(len(graph.nodes))
    ]


def _whole(xp: Any, op: str, args: list[Any], f: Any) -> Any:
    name, details = details_of(op)
    if name in OBJECTIVE:
        return (f if name == "loss" else getattr(f, name))(*args)
    if name in _FACTORS:
        return getattr(xp.linalg, _FACTORS[name][0])(*args)[_FACTORS[name][1]]
    match name:
        case "pick":
            pool = xp.concatenate([*map(xp.ravel, args), xp.zeros(1, args[0].dtype)])
            return pool[xp.asarray(details[1])]
        case "view":
            shape, axes, flipped = details
            return xp.flip(xp.transpose(xp.reshape(args[0], shape), axes), flipped)
        case "full":
            return xp.broadcast_to(args[0], *details)
        case "array" if details[1] is None:  # the identity. The argument only gives the type
            return xp.eye(details[0][0], dtype=args[0].dtype)
        case "array":
            return xp.asarray(np.frombuffer(details[1]).reshape(details[0]), args[0].dtype)
        case "take":
            return xp.take(*args, *details)
        case "along":
            reduced = getattr(xp, _NAMES.get(details[0], details[0]))(args[0], tuple(details[1]))
            return reduced.reshape(details[2])
    return getattr(xp.linalg if name in ("solve", "inv", "det") else xp, _NAMES.get(name, name))(
        *args
    )


def interpreted(
    graph: Graph,
    inputs: Mapping[str, Any],
    xp: Any,
    array: Callable[[Any], Any],
    over: tuple[int, ...] | None = None,
    f: Any = None,
) -> list[Any]:
    """The outputs. What depends on Python's numbers alone stays one, and so is exact in float64.

    `xp` has NumPy's names, and `array` makes one of its arrays from a number or a condition. `over`
    and `f` are as for `expanded`.
    """
    values: list[Any] = []
    for (op, *operands), unused in zip(graph.nodes, _last_uses(graph), strict=True):
        if op in ("in", "const"):
            values.append(inputs[operands[0]] if op == "in" else float(operands[0]))
            continue
        args = [values[i] for i in operands]
        plain = [isinstance(arg, float | bool) for arg in args]
        if op == "fill":
            value = args[0] if plain[1] else xp.zeros_like(args[1]) + args[0]
        elif all(plain) and is_elementwise(op):
            (value,) = _on_floats(op, len(args))({str(i): arg for i, arg in enumerate(args)})
        elif op == "where" and plain[0]:
            value = args[1] if args[0] else args[2]
        elif op in _OPERATORS:
            value = _OPERATORS[op](*args)
        else:
            args = [
                array(arg) if is_plain else arg for arg, is_plain in zip(args, plain, strict=True)
            ]
            if over is not None and op in ("sum", "amax"):
                args = [xp.broadcast_to(args[0], over)]
            value = _whole(xp, op, args, f)
        values.append(value)
        for i in unused:
            values[i] = None
    return [values[i] for i in graph.outputs]
