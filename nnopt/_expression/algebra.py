"""Symbols for whole arrays: sums, matrix algebra, and an `if` on one number.

A trace that knows no shape can hold sums and maxima over all the elements, which kernels can do at
any size. One that knows a small shape can hold the rest too, and is then expanded into scalars.
"""

import ast
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nnopt._expression.graph import Graph, ancestors
from nnopt._expression.lookalike import ARRANGING, COMPOSED, JOINING, METHODS
from nnopt._expression.symbols import Expr, apply, as_expr, as_number, constant, is_elementwise
from nnopt._expression.typed import Typed, TypedTracer, plain

_MOST_ELEMENTS, _MOST_WAYS = 150, 8
_FACTORS = {"eigh": ("eigenvalues", "eigenvectors"), "qr": ("qr_q", "qr_r")}
_FACTORS |= {name: (name,) for name in ("solve", "inv", "det", "argsort")}  # type: ignore[misc]
_PICKING = {*ARRANGING, "diag", "tril", "triu"}

Found = dict[Hashable, Expr]  # results by their places, and other values by any other key


def with_details(name: str, *details: Any) -> str:
    """The operation whose fixed arguments, such as an axis, are part of its name."""
    return f"{name}|{details!r}"


@functools.lru_cache(maxsize=1024)
def details_of(op: str) -> tuple[str, tuple[Any, ...]]:
    """The reverse of `with_details`."""
    name, _, details = op.partition("|")
    return name, ast.literal_eval(details or "()")


def _example(value: Any) -> Any:
    return value.example if type(value) is Typed else value


