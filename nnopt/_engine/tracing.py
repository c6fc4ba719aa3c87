"""Trace an optimizer's step into a graph."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import RuleError
from nnopt._engine.constructors import derives_from_settings
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.whole_step import (
    first_values,
    lone_step,
    looked_up,
    starts_by_itself,
    whole_step,
)
from nnopt._expression.algebra import AlgebraTracer, Found, has_algebra
from nnopt._expression.graph import Graph
from nnopt._expression.observing import refusals
from nnopt._expression.printers import evaluator
from nnopt._expression.surroundings import Surroundings
from nnopt._expression.symbols import Expr, Tracer, Untraceable, as_expr, as_number
from nnopt._expression.typed import Typed, plain

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

# The parameters with which users' rules are tried.
PROBE = np.array([0.7, -1.3, 0.02, 0.0, 1.0, 0.0, -2.0, 1e3, -1e-5, 30.0, -4e7, 1e-12])
_MODERATE = np.array([0.7, -1.3, 0.2, 0.0, 1.0, -0.4, -2.0, 1.9, -0.1, 3.0, -0.8, 0.5])
_OWN_SHAPE = "a slot has a shape of its own"


def own_attributes(opt: "Optimizer") -> dict[str, Any]:
    """What a user's class keeps on the instance, beside its settings."""
    engine = (*opt._fields, "_given", "_memory", "_made_with", "_base")
    return {name: value for name, value in vars(opt).items() if name not in engine}


def surroundings_of(opt: "Optimizer", *more: Any) -> Surroundings:
    """All that the user's code in `opt` can reach."""
    cls = type(opt)
    methods = (getattr(method, "__func__", method) for method in (opt.update, opt.init))
    held = (vars(opt).get(name) for name in cls._fields if name != "schedule")
    return Surroundings(
        cls, cls._innermost(), *methods, *own_attributes(opt).values(), *held, *more
    )


class NoMemory:
    """In place of an optimizer's memory, which no graph may depend on."""

    alone = True

    def __init__(self, tracer: Tracer) -> None:
        self.refuse = tracer.refuse

    def __getattr__(self, _: str) -> NoReturn:
        self.refuse("it reads self.steps, self.epochs or self.state")


def stand_in(
    opt: "Optimizer", settings: Mapping[str, Any], tracer: Tracer | None = None
) -> "Optimizer":
    """`opt` as its rule sees it, but reading a clock or keeping state on it ends the trace."""
    twin = object.__new__(type(opt))
    vars(twin).update(opt.settings, **own_attributes(opt))
    vars(twin).update(settings, schedule=None, _memory=NoMemory(tracer or Tracer()))
    return twin


class Operand(NamedTuple):
    """What x is taken to be. With no `dtype` the shape is an example, and the graph suits any."""

    shape: tuple[int, ...]
    dtype: Any = None

    def probe(self) -> Array:
        """An x of moderate size."""
        return np.resize(_MODERATE, self.shape)


ANY_ARRAY, ANY_VECTOR = Operand((3, 4)), Operand((12,))
Shapes = dict[str, tuple[int, ...]]


def usual_operand(opt: "Optimizer") -> Operand:
    """For a kernel."""
    return ANY_VECTOR if opt._joint else ANY_ARRAY


def first_slots(opt: "Optimizer", x: Array = PROBE) -> dict[str, Any]:
    """What `init` gives. Trying it leaves nothing behind."""
    if not starts_by_itself(opt):
        return dict(first_values(stand_in(opt, {}), x))
    try:
        with surroundings_of(opt).restored(), np.errstate(all="ignore"):
            return dict(first_values(stand_in(opt, {}), x.copy()))
    except (RuleError, Untraceable):
        raise
    except Exception as error:
        raise Untraceable(f"on a trial vector its init raises {error!r}") from error


def first_shapes(opt: "Optimizer", like: Operand, starts: Mapping[str, Any]) -> Shapes:
    """Those of the slots at the first step."""
    if like.dtype:
        return {
            name: np.shape(starts[name]) if name in starts else like.shape for name in opt._slots
        }
    if any(np.shape(value) not in ((), PROBE.shape) for value in starts.values()):
        raise Untraceable(_OWN_SHAPE)
    return {name: like.shape * bool(np.ndim(starts.get(name, PROBE))) for name in opt._slots}


class _Objective:
    """`f` on symbols. It counts as `objective.Objective` does."""

    def __init__(self, tracer: AlgebraTracer, x: Expr, like: Operand) -> None:
        self.tracer, self.x, self.shape, self.calls = tracer, x, like.shape, 0

    def _call(self, op: str, example: Any, calls: int, *args: Any) -> Expr:
        if any(np.shape(getattr(arg, "example", arg)) != self.shape for arg in args):
            self.tracer.refuse("it calls f on another shape than that of x")
        self.calls += calls
        return self.tracer.node(op, args, example)

    def __call__(self, x: Any) -> Expr:
        return self._call("loss", 1.0, plain(x) is not self.x, x)

    def grad(self, x: Any) -> Expr:
        return self._call("grad", np.ones(self.shape), 1, x)

    def hvp(self, x: Any, v: Any) -> Expr:
        return self._call("hvp", np.ones(self.shape), 1, x, v)

    def hessian(self, x: Any) -> Expr:
        size = math.prod(self.shape)
        return self._call("hessian", np.eye(size), size, x)


