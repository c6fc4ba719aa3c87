"""Print graphs as JavaScript. The code is made of operation names and numbers alone."""

import functools
from collections.abc import Collection, Mapping, Sequence

from nnopt._expression.expr import CONDITIONS, FUNCTIONS
from nnopt._expression.graph import Graph
from nnopt._expression.printers import NUMPY, Dialect, emit

_REST = "{0} % {1}"
_OPS = {
    **{op: NUMPY.ops[op] for op in ("add", "sub", "mul", "div", "neg", "square", "fill")},
    **{op: NUMPY.ops[op] for op in ("lt", "le", "gt", "ge")},
    **{name: f"Math.{name.replace('arc', 'a')}({{0}})" for name in FUNCTIONS},
    "arctan2": "Math.atan2({0}, {1})",
    "hypot": "Math.hypot({0}, {1})",
    "sign": "Math.sign({0}) + 0",  # NumPy's sign of -0 is 0
    "max": "{0} > {1} || {0} !== {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} !== {0} ? {0} : {1}",
    # JavaScript's 1 ** Infinity is NaN, and its remainder has the sign of the dividend.
    "pow": "{0} === 1 || ({0} === -1 && 1 / {1} === 0) ? 1 : Math.pow({0}, {1})",
    "mod": f"{_REST} === 0 ? 0 / {{1}} : {_REST} < 0 !== {{1}} < 0 ? {_REST} + {{1}} : {_REST}",
    "where": "{0} ? {1} : {2}",
    **{"eq": "{0} === {1}", "ne": "{0} !== {1}"},
    **{"not": "!{0}", "and": "{0} && {1}", "or": "{0} || {1}"},
}


def _literal(value: float) -> str:
    text = repr(value).replace("inf", "Infinity").replace("nan", "NaN").removesuffix(".0")
    return f"({text})" if text[0] == "-" else text


def _rounded(code: str, dtype: str) -> str:
    return f"Math.fround({code})" if dtype == "float32" else code


@functools.cache
def dialect(dtype: str = "float64") -> Dialect:
    """JavaScript has only float64, so in float32 every result is rounded."""
    ops = {op: code if op in CONDITIONS else _rounded(code, dtype) for op, code in _OPS.items()}
    statement = "const {} = {};"
    return Dialect(ops, lambda value: _rounded(_literal(value), dtype), statement, statement, True)


def function(
    graph: Graph, arguments: str, inputs: Mapping[str, str], dtype: str = "float64"
) -> str:
    """A function that returns the outputs in an array. `inputs` gives the code for each input."""
    lines, results = emit(graph, dialect(dtype), {name: inputs[name] for name in graph.inputs})
    return f"({arguments}) => {{{''.join(lines)}return [{', '.join(results)}];}}"


def over_lanes(
    graph: Graph,
    arguments: str,
    inputs: Mapping[str, str],
    varying: Collection[str],
    targets: Sequence[str],
    *,
    narrow: int,
    dtype: str,
) -> str:
    """A function that assigns the outputs to `targets`, for each lane `i` below its argument `n`.

    As in every other back end, the first `narrow` outputs are computed in `dtype`, but for the work
    that no `varying` input enters. That is done in float64, and just once unless `stride` is set.
    """
    shared, each = graph.select(range(narrow)).split(varying)
    host = Graph.of(shared.call() + graph.call()[narrow:])
    first, uniforms = emit(host, dialect(), {name: inputs[name] for name in host.inputs}, "h")
    count = len(shared.outputs)
    first += [
        f"u{j} = {_rounded(code, dtype) if j < count else code};" for j, code in enumerate(uniforms)
    ]
    # A target may be an input too, so all are read before any is written.
    read = {name: f"a{j}" for j, name in enumerate(each.inputs) if name in varying}
    lines, results = emit(each, dialect(dtype), read)
    results += [f"u{j}" for j in range(count, len(uniforms))]
    body = [
        f"if (!i || stride) {{{''.join(first)}}}",
        *(f"const {code} = {inputs[name]};" for name, code in read.items()),
        *lines,
        *(f"{target} = {code};" for target, code in zip(targets, results, strict=True)),
    ]
    declared = "".join(f"let u{j} = 0;" for j in range(len(uniforms)))
    return f"({arguments}) => {{{declared}for (let i = 0; i < n; i++) {{{''.join(body)}}}}}"
