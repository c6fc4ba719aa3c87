"""Sine and cosine as plain arithmetic, which the compiler can vectorise.

They are right to a rounding error or two for angles up to `reach`. A lane that goes beyond sets
its row `far`, and must be run again with the library's functions.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nnopt._experiments.compiled.loop import LaneLoop
from nnopt._expression.expr import Expr, apply, as_expr
from nnopt._expression.graph import Graph, symbol

_QUARTER_TURN = Fraction("1.570796326794896619231321691639751442098584699687552910")
# The bits left for the count of quarter turns, and the terms that Taylor's series need.
_PRECISIONS = {"float32": (12, 5), "float64": (20, 8)}


def reach(dtype: np.dtype[Any]) -> float:
    """The largest angle that the arithmetic serves."""
    return 2.0 ** _PRECISIONS[dtype.name][0]


def _pieces(bits: int) -> list[float]:
    """π/2 as a sum of three, two of them so short that their products with a count are exact."""
    rest, pieces = _QUARTER_TURN, []
    for _ in range(2):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        pieces.append(float(rest // unit * unit))
        rest %= unit
    return [*pieces, float(rest)]


def _series(square: Expr, powers: Sequence[int]) -> Expr:
    total = None
    for power in reversed(powers):
        term = (-1) ** (power // 2) / math.factorial(power)
        total = as_expr(term) if total is None else total * square + term
    return square * total


def _rotated(op: str, angle: Expr, dtype: np.dtype[Any]) -> Expr:
    spare, terms = _PRECISIONS[dtype.name]
    turns = apply("floor", angle * (2 / math.pi) + 0.5)
    rest = angle
    for piece in _pieces(np.finfo(dtype).nmant + 1 - spare):
        rest = rest - turns * piece
    square = rest * rest
    sine = rest + rest * _series(square, range(3, 2 * terms, 2))
    cosine = 1 + _series(square, range(2, 2 * terms + 1, 2))
    quadrant = turns - 4 * apply("floor", turns * 0.25)
    odd = abs(quadrant - 2) == 1
    if op == "sin":
        value, negative = apply("where", odd, cosine, sine), quadrant > 1
    else:
        value, negative = apply("where", odd, sine, cosine), abs(quadrant - 1.5) < 1
    return apply("where", negative, -value, value)


@functools.lru_cache(maxsize=256)
def without_calls(loop: LaneLoop, dtype: np.dtype[Any]) -> LaneLoop:
    """The loop with arithmetic for its sines and cosines, and a last row `far`, if it has any."""
    angles: list[Expr] = []

    def build(op: str, *operands: Expr) -> Expr:
        if op not in ("sin", "cos"):
            return apply(op, *operands)
        angles.append(operands[0])
        return _rotated(op, operands[0], dtype)

    new = loop.narrow.call(build=build)
    if not angles:
        return loop
    # A lane that has diverged holds NaN in `poison`, and so never asks to be run again.
    beyond = (abs(angle) + symbol("poison") > reach(dtype) for angle in angles)
    far = apply("where", functools.reduce(lambda a, b: a | b, beyond), 1, symbol("far"))
    return loop._replace(rows=(*loop.rows, "far"), narrow=Graph.of([*new, far]))
