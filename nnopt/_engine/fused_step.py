"""A step by the kernels of a traced rule. All that can fail is done before anything is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._devices.base import Device, Elementwise, Work
from nnopt._devices.cuda import Cuda, table_of
from nnopt._engine.joint_groups import check_scalars
from nnopt._engine.leaves import Leaf, flat
from nnopt._engine.program import Program, setting_values, slot_input
from nnopt._engine.slots import slots_so_far
from nnopt._engine.state import ITERATE, LeafState
from nnopt._expression.printers import evaluator

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

# A kernel's work, and the states of its leaves with their new step count and scalar slots.
Launched = tuple[Work, list[LeafState], int, dict[str, float] | None]


@dataclass(slots=True)
class Batch:
    """Leaves that share a device, a type, their scalar state and their sums, and so one launch."""

    opt: "Optimizer"
    program: Program
    device: Device
    inputs: dict[str, float]
    arrays: list[list[Any]]
    states: list[LeafState]


def _layout(value: Any) -> Any:
    return getattr(value, "shape", None), getattr(value, "dtype", None)


def made_ready(opt: "Optimizer", program: Program, leaf: Leaf, old: LeafState) -> LeafState:
    """The state with every slot that the kernel needs, contiguous and on the leaf's device."""
    x, device = leaf.x, leaf.device
    with device:
        slots = slots_so_far(opt, old, x, program.slots)
        if opt._solution and ITERATE in program.arrays:
            slots.setdefault(ITERATE, x)
        for name in program.scalars:
            slots[name] = float(slots.get(name, 0.0))
        for name in program.arrays:
            value = slots.get(name)
            if value is None:
                slots[name] = device.xp.zeros(x.shape, x.dtype)
            elif name in old.slots and _layout(value) == _layout(x):
                slots[name] = flat(device.put(value)).reshape(x.shape)
            else:
                slots[name] = device.xp.empty(x.shape, x.dtype)
                slots[name][...] = value if np.isscalar(value) else device.put(value)
        state = LeafState(x.shape, x.dtype, old.t, slots)
        state.ready_for = program, device
        state.flat = [slots[name].reshape(-1) for name in program.arrays]
    return state


def batches_of(opt: "Optimizer", program: Program, leaves: list[Leaf]) -> list[Batch]:
    """Each leaf's state must be ready for the program."""
    scalars, has_own_sums = program.scalars, not (program.is_elementwise or opt._joint)
    # Another thread may just have changed a setting, which clears what was derived.
    settings, rate = opt._memory.derived.inputs or setting_values(opt), opt.current_lr
    found: dict[tuple[Any, ...], Batch] = {}
    for leaf in leaves:
        state = leaf.state
        before = tuple([state.slots[name] for name in scalars]) if scalars else ()
        key = leaf.device, state.dtype, state.t, before, has_own_sums and leaf
        if (batch := found.get(key)) is None:
            inputs = {**settings, "lr": rate, "t": state.t + 1.0}
            if scalars:
                inputs.update(zip(map(slot_input, scalars), before, strict=True))
            batch = found[key] = Batch(opt, program, leaf.device, inputs, [], [])
        batch.arrays.append([leaf.gs, leaf.xs, *state.flat])
        batch.states.append(state)
    return [*found.values()]


def _clip_array(batch: Batch, kernel: Elementwise, clip: Any) -> list[Any]:
    if "clip" not in kernel.arrays:
        return []
    return [batch.device._one_number(clip, batch.states[0].dtype)]


def _arguments(batch: Batch, kernel: Elementwise, clip: Any) -> list[list[Any]]:
    factor = _clip_array(batch, kernel, clip)
    return [arrays + factor for arrays in batch.arrays] if factor else batch.arrays


def _size(batch: Batch) -> float:
    return float(sum(math.prod(state.shape) for state in batch.states))


