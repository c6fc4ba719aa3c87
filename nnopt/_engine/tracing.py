"""Trace an optimizer's step into a graph, and check that graph against the rule."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.constructors import init_may_use_settings
from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.values import Step, Value
from nnopt._engine.whole_step import first_values, single_array_step, whole_step, wrapper_gradient
from nnopt._expression.branches import TraceValues
from nnopt._expression.expr import Expr, Untraceable, as_number
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.interpreter import interpret
from nnopt._expression.safe_copies import SafeCopier
from nnopt._expression.symbols import Symbol, as_symbol, expr_of, ones
from nnopt._expression.tracer import DIFFERS_REASON, Tracer, check_agreement

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_OWN_SHAPE = "a state variable has a different shape than x"
# The values on which a graph is checked. A graph with sums gets the moderate ones, because a sum
# would round away the small values of the wide range.
_MODERATE = np.array([0.7, -1.3, 0.2, 0.0, 1.0, -0.4, -2.0, 1.9, -0.1, 3.0, -0.8, 0.5])
_WIDE_X = np.array([0.7, -1.3, 0.02, 0.0, 1.0, 0.0, -2.0, 1e3, -1e-5, 30.0, -4e7, 1e-12])
_WIDE_G = np.array([0.01, -0.65, 0.35, 0.0, 1.0, -3.0, 0.0, -1e-9, 1e4, 0.2, 5e8, -100.0])
# The steps to check, with the size of their gradients. 25,200 is a multiple of most usual periods.
_CHECKED_STEPS = {1: 1.0, 2: -0.6, 3: 40.0, 4: 0.0, 25_200: 1e-3, 25_201: 1.0}


def has_built_in_rule(opt: "Optimizer") -> bool:
    """Return whether the rule of `opt` is built in, and so needs no checks."""
    if opt._has_parts:
        return all(map(has_built_in_rule, opt._members()))
    return is_built_in(type(opt)) and "update" not in vars(opt)


def custom_attributes(opt: "Optimizer") -> dict[str, Any]:
    """Return the attributes that a user's class keeps on the instance, except hyperparameters."""
    if opt._has_parts:  # each part keeps its own
        return {}
    engine = (*opt._fields, "_given", "_memory", "_init_arguments", "_base")
    return {name: value for name, value in vars(opt).items() if name not in engine}


class NoState:
    """Replaces an optimizer's `OptimizerState` during a trace, which must not read it."""

    alone = True

    def __init__(self, tracer: Tracer) -> None:
        self.refuse = tracer.refuse

    def __getattr__(self, _: str) -> NoReturn:
        self.refuse("it reads self.steps, self.epochs or self.state")


def _stateless_copy(
    cls: "type[Optimizer]", values: Mapping[str, Any], tracer: Tracer | None = None
) -> "Optimizer":
    copy: Optimizer = object.__new__(cls)
    vars(copy).update(values, schedule=None, _memory=NoState(tracer or Tracer()))
    return copy


def copy_for_rule(
    opt: "Optimizer", settings: Mapping[str, Any], tracer: Tracer | None = None
) -> "Optimizer":
    """Return a copy of `opt` with `settings` applied, for calling its rule.

    The trace fails if the rule reads the step count or the state, or assigns an attribute.
    """
    return _stateless_copy(
        type(opt), {**opt.settings, **custom_attributes(opt), **settings}, tracer
    )


