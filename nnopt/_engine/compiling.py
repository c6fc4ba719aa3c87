"""An optimizer's program, or the reason why a graph of its rule would be wrong."""

import itertools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import Program, setting_values, slot_input, sorted_program
from nnopt._engine.state import Derived
from nnopt._engine.tracing import (
    Trace,
    first_slots,
    own_attributes,
    scalars_among,
    stand_in,
    surroundings_of,
    trace,
)
from nnopt._engine.trials import agrees, real_step
from nnopt._expression.graph import Graph
from nnopt._expression.observing import DIFFERS, check_branches, on_trial, without_effects
from nnopt._expression.surroundings import Surroundings
from nnopt._expression.symbols import Untraceable

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_FIXED = ("int", "bool", "choice")  # the kinds of setting that are no arguments of a kernel
_BUILT_IN: dict[tuple[Any, ...], list[Program]] = {}
_LOSSES = ("loss", "closure", "objective", "cost", "fx", "f_x", "fval", "f_val")


def is_ours(opt: "Optimizer") -> bool:
    """Whether its rule is built in, and so needs no checks."""
    return is_built_in(type(opt)) and "update" not in vars(opt)


def _warn_of_empty_slot(opt: "Optimizer", name: str) -> None:
    warnings.warn(
        f"In {opt.name}.update, {name} is a state slot that starts at zero, like every name "
        "between g and t. It is not the loss: for that a rule would need the objective f, and it "
        "gets only x and g.",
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


def _sorted(opt: "Optimizer", traced: Trace, starts: Mapping[str, Any]) -> Program:
    maybe = frozenset(name for name in opt._slots if np.ndim(starts.get(name, 0)) == 0)
    return sorted_program(traced.graph, opt._slots, maybe, Graph.of(traced.tracer.guards))


def _built_in(opt: "Optimizer") -> Program:
    cls = type(opt)
    fixed = (getattr(opt, f.name) for f in opt._fields.values() if f.kind in _FIXED)
    known = _BUILT_IN.setdefault((cls, cls.update, *fixed), [])
    settings = setting_values(opt)
    for program in known:
        if program.fits(settings):
            return program
    known.append(program := _sorted(opt, trace(opt), first_slots(opt)))
    return program


def _checked(opt: "Optimizer", surroundings: Surroundings) -> Program:
    for name, value in own_attributes(opt).items():
        if not (isinstance(value, float | int | str | tuple | None) or callable(value)):
            raise Untraceable(f"self.{name} may change between steps")
    twin = stand_in(opt, {})  # first, since this settles `decay`, by trials of its own
    with on_trial(surroundings):
        starts = first_slots(opt)
        scalars = scalars_among(starts)
        first = later = without_effects(lambda: trace(opt, scalars), surroundings)
        check_branches(
            first.tracer,
            lambda n: trace(opt, scalars, provoke=n),
            lambda: real_step(twin, starts),
            surroundings,
        )
        seen = set()
        while later.scalars not in seen:  # a slot may start as a float and turn into an array
            seen.add(later.scalars)
            later = trace(opt, later.scalars, foreign=True)
            if later.graph != first.graph:
                raise Untraceable(DIFFERS)
        if not agrees(opt, first.graph, starts, opt._slots):
            raise Untraceable(DIFFERS)
    _warn_of_slips(opt, first.graph, starts)
    return _sorted(opt, first, starts)


def holds_for(opt: "Optimizer", program: Program) -> bool:
    """Whether a program that was made under other settings gives the results of `opt`'s rule."""
    try:
        with on_trial(surroundings_of(opt)):
            return agrees(opt, program.graph, first_slots(opt), program.arrays + program.scalars)
    except Untraceable:
        return False


def _compile(opt: "Optimizer", derived: Derived) -> Program | str:
    """Only the built-in rules are remembered: a user's may read a global that has since changed."""
    derived.inputs, derived.surroundings = setting_values(opt), None
    for name in (name for name in opt._slots if name in _LOSSES):
        _warn_of_empty_slot(opt, name)
    if not opt.fuse:
        return "its class sets fuse = False"
    try:
        if is_ours(opt):
            return _built_in(opt)
        program = _checked(opt, surroundings := surroundings_of(opt))
    except Untraceable as refusal:
        return str(refusal)
    derived.surroundings = surroundings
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
