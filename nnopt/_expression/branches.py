"""Join the traces of the two sides of an `if` with np.where, and take them apart again."""

import functools
from collections.abc import Hashable

from nnopt._expression.expr import Expr, apply, is_elementwise
from nnopt._expression.graph import Graph, ancestors

Found = dict[Hashable, Expr]  # results by their places, and other values by any other key
_FACTORISATIONS = {"eigenvalues", "eigenvectors", "qr_q", "qr_r", "solve", "inv", "det"}


def merged(test: Expr, yes: Found, no: Found) -> Found:
    """The choice is made as far inside as the two are alike, where a paper would write it."""
    test, *parts = Graph.of([test, *yes.values(), *no.values()]).call()  # equal parts become one
    yes, no = dict(zip(yes, parts, strict=False)), dict(zip(no, parts[len(yes) :], strict=True))
    made: dict[tuple[int, int], Expr] = {}
    chosen: set[tuple[int, int]] = set()
    settled: dict[tuple[int, int], bool] = {}

    def is_settled(a: Expr, b: Expr) -> bool:
        """Whether they differ only in parts between which a variable has chosen already."""
        if (pair := (a.serial, b.serial)) not in settled:
            alike = a.op == b.op and is_elementwise(a.op) and bool(a.args)
            settled[pair] = (
                a is b or pair in chosen or (alike and all(map(is_settled, a.args, b.args)))
            )
        return settled[pair]

    def choose(a: Expr, b: Expr) -> Expr:
        if a is not b and (a.serial, b.serial) not in made:
            differing = sum(u is not v for u, v in zip(a.args, b.args, strict=False))
            alike = a.op == b.op in ("add", "sub", "mul", "div", "neg") and differing == 1
            made[a.serial, b.serial] = (
                apply(a.op, *map(choose, a.args, b.args))
                if alike or (chosen and is_settled(a, b))
                else apply("where", test, a, b)
            )
        return made.get((a.serial, b.serial), a)

    # The author's variables come first, so that a choice shows where it was written.
    named: Found = {}
    for key in sorted((k for k in yes if not isinstance(k, int)), key=lambda k: yes[k].serial):
        named[key] = choose(yes[key], other := no.get(key, yes[key]))
        chosen.add((yes[key].serial, other.serial))
        settled.clear()
    results = {key: choose(yes[key], no[key]) for key in yes if isinstance(key, int)}
    # Where one way assigns more often, a key pairs values that no result chooses between.
    needed = {part.serial for part in ancestors(results.values())}
    return no | {k: v if v.serial in needed else yes[k] for k, v in named.items()} | results


def _side(graph: Graph, test: Graph, is_true: bool) -> Graph:
    def build(op: str, *args: Expr) -> Expr:
        if op == "where" and Graph.of(args[:1]) == test:
            return args[1] if is_true else args[2]
        return apply(op, *args)

    return Graph.of(graph.call(build=build))


def _cost(graph: Graph) -> int:
    return sum(op in _FACTORISATIONS for op, *_ in graph.nodes)


@functools.lru_cache(maxsize=256)
def costly_branch(graph: Graph) -> tuple[Graph, Graph, Graph] | None:
    """A test of the step count t and its two sides, if either side needs fewer factorisations."""
    values = graph.expressions() if _cost(graph) else []
    for test in dict.fromkeys(Graph.of(e.args[:1]) for e in values if e.op == "where"):
        if test.inputs == ("t",) and test.is_elementwise:
            yes, no = _side(graph, test, True), _side(graph, test, False)
            if min(_cost(yes), _cost(no)) < _cost(graph):
                return test, yes, no
    return None
