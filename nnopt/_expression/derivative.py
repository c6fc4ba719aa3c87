"""Exact derivatives of a graph, by the chain rule from the inputs forward."""

from collections.abc import Callable

from nnopt._expression.graph import Graph
from nnopt._expression.symbols import CONDITIONS, Expr, apply, constant, is_constant

# The derivative of f(a), from a, its result r, and the derivative d of a.
_CHAIN: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "neg": lambda a, r, d: -d,
    "sqrt": lambda a, r, d: _at_rest(d, d / (2 * r)),
    "exp": lambda a, r, d: r * d,
    "expm1": lambda a, r, d: (r + 1) * d,
    "log": lambda a, r, d: d / a,
    "log1p": lambda a, r, d: d / (1 + a),
    "abs": lambda a, r, d: apply("sign", a) * d,
    "sin": lambda a, r, d: apply("cos", a) * d,
    "cos": lambda a, r, d: -apply("sin", a) * d,
    "tan": lambda a, r, d: (1 + r**2) * d,
    "arcsin": lambda a, r, d: d / (1 - a**2) ** 0.5,
    "arccos": lambda a, r, d: -d / (1 - a**2) ** 0.5,
    "arctan": lambda a, r, d: d / (1 + a**2),
    "sinh": lambda a, r, d: apply("cosh", a) * d,
    "cosh": lambda a, r, d: apply("sinh", a) * d,
    "tanh": lambda a, r, d: (1 - r**2) * d,
}
_FLAT = CONDITIONS | {"sign", "floor", "ceil", "const"}


def _at_rest(d: Expr, slope: Expr) -> Expr:
    """At the tip of a cone the chain rule gives 0/0. The useful answer there is 0."""
    return slope if d.op == "const" else apply("where", apply("eq", d, 0), 0, slope)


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
            by_base = _at_rest(da, by_base)
    return _sum(by_base, _times(r * apply("log", a), db))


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
        case "arctan2":
            return (b * filled[0] - a * filled[1]) / (a**2 + b**2)
        case "fill":
            return da
    raise NotImplementedError(op)


def derivatives(graph: Graph, name: str) -> list[Expr]:
    """The derivative of each output with respect to the input `name`."""
    values = graph.expressions()
    slopes: list[Expr | None] = []
    for (op, *operands), value in zip(graph.nodes, values, strict=True):
        if op in ("in", "const"):
            slopes.append(constant(1) if (op, *operands) == ("in", name) else None)
        else:
            args, d = [values[i] for i in operands], [slopes[i] for i in operands]
            slopes.append(_slope(op, args, value, d))
    return [constant(0) if (slope := slopes[i]) is None else slope for i in graph.outputs]


def with_products(op: str, *args: Expr) -> Expr:
    """As `apply`, with small whole powers multiplied out: unlike pow, that vectorises."""
    if op == "pow" and args[1].op == "const" and (n := float(args[1].payload)) in range(3, 13):
        half = with_products("pow", args[0], constant(n // 2)) ** 2
        return half * args[0] if n % 2 else half
    return apply(op, *args)
