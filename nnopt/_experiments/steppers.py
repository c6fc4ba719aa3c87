"""Whatever takes a step: a rule of ours, traced or not, or another library's optimizer."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._devices.cpu import CPU
from nnopt._engine import stepping
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.state import LeafState, merged
from nnopt._engine.tracing import own_attributes
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._experiments.trial import Checkpoint
from nnopt._expression.printers import evaluator
from nnopt._problems.layout import Layout

_KERNEL_FROM = 1 << 15  # variables; a run on fewer never waits for a compiler


class Step(NamedTuple):
    """What a stepper may need beside the parameters and their gradient."""

    rate: float
    loss: Any
    measure: Callable[[Any], tuple[Any, Any]]  # at any other point, with this batch and noise
    ends_epoch: bool
    f: Any = None


class Stepper:
    """Unless a subclass says otherwise, it moves one flat vector."""

    takes_f = False

    def step(self, x: Any, g: Any, step: Step) -> None:
        """Move x in place."""
        raise NotImplementedError

    def slots(self) -> dict[str, Any]:
        """The state, as `flat_slots` gives it. Later steps leave these values alone."""
        return {}

    def solution(self, x: Array) -> Array:
        """The point to draw and to score."""
        return x

    def size(self) -> int:
        """How many numbers its state holds."""
        return sum(map(np.size, self.slots().values()))

    def reload(self) -> None:
        """For another library's optimizer: go on with a new one, from the state that it saves."""
        raise NotImplementedError


