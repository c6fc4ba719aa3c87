"""A traced rule as an Optax transformation: its graph, on JAX's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.errors import InputError, InputTypeError, MissingPackageError, RuleError
from nnopt._engine.compiling import for_any_size, for_shape
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.rules import SOAP
from nnopt._engine.schedules import Schedule, graph_of
from nnopt._engine.tracing import Operand, first_slots, safe_copy, traced_init, traced_look
from nnopt._engine.whole_step import clip_factor, first_values
from nnopt._expression.expr import Untraceable
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.interpreter import interpreted
from nnopt._interop.to_torch import as_rule


class RuleState(NamedTuple):
    """`slots[name]` is laid out like the parameters. A joint rule's is if it is shaped like x."""

    count: Any
    slots: dict[str, Any]


def _refusal(opt: Optimizer, reason: Any, where: str = "") -> RuleError:
    return RuleError(
        f"to_optax needs a rule that can be traced, and {opt.name} can't be{where}: {reason}."
    )


def _factor(opt: Optimizer) -> Graph:
    """The schedule, from the count n."""
    if opt.schedule is None:
        return Graph.of([1.0])
    parts: list[Schedule] = [opt.schedule]
    for part in parts:
        parts += getattr(part, "schedules", ())
        if part.per == "epoch":
            raise InputError("Optax counts no epochs. Give the schedule in steps.")
    try:
        return graph_of(opt.schedule, (0, 1, 7, 1000))
    except Untraceable as reason:
        raise _refusal(opt, f"in its schedule {reason}") from None


