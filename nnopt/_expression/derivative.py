"""Exact derivatives of a graph, by the chain rule from the inputs forward.

The chain rule alone fails in two places. After an overflow it gives inf/inf, as in a sigmoid's
tail. Where two kinks cancel, as in max(x, 0) + log1p(exp(-|x|)), it may take a different side of
each. A graph in which either can happen gets further passes, which count only where it does.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator

from nnopt._expression.expr import COMPARISONS, CONDITIONS, Expr, apply, constant, is_constant
from nnopt._expression.graph import LEAVES, Graph, symbol

# The derivative of f(a), from a, its result r, and the derivative d of a.
_CHAIN: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "neg": lambda a, r, d: -d,
    "sqrt": lambda a, r, d: _at_rest(d / (2 * r), d),
    "exp": lambda a, r, d: r * d,
    "expm1": lambda a, r, d: (r + 1) * d,
    "log": lambda a, r, d: d / a,
    "log2": lambda a, r, d: d / a / math.log(2),
    "log10": lambda a, r, d: d / a / math.log(10),
    "log1p": lambda a, r, d: d / (1 + a),
    "abs": lambda a, r, d: apply("sign", a) * d,
    "sin": lambda a, r, d: apply("cos", a) * d,
    "cos": lambda a, r, d: -apply("sin", a) * d,
    "tan": lambda a, r, d: (1 + r**2) * d,
    "arcsin": lambda a, r, d: _at_rest(d / (1 - a**2) ** 0.5, d),
    "arccos": lambda a, r, d: _at_rest(-d / (1 - a**2) ** 0.5, d),
    "arctan": lambda a, r, d: d / (1 + a**2),
    "sinh": lambda a, r, d: apply("cosh", a) * d,
    "cosh": lambda a, r, d: apply("sinh", a) * d,
    "tanh": lambda a, r, d: (1 - r**2) * d,
}
_FLAT = CONDITIONS | {"sign", "floor", "ceil"}
_KINKS = COMPARISONS | {"abs", "sign", "max", "min"}
_LOGS = ("log", "log2", "log10", "log1p")
_GROWING = ("exp", "expm1", "sinh", "cosh")
_TAMING = (*_LOGS, "sqrt", "exp", "expm1", "tanh", "arctan")
_STEEP = ("sqrt", "arcsin", "arccos")
_TINY = 2.0**-48  # slopes so scaled overflow after the values do, in float32 too


def _at_rest(slope: Expr, *factors: Expr) -> Expr:
    """`slope`, but 0 where one of `factors` is 0 and makes it 0/0, as at the tip of a cone."""
    zeros = [factor == 0 for factor in factors if factor.op != "const"]
    if not zeros:
        return slope
    return apply("where", functools.reduce(operator.or_, zeros) & (slope != slope), 0, slope)


def _is_finite(value: Expr) -> Expr:
    return abs(value) < math.inf


def _sum(*terms: Expr | None) -> Expr | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _times(factor: Expr, d: Expr | None) -> Expr | None:
    return None if d is None else factor * d


def _power(a: Expr, b: Expr, r: Expr, da: Expr | None, db: Expr | None) -> Expr | None:
    by_base = None
    if da is not None and not is_constant(b, 0):
        lower = constant(float(b.payload) - 1) if b.op == "const" else b - 1
        by_base = b * a**lower * da
        if lower.op != "const" or float(lower.payload) < 0:
            by_base = _at_rest(by_base, da, b)
    return _sum(by_base, None if db is None else _at_rest(r * apply("log", a) * db, r, db))


def _slope(op: str, args: list[Expr], r: Expr, d: list[Expr | None]) -> Expr | None:
    """The derivative of one operation. None stands for an exact zero."""
    if op in _FLAT or all(slope is None for slope in d):
        return None
    zero = constant(0)
    filled = [zero if slope is None else slope for slope in d]
    if op in _CHAIN:
        return _CHAIN[op](args[0], r, filled[0])
    if op == "where":
        return apply("where", args[0], filled[1], filled[2])
    (a, b), (da, db) = args, d
    match op:
        case "add":
            return _sum(da, db)
        case "sub":
            return da if db is None else -db if da is None else da - db
        case "mul":
            return _sum(_times(b, da), _times(a, db))
        case "div":
            return (filled[0] if db is None else filled[0] - r * db) / b
        case "pow":
            return _power(a, b, r, da, db)
        case "mod":
            return _sum(da, _times(-apply("floor", a / b), db))
        case "max" | "min":
            return apply("where", a >= b if op == "max" else a <= b, *filled)
        case "hypot":
            return apply("where", r == 0, 0, _sum(_times(a / r, da), _times(b / r, db)))
        case "arctan2":
            return (b * filled[0] - a * filled[1]) / (a**2 + b**2)
        case "fill":
            return da
    raise NotImplementedError(op)


def _is_smooth_power(exponent: Expr) -> bool:
    return exponent.op == "const" and not 0 < float(exponent.payload) < 1


def _tie(args: list[Expr]) -> Expr:
    """Whether a kink with these operands is met exactly."""
    return args[0] == (args[1] if len(args) == 2 else 0)


def _overflows(op: str, args: list[Expr], r: Expr, d: list[Expr | None]) -> Expr:
    """Whether the result is infinite, and not because of a pole here or in an operand."""
    tests = [abs(r) == math.inf, *(_is_finite(slope) for slope in d if slope is not None)]
    if op in (*_LOGS, "div", "pow"):
        tests.append(args[op == "div"] != (-1 if op == "log1p" else 0))
    return functools.reduce(operator.and_, tests)


def _forward(
    graph: Graph, name: str, seed: float = 1, *, one_sided: bool = False, saturating: bool = False
) -> list[Expr]:
    """The rate at which each output changes while the input `name` changes at the rate `seed`.

    If `one_sided`, each kink is on the side that this change leads to. If `saturating`, a value
    that has overflowed counts as a constant.
    """
    values: list[Expr] = []
    slopes: list[Expr | None] = []
    steep: set[int] = set()  # the nodes whose slope can be infinite where they are finite
    for op, *operands in graph.nodes:
        if op in LEAVES:
            values.append(Expr(op, (), operands[0]))
            slopes.append(constant(seed) if (op, *operands) == ("in", name) else None)
            continue
        args, d = [values[i] for i in operands], [slopes[i] for i in operands]
        ahead = args
        if one_sided and op in _KINKS and any(slope is not None for slope in d):
            ahead = [
                apply("where", _tie(args), 0 if slope is None else slope, arg)
                for arg, slope in zip(args, d, strict=True)
            ]
        value = apply(op, *(ahead if op in _FLAT else args))
        if op == "mul" and all(slope is not None for slope in d):
            # Where one factor is 0 and smooth, the other's infinite slope does not count.
            for own, other in ((0, 1), (1, 0)):
                if operands[own] in steep and operands[other] not in steep:
                    drops = (args[other] == 0) & _is_finite(args[own])
                    d[own] = apply("where", drops, 0, d[own])
        elif op in _STEEP or (op == "pow" and not _is_smooth_power(args[1])):
            steep.add(len(values))
        if not steep.isdisjoint(operands):
            steep.add(len(values))
        slope = _slope(op, ahead, value, d)
        if saturating and slope is not None and slope.op != "const":
            slope = apply("where", _overflows(op, args, value, d), 0, slope)
        values.append(value)
        slopes.append(slope)
    return [constant(0) if (slope := slopes[i]) is None else slope for i in graph.outputs]


def _operations(graph: Graph, name: str) -> Iterator[tuple[int, str, list[int], float]]:
    """Those that vary with `name`: place, name, operands, and a constant exponent or NaN."""
    varies = graph.depends([name])
    for i, (op, *operands) in enumerate(graph.nodes):
        if varies[i] and op != "in":
            last = graph.nodes[operands[-1]]
            yield i, op, operands, float(last[1]) if (op, last[0]) == ("pow", "const") else math.nan


def _survives_overflow(graph: Graph, name: str, growing: tuple[str, ...]) -> bool:
    """Whether a finite value can be made from one whose slope overflows."""
    huge: set[int] = set()
    for i, op, operands, exponent in _operations(graph, name):
        fed = not huge.isdisjoint(operands)
        tames = op in _TAMING or (op == "pow" and not exponent >= 1)
        if (fed and tames) or (op == "div" and operands[1] in huge):
            return True
        if fed or op in growing or (op == "pow" and not exponent <= 2):
            huge.add(i)
    return False


def _kinks_can_cancel(graph: Graph, name: str) -> bool:
    """Separate absolute values can't: each takes the mean of its two sides."""
    kinked: set[int] = set()
    count, lopsided = 0, False
    for i, op, operands, _ in _operations(graph, name):
        fed = not kinked.isdisjoint(operands)
        if op in _KINKS:
            count += 2 if op in ("eq", "ne") else 1  # these have a kink on either side
            lopsided |= fed or op != "abs"
        if fed or op in _KINKS:
            kinked.add(i)
    return lopsided and count > 1


