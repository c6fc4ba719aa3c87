"""Print graphs as JavaScript. The code is made of operation names and numbers alone."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._expression.expr import CONDITIONS, FUNCTIONS, Untraceable, details_of, is_elementwise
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


Shape = tuple[int, ...]
_FOLDS = {"sum": "add", "prod": "mul", "amax": "max"}


def _lambda(op: str, count: int) -> str:
    names = "abc"[:count]
    return f"({', '.join(names)}) => ({_OPS[op].format(*names, one='1', zero='0')})"


def _picked(places: Any, *lists: str) -> str:
    """The places are written as evenly spaced runs, of which a slice needs only one."""
    runs: list[list[int]] = []
    for place in np.ravel(places).tolist():
        if runs and runs[-1][2] == 1:
            runs[-1][1:] = place - runs[-1][0], 2
        elif runs and place == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([place, 0, 1])
    return f"pick({runs}, {', '.join(lists)})"


def _places(shape: Shape) -> Any:
    return np.arange(math.prod(shape)).reshape(shape)


def _on_lists(op: str, args: Sequence[str], shapes: Sequence[Shape]) -> tuple[str, Shape]:
    """The code for one operation on flat lists, and the shape of its result."""
    if is_elementwise(op):
        shape = np.broadcast_shapes(*shapes)
        spread = [
            arg if own in (shape, ()) else _picked(np.broadcast_to(_places(own), shape), arg)
            for arg, own in zip(args, shapes, strict=True)
        ]
        return f"each({_lambda(op, len(args))}, {', '.join(spread)})", shape
    name, details = details_of(op)
    if name == "pick":
        return _picked(details[1], *args), np.shape(details[1])
    if name == "matmul" and len(shapes[1]) == 1:
        products, shape = _on_lists("mul", args, shapes)
        return f"fold({_lambda('add', 2)}, {shape[-1]}, {products})", shape[:-1]
    if name in _FOLDS:
        name, details = "along", (name, range(len(shapes[0])), ())
    if name != "along":
        raise Untraceable(f"it takes {name} of arrays")
    how, axes, shape = details
    rows = np.moveaxis(_places(shapes[0]), axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    return f"fold({_lambda(_FOLDS[how], 2)}, {rows.shape[1]}, {_picked(rows, args[0])})", shape


def over_arrays(graph: Graph, inputs: Mapping[str, Shape]) -> str:
    """A function of whole arrays, for `compute/arrays.js`. The inputs are named 0, 1, 2 and so on.

    Unlike an expanded graph, its code does not grow with the arrays.
    """
    code: list[str] = []
    shapes: list[Shape] = []
    lines = []
    for op, *operands in graph.nodes:
        if op in ("in", "const"):
            given = operands[0]
            code.append(f"given[{int(given)}]" if op == "in" else f"[{_literal(float(given))}]")
            shapes.append(inputs[given] if op == "in" else ())
            continue
        args = [code[i] for i in operands]
        if op.startswith("pick") and all(graph.nodes[i][0] == "const" for i in operands):
            args = [f"[{', '.join(arg[1:-1] for arg in args)}]"]  # an array of constants
        value, shape = _on_lists(op, args, [shapes[i] for i in operands])
        lines.append(f"const v{len(code)} = {value};")
        code.append(f"v{len(code)}")
        shapes.append(shape)
    results = ", ".join(code[i] for i in graph.outputs)
    return f"(given, each, pick, fold) => {{{''.join(lines)}return [{results}];}}"