class _Transformation:
    def __init__(self, opt: Optimizer, jax: Any) -> None:
        self.opt, self.jax, self.xp = opt, jax, jax.numpy
        self.general = for_any_size(opt)
        if isinstance(self.general, str):
            shapes = [(2,)] if opt._joint else [(2,), (2, 2)]
            small = [for_shape(opt, shape, np.float64) for shape in shapes]
            if opt._looks_first or not any(isinstance(one, Program) for one in small):
                raise _refusal(opt, small[0] if isinstance(small[0], str) else self.general)
        self.factor, self.programs = _factor(opt), {}  # type: ignore[var-annotated]

    def _program(self, x: Any) -> Program:
        """For a leaf, or for the one vector of a joint rule."""
        general, opt = self.general, self.opt
        if isinstance(general, Program) and not (general.for_vectors and x.ndim != 1):
            return general
        if isinstance(opt, SOAP) and x.ndim < 2 and not (self.is_alone or opt.precondition_1d):
            opt = opt.replace(max_precondition_dim=0)  # a trace takes its x to be the only leaf
        if (key := (x.shape, x.dtype, self.is_alone)) not in self.programs:
            self.programs[key] = for_shape(opt, x.shape, x.dtype)
        if not isinstance(found := self.programs[key], Program):
            raise _refusal(opt, found, f" for the shape {x.shape}")
        return found

    def _parts(self, tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
        """What the rule gets one at a time, in float32 at least, and the way back to a tree."""
        xp, (leaves, structure) = self.xp, self.jax.tree.flatten(tree)
        leaves = [
            xp.asarray(leaf, xp.promote_types(xp.result_type(leaf), xp.float32)) for leaf in leaves
        ]
        self.is_alone = len(leaves) == 1
        if not self.opt._joint:
            return leaves, structure.unflatten
        ends = np.cumsum([leaf.size for leaf in leaves])

        def back(parts: list[Any]) -> Any:
            if parts[0].shape != (ends[-1],):
                return parts[0]
            pairs = zip(xp.split(parts[0], ends[:-1]), leaves, strict=True)
            return structure.unflatten([part.reshape(leaf.shape) for part, leaf in pairs])

        return [xp.concatenate([leaf.ravel() for leaf in leaves])], back

    def _run(
        self, graph: Graph, like: Any, inputs: Any, shaped: bool = False, f: Any = None
    ) -> list[Any]:
        def array(value: Any) -> Any:
            return self.xp.asarray(value, bool if type(value) is bool else like.dtype)

        inputs = setting_values(self.opt) | {"size": float(like.size)} | inputs
        found = interpreted(graph, inputs, self.xp, array, None if shaped else like.shape, f)
        return [self.xp.asarray(value, like.dtype) for value in found]

    def _shapes(self, program: Program, x: Any) -> dict[str, tuple[int, ...]]:
        own = program.shapes or [x.shape] * len(program.arrays)
        return dict(zip(program.arrays, own, strict=True)) | dict.fromkeys(program.scalars, ())

    def _first(self, x: Any) -> dict[str, Any]:
        opt, program = self.opt, self._program(x)
        like = Operand((12,) if program.shape is None else x.shape, x.dtype)
        one, other = (first_slots(safe_copy(opt), u * like.probe()) for u in (1, -2))
        if all(np.array_equal(one[name], other[name]) for name in one):  # x's values don't matter
            twin = opt.replace()
            twin._memory.alone = self.is_alone
            first = dict(first_values(twin, np.ones(x.shape, x.dtype)))
        else:
            try:
                traced = traced_init(
                    opt, like if program.shape is not None else Operand(like.shape)
                )
            except Untraceable as reason:
                raise _refusal(opt, f"in its init {reason}") from None
            values = self._run(Graph.of(traced.values()), x, {"x": x}, program.shape is not None)
            first = dict(zip(traced, values, strict=True))
        return {
            name: self.xp.zeros(shape, x.dtype) + self.xp.asarray(first.get(name, 0.0), x.dtype)
            for name, shape in self._shapes(program, x).items()
        }

    def _gathered(self, states: list[dict[str, Any]], back: Any) -> dict[str, Any]:
        """A slot that some leaf has no use for is empty there."""
        names = dict.fromkeys(name for state in states for name in state)
        return {
            name: back([state.get(name, self.xp.zeros(0)) for state in states]) for name in names
        }

    def init(self, params: Any) -> RuleState:
        parts, back = self._parts(params)
        return RuleState(
            self.xp.zeros((), np.int32), self._gathered([*map(self._first, parts)], back)
        )

    def _objective(self, value_fn: Any, params: Any) -> Any:
        """On the one vector."""
        if value_fn is None:
            raise InputTypeError(
                f"{self.opt.name} evaluates the loss itself, so call update(grads, state, params, "
                "value_fn=loss), where loss(params) is this batch's."
            )
        jax, back = self.jax, _Joined(self.jax, params).back

        def f(x: Any) -> Any:
            return value_fn(back(x))

        more = {"grad": jax.grad(f), "hessian": jax.hessian(f)}
        vars(f).update(more, hvp=lambda x, v: jax.jvp(more["grad"], (x,), (v,))[1])
        return f

    def update(
        self, updates: Any, state: RuleState, params: Any = None, *, value_fn: Any = None, **_: Any
    ) -> tuple[Any, RuleState]:
        opt, xp, grads = self.opt, self.xp, updates
        f = self._objective(value_fn, params) if opt._needs_f else None
        if opt._looks_first:
            point, slope = (_Joined(self.jax, tree) for tree in (params, grads))
            inputs = {"x": point.vector, "g": slope.vector}
            grads = slope.back(*self._run(traced_look(opt).graph, slope.vector, inputs, f=f))
        slots = {name: self._parts(tree)[0] for name, tree in state.slots.items()}
        gs, back = self._parts(grads)
        xs = [None] * len(gs) if params is None else self._parts(params)[0]
        size = (
            xp.sqrt(sum(xp.sum(g * g) for g in gs)) * abs(opt.rescale_grad)
            if opt.clip_norm
            else 1.0
        )
        moves, states = [], []
        for i, (x, g) in enumerate(zip(xs, gs, strict=True)):
            program, n = self._program(g), state.count.astype(g.dtype)
            graph, shapes = _with_move(program.graph), self._shapes(program, g)
            if x is None and "x" in graph.inputs:
                raise InputTypeError(f"{opt.name} reads x, so call update(grads, state, params).")
            inputs = {slot_input(name): slots[name][i].reshape(shapes[name]) for name in shapes}
            inputs |= {"x": x, "g": g, "t": n + 1}
            if opt.schedule:
                inputs["lr"] = opt.lr * self._run(self.factor, n, {"n": n})[0]
            if opt.clip_norm:
                inputs["clip"] = clip_factor(opt.clip_norm, 1, size, xp).astype(g.dtype)
            move, *new = self._run(graph, g, inputs, program.shape is not None, f)
            moves.append(xp.broadcast_to(move, g.shape))
            states.append(
                {k: xp.broadcast_to(v, shapes[k]) for k, v in zip(shapes, new, strict=True)}
            )
        return back(moves), RuleState(state.count + 1, self._gathered(states, back))


class _Joined:
    """A tree as one vector."""

    def __init__(self, jax: Any, tree: Any) -> None:
        from jax.flatten_util import ravel_pytree

        if tree is None:
            raise InputTypeError(
                "A rule that evaluates the loss needs update(grads, state, params)."
            )
        self.vector, back = ravel_pytree(tree)
        self.back: Callable[..., Any] = lambda vector: back(vector.astype(self.vector.dtype))


def _with_move(graph: Graph) -> Graph:
    """With the change in x as its first output. Where the rule subtracts it, no digit is lost."""
    new, *slots = graph.call()
    is_plain = new.op in ("add", "sub") and (new.args[0].op, new.args[0].payload) == ("in", "x")
    move = (new.args[1] if new.op == "add" else -new.args[1]) if is_plain else new - symbol("x")
    return Graph.of([move, *slots])


def to_optax(optimizer: Optimizer) -> Any:
    """An `optax.GradientTransformation` with the rule and the settings of `optimizer`.

    It works under `jit` and `vmap`, and in `optax.chain`. A rule that takes `f` needs
    `update(grads, state, params, value_fn=loss)`. The slots are in `state.slots`, by name. A rule
    that can't be traced is refused, with the reason.
    """
    try:
        import jax
        import optax
    except ImportError as error:
        raise MissingPackageError("to_optax needs Optax. Run pip install optax.") from error
    made = _Transformation(as_rule(optimizer, "to_optax"), jax)
    return optax.GradientTransformationExtraArgs(made.init, made.update)
