"""An expression graph as plain data: it compares, hashes and pickles, so kernels cache by it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from nnopt._expression.expr import CONDITIONS, Expr, apply, as_expr, as_number, is_elementwise

# ("in", name), ("const", text), or an operation with the indices of earlier nodes.
Node = tuple[Any, ...]
LEAVES = ("in", "const")


def symbol(name: str) -> Expr:
    """An input that belongs to no trace."""
    return Expr("in", (), name)


def ancestors(outputs: Iterable[Expr]) -> list[Expr]:
    """Every expression that `outputs` need, themselves included, in the order of making."""
    found: dict[int, Expr] = {}
    waiting = list(outputs)
    while waiting:
        expr = waiting.pop()
        if expr.serial not in found:
            found[expr.serial] = expr
            waiting += expr.args
    return [found[serial] for serial in sorted(found)]


class Graph(NamedTuple):
    """Operations in the author's order, each computed once."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, results: Iterable[Any]) -> "Graph":
        """The graph that computes `results`."""
        outputs = [as_expr(result) for result in results]
        nodes: dict[Node, int] = {}
        index: dict[int, int] = {}
        for expr in ancestors(outputs):
            operands: list[Any] = [index[arg.serial] for arg in expr.args] or [expr.payload]
            index[expr.serial] = nodes.setdefault((expr.op, *operands), len(nodes))
        return cls(tuple(nodes), tuple(index[expr.serial] for expr in outputs))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that the graph reads."""
        return tuple(node[1] for node in self.nodes if node[0] == "in")

    @property
    def is_elementwise(self) -> bool:
        """Whether each element of a result depends only on the same element of the inputs."""
        return all(is_elementwise(op) for op, *_ in self.nodes)

    def expressions(
        self, inputs: Mapping[str, Any] | None = None, build: Callable[..., Expr] = apply
    ) -> list[Expr]:
        """Every node as an expression again, with some inputs replaced."""
        values: list[Expr] = []
        for op, *operands in self.nodes:
            if op == "in" and inputs and operands[0] in inputs:
                values.append(as_expr(inputs[operands[0]]))
            elif op in LEAVES:
                values.append(Expr(op, (), operands[0]))
            else:
                values.append(build(op, *[values[i] for i in operands]))
        return values

    def call(
        self, inputs: Mapping[str, Any] | None = None, build: Callable[..., Expr] = apply
    ) -> list[Expr]:
        """The outputs as expressions, with some inputs replaced: this composes graphs."""
        values = self.expressions(inputs, build)
        return [values[i] for i in self.outputs]

    def select(self, positions: Iterable[int]) -> "Graph":
        """The graph of some of the outputs."""
        outputs = [self.outputs[i] for i in positions]
        needed = set(outputs)
        for i in reversed(range(len(self.nodes))):
            if i in needed and self.nodes[i][0] not in LEAVES:
                needed.update(self.nodes[i][1:])
        place = {old: new for new, old in enumerate(sorted(needed))}
        kept = (self.nodes[i] for i in place)
        nodes = (n if n[0] in LEAVES else (n[0], *map(place.get, n[1:])) for n in kept)
        return Graph(tuple(nodes), tuple(place[i] for i in outputs))

    def depends(self, names: Collection[str]) -> list[bool]:
        """For each node, whether it depends on any of these inputs."""
        marks: list[bool] = []
        for op, *operands in self.nodes:
            if op in LEAVES:
                marks.append(op == "in" and operands[0] in names)
            else:
                marks.append(any(marks[i] for i in operands))
        return marks

    def split(self, varying: Collection[str], prefix: str = "u") -> tuple["Graph", "Graph"]:
        """Part the work that is the same for every element from the work that is not.

        The outputs of the first graph are the inputs u0, u1, ... of the second. The first is
        computed once, in float64: in float32, 1 - 0.999 would be wrong in the fifth digit.
        """
        varies = self.depends(varying)
        values = self.expressions()
        shared: list[Expr] = []
        made: dict[int, Expr] = {}

        def operand(i: int) -> Expr:
            if i not in made and (varies[i] or values[i].op == "const"):
                made[i] = values[i]
            elif i not in made:
                name = symbol(f"{prefix}{len(shared)}")
                shared.append(as_number(values[i]))
                made[i] = apply("ne", name, 0) if values[i].op in CONDITIONS else name
            return made[i]

        for i, (op, *operands) in enumerate(self.nodes):
            if varies[i] and op != "in":
                made[i] = apply(op, *map(operand, operands))
        elementwise = Graph.of([operand(i) for i in self.outputs])
        return Graph.of(shared), elementwise