class Trace(NamedTuple):
    """The symbolic results of one call of the rule."""

    found: Found
    graph: Graph
    tracer: AlgebraTracer
    shapes: Shapes  # those of the slots in the next call
    calls: int  # of f


def _decider(values: Mapping[str, float]) -> Callable[[Expr], bool | None]:
    def decide(test: Expr) -> bool | None:
        graph = Graph.of([test])
        is_known = set(graph.inputs) <= values.keys() and not has_algebra(graph)
        return bool(evaluator(graph)(values)[0]) if is_known else None

    return decide


def trace(
    opt: "Optimizer",
    like: Operand,
    shapes: Shapes | None,
    named: Callable[[], Found] = dict,
    **options: Any,
) -> Trace:
    """Call the rule on symbols, once for each way through its branches.

    With no `shapes` for the slots the symbols have no types, which is quicker, and does for our own
    elementwise rules. `named()` gives more to keep of each call. `options` are a `TypedTracer`'s.
    """
    values = setting_values(opt)
    del values["lr"]  # a schedule changes it, so no guard may rest on it
    tracer = AlgebraTracer(_decider(values), shaped=bool(like.dtype), dtype=like.dtype, **options)
    if derives_from_settings(type(opt)):
        tracer.guards += [tracer.symbol(key) == value for key, value in values.items()]
    ends: list[list[tuple[int, ...]]] = []
    calls: set[int] = set()

    def given(name: str, example: Any) -> Expr:
        return tracer.symbol(name) if shapes is None else tracer.like(name, example)

    def call() -> Found:
        settings = {name: given(key, 1.0) for name, key in opt._floats.items()}
        x, g = (given(name, np.ones(like.shape)) for name in "xg")
        held = ((slot_input(name), (shapes or {}).get(name)) for name in opt._slots)
        slots = [
            given(name, np.ones(shape or ()) if shape or not like.shape else 1.0)
            for name, shape in held
        ]
        twin, f = stand_in(opt, settings, tracer), _Objective(tracer, plain(x), like)
        before = dict(vars(twin))
        step = lone_step if like.dtype else whole_step
        new = step(twin, x, g, slots, given("t", 1), given("clip", 1.0), f)
        for name in (name for name, v in vars(twin).items() if v is not before.get(name, twin)):
            tracer.refuse(f"it keeps state of its own in self.{name}")
        new = tuple(map(tracer.symbolic, new))
        ends.append([np.shape(e.example) if type(e) is Typed else () for e in new])
        calls.add(f.calls)
        return {i: as_number(as_expr(plain(e))) for i, e in enumerate(new)} | named()

    with refusals(tracer):
        found = tracer.every_way(call)
        first, *rest = (np.broadcast_shapes(*column) for column in zip(*ends, strict=True))
        if len(calls) > 1:
            tracer.refuse("the number of times that it calls f varies")
        if shapes is not None and (
            first != like.shape or not (like.dtype or {*rest} <= {(), first})
        ):
            tracer.refuse(_OWN_SHAPE if first == like.shape else "it returns no x of x's shape")
    graph = Graph.of(found[i] for i in range(1 + len(rest)))
    return Trace(found, graph, tracer, dict(zip(opt._slots, rest, strict=True)), calls.pop())


def settled(opt: "Optimizer", like: Operand, named: Callable[[], Found] = dict) -> Trace:
    """The trace of a later step. A slot may start as zeros like x, and then find its shape."""
    shapes = first_shapes(opt, like, first_slots(opt, like.probe() if like.dtype else PROBE))
    for _ in range(4):
        if (traced := trace(opt, like, shapes, named)).shapes == shapes or not like.dtype:
            return traced
        shapes = traced.shapes
    raise Untraceable("a slot changes its shape from step to step")


def traced_look(opt: "Optimizer") -> Program:
    """`looked_up`, on a vector of any size."""
    tracer = AlgebraTracer(_decider(setting_values(opt)))
    twin = stand_in(opt, {n: tracer.like(key, 1.0) for n, key in opt._floats.items()}, tracer)
    x, g = (tracer.like(name, np.ones(ANY_VECTOR.shape)) for name in "xg")
    f = _Objective(tracer, plain(x), ANY_VECTOR)
    graph = Graph.of([plain(looked_up(twin, x, g, f))])
    return Program(graph, (), (), (), Graph.of(tracer.guards), calls=f.calls)


def traced_init(opt: "Optimizer", like: Operand) -> dict[str, Expr]:
    """What `init` gives, from the input x and the settings."""
    tracer = AlgebraTracer(shaped=bool(like.dtype), dtype=like.dtype)
    twin = stand_in(opt, {n: tracer.like(key, 1.0) for n, key in opt._floats.items()}, tracer)
    with refusals(tracer):
        found = first_values(twin, tracer.like("x", np.ones(like.shape)))
        return {name: as_expr(plain(tracer.symbolic(value))) for name, value in found.items()}
