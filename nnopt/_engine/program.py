"""Trace an optimizer's step into a graph, or find out why that would be wrong."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnopt._base.errors import RuleError
from nnopt._devices.base import Elementwise
from nnopt._engine.constructors import has_own_init
from nnopt._engine.whole_step import first_values, whole_step
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator
from nnopt._expression.purity import side_effect
from nnopt._expression.symbols import Expr, Tracer, Untraceable, as_number

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class Execution(NamedTuple):
    """How steps are taken: `path` is "fused" or "array", and `reason` says why."""

    path: str
    reason: str


def slot_input(name: str) -> str:
    """A slot's name in graphs and kernels, where it must not meet any other."""
    return "s_" + (name if name.isascii() else name.encode().hex())


def setting_input(name: str) -> str:
    """A float setting's name in graphs. `lr` is the rate of this step, schedule included."""
    return "lr" if name == "lr" else "p_" + (name if name.isascii() else name.encode().hex())


def setting_values(opt: "Optimizer") -> dict[str, float]:
    """The float settings, by their names in graphs."""
    return {key: getattr(opt, name) for name, key in opt._floats.items()}


@dataclass(frozen=True, eq=False)
class Program:
    """A traced step.

    The inputs of `graph` are x, g, clip, t, the float settings and the slots. Its outputs are
    the new x, then the new `arrays`, then the new `scalars`. Unused slots are in neither.
    """

    graph: Graph
    slots: tuple[str, ...]  # those in use, in the rule's order
    arrays: tuple[str, ...]
    scalars: tuple[str, ...]
    guards: Graph  # conditions on the settings; the graph is right while all of them hold

    @functools.cached_property
    def _parts(self) -> tuple[Graph, Elementwise]:
        written = ("x", *map(slot_input, self.arrays))
        shared, each = self.graph.select(range(len(written))).split({*written, "g", "clip"})
        shared_and_scalars = Graph.of(shared.call() + self.graph.call()[len(written) :])
        return shared_and_scalars, Elementwise(each, written, len(shared.outputs))

    @property
    def host(self) -> Graph:
        """The work done once a step, in float64: the kernel's uniforms, then the new scalars."""
        return self._parts[0]

    @functools.cached_property
    def kernel(self) -> Elementwise:
        """The work done for each element."""
        return self._parts[1]

    @functools.cached_property
    def clips(self) -> bool:
        """Whether the kernel takes the factor that enforces `clip_norm`."""
        return "clip" in self.kernel.arrays

    @functools.cached_property
    def on_host(self) -> Any:
        """`host` as a function of its inputs by name."""
        return evaluator(self.host)

    def fits(self, settings: Mapping[str, float]) -> bool:
        """Whether a trace with these float settings would take the same branches."""
        return all(evaluator(self.guards)(settings))


@functools.lru_cache(maxsize=512)
def _program(graph: Graph, slots: tuple[str, ...], maybe: frozenset[str], guards: Graph) -> Program:
    """Sort the slots into unused, scalar and array. `maybe` are those that start as scalars."""
    position = {name: i for i, name in enumerate(slots, 1)}

    def is_used(name: str) -> bool:
        others = graph.select(i for i in range(len(slots) + 1) if i != position[name])
        untouched = graph.nodes[graph.outputs[position[name]]] == ("in", slot_input(name))
        return not untouched or slot_input(name) in others.inputs

    used = tuple(filter(is_used, slots))
    arrays = set(used) - maybe
    for _ in used:  # a slot that reads an array becomes one, which may turn another
        varies = graph.depends({"x", "g", "clip", *map(slot_input, arrays)})
        arrays |= {name for name in used if varies[graph.outputs[position[name]]]}
    first = tuple(name for name in used if name in arrays)
    last = tuple(name for name in used if name not in arrays)
    kept = graph.select([0, *(position[name] for name in first + last)])
    return Program(kept, used, first, last, guards)


def own_attributes(opt: "Optimizer") -> dict[str, Any]:
    """What a user's class keeps on the instance, beside its settings."""
    engine = (*opt._fields, "_given", "_memory", "_made_with")
    return {name: value for name, value in vars(opt).items() if name not in engine}


def _stand_in(opt: "Optimizer", settings: Mapping[str, Any]) -> "Optimizer":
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
        results = whole_step(_stand_in(opt, settings), x, g, slots, t, clip)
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
        direct = whole_step(_stand_in(opt, {}), inputs["x"], inputs["g"], [*slots.values()], 3, 0.5)
    return all(np.allclose(a, b, 1e-9, 0, True) for a, b in zip(traced, direct, strict=True))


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
    if any(np.shape(value) not in ((), (3,)) for value in starts.values()):
        raise Untraceable("a slot has a shape of its own")
    maybe = frozenset(name for name in opt._slots if np.ndim(starts.get(name, 0)) == 0)
    return _program(graph, opt._slots, maybe, Graph.of(first.guards))


_BUILT_IN: dict[tuple[Any, ...], list[Program]] = {}


def compile_rule(opt: "Optimizer") -> Program | str:
    """The optimizer's program, or the reason why it has none.

    Only the built-in rules are remembered: a user's may read a global that has since changed.
    """
    cls = type(opt)
    try:
        if cls.__module__ != "nnopt._engine.rules" or "update" in vars(opt):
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


_FIXED = ("int", "bool", "choice")
