"""An optimizer's program, or the reason why a graph of its rule would be wrong."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import Program, kernel_program, setting_values, slot_input, small_program
from nnopt._engine.state import Derived
from nnopt._engine.tracing import (
    ANY_VECTOR,
    PROBE,
    Operand,
    Trace,
    first_shapes,
    first_slots,
    own_attributes,
    settled,
    stand_in,
    surroundings_of,
    trace,
    usual_operand,
)
from nnopt._engine.trials import agrees, agrees_on_arrays, real_step
from nnopt._expression.algebra import Found, has_algebra
from nnopt._expression.graph import Graph
from nnopt._expression.observing import DIFFERS, check_branches, on_trial, without_effects
from nnopt._expression.surroundings import Surroundings
from nnopt._expression.symbols import Untraceable

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_FIXED = ("int", "bool", "choice")  # the kinds of setting that are no arguments of a kernel
_BUILT_IN: dict[tuple[Any, ...], list[Program | str]] = {}
_LOSSES = ("loss", "closure", "objective", "cost", "fx", "f_x", "fval", "f_val")


def is_ours(opt: "Optimizer") -> bool:
    """Whether its rule is built in, and so needs no checks."""
    return is_built_in(type(opt)) and "update" not in vars(opt)


def _warn_of_empty_slot(opt: "Optimizer", name: str) -> None:
    warnings.warn(
        f"In {opt.name}.update, {name} is a state slot that starts at zero, like every name "
        "between g and t. It is not the loss: for that, write update(self, x, g, t, *, f) and "
        "call f(x).",
        stacklevel=1,
    )


def _warn_of_slips(opt: "Optimizer", graph: Graph, starts: Mapping[str, Any]) -> None:
    reads = {name: graph.select([i]).inputs for i, name in enumerate(opt._slots, 1)}
    for name, output in zip(opt._slots, graph.outputs[1:], strict=True):
        stays_zero = name not in starts and graph.nodes[output] == ("in", slot_input(name))
        if stays_zero and name not in _LOSSES and slot_input(name) in graph.select([0]).inputs:
            _warn_of_empty_slot(opt, name)
    # Two slots that are each made from the other, and not from themselves.
    for a, b in itertools.combinations(opt._slots, 2):
        pair = {slot_input(a), slot_input(b)}
        if pair & {*reads[a]} == {slot_input(b)} and pair & {*reads[b]} == {slot_input(a)}:
            warnings.warn(
                f"{opt.name}.update seems to return {a} and {b} in each other's place. "
                f"The order must be ({', '.join(['x', *opt._slots])}).",
                stacklevel=1,
            )


def _sorted(opt: "Optimizer", like: Operand, traced: Trace) -> Program:
    guards = Graph.of(traced.tracer.guards)
    if like.dtype:
        shapes = tuple(traced.shapes.items())
        return small_program(traced.graph, shapes, guards, like.shape, opt._solution, traced.calls)
    starts = first_slots(opt)
    maybe = frozenset(name for name in opt._slots if np.ndim(starts.get(name, 0)) == 0)
    return kernel_program(
        traced.graph, opt._slots, maybe, guards, like != usual_operand(opt), traced.calls
    )


def trusted_trace(opt: "Optimizer", like: Operand, named: Callable[[], Found] = dict) -> Trace:
    """Of a rule that is ours, or has passed its checks."""
    if is_ours(opt) and not like.dtype:
        with contextlib.suppress(Untraceable):
            return trace(opt, like, None, named)
    return settled(opt, like, named)


def _trusted(opt: "Optimizer", like: Operand) -> Program | str:
    try:
        return _sorted(opt, like, trusted_trace(opt, like))
    except Untraceable as refusal:
        return str(refusal)


def _built_in(opt: "Optimizer", like: Operand) -> Program | str:
    cls = type(opt)
    fixed = (getattr(opt, f.name) for f in opt._fields.values() if f.kind in _FIXED)
    known = _BUILT_IN.setdefault((cls, cls.update, like, *fixed), [])
    settings = setting_values(opt)
    for program in known:
        if isinstance(program, str) or program.fits(settings):
            return program
    known.append(program := _trusted(opt, like))
    return program


def _agrees(opt: "Optimizer", like: Operand, traced: Trace) -> bool:
    if like.dtype or has_algebra(traced.graph) or "size" in traced.graph.inputs:
        return agrees_on_arrays(opt, like, traced)
    return agrees(opt, traced.graph, first_slots(opt), opt._slots)


def _checked(opt: "Optimizer", like: Operand, surroundings: Surroundings) -> Program:
    for name, value in own_attributes(opt).items():
        if not (isinstance(value, float | int | str | tuple | None) or callable(value)):
            raise Untraceable(f"self.{name} may change between steps")
    twin = stand_in(opt, {})  # first, since this settles `decay`, by trials of its own
    with on_trial(surroundings):
        x = like.probe() if like.dtype else PROBE
        starts = first_slots(opt, x)
        shapes = first_shapes(opt, like, starts)
        first = later = without_effects(lambda: trace(opt, like, shapes), surroundings)
        check_branches(
            first.tracer,
            lambda n: trace(opt, like, shapes, provoke=n),
            lambda: real_step(twin, starts, 1, x),
            surroundings,
        )
        seen: list[Any] = []
        while not like.dtype and later.shapes not in seen:  # a float may turn into an array
            seen.append(later.shapes)
            later = trace(opt, like, later.shapes, foreign=True)
            if later.graph != first.graph:
                raise Untraceable(DIFFERS)
        if like.dtype:
            first = without_effects(lambda: settled(opt, like), surroundings)
        if not _agrees(opt, like, first):
            raise Untraceable(DIFFERS)
    if not like.dtype:
        _warn_of_slips(opt, first.graph, starts)
    return _sorted(opt, like, first)


def holds_for(opt: "Optimizer", program: Program, dtype: Any) -> bool:
    """Whether a program that was made under other settings gives the results of `opt`'s rule."""
    if not program.is_elementwise:
        like = ANY_VECTOR if program.for_vectors else usual_operand(opt)
        like = like if program.shape is None else Operand(program.shape, np.dtype(dtype))
        own = _program(opt, like, surroundings_of(opt))
        return isinstance(own, Program) and own.graph == program.graph
    try:
        with on_trial(surroundings_of(opt)):
            return agrees(opt, program.graph, first_slots(opt), program.arrays + program.scalars)
    except Untraceable:
        return False