def safe_copy(opt: "Optimizer", outside: SafeCopier | None = None, decay: str = "") -> "Optimizer":
    """Return a copy of `opt` whose methods have no side effects, or raise Untraceable.

    By default the copy may read arrays, so its graph is valid for only one run or sweep.
    """
    if has_built_in_rule(opt):
        return opt
    values = {name: vars(opt).get(name, field.default) for name, field in opt._fields.items()}
    values |= custom_attributes(opt) | {"schedule": None, "decay": decay or opt.decay}
    if opt.fuse:  # the author promises that the rule is safe
        return _stateless_copy(type(opt), values)
    reader = outside or SafeCopier(with_data=True)

    def is_trusted(cls: type) -> bool:
        return cls.__module__ == "nnopt._engine.optimizer" or (
            hasattr(cls, "_inside") and is_built_in(cls)
        )

    def engine_attributes(cls: Any) -> dict[str, Any]:
        kept = {name: vars(cls)[name] for name in vars(cls).keys() & _ENGINE_ATTRIBUTES}
        if kept.get("_inside"):
            kept["_inside"] = reader.safe_class(cls._inside, is_trusted, engine_attributes)
        return kept | {"_is_copy": True, "decay": None, "weight_decay": None}

    cls = reader.safe_class(type(opt), is_trusted, engine_attributes)
    return _stateless_copy(
        cls, {name: reader.safe(f"self.{name}", v) for name, v in values.items()}
    )


# The class attributes that the engine sets, which a safe copy takes over unchecked.
_ENGINE_ATTRIBUTES = {
    "__init__",
    "_fields",
    "_floats",
    "_slots",
    "_inside",
    "_wrapper",
    "_own",
    "_joint",
    "_takes_f",
    "_takes_rng",
    "_needs_f",
    "_replaces_gradient",
    "_solution",
    "_own_slots",
    "_default_base",
    "_defaults",
    "_user_defaults",
}


