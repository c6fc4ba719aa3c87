"""A traced rule on a stack of runs: each row of x is one run, with settings of its own."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.base import Device, Elementwise
from nnopt._engine.compiling import for_any_size
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, cut, slot_input
from nnopt._engine.tracing import traced_look
from nnopt._engine.whole_step import clip_factor
from nnopt._expression.expr import is_elementwise
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.printers import evaluator

_WHOLE = ("sum", "amax", "loss", "grad")  # what needs all of a row


class KernelStage(NamedTuple):
    """A kernel, and what is then taken of the array "out" that it writes, to give `name`."""

    host: Graph  # the kernel's uniforms, then any new scalar slots
    kernel: Elementwise
    op: str = ""
    name: str = ""
    given: str = ""  # the array to take in place of "out", if there is nothing to compute


@functools.lru_cache(maxsize=256)
def _stages(
    graph: Graph, arrays: tuple[str, ...], results: tuple[str, ...]
) -> tuple[KernelStage, ...]:
    """The graph's first outputs go to the arrays `results`, and the others are scalars."""
    graph, parts = cut(graph, _WHOLE)
    known = {"x", *arrays, *(name for name, (op, _) in parts.items() if op == "grad")}

    def stage(outputs: Sequence[Any], targets: Sequence[str]) -> KernelStage:
        shared, each = Graph.of(outputs[: len(targets)]).split({"g", *known})
        read = [name for name in each.inputs if name in known and name not in targets]
        each = Graph.of([*each.call(), *map(symbol, read)])
        host = Graph.of([*shared.call(), *outputs[len(targets) :]])
        return KernelStage(host, Elementwise(each, (*targets, *read), len(shared.outputs)))

    first = (
        stage([value], ["out"])._replace(
            op=op, name=name, given=value.payload * (value.payload in {"g", *known})
        )
        for name, (op, value) in parts.items()
    )
    return *first, stage(graph.call(), results)


class BatchedRule(NamedTuple):
    """Plain data, with none of the user's code."""

    program: Program
    look: Program | None  # gives the gradient that a wrapper such as SAM puts in g's place
    ends: tuple[int, ...]  # of the parts of a row that have their own sums and scalars
    solution: str

    @classmethod
    def of(cls, opt: Optimizer, shapes: Sequence[tuple[int, ...]]) -> "BatchedRule | None":
        """None if it is not traced for leaves of any size."""
        program = for_any_size(opt)
        if (
            not isinstance(program, Program)
            or not all(is_elementwise(op) or op in _WHOLE for op, *_ in program.graph.nodes)
            or (program.for_vectors and any(len(shape) != 1 for shape in shapes))
            or opt._solution not in ("", *program.arrays)
        ):
            return None
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes)]).tolist()
        look = traced_look(opt) if opt._looks_first else None
        parts = (0, ends[-1]) if opt._joint else tuple(dict.fromkeys(ends))
        return cls(program, look, parts, opt._solution)

    @property
    def guards(self) -> Graph:
        """As a program's."""
        return Graph.of(self.program.guards.call() + (self.look.guards.call() if self.look else []))

    @property
    def calls(self) -> int:
        """Of f, in each step."""
        return self.program.calls + (self.look.calls if self.look else 0)


@functools.lru_cache(maxsize=64)
def _sizes(ends: tuple[int, ...]) -> Array:
    return np.diff(ends).astype(float)


class BatchedState:
    """The runs' points `x`, their slots, and their settings, which are numbers or columns."""

    def __init__(
        self,
        rule: BatchedRule,
        device: Device,
        x: Array,
        first: Mapping[str, Array],
        settings: Mapping[str, Any],
    ) -> None:
        self.rule, self.device, self.x = rule, device, device.put(x)
        self.inputs = dict(settings)
        self.arrays = {"x": self.x}
        for name in rule.program.arrays:
            self.arrays[slot_input(name)] = device.put(first[name])
        self.inputs |= {slot_input(name): first[name] for name in rule.program.scalars}
        self._launch = functools.cache(
            lambda kernel, ends: device._compile_rows(kernel, x.dtype, ends)
        )

    @property
    def solution(self) -> Any:
        """The points to score."""
        return self.arrays[slot_input(self.rule.solution) if self.rule.solution else "x"]

    def _run(self, stage: KernelStage, ends: tuple[int, ...]) -> Sequence[Any]:
        """It gives the new scalars."""
        kernel, arrays = stage.kernel, self.arrays
        values = evaluator(stage.host, np.float64)(self.inputs)
        table = np.empty((len(self.x), len(ends) - 1, kernel.uniforms), self.x.dtype)
        for i in range(kernel.uniforms):
            table[..., i] = values[i]
        if "out" in kernel.written and "out" not in arrays:
            arrays["out"] = self.device.xp.empty_like(self.x)
        self._launch(kernel, ends)([arrays[name] for name in kernel.arrays], table)
        return values[kernel.uniforms :]

    def _totals(self, op: str, array: Any, ends: Sequence[int]) -> Array:
        parts = (array[:, low:high] for low, high in itertools.pairwise(ends))
        found = [p.sum(axis=1, dtype=np.float64) if op == "sum" else p.max(axis=1) for p in parts]
        return np.asarray(self.device.get(self.device.xp.stack(found, axis=1)), np.float64)

    def _through(
        self,
        stages: Sequence[KernelStage],
        ends: tuple[int, ...],
        loss: Any,
        f: Callable[[Any], Any],
    ) -> Sequence[Any]:
        self.inputs["size"] = _sizes(ends)
        for stage in stages[:-1]:
            if not stage.given:
                self._run(stage, ends)
            array = self.arrays[stage.given or "out"]
            if stage.op == "grad":
                self.arrays[stage.name] = f(array)[1]
            elif stage.op == "loss":
                value = loss if array is self.x else f(array)[0]
                self.inputs[stage.name] = self.device.get(value).astype(float)[:, None]
            else:
                self.inputs[stage.name] = self._totals(stage.op, array, ends)
        return self._run(stages[-1], ends)

    def step(self, t: int, lr: Any, loss: Any, g: Any, f: Callable[[Any], Any]) -> None:
        """Move `x` in place. `f` gives the losses and gradients at other points."""
        (program, look, ends, _), inputs = self.rule, self.inputs
        inputs["t"], inputs["lr"], self.arrays["g"] = np.float64(t), lr, g
        if look:
            self._through(self._look_stages, (0, ends[-1]), loss, f)
            self.arrays["g"] = self.arrays.pop("out")
        if "clip" in self._reads:
            squares = self.arrays["g"].astype(np.float64) ** 2
            norms = np.sqrt(self._totals("sum", squares, (0, ends[-1])))
            inputs["clip"] = clip_factor(inputs["p_clip_norm"], inputs["p_rescale_grad"], norms)
        scalars = self._through(self._step_stages, ends, loss, f)
        inputs.update(zip(map(slot_input, program.scalars), scalars, strict=True))

    @functools.cached_property
    def _reads(self) -> tuple[str, ...]:
        return self.rule.program.graph.inputs

    @functools.cached_property
    def _look_stages(self) -> tuple[KernelStage, ...]:
        assert self.rule.look
        return _stages(self.rule.look.graph, (), ("out",))

    @functools.cached_property
    def _step_stages(self) -> tuple[KernelStage, ...]:
        slots = tuple(map(slot_input, self.rule.program.arrays))
        return _stages(self.rule.program.graph, slots, ("x", *slots))