def _add_totals(batches: Sequence[Batch], clip: Any) -> None:
    """The passes that only read, with their sums and maxima taken over all these batches."""
    size = sum(map(_size, batches))
    for i, (_, first, names) in enumerate(batches[0].program.passes):
        rows = []
        for batch in batches:
            host, kernel, _ = batch.program.passes[i]
            launches, dtype = batch.opt._memory.launches, batch.states[0].dtype
            if (key := (batch.program, batch.device, dtype, i)) not in launches:
                launches[key] = batch.device._compile_totals(kernel, dtype)
            uniforms = evaluator(host)(batch.inputs | {"size": size})
            rows.append(launches[key](_arguments(batch, kernel, clip), uniforms))
        for name, op, column in zip(names, first.totals, zip(*rows, strict=True), strict=True):
            total = sum(column) if op == "sum" else float(np.max(column))
            for batch in batches:
                batch.inputs[name] = total
    for batch in batches:
        batch.inputs["size"] = size


def _launched(batch: Batch, clip: Any) -> Launched:
    program, states, compiled = batch.program, batch.states, batch.opt._memory.launches
    key = program, batch.device, states[0].dtype
    if (launch := compiled.get(key)) is None:
        launch = compiled[key] = batch.device._compile(program.kernel, states[0].dtype)
    arrays = _arguments(batch, program.kernel, clip) if program.clips else batch.arrays
    values, after = program.on_host(batch.inputs), None
    if program.scalars:
        count = program.kernel.uniforms
        values, after = values[:count], dict(zip(program.scalars, values[count:], strict=True))
    return launch(arrays, values), states, states[0].t + 1, after


def _launched_together(batches: Sequence[Batch], card: Cuda, clip: Any) -> list[Launched]:
    """On a GPU, tensors that each have their own sums still take just one launch for each pass."""
    first, program = batches[0], batches[0].program
    held, each = [batch.arrays[0] for batch in batches], [batch.inputs for batch in batches]
    table = table_of(held, len(held[0]))

    def launch(kernel: Elementwise, uniforms: Any) -> Any:
        compiled = card._apart(kernel, first.states[0].dtype)
        return compiled(table, _clip_array(first, kernel, clip), uniforms)

    for batch in batches:
        batch.inputs["size"] = _size(batch)
    for host, kernel, names in program.passes:
        found = launch(kernel, [*map(evaluator(host), each)]).tolist()
        for inputs, totals in zip(each, found, strict=True):
            inputs.update(zip(names, totals, strict=True))
    values, count = [*map(program.on_host, each)], program.kernel.uniforms
    work = launch(program.kernel, [row[:count] for row in values])
    launched: list[Launched] = [(lambda alive=held: work(), [], 0, None)]  # type: ignore[misc]
    for batch, row in zip(batches, values, strict=True):  # no more work, but scalars of its own
        scalars = dict(zip(program.scalars, row[count:], strict=True))
        launched.append((tuple, batch.states, batch.states[0].t + 1, scalars))
    return launched


def launches(batches: Sequence[Batch], clip: Any) -> list[Launched]:
    """A joint rule's sums cover all the batches."""
    if batches and batches[0].opt._joint and not batches[0].program.is_elementwise:
        _add_totals(batches, clip)
    launched: list[Launched] = []
    together: dict[tuple[Program, Cuda, Any], list[Batch]] = {}
    for batch in batches:
        if batch.program.is_elementwise or batch.opt._joint:
            launched.append(_launched(batch, clip))
        elif isinstance(batch.device, Cuda):
            key = batch.program, batch.device, batch.states[0].dtype
            together.setdefault(key, []).append(batch)
        else:
            _add_totals([batch], clip)
            launched.append(_launched(batch, clip))
    if batches and batches[0].opt._joint and batches[0].opt is not batches[-1].opt:
        scalars = [after or {} for *_, after in launched]
        check_scalars([b.opt for b in batches], [b.program for b in batches], scalars)
    for key in together:
        launched += _launched_together(together[key], key[1], clip)
    return launched


def write(launched: Sequence[Launched]) -> None:
    """Run the kernels and move the states on. Doing any part of that twice is harmless."""
    for work, states, t, scalars in launched:
        work()
        for state in states:
            state.t = t
            if scalars:
                state.slots.update(scalars)
