"""What Step shows of a traced rule: its symbols, its preconditioner and its calls of f."""

from typing import Any

from nnopt._base.checks import Array
from nnopt._engine.equations import derivation, letters
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, slot_input
from nnopt._experiments.compiled.planar import Planar
from nnopt._expression.expansion import cells
from nnopt._expression.expr import Expr, apply
from nnopt._expression.graph import Graph, ancestors, symbol


def _linear_part(value: Expr, of: list[Expr]) -> list[Any] | None:
    """The factor on each of the symbols `of`, with whatever is not linear in them held fixed."""
    zeros = [0.0] * len(of)
    found: dict[int, list[Any]] = {one.serial: [float(one is u) for u in of] for one in of}
    for part in ancestors([value]):
        parts = [found.get(arg.serial) for arg in part.args]
        factors = None
        if part.op in ("add", "sub", "neg") and any(parts):
            factors = [
                _sum(part.op, *each) for each in zip(*(p or zeros for p in parts), strict=True)
            ]
        elif part.op == "where" and any(parts[1:]):
            pairs = zip(parts[1] or zeros, parts[2] or zeros, strict=True)
            factors = [a if a is b else apply("where", part.args[0], a, b) for a, b in pairs]
        elif part.op in ("mul", "div") and parts[0] and not parts[1]:
            factors = [u if _is_zero(u) else apply(part.op, u, part.args[1]) for u in parts[0]]
        elif part.op == "mul" and parts[1] and not parts[0]:
            factors = [u if _is_zero(u) else apply("mul", u, part.args[0]) for u in parts[1]]
        if factors:
            found[part.serial] = factors
    return found.get(value.serial)


def _is_zero(factor: Any) -> bool:
    return type(factor) is float and not factor


def _sum(op: str, *factors: Any) -> Any:
    return factors[0] if _is_zero(factors[-1]) else apply(op, *factors)


class _Marked(Planar):
    """Each gradient is a pair of new symbols. `slopes` says what they stand for."""

    def __init__(self, program: Program, surface: Graph | None) -> None:
        self.slopes: list[dict[str, Expr]] = []
        super().__init__(program, 2, surface, program.looks)
        self.inputs["g"] = self.inputs["g"] if self.slopes else self._mark(self.inputs["g"])

    def _mark(self, g: Array) -> Array:
        self.slopes.append({f"slope{len(self.slopes)}_{i}": u for i, u in enumerate(g.flat)})
        self.last = [*map(symbol, self.slopes[-1])]
        return cells(self.last, self.shape)

    def grad(self, x: Array) -> Array:
        return self._mark(super().grad(x))


def _stretch(program: Program, surface: Graph | None) -> list[Expr]:
    """The matrix that turns the step's last gradient into its move, unless it only scales it."""
    marked = _Marked(program, surface)
    (x,) = marked.outputs(program.graph.select([0]))
    rows = [_linear_part(value, marked.last) or [0.0, 0.0] for value in marked.flat(x)]
    graph = Graph.of([*rows[0], *rows[1]])
    if graph.outputs[0] == graph.outputs[3] and _is_zero(rows[0][1]) and _is_zero(rows[1][0]):
        return []
    for slope in reversed(marked.slopes):
        graph = Graph.of(graph.call(slope))
    return graph.call()


def explanation(
    opt: Optimizer, program: Program, size: int, dtype: str, surface: Graph | None
) -> tuple[dict[str, Any], Graph]:
    """What the page needs to read the graph's outputs. These are the values of every symbol in the
    equations, the given ones first; then any `ellipse`'s matrix; then the points given to f."""
    lines, planar = derivation(opt, program, dtype), Planar(program, size, surface, program.looks)
    parts = ancestors(value for _, value in lines)
    inputs, written = [part for part in parts if part.op == "in"], letters(opt, parts)
    symbols: list[dict[str, Any]] = [
        {"name": e.payload, "text": written[e.serial].text} for e in inputs
    ]
    symbols += [line._asdict() for line, _ in lines]
    graph = Graph.of([*inputs, *(value for _, value in lines)])
    varies = graph.depends({"x", "g", *map(slot_input, program.arrays)})
    values: list[Any] = []
    for one, node, value in zip(symbols, graph.outputs, planar.outputs(graph), strict=True):
        scalar = not varies[node] or (value.size < size or value.ndim < len(planar.shape))
        flat = [*value.ravel()]
        if value.size == 1 and not scalar:
            flat.append(0.0)
        one |= {"scalar": scalar and value.size == 1, "width": len(flat)}
        values += flat
    here = [e.serial for e in planar.inputs["x"].ravel()]
    points = {tuple(e.serial for e in x.ravel()): planar.flat(x) for x in planar.points}
    points.pop(tuple(here), None)
    stretch = _stretch(program, surface) if size == 2 else []
    is_newton = any(node[0] == "hessian" for node in program.graph.nodes)
    ellipse = ("Hessian" if is_newton else "preconditioner") if stretch else ""
    values += [*stretch, *(u for point in points.values() for u in point)]
    return {"symbols": symbols, "ellipse": ellipse}, Graph.of(values)
