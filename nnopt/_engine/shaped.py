"""A rule as graphs for one tensor of a fixed shape and any size, for an array library to run."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnopt._engine import edits
from nnopt._engine.compiling import for_tensor
from nnopt._engine.state import ITERATE
from nnopt._engine.tracing import Operand, first_slots, safe_copy, traced_init
from nnopt._expression.expr import Expr, Untraceable, apply
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.symbols import expr_of, symbolic

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class ShapedRule(NamedTuple):
    """Plain data, with none of the user's code. `interpreted` runs its graphs.

    `step` takes x, g, t, clip, the float settings and the slots, under their names in a `Program`.
    It gives the new x, and then the new slots. `first` takes x and the settings, and gives the
    first slots. Any result may need to be broadcast to its shape.
    """

    step: Graph
    first: Graph
    shapes: dict[str, tuple[int, ...]]  # of the slots in use, in the order of the results
    reads_shape: bool  # if not, the order of x's axes does not matter


def _first_values(opt: "Optimizer", like: Operand) -> dict[str, Any]:
    try:
        return traced_init(opt, like)
    except Untraceable as reason:
        x = like.probe()
        one, other = (first_slots(safe_copy(opt), k * x, like.is_alone) for k in (1, -2))
        if like.unknown or not all(np.array_equal(one[name], other[name]) for name in one):
            raise Untraceable(f"in its init {reason}") from None
    # The values of x do not matter, so the result is a constant.
    return {name: expr_of(symbolic(like.tracer(opt), value)) for name, value in one.items()}


def _over_all_elements(op: str, *operands: Expr) -> Expr:
    """A graph for any shape may take the sum of a number, which then counts for each element."""
    if op in ("sum", "amax"):
        return apply(op, apply("fill", operands[0], symbol("g")))
    return apply(op, *operands)


def shaped_rule(
    opt: "Optimizer",
    shape: tuple[int, ...],
    dtype: Any,
    *,
    is_alone: bool = True,
    unknown: tuple[str, ...] = (),
    follows_edits: bool = False,
) -> ShapedRule:
    """The step of one tensor, or of a joint rule's vector. It may raise Untraceable.

    The step has rescaling, clipping and weight decay, but not the look of a wrapper such as SAM,
    which covers all the tensors. It holds for any `lr`, and for any values of the `unknown`
    settings. `is_alone` says whether this is the only parameter. With `follows_edits`, a rule with
    a solution goes on from weights that were changed between steps.
    """
    like = Operand(shape, np.dtype(dtype), True, is_alone, unknown)
    program = for_tensor(opt, like)
    if isinstance(program, str):
        raise Untraceable(program)
    starts = _first_values(opt, like)
    if follows_edits and opt._solution:
        program, starts[ITERATE] = edits.following(program, opt._solution), symbol("x")
    step, own = program.graph, program.shapes
    if program.shape is None:
        step = Graph.of(step.call({"size": math.prod(shape)}, _over_all_elements))
        own = (shape,) * len(program.arrays)
    shapes = dict(zip(program.arrays, own, strict=True)) | dict.fromkeys(program.scalars, ())
    first = Graph.of(starts.get(name, 0.0) for name in shapes)
    return ShapedRule(step, first, shapes, program.shape is not None)