def flat_slots(layout: Layout, slots: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """From each slot's values for the leaves: one vector if they are shaped like the leaves, and
    one number if they are the same number. Otherwise each goes under a name of its own."""
    found: dict[str, Any] = {}
    for name, values in slots.items():
        if all(
            np.shape(v) == shape and v is not None
            for v, shape in zip(values, layout.shapes, strict=True)
        ):
            found[name] = np.concatenate(values, None)
        elif len(values) == 1 or all(np.isscalar(v) and v == values[0] for v in values):
            found[name] = np.array(values[0])[()]
        else:
            pairs = zip(layout.names, values, strict=True)
            found |= {f"{name} of {leaf}": np.array(v)[()] for leaf, v in pairs if v is not None}
    return found


def slots_by_leaf(layout: Layout, slots: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The reverse of `flat_slots`."""
    found: dict[str, list[Any]] = {}
    for key, value in slots.items():
        name, _, leaf = key.partition(" of ")
        if leaf in layout.names:
            found.setdefault(name, [None] * len(layout.names))[layout.names.index(leaf)] = value
        elif np.shape(value) == (layout.size,):
            found[key] = layout.parts(value)
        else:
            found[key] = [value] * len(layout.names)
    return found


class OnTree(Stepper):
    """The optimizer's own `update`, on each leaf in its own shape."""

    def __init__(self, given: Optimizer, layout: Layout, since: Checkpoint, epochs: int) -> None:
        layout = Layout.of(since.x) if given._joint else layout
        self.given, self.layout, self.optimizer = given, layout, given.replace()
        self.takes_f = given._needs_f
        opt, memory, earlier = self.optimizer, self.optimizer._memory, since.stepper
        if isinstance(earlier, OnTree):
            vars(opt).update(earlier._kept_on_self(opt))
        program = opt._program()
        self.shown = program.slots if isinstance(program, Program) else opt._slots
        tree, slots = self._tree(since.x), slots_by_leaf(layout, since.slots)
        leaves = [pair for pair in nest.flatten(tree) if pair[1] is not None]
        memory.alone = len(leaves) == 1
        for i, (path, x) in enumerate(leaves):
            own = {name: values[i] for name, values in slots.items() if values[i] is not None}
            state = memory.leaves[path] = LeafState(x.shape, x.dtype, since.age, own)
            state.slots = dict(
                zip(opt._slots, stepping.starting_slots(opt, state, x, CPU), strict=True)
            )
            for name in program.scalars if isinstance(program, Program) and x.size else ():
                state.slots[name] = float(np.ravel(state.slots[name])[0])  # as a kernel keeps it
        memory.outline, memory.steps, memory.epochs = merged(None, tree), since.age, epochs
        vars(opt)["check_finite"] = False  # a run checks for itself

    def _tree(self, vector: Array) -> Any:
        return self.layout.holding(self.layout.parts(vector))

    def _kept_on_self(self, heir: Optimizer) -> dict[str, Any]:
        """What the steps changed. The rest may depend on a setting that the heir has changed."""
        fresh, stepped = self.given.replace(), self.optimizer
        return {
            name: value
            for name, value in (stepped.settings | own_attributes(stepped)).items()
            if value is not getattr(fresh, name, None)
            and not (np.isscalar(value) and np.all(value == getattr(fresh, name, None)))
            and (name not in fresh._fields or getattr(heir, name) == getattr(self.given, name))
        }

    def slots(self) -> dict[str, Any]:
        leaves = self.optimizer._memory.leaves.values()
        return flat_slots(self.layout, {n: [leaf.slots[n] for leaf in leaves] for n in self.shown})

    def step(self, x: Array, g: Array, step: Step) -> None:
        try:
            stepping.step(
                self.optimizer, self._tree(x), self._tree(g), step.f, x.size >= _KERNEL_FROM
            )
        except np.linalg.LinAlgError:  # where a traced rule gets NaN, NumPy raises
            x[:] = np.nan
        if step.ends_epoch:
            self.optimizer.next_epoch()

    def solution(self, x: Array) -> Array:
        if not (name := self.optimizer._solution):
            return x
        leaves = self.optimizer._memory.leaves.values()
        return np.concatenate([leaf.slots[name] for leaf in leaves], None, dtype=x.dtype)


class OnVector(Stepper):
    """A traced rule is elementwise, so NumPy can do its graph on all the leaves at once."""

    def __init__(self, opt: Optimizer, program: Program, layout: Layout, since: Checkpoint) -> None:
        self.opt, self.program = opt, program
        self.inputs: dict[str, Any] = setting_values(opt) | {"t": float(since.age)}
        real: Any = since.x.dtype.type
        self.real = real
        self.names = [*map(slot_input, program.arrays + program.scalars)]
        self.uniforms = [f"u{i}" for i in range(program.kernel.uniforms)]
        self.kernel = evaluator(program.kernel.graph, real)
        first = {**first_values(opt, since.x.reshape(layout.shape).copy()), **since.slots}
        self.state: dict[str, Any] = {
            name: np.zeros_like(since.x) + np.ravel(first.get(name, 0.0)).astype(self.real)
            for name in program.arrays
        }
        self.state |= {name: float(first.get(name, 0.0)) for name in program.scalars}

    def slots(self) -> dict[str, Any]:
        return {name: self.state[name] for name in self.program.slots}

    def step(self, x: Array, g: Array, step: Step) -> None:
        opt, program, inputs = self.opt, self.program, self.inputs
        inputs.update(
            zip(self.names, self.state.values(), strict=True), lr=step.rate, t=inputs["t"] + 1
        )
        shared = program.on_host(inputs)
        inputs.update(zip(self.uniforms, map(self.real, shared), strict=False), x=x.copy(), g=g)
        if program.clips:
            inputs["clip"] = self.real(clip_factor(opt, g))
        x[:], *arrays = self.kernel(inputs)
        arrays = [a if a.ndim else np.full_like(x, a) for a in arrays]
        self.state = dict(zip(self.state, (*arrays, *shared[len(self.uniforms) :]), strict=True))


def clip_factor(opt: Optimizer, g: Array) -> float:
    """What enforces `clip_norm` on a flat gradient."""
    if not opt.clip_norm or not (largest := float(abs(g).max())):
        return 1.0
    size = largest * float(np.linalg.norm(g / largest)) * abs(opt.rescale_grad)
    return opt.clip_norm / size if opt.clip_norm < size < math.inf else 1.0


class ForeignOptimizer(Optimizer):
    """An optimizer that another library steps. It has settings like ours, and no rule."""

    _has_rule = False
    fuse = False

    def _stepper(self, layout: Layout, since: Checkpoint, seed: int) -> Stepper:
        raise NotImplementedError

    def _misses_matrices(self, layout: Layout) -> bool:
        """Whether there is no matrix, for want of which it steps like Adam."""
        raise NotImplementedError

    @property
    def _takes_rate(self) -> bool:
        """If its library takes no rate, `lr` scales its whole move."""
        raise NotImplementedError

    @property
    def _without_default(self) -> list[str]:
        """The given settings for which its library has no number of its own."""
        raise NotImplementedError


def stepper_for(
    opt: Optimizer,
    program: Program | None,
    layout: Layout,
    since: Checkpoint,
    seed: int = 0,
    per_epoch: int = 1,
) -> Stepper:
    """For a flat vector. `opt` stays as it is."""
    if isinstance(opt, ForeignOptimizer):
        return opt._stepper(layout, since, seed)
    is_small = layout.size < _KERNEL_FROM and not (layout.names[1:] and starts_by_itself(opt))
    if program and program.is_elementwise and is_small:
        return OnVector(opt.replace(), program, layout, since)
    return OnTree(opt, layout, since, since.age // per_epoch)
