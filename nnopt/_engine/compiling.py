"""An optimizer's program, or the reason why its rule runs as plain Python."""

import itertools
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._engine.edits import copies_in
from nnopt._engine.program import Program, kernel_program, setting_values, slot_input, small_program
from nnopt._engine.state import Derived
from nnopt._engine.tracing import (
    ANY_VECTOR,
    Operand,
    Trace,
    checked_trace,
    first_slots,
    is_ours,
    safe_copy,
    trace,
    usual_operand,
)
from nnopt._expression.expr import Untraceable
from nnopt._expression.graph import Graph
from nnopt._expression.outside import Outside

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_FIXED = ("int", "bool", "choice")  # the kinds of setting that are no arguments of a kernel
_BUILT_IN: dict[tuple[Any, ...], list[Program | str]] = {}
_LOSSES = ("loss", "closure", "objective", "cost", "fx", "f_x", "fval", "f_val")


def _warn_of_empty_slot(opt: "Optimizer", name: str) -> None:
    advice = "It is not the loss: for that,"
    if name not in _LOSSES:
        advice = "It stays zero, so return its new value. If you need the loss,"
    warnings.warn(
        f"In {opt.name}.update, {name} is a state slot that starts at zero, like every name "
        f"between g and t. {advice} write update(self, x, g, t, *, f) and call f(x).",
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
    graph, guards, calls = traced.graph, traced.guards, traced.calls
    starts = first_slots(opt, like.probe(), like.is_alone)
    copies = copies_in(starts, like.probe()) if opt._solution else ()
    if like.dtype:
        shapes, drawn = tuple(traced.shapes.items()), "" if like.is_tensor else opt._solution
        return small_program(graph, shapes, guards, like.shape, drawn, calls, copies)
    if not is_ours(opt):
        _warn_of_slips(opt, graph, starts)
    maybe = frozenset(name for name in opt._slots if np.ndim(starts.get(name, 0)) == 0)
    for_vectors = like.shape != usual_operand(opt).shape
    return kernel_program(graph, opt._slots, maybe, guards, for_vectors, calls, copies)


def _built_in(opt: "Optimizer", like: Operand) -> Program | str:
    """Only these are remembered: a user's rule may read a global that has since changed."""
    cls = type(opt)
    fixed = (getattr(opt, f.name) for f in opt._fields.values() if f.kind in _FIXED)
    known = _BUILT_IN.setdefault((cls, cls.update, like, *fixed), [])
    settings = setting_values(opt)
    for program in known:
        if isinstance(program, str) or program.fits(settings):
            return program
    try:
        known.append(_sorted(opt, like, trace(opt, like)))
    except Untraceable as refusal:
        known.append(str(refusal))
    return known[-1]


def traced_program(
    opt: "Optimizer", like: Operand, outside: Outside | None = None
) -> Program | str:
    """Whatever `fuse` says. Unless `outside` forbids it, the rule may read arrays."""
    if is_ours(opt):
        return _built_in(opt, like)
    try:
        copy = safe_copy(opt, outside)
        return _sorted(copy, like, checked_trace(copy, like))
    except Untraceable as refusal:
        return str(refusal)


def _program(opt: "Optimizer", like: Operand, outside: Outside | None = None) -> Program | str:
    if opt._has_parts:
        return "each part has a rule of its own"
    if opt.fuse is False:
        return "its class sets fuse = False"
    return traced_program(opt, like, outside)


def _any_size(opt: "Optimizer", outside: Outside) -> Program | str:
    if opt._takes_f and opt.fuse is not False:
        return "it calls f"
    program = _program(opt, usual_operand(opt), outside)
    if isinstance(program, str) and not (opt._joint or is_ours(opt)):
        on_vectors = _program(opt, ANY_VECTOR, outside)  # there, g @ g is a sum
        if isinstance(on_vectors, Program) and on_vectors.passes:
            return on_vectors
    return program


def current_program(opt: "Optimizer", derived: Derived) -> Program | str:
    """For `step`: with the settings, and the numbers that its rule reads, as they are now."""
    old = derived.program
    name = derived.outside.changed() if derived.outside else ""
    if old is not None and not name:
        return old
    derived.program = derived.decay = derived.outside = None
    derived.inputs = setting_values(opt)
    for slot in opt._slots:
        if slot in _LOSSES and not opt._takes_f:
            _warn_of_empty_slot(opt, slot)
    outside = Outside(with_data=False)
    new = _any_size(opt, outside)
    if isinstance(new, Program) and not is_ours(opt):
        if isinstance(old, Program) and opt.steps and old.graph != new.graph:
            new = f"{name} changes between steps"  # a kernel for each value would take far longer
        else:
            derived.outside = outside
    derived.program = new
    return new


def is_known(opt: "Optimizer") -> bool:
    """Whether each of its rules is built in or traced, and so has no effects."""
    return all(is_ours(one) or isinstance(one._program(), Program) for one in opt._members())


def for_any_size(opt: "Optimizer") -> Program | str:
    """For one run or sweep, whose caller can also evaluate f."""
    if opt._takes_f:
        return _program(opt, ANY_VECTOR)
    program = opt._program()
    return program if isinstance(program, Program) else _any_size(opt, Outside(with_data=True))


def for_shape(opt: "Optimizer", shape: tuple[int, ...], dtype: Any) -> Program | str:
    """The whole step of a small x that is all the parameters, for one run or sweep."""
    if not (opt._solution or opt._needs_f):
        program = for_any_size(opt)
        if isinstance(program, Program) and program.is_elementwise:
            return program
    return _program(opt, Operand((math.prod(shape),) if opt._joint else shape, np.dtype(dtype)))


def for_tensor(opt: "Optimizer", like: Operand) -> Program | str:
    """The step of one tensor of any size, with no kernel, for as long as what it reads is fixed."""
    general = _program(opt, usual_operand(opt)._replace(unknown=like.unknown))
    return general if isinstance(general, Program) else _program(opt, like)


def change_settings(opt: "Optimizer", changes: Mapping[str, Any]) -> None:
    """As assigning them would, but a program that still holds is not traced and checked again."""
    derived, checked = opt._memory.derived, {n: opt._fields[n].check(v) for n, v in changes.items()}
    if isinstance(derived.program, Program) and checked.keys() <= opt._floats.keys():
        inputs = {**derived.inputs, **{opt._floats[name]: value for name, value in checked.items()}}
        if checked.keys() == {"lr"} or derived.program.fits(inputs):
            vars(opt).update(checked, _given=opt._given | checked)
            derived.inputs = inputs
            return
    for name, value in checked.items():
        if value != getattr(opt, name):
            setattr(opt, name, value)
