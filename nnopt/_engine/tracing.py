"""Trace an optimizer's step into a graph, or find out why that would be wrong."""

import itertools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnopt._base.errors import RuleError
from nnopt._engine.constructors import has_own_init
from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import Program, setting_values, slot_input, sorted_program
from nnopt._engine.whole_step import first_values, whole_step
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator
from nnopt._expression.purity import side_effect
from nnopt._expression.symbols import Expr, Tracer, Untraceable, as_number

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


_FIXED = ("int", "bool", "choice")  # the kinds of setting that are no arguments of a kernel
_BUILT_IN: dict[tuple[Any, ...], list[Program]] = {}


def own_attributes(opt: "Optimizer") -> dict[str, Any]:
    """What a user's class keeps on the instance, beside its settings."""
    engine = (*opt._fields, "_given", "_memory", "_made_with")
    return {name: value for name, value in vars(opt).items() if name not in engine}


def stand_in(opt: "Optimizer", settings: Mapping[str, Any]) -> "Optimizer":
    """`opt` without its memory: reading a clock or keeping state on it ends the trace."""
    twin = object.__new__(type(opt))
    vars(twin).update(opt.settings, **own_attributes(opt))
    vars(twin).update(settings, _memory=None)
    return twin


class Trace(NamedTuple):
    """The symbolic results of one call of the rule."""

    results: list[Expr]
    graph: Graph
    guards: list[Expr]


def trace(opt: "Optimizer") -> Trace:
    """Call the rule once on symbols."""
    values = setting_values(opt)
    del values["lr"]  # a schedule changes it, so no branch may rest on it

    def decide(test: Expr) -> bool | None:
        graph = Graph.of([test])
        return bool(evaluator(graph)(values)[0]) if set(graph.inputs) <= values.keys() else None

    tracer = Tracer(decide)
    settings = {name: tracer.symbol(key) for name, key in opt._floats.items()}
    if has_own_init(type(opt)):
        # Its own __init__ may have derived attributes from the settings as they are now.
        tracer.guards += [settings[name] == getattr(opt, name) for name in settings if name != "lr"]
    x, g, clip, t = map(tracer.symbol, ("x", "g", "clip", "t"))
    slots = [tracer.symbol(slot_input(name)) for name in opt._slots]
    try:
        results = whole_step(stand_in(opt, settings), x, g, slots, t, clip)
        results = tuple(as_number(e) if isinstance(e, Expr) else e for e in results)
        graph = Graph.of(results)
    except (RuleError, Untraceable):
        raise
    except Exception as error:  # if the rule is simply wrong, the array path will say so
        raise Untraceable(tracer.refusal or f"on symbols it raises {error!r}") from error
    if tracer.refusal:
        raise Untraceable(tracer.refusal)
    return Trace(list(results), graph, tracer.guards)


def _probe() -> Any:
    return np.array([0.7, -1.3, 0.02])


def _agrees(opt: "Optimizer", graph: Graph) -> bool:
    """Whether the graph gives what the rule gives on real arrays, as aliasing could prevent."""
    slots = {slot_input(name): abs(_probe()) / i for i, name in enumerate(opt._slots, 2)}
    inputs = {"x": _probe(), "g": _probe()[::-1] / 2, "t": 3, "clip": 0.5, **slots}
    with np.errstate(all="ignore"):
        traced = evaluator(graph, np.float64)(inputs | setting_values(opt))
        traced = tuple(np.array(value) for value in traced)
        direct = whole_step(stand_in(opt, {}), inputs["x"], inputs["g"], [*slots.values()], 3, 0.5)
    return all(np.allclose(a, b, 1e-9, 0, True) for a, b in zip(traced, direct, strict=True))


def _warn_of_swapped_slots(opt: "Optimizer", graph: Graph) -> None:
    """Two slots that are each made from the other, and not from themselves, are likely a slip."""
    reads = {name: graph.select([i]).inputs for i, name in enumerate(opt._slots, 1)}
    for a, b in itertools.combinations(opt._slots, 2):
        pair = {slot_input(a), slot_input(b)}
        if pair & {*reads[a]} == {slot_input(b)} and pair & {*reads[b]} == {slot_input(a)}:
            warnings.warn(
                f"{opt.name}.update seems to return {a} and {b} in each other's place. "
                f"The order must be ({', '.join(['x', *opt._slots])}).",
                stacklevel=1,
            )


def _traced(opt: "Optimizer", trusted: bool) -> Program:
    if not opt.fuse:
        raise Untraceable("its class sets fuse = False")
    if not trusted:
        if effect := side_effect(opt.update, opt):
            raise Untraceable(effect)
        for name, value in own_attributes(opt).items():
            if not (isinstance(value, float | int | str | tuple | None) or callable(value)):
                raise Untraceable(f"self.{name} may change between steps")
    first = trace(opt)
    graph = first.graph
    try:
        starts = first_values(opt, _probe())
        same = trusted or (graph == trace(opt).graph and _agrees(opt, graph))
    except RuleError:
        raise
    except Exception as error:
        raise Untraceable(f"on a trial vector it raises {error!r}") from error
    if not same:
        raise Untraceable("it does not compute the same thing at every call")
    if not trusted:
        _warn_of_swapped_slots(opt, graph)
    if any(np.shape(value) not in ((), (3,)) for value in starts.values()):
        raise Untraceable("a slot has a shape of its own")
    maybe = frozenset(name for name in opt._slots if np.ndim(starts.get(name, 0)) == 0)
    return sorted_program(graph, opt._slots, maybe, Graph.of(first.guards))


def compile_rule(opt: "Optimizer") -> Program | str:
    """The optimizer's program, or the reason why it has none.

    Only the built-in rules are remembered: a user's may read a global that has since changed.
    """
    cls = type(opt)
    try:
        if not is_built_in(cls) or "update" in vars(opt):
            return _traced(opt, trusted=False)
        fixed = (getattr(opt, f.name) for f in opt._fields.values() if f.kind in _FIXED)
        known = _BUILT_IN.setdefault((cls, cls.update, opt.fuse, *fixed), [])
        settings = setting_values(opt)
        for program in known:
            if program.fits(settings):
                return program
        known.append(program := _traced(opt, trusted=True))
        return program
    except Untraceable as refusal:
        return str(refusal)