class Operand(NamedTuple):
    """The kind of x to trace for. Without a `dtype`, the graph must be valid for any shape."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None = None
    is_tensor: bool = False  # True for a model's tensor of any size, False for a surface's point
    is_alone: bool = True  # whether it is the only parameter
    unknown: tuple[str, ...] = ()  # float hyperparameters that, like lr, may take any value

    def tracer(self, opt: "Optimizer") -> Tracer:
        """Return a tracer that knows the hyperparameters on which the rule may branch.

        `lr` is not among them, because a schedule changes it.
        """
        names = [name for name in opt._floats if name not in ("lr", *self.unknown)]
        known = {opt._floats[name]: getattr(opt, name) for name in names}
        return Tracer(self.dtype, known, any_size=self.is_tensor)

    @property
    def step(self) -> Callable[..., Step]:
        """The function to trace."""
        return single_array_step if self.dtype and not self.is_tensor else whole_step

    def probe(self) -> Array:
        """Return an example of x, with moderate values."""
        return np.resize(_MODERATE, self.shape)


ANY_ARRAY, ANY_VECTOR = Operand((3, 4)), Operand((12,))
Shapes = dict[str, tuple[int, ...]]


def usual_operand(opt: "Optimizer") -> Operand:
    """Return the operand with which a rule is traced for a kernel."""
    return ANY_VECTOR if opt._joint else ANY_ARRAY


def initial_slots(opt: "Optimizer", x: Array, is_alone: bool = True) -> dict[str, Value]:
    """Return the result of `init`. `opt` must come from `safe_copy`."""
    copy = copy_for_rule(opt, {})
    copy._memory.alone = is_alone
    with Tracer().running():
        return dict(first_values(copy, x.copy()))


class _SymbolicLoss:
    """The `f` that a rule receives in a trace. It counts calls like `RuleObjective`."""

    def __init__(self, x: Symbol) -> None:
        self.tracer, self.x, self.shape = x.tracer, x.expr, np.shape(x.example)
        self.calls = 0

    def _call(self, op: str, example: Value, calls: int, *args: Any) -> Symbol:
        if any(np.shape(getattr(arg, "example", arg)) != self.shape for arg in args):
            self.tracer.refuse("it calls f on a different shape than that of x")
        self.calls += calls
        return Symbol.node(self.tracer, op, args, example)

    def __call__(self, x: Value) -> Symbol:
        return self._call("loss", 1.0, getattr(x, "expr", None) is not self.x, x)

    def grad(self, x: Value) -> Symbol:
        return self._call("grad", np.ones(self.shape), 1, x)

    def hvp(self, x: Value, v: Value) -> Symbol:
        return self._call("hvp", np.ones(self.shape), 1, x, v)

    def hessian(self, x: Value) -> Symbol:
        size = math.prod(self.shape)
        return self._call("hessian", ones((size, size)), size, x)


class Trace(NamedTuple):
    """The symbolic results of one call of the rule."""

    found: TraceValues
    graph: Graph
    guards: Graph
    shapes: Shapes  # the shapes of the state variables in the next call
    calls: int  # the number of calls of f


def _on_symbols(opt: "Optimizer", tracer: Tracer) -> "Optimizer":
    settings = {name: Symbol.input(tracer, key, 1.0) for name, key in opt._floats.items()}
    return copy_for_rule(opt, settings, tracer)


def _trace_step(
    opt: "Optimizer", like: Operand, shapes: Shapes, named: Callable[[], TraceValues]
) -> Trace:
    """Call the rule on symbols, once for each path through its branches."""
    tracer = like.tracer(opt)
    if init_may_use_settings(type(opt)):
        if fixed := [name for name in like.unknown if name != "lr"]:
            tracer.refuse(f"its constructor may use {fixed[0]}, which must then be a plain number")
        tracer.guards += [symbol(key) == value for key, value in tracer.known.items()]
    result_shapes: list[list[tuple[int, ...]]] = []
    calls: set[int] = set()

    def call() -> TraceValues:
        # Keep this line first: checkpoints identify a rule by the order of the nodes in its graph.
        rule = _on_symbols(opt, tracer)
        x, g = (Symbol.input(tracer, name, ones(like.shape)) for name in "xg")
        slots = [
            Symbol.input(tracer, slot_input(name), ones(shape) if shape or not like.shape else 1.0)
            for name, shape in shapes.items()
        ]
        t, clip = Symbol.input(tracer, "t", 1), Symbol.input(tracer, "clip", 1.0)
        f = _SymbolicLoss(x)
        new = [as_symbol(tracer, e) for e in like.step(rule, x, g, slots, t, clip, f)]
        result_shapes.append([np.shape(e.example) if type(e) is Symbol else () for e in new])
        calls.add(f.calls)
        return {i: as_number(expr_of(e)) for i, e in enumerate(new)} | named()

    with tracer.running():
        found = tracer.every_path(call)
        x_shape, *slot_shapes = (
            np.broadcast_shapes(*column) for column in zip(*result_shapes, strict=True)
        )
        if len(calls) > 1:
            tracer.refuse("the number of times that it calls f varies")
        if x_shape != like.shape:
            tracer.refuse("it returns an x of a different shape")
        if not (like.dtype or {*slot_shapes} <= {(), x_shape}):
            tracer.refuse(_OWN_SHAPE)
    graph = Graph.of(found[i] for i in range(1 + len(slot_shapes)))
    guards = Graph.of(tracer.guards)
    return Trace(found, graph, guards, dict(zip(opt._slots, slot_shapes, strict=True)), calls.pop())


def trace(opt: "Optimizer", like: Operand, named: Callable[[], TraceValues] = dict) -> Trace:
    """Trace the step of a `safe_copy`. `named()` returns extra values to keep from each call.

    A state variable may start as zeros like x, or as a number, and reach its final shape in the
    first steps.
    """
    if opt._takes_rng:
        raise Untraceable("it draws random numbers")
    starts = initial_slots(opt, like.probe(), like.is_alone)
    shapes = {name: np.shape(starts[name]) if name in starts else like.shape for name in opt._slots}
    if not (like.dtype or {*shapes.values()} <= {(), like.shape}):
        raise Untraceable(_OWN_SHAPE)
    graphs = set()
    for _ in range(4):
        traced = _trace_step(opt, like, shapes, named)
        graphs.add(traced.graph)
        if len(graphs) > 1 and not like.dtype:  # one kernel must serve for all the steps
            raise Untraceable(DIFFERS_REASON)
        if traced.shapes == shapes:
            return traced
        shapes = traced.shapes
    raise Untraceable("a state variable changes its shape from step to step")


class _TestLoss:
    """A simple `f` with which a trace is checked."""

    def __call__(self, x: Array) -> float:
        return float(np.sum(x**4) / 4 + np.sum(x) ** 2 / 2)

    def grad(self, x: Array) -> Value:
        return x**3 + np.sum(x)

    def hessian(self, x: Array) -> Value:
        return np.diag(3 * np.ravel(x) ** 2) + 1

    def hvp(self, x: Array, v: Array) -> Value:
        return self.hessian(x) @ v


def checked_trace(opt: "Optimizer", like: Operand) -> Trace:
    """Trace the step, and check it against a second trace and some steps on real numbers."""
    traced = trace(opt, like)
    if _trace_step(opt, like, traced.shapes, dict).graph != traced.graph:
        raise Untraceable(DIFFERS_REASON)
    is_wide = traced.graph.is_elementwise
    x = np.resize(_WIDE_X, like.shape) if is_wide else like.probe()
    slots = {name: np.zeros(like.shape) for name in opt._slots} | initial_slots(
        opt, x, like.is_alone
    )
    step, compared = like.step, 0
    for t, size in _CHECKED_STEPS.items():
        copy = copy_for_rule(opt, {"lr": opt.lr if t < 3 else 0.3})  # a schedule may change lr
        g = np.roll(_WIDE_G, t) if is_wide else size * np.cos(t + 1.7 * np.arange(x.size))
        g = np.resize(g, like.shape)
        inputs = {"x": x, "g": g, "t": float(t), "clip": 0.5, "size": float(x.size)}
        for name, value in slots.items():
            shape = traced.shapes[name] if like.dtype else np.shape(value)
            inputs[slot_input(name)] = np.resize(value, shape).astype(float)[()]
        with Tracer().running():
            over = None if like.dtype else like.shape
            from_graph = interpret(
                traced.graph, setting_values(copy) | inputs, np, np.asarray, over, _TestLoss()
            )
        copies = [np.array(value) if np.ndim(value) else float(value) for value in slots.values()]
        arguments = copy, np.array(x), g.copy(), copies, t, 0.5, _TestLoss()
        if new := check_agreement(from_graph, functools.partial(step, *arguments), is_wide):
            slots, compared = dict(zip(opt._slots, new[1:], strict=True)), compared + 1
            x = new[0] if (abs(new[0]) < 1e3).all() else x
    if compared < 2:
        raise Untraceable("on real numbers it raises an arithmetic error")
    return traced


def trace_wrapper_gradient(opt: "Optimizer", unknown: tuple[str, ...] = ()) -> Program:
    """Trace `wrapper_gradient` for a vector of any size."""
    opt = safe_copy(opt)
    tracer = ANY_VECTOR._replace(unknown=unknown).tracer(opt)
    x, g = (Symbol.input(tracer, name, np.ones(ANY_VECTOR.shape)) for name in "xg")
    f = _SymbolicLoss(x)
    graph = Graph.of([expr_of(wrapper_gradient(_on_symbols(opt, tracer), x, g, f))])
    return Program(graph, (), (), (), Graph.of(tracer.guards), calls=f.calls)


def traced_init(opt: "Optimizer", like: Operand, decay: str = "") -> dict[str, Expr]:
    """Trace `init` as a function of the input x and the hyperparameters."""
    tracer = like.tracer(opt) if like.is_tensor else Tracer(like.dtype)
    with tracer.running():
        x = Symbol.input(tracer, "x", ones(like.shape))
        rule = _on_symbols(safe_copy(opt, decay=decay), tracer)
        rule._memory.alone = like.is_alone
        starts = first_values(rule, x)
        return {name: expr_of(as_symbol(tracer, value)) for name, value in starts.items()}
