"""Trace an optimizer's step into a graph."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nnopt._base.errors import RuleError
from nnopt._engine.constructors import has_own_init
from nnopt._engine.conventions import is_built_in
from nnopt._engine.program import setting_values, slot_input
from nnopt._engine.whole_step import first_values, starts_by_itself, whole_step
from nnopt._expression.graph import Graph
from nnopt._expression.observing import refusals
from nnopt._expression.printers import evaluator
from nnopt._expression.surroundings import Surroundings
from nnopt._expression.symbols import Expr, Tracer, Untraceable, as_number
from nnopt._expression.typed import Typed, TypedTracer, plain

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

# The parameters with which users' rules are tried.
PROBE = np.array([0.7, -1.3, 0.02, 0.0, 1.0, 0.0, -2.0, 1e3, -1e-5, 30.0, -4e7, 1e-12])


def own_attributes(opt: "Optimizer") -> dict[str, Any]:
    """What a user's class keeps on the instance, beside its settings."""
    engine = (*opt._fields, "_given", "_memory", "_made_with")
    return {name: value for name, value in vars(opt).items() if name not in engine}


def surroundings_of(opt: "Optimizer", *more: Any) -> Surroundings:
    """All that the user's code in `opt` can reach."""
    cls = type(opt)
    methods = (getattr(method, "__func__", method) for method in (opt.update, opt.init))
    held = (vars(opt).get(name) for name in cls._fields if name != "schedule")
    return Surroundings(cls, *methods, *own_attributes(opt).values(), *held, *more)


class NoMemory:
    """In place of an optimizer's memory, which no graph may depend on."""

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


def first_slots(opt: "Optimizer") -> dict[str, Any]:
    """What `init` gives for `PROBE`. Trying it leaves nothing behind."""
    if not starts_by_itself(opt):
        return dict(first_values(opt, PROBE))
    try:
        with surroundings_of(opt).restored(), np.errstate(all="ignore"):
            starts = dict(first_values(stand_in(opt, {}), PROBE.copy()))
    except (RuleError, Untraceable):
        raise
    except Exception as error:
        raise Untraceable(f"on a trial vector its init raises {error!r}") from error
    if any(np.shape(value) not in ((), PROBE.shape) for value in starts.values()):
        raise Untraceable("a slot has a shape of its own")
    return starts


def scalars_among(slots: Mapping[str, Any]) -> frozenset[str]:
    """The slots that the rule gets as Python floats."""
    return frozenset(name for name, value in slots.items() if np.isscalar(value))


class Trace(NamedTuple):
    """The symbolic results of one call of the rule."""

    results: list[Expr]
    graph: Graph
    tracer: TypedTracer
    scalars: frozenset[str]  # those of the next call


def trace(opt: "Optimizer", scalars: Collection[str] | None = None, **options: Any) -> Trace:
    """Call the rule once on symbols. The slots in `scalars` are floats, and the rest arrays.

    `options` are those of a `TypedTracer`.
    """
    values = setting_values(opt)
    del values["lr"]  # a schedule changes it, so no branch may rest on it

    def decide(test: Expr) -> bool | None:
        graph = Graph.of([test])
        return bool(evaluator(graph)(values)[0]) if set(graph.inputs) <= values.keys() else None

    tracer, typed = TypedTracer(decide, **options), not is_built_in(type(opt))
    if scalars is None:
        scalars = scalars_among(first_slots(opt)) if typed else ()

    def given(name: str, example: Any = None) -> Expr:
        if not typed:  # our own rules need no watching
            return tracer.symbol(name)
        return tracer.like(name, np.ones(1) if example is None else example)

    settings = {name: given(key, 1.0) for name, key in opt._floats.items()}
    if has_own_init(type(opt)):
        # Its own __init__ may have derived attributes from the settings as they are now.
        tracer.guards += [tracer.symbol(key) == value for key, value in values.items()]
    x, g, clip, t = given("x"), given("g"), given("clip", 1.0), given("t", 1)
    slots = [given(slot_input(name), 1.0 if name in scalars else None) for name in opt._slots]
    twin = stand_in(opt, settings, tracer)
    before = dict(vars(twin))
    with refusals(tracer):
        new = whole_step(twin, x, g, slots, t, clip)
        for name in (name for name, v in vars(twin).items() if v is not before.get(name, twin)):
            tracer.refuse(f"it keeps state of its own in self.{name}")
        results = [as_number(plain(e)) if isinstance(e, Expr) else e for e in new]
        graph = Graph.of(results)
    examples = (e.example if type(e) is Typed else e for e in new[1:])
    return Trace(
        results, graph, tracer, scalars_among(dict(zip(opt._slots, examples, strict=True)))
    )
