"""A traced step, parted into the work for the host and the work for each element."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from nnopt._devices.base import Elementwise
from nnopt._expression.graph import Graph
from nnopt._expression.printers import evaluator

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
def sorted_program(
    graph: Graph, slots: tuple[str, ...], maybe: frozenset[str], guards: Graph
) -> Program:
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