def derivatives(graph: Graph, name: str, second: bool = False) -> list[Expr]:
    """The derivative of each output with respect to the input `name`.

    On a kink it lies between those from the left and from the right. For a `second` derivative,
    the graph is a first one: that has jumps for kinks, and its powers are multiplied out.
    """
    slopes = _forward(graph, name)
    if _survives_overflow(graph, name, (*_GROWING, "mul", "pow") if second else _GROWING):
        scaled = _forward(graph, name, _TINY, saturating=True)
        slopes = [
            apply("where", _is_finite(value) & ~_is_finite(slope), small / _TINY, slope)
            for value, slope, small in zip(graph.call(), slopes, scaled, strict=True)
        ]
    if not second and _kinks_can_cancel(graph, name):
        sides = (_forward(graph, name, seed, one_sided=True) for seed in (1, -1))
        for i, (right, left) in enumerate(zip(*sides, strict=True)):
            slope, low, high = slopes[i], apply("min", -left, right), apply("max", -left, right)
            slopes[i] = apply("where", slope < low, low, apply("where", slope > high, high, slope))
    return slopes if second else _at_special_cases(graph, name, slopes)


def _at_special_cases(graph: Graph, name: str, slopes: list[Expr]) -> list[Expr]:
    """A test such as x == 0 gives one point a formula of its own, whose slope means nothing.

    There the slope is a central difference, good to about ten digits.
    """
    values, at = graph.expressions(), symbol(name)
    tests = [values[i] for i, op, *_ in _operations(graph, name) if op in ("eq", "ne")]
    if not tests:
        return slopes
    is_special = functools.reduce(operator.or_, (_tie(list(test.args)) for test in tests))
    h = 2.0**-17 * apply("max", 1, abs(at))
    ends = zip(graph.call({name: at + h}), graph.call({name: at - h}), strict=True)
    central = [(right - left) / (2 * h) for right, left in ends]
    return [
        apply("where", is_special & _is_finite(near) & (abs(near - slope) > 1e-8), near, slope)
        for near, slope in zip(central, slopes, strict=True)
    ]


def singular(graph: Graph) -> Expr:
    """Whether the inputs lie exactly on a kink or the tip of a cone."""
    values, found = graph.expressions(), constant(0)
    for (op, *_), value in zip(graph.nodes, values, strict=True):
        if op in _KINKS:
            found = found | _tie(list(value.args))
        elif op in ("sqrt", "hypot") or (op == "pow" and not is_constant(value.args[1], 2)):
            found = found | (value == 0)
    return found


def with_products(op: str, *args: Expr) -> Expr:
    """As `apply`, with small whole powers multiplied out: unlike pow, that vectorises."""
    if op == "pow" and args[1].op == "const" and (n := float(args[1].payload)) in range(3, 13):
        half = with_products("pow", args[0], constant(n // 2)) ** 2
        return half * args[0] if n % 2 else half
    return apply(op, *args)