def _program(opt: "Optimizer", like: Operand, surroundings: Surroundings | None) -> Program | str:
    """Only the built-in rules are remembered: a user's may read a global that has since changed."""
    if not opt.fuse:
        return "its class sets fuse = False"
    try:
        return _checked(opt, like, surroundings) if surroundings else _built_in(opt, like)
    except Untraceable as refusal:
        return str(refusal)


def elementwise_program(opt: "Optimizer") -> Program | None:
    """If it is the whole step, for parameters of any layout."""
    program = opt._program()
    is_plain = not (opt._solution or opt._looks_first)
    return program if isinstance(program, Program) and program.is_elementwise and is_plain else None


def for_shape(opt: "Optimizer", shape: tuple[int, ...], dtype: Any) -> Program | str:
    """The whole step of a small x that is all the parameters, or why it can't be traced."""
    if program := elementwise_program(opt):
        return program
    like = Operand((math.prod(shape),) if opt._joint else shape, np.dtype(dtype))
    return _program(opt, like, None if is_ours(opt) else surroundings_of(opt))


def with_f(opt: "Optimizer") -> Program | str:
    """For a vector of any size, where the caller of the kernels can also evaluate f."""
    return _program(opt, ANY_VECTOR, None if is_ours(opt) else surroundings_of(opt))


def _compile(opt: "Optimizer", derived: Derived) -> Program | str:
    derived.inputs, derived.surroundings = setting_values(opt), None
    for name in (name for name in opt._slots if name in _LOSSES and not opt._takes_f):
        _warn_of_empty_slot(opt, name)
    if opt._takes_f and opt.fuse:
        return "it calls f"
    surroundings = None if is_ours(opt) or not opt.fuse else surroundings_of(opt)
    program = _program(opt, usual_operand(opt), surroundings)
    if surroundings and not opt._joint and isinstance(program, str) and "shape" in program:
        other = _program(opt, ANY_VECTOR, surroundings)  # on a vector, g @ g is a sum
        program = other if isinstance(other, Program) and other.passes else program
    derived.surroundings = surroundings if isinstance(program, Program) else None
    return program


def current_program(opt: "Optimizer", derived: Derived) -> Program | str:
    """The program for its settings, and for the values that its rule reads, as they are now."""
    old: Program | str | None = derived.program
    name = derived.surroundings.changed() if derived.surroundings else ""
    if old is not None and not name:
        return old
    derived.program = derived.decays = None
    new = _compile(opt, derived)
    if (
        isinstance(old, Program)
        and isinstance(new, Program)
        and opt.steps
        and old.graph != new.graph
    ):
        # A new kernel for each new value would take far longer.
        new, derived.surroundings = f"{name} changes between steps", None
    derived.program = new
    return new


def change_settings(opt: "Optimizer", changes: Mapping[str, Any]) -> None:
    """As assigning them would, but a program that still holds is not traced and checked again."""
    derived, checked = opt._memory.derived, {n: opt._fields[n].check(v) for n, v in changes.items()}
    is_kept = isinstance(derived.program, Program) and checked.keys() <= opt._floats.keys()
    if is_kept:
        inputs = derived.inputs | {opt._floats[name]: value for name, value in checked.items()}
        is_kept = checked.keys() == {"lr"} or derived.program.fits(inputs)
    if is_kept:
        vars(opt).update(checked, _given=opt._given | checked)
        derived.inputs = inputs
        return
    for name in (name for name, value in checked.items() if value != getattr(opt, name)):
        setattr(opt, name, checked[name])