class AlgebraTracer(TypedTracer):
    """Unless it is `shaped`, an example only tells a vector from an array of unknown shape."""

    def __init__(self, *args: Any, shaped: bool = False, dtype: Any = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.shaped, self.dtype = shaped, dtype
        self._plan: Sequence[bool] = ()
        self._tests: dict[Graph, tuple[Expr, bool]] = {}
        self._ways = 0

    def node(self, op: str, operands: Sequence[Any], example: Any) -> Typed:
        """An operation whose result is like `example`."""
        if np.size(example) > _MOST_ELEMENTS:
            self.refuse(f"it makes an array of more than {_MOST_ELEMENTS} elements")
        args = tuple(as_number(as_expr(plain(self.symbolic(part)))) for part in operands)
        return Typed(Expr(op, args, "", self), example)

    def _need_shape(self, what: str) -> None:
        if not self.shaped:
            self.refuse(f"it {what}, which depends on the array's shape or type")

    def symbolic(self, value: Any) -> Any:
        """An array of numbers, such as an identity matrix, as a symbol."""
        if not (self.shaped and type(value) is np.ndarray and value.ndim and value.size):
            return value
        if value.dtype.kind != "f":
            self.refuse(f"it mixes in an array of {value.dtype}")
        is_identity = np.array_equal(value, np.eye(len(value)))
        places = np.arange(value.size).reshape(value.shape).tolist()
        op = with_details("pick", "I" if is_identity else "array", places)
        return self.node(op, list(map(constant, value.flat)), np.ones(value.shape))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function not in (np.matmul, operator.matmul):
            return super().operate(function, *map(self.symbolic, operands))
        a, b = map(self.symbolic, operands)
        if np.ndim(_example(a)) == np.ndim(_example(b)) == 1:
            return np.sum(a * b)
        self._need_shape("takes a matrix product")
        return self.node("matmul", (a, b), _example(a) @ _example(b))

    def attribute(self, value: Typed, name: str) -> Any:
        example = value.example
        is_vector = name == "ndim" and np.ndim(example) < 2
        if name.startswith("_") or not hasattr(example, name):
            return super().attribute(value, name)
        if name == "size" and not self.shaped and np.ndim(example):
            return self.like("size", 1)
        if name in ("shape", "ndim", "size", "dtype"):
            if not is_vector:
                self._need_shape(f"uses .{name}")
            return self.dtype if name == "dtype" else getattr(example, name)
        if name == "T":
            return np.transpose(value)
        methods: dict[str, Callable[..., Any]] = {
            "reshape": lambda *shape: np.reshape(value, shape[0] if len(shape) == 1 else shape),
            "transpose": lambda *axes: np.transpose(value, np.ravel(axes).tolist() or None),
            "flatten": lambda: np.ravel(value).copy(),
            **{one: functools.partial(getattr(np, one), value) for one in {name} & METHODS},
        }
        if not np.ndim(example):
            methods["item"] = lambda: Typed(plain(value), np.asarray(example).item())
        return methods.get(name) or super().attribute(value, name)

    def function(self, value: Typed, function: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if name in ("shape", "ndim", "size") and len(args) == 1:
            return self.attribute(value, name) if np.ndim(value.example) else function(1.0)
        if name in ("sum", "max", "amax", "min", "amin"):
            return self._reduced(name, *args, **options)
        if name in _FACTORS and not options:
            return self._factored(function, args)
        if name in JOINING:
            return self._picked(name, lambda parts: function(parts, *args[1:], **options), args[0])
        if name == "take" and type(args[1]) is Typed:
            return self._taken(*args, **options)
        if name in _PICKING and args[0] is value:
            if not self.shaped and (name == "ravel" or (name, *args[1:]) == ("reshape", -1)):
                return value.sharing(Typed(plain(value), np.ravel(value.example)))
            return self._picked(name, lambda part: function(part[0], *args[1:], **options), [value])
        if name in ("mean", "var", "std", "norm", "dot", "vdot", "inner", "outer", "trace"):
            return COMPOSED[name](*args, **options)
        return super().function(value, function, args, options)

    def item(self, value: Typed, index: Any) -> Any:
        self._need_shape("picks elements")
        *before, last = index if type(index) is tuple else (index,)
        if type(last) is Typed and all(type(s) is slice and s == slice(None) for s in before):
            return self._taken(value, last, len(before))
        return self._picked("index", lambda parts: parts[0][index], [value])

    def _reduced(self, name: str, a: Typed, axis: Any = None, *, keepdims: bool = False) -> Any:
        if name.endswith("min"):
            return -self._reduced("max", -a, axis, keepdims=keepdims)  # type: ignore[arg-type]
        op, example = "sum" if name == "sum" else "amax", np.ones(np.shape(a.example))
        if not example.ndim:
            return a * 1.0
        result = example.sum(axis, keepdims=keepdims and self.shaped)
        if not np.ndim(result) and (axis is None or example.ndim == 1):
            return self.node(op, [a], result)
        self._need_shape("works along an axis")
        axes = range(example.ndim) if axis is None else np.ravel(axis) % example.ndim
        return self.node(with_details("along", op, [*map(int, axes)], result.shape), [a], result)

    def _picked(self, name: str, function: Callable[..., Any], parts: Sequence[Any]) -> Any:
        """What `function` does to the elements' places. Place -1 stands for a zero."""
        self._need_shape(f"calls np.{name}")
        examples, grids, count = [np.asarray(_example(part)) for part in parts], [], 1
        for example in examples:
            grids.append(count + np.arange(example.size).reshape(example.shape))
            count += example.size
        places = np.asarray(function(grids)) - 1
        if not places.size:
            self.refuse("it makes an empty array")
        example = np.ones(places.shape, np.result_type(*examples))[()]
        if example.dtype.kind == "b":
            self.refuse("it rearranges an array of conditions")
        result = self.node(with_details("pick", name, places.tolist()), parts, example)
        return parts[0].sharing(result) if len(parts) == 1 and places.ndim else result

    def _taken(self, a: Any, order: Typed, axis: int | None = None) -> Typed:
        """By the result of np.argsort."""
        if order.op != "argsort" or axis is None:
            self.refuse("it picks elements by their values")
        example = np.take(_example(a), np.zeros_like(order.example), axis)
        return self.node(with_details("take", int(axis)), [a, order], example)

    def _factored(self, function: Any, args: Sequence[Any]) -> Any:
        name = function.__name__
        self._need_shape(f"calls np.{'linalg.' * (name != 'argsort')}{name}")
        shape = np.shape(_example(args[0]))
        if shape != shape[:1] * (1 if name == "argsort" else 2) or len(args) > 1 + (
            name == "solve"
        ):
            self.refuse(f"it calls {name} on an array of shape {shape}, or with options")
        first = np.ones(shape) if name == "argsort" else np.eye(shape[0])
        found = function(first, *map(_example, args[1:]))
        if len(ops := _FACTORS[name]) == 1:
            return self.node(name, args, found)
        parts = [self.node(op, args, part) for op, part in zip(ops, found, strict=True)]
        return type(found)(*parts)

    def branch(self, value: Typed) -> bool:
        test = plain(value) != 0 if np.asarray(value.example).dtype.kind != "b" else plain(value)
        is_one = np.size(value.example) == 1 and (self.shaped or not np.ndim(value.example))
        if not is_one or self.decide(test) is not None:
            return super().branch(value)
        if (key := Graph.of([test])) not in self._tests:
            depth = len(self._tests)
            if max(depth, self._ways) >= _MOST_WAYS:
                self.refuse("it loops on a value, or branches on values in too many ways")
            self._tests[key] = test, depth >= len(self._plan) or self._plan[depth]
        return self._tests[key][1]

    def every_way(self, call: Callable[[], Found], plan: Sequence[bool] = ()) -> Found:
        """`call()` once for each way through its branches, with np.where between the results."""
        self._plan, self._tests = plan, {}
        found, tests = call(), list(self._tests.values())
        self._ways += 1
        for i in reversed(range(len(plan), len(tests))):
            other = self.every_way(call, [*(taken for _, taken in tests[:i]), False])
            found = _merged(tests[i][0], found, other)
        return found


def _merged(test: Expr, yes: Found, no: Found) -> Found:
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


def has_algebra(graph: Graph) -> bool:
    """Whether any element of a result can depend on another element of an input."""
    return not all(is_elementwise(op) for op, *_ in graph.nodes)
