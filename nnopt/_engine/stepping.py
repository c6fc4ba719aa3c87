"""One call of `step`. All that can fail comes first, and only then is anything written."""

import functools
import math
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError, NonFiniteError, RuleError
from nnopt._base.interrupts import Uninterrupted
from nnopt._base.nest import Path, path_text
from nnopt._devices.base import Device, Work
from nnopt._devices.cpu import CPU
from nnopt._devices.views import hand_back
from nnopt._engine import norms
from nnopt._engine.compiling import current_program, is_ours
from nnopt._engine.leaves import Leaf, checked_leaves, flat
from nnopt._engine.program import Program, slot_input
from nnopt._engine.state import LeafState, Memory, merged
from nnopt._engine.tracing import own_attributes
from nnopt._engine.whole_step import first_values, starts_by_itself, whole_step

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

# Kernels, each with its leaves' states and their new t and scalars; new values; new states.
_Writes = tuple[
    list[tuple[Work, list[LeafState], int, dict[str, float] | None]],
    list[tuple[Leaf, Any]],
    dict[Path, LeafState],
]


def _gradients(leaves: list[Leaf]) -> dict[Device, list[Any]]:
    found: dict[Device, list[Any]] = {}
    for leaf in leaves:
        found.setdefault(leaf.device, []).append(leaf.gs)
    return found


def _refuse_non_finite(leaves: list[Leaf]) -> None:
    for leaf in leaves:
        with leaf.device:
            count = leaf.gs.size - int(np.isfinite(leaf.gs).sum())
        if count:
            raise NonFiniteError(
                f"{path_text(leaf.path, 'grads')} holds {count:,} NaN or infinite value(s), so "
                "nothing was updated. Try a lower rate; check_finite=False turns this check off."
            )


def _clip_factor(opt: "Optimizer", leaves: list[Leaf]) -> Any:
    """Check the gradients if asked to, and give the factor that enforces `clip_norm`."""
    gradients = _gradients(leaves)
    limit = opt.clip_norm / abs(opt.rescale_grad) if opt.rescale_grad else math.inf
    if not opt.check_finite and len(gradients) == 1 and CPU not in gradients:
        with leaves[0].device as card:  # the factor stays on the card, so nothing waits
            total = card._sum_squares(gradients[card])
            return card.xp.minimum(1.0, limit / card.xp.sqrt(total))
    size = norms.norm(gradients) if opt.clip_norm else norms.sum_squares(gradients)
    if opt.check_finite and not math.isfinite(size):
        _refuse_non_finite(leaves)
    return 1.0 if size <= limit or not opt.clip_norm else limit / size


def _state(opt: "Optimizer", leaf: Leaf) -> LeafState:
    x = leaf.x
    state = opt._memory.leaves.get(leaf.path)
    if state is None:
        return LeafState(x.shape, x.dtype, 0, {})
    if state.shape != x.shape:
        raise InputError(
            f"{path_text(leaf.path)} has shape {x.shape}, but its state has shape {state.shape}. "
            "For other parameters take a fresh optimizer: opt.replace()."
        )
    if state.dtype != x.dtype:
        raise InputTypeError(
            f"{path_text(leaf.path)} is {x.dtype}, but its state is {state.dtype}."
        )
    return state


def _slots_so_far(opt: "Optimizer", state: LeafState, x: Any, names: Any) -> dict[str, Any]:
    """The leaf's slots, with those of `names` that `init` gives and it does not have yet."""
    if state.slots.keys() >= set(names):
        return dict(state.slots)
    starts = first_values(
        opt, x.copy() if starts_by_itself(opt) else x
    )  # a slot must never be x itself
    return {name: starts[name] for name in names if name in starts} | state.slots


def _layout(value: Any) -> Any:
    return getattr(value, "shape", None), getattr(value, "dtype", None)


def _made_ready(opt: "Optimizer", program: Program, leaf: Leaf, old: LeafState) -> LeafState:
    """The state with every slot that the kernel needs, contiguous and on the leaf's device."""
    x, device = leaf.x, leaf.device
    with device:
        slots = _slots_so_far(opt, old, x, program.slots)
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


def _fused(
    opt: "Optimizer", program: Program, inputs: dict[str, float], leaves: list[Leaf], clip: Any
) -> _Writes:
    memory, scalars = opt._memory, program.scalars
    # Leaves that share a device, a type and their scalar state share one set of uniforms.
    groups: dict[tuple[Any, ...], tuple[list[list[Any]], list[LeafState]]] = {}
    renewed, gathered = {}, []
    for leaf in leaves:
        state, device = _state(opt, leaf), leaf.device
        if state.ready_for != (program, device):
            state = renewed[leaf.path] = _made_ready(opt, program, leaf, state)
        before = tuple(state.slots[name] for name in scalars) if scalars else ()
        arrays, states = groups.setdefault((device, state.dtype, state.t, before), ([], []))
        arrays.append([leaf.gs, leaf.xs, *state.flat])
        states.append(state)
        if leaf.gathered:
            gathered.append((leaf, leaf.xs.reshape(leaf.x.shape)))

    inputs["lr"] = opt.current_lr
    ready = []
    kernel = program.kernel
    uniforms = kernel.uniforms
    for (device, dtype, t, before), (arrays, states) in groups.items():
        launch = memory.launches.get((program, device, dtype))
        if launch is None:
            launch = memory.launches[program, device, dtype] = device._compile(kernel, dtype)
        if program.clips:
            with device:
                factor = device.xp.asarray(clip, dtype).reshape(1)
            arrays = [[*leaf_arrays, factor] for leaf_arrays in arrays]
        inputs["t"] = t + 1.0
        if scalars:
            inputs.update(zip(map(slot_input, scalars), before, strict=True))
        values = program.on_host(inputs)
        after = None
        if scalars:
            values, after = values[:uniforms], dict(zip(scalars, values[uniforms:], strict=True))
        ready.append((launch(arrays, values), states, t + 1, after))
    return ready, gathered, renewed


def _as_slot(value: Any, x: Any, device: Device) -> Any:
    if type(value) in (float, int) or (np.isscalar(value) and x.ndim):
        return float(value)
    return device.xp.array(device.put(value), x.dtype, order="C")  # a copy: rules may write to it


def starting_slots(opt: "Optimizer", state: LeafState, x: Any, device: Device) -> list[Any]:
    """Private copies of the slots with which the array path enters the rule."""
    slots = _slots_so_far(opt, state, x, opt._slots)
    return [
        _as_slot(slots[name], x, device) if name in slots else device.xp.zeros(x.shape, x.dtype)
        for name in opt._slots
    ]


def _on_arrays(opt: "Optimizer", leaves: list[Leaf], clip: Any) -> _Writes:
    """The rule gets copies, so that it can fail, or write to its arguments, and harm nothing."""
    points, states, before = [], {}, dict(vars(opt))
    rule = opt
    if opt.schedule is not None:  # only the rule may see the scheduled rate as `lr`
        rule = object.__new__(type(opt))
        before |= {"lr": opt.current_lr, "schedule": None}
        vars(rule).update(before)
    try:
        with np.errstate(all="ignore"):
            for leaf in leaves:
                new, states[leaf.path] = _stepped(rule, leaf, clip)
                points.append((leaf, new))
    except BaseException:
        for name in own_attributes(rule).keys() - before.keys():
            del vars(rule)[name]
        vars(rule).update({name: before[name] for name in own_attributes(rule)})
        raise
    if rule is not opt:
        for name, value in vars(rule).items():
            if value is not before.get(name, rule) and name != "_given":
                setattr(opt, name, value)
    return [], points, states


def _stepped(opt: "Optimizer", leaf: Leaf, clip: Any) -> tuple[Any, LeafState]:
    x, state = leaf.x, _state(opt, leaf)
    with leaf.device as device:
        slots = starting_slots(opt, state, x, device)
        factor = clip if isinstance(clip, float) else clip.astype(x.dtype)
        new, *slots = whole_step(opt, x.copy(), leaf.g.copy(), slots, state.t + 1, factor)
        if np.shape(new) != x.shape:
            raise RuleError(
                f"{opt.name}.update returned an x of shape {np.shape(new)} for "
                f"{path_text(leaf.path)}, whose shape is {x.shape}."
            )
        kept = {n: _as_slot(s, x, device) for n, s in zip(opt._slots, slots, strict=True)}
        return device.xp.asarray(new, x.dtype), LeafState(x.shape, x.dtype, state.t + 1, kept)


def _write(memory: Memory, writes: _Writes, steps: int, outline: Any, tensors: list[Any]) -> None:
    """Write a step. Doing any part of that twice is harmless."""
    launches, points, renewed = writes
    for work, states, t, scalars in launches:
        work()
        for state in states:
            state.t = t
            if scalars:
                state.slots.update(scalars)
    for leaf, new in points:
        with leaf.device:
            leaf.x[...] = new
    if renewed:
        memory.leaves.update(renewed)
    memory.outline, memory.steps = outline, steps
    if tensors:
        hand_back(*zip(*tensors, strict=True))
    memory.unfinished = None


def _commit(memory: Memory, writes: _Writes, outline: Any, tensors: list[Any]) -> None:
    """Write a whole step. An interrupt on the way is raised once that is done.

    Holding signals back would cost more than a small step does, so the writing is begun again.
    """
    write = functools.partial(_write, memory, writes, memory.steps + 1, outline, tensors)
    try:
        memory.unfinished = write
        write()
    except BaseException:
        for _ in range(1000):  # only a broken device fails so often
            try:
                write()
                break
            except BaseException:
                continue
        memory.unfinished = None
        raise


def step(opt: "Optimizer", params: Any, grads: Any, fuse: bool = True) -> None:
    """Update `params` in place. Without `fuse`, as in a run, no kernel of the rule is compiled."""
    memory = opt._memory
    leaves, tensors = checked_leaves(params, grads, memory)
    outline = memory.outline
    for leaf in leaves:
        if leaf.path not in memory.leaves:
            outline = merged(outline, params)
            break
    clip = _clip_factor(opt, leaves) if opt.check_finite or opt.clip_norm else 1.0
    derived = memory.derived
    program = derived.program if fuse else None
    if fuse and (program is None or derived.surroundings):
        program = current_program(opt, derived)
    if isinstance(program, Program):
        _commit(memory, _fused(opt, program, derived.inputs, leaves, clip), outline, tensors)
        return
    # A user's rule may keep state where we can't undo it, so Ctrl-C lets it finish.
    with Uninterrupted(patient=False) if fuse and not is_ours(opt) else nullcontext():
        _commit(memory, _on_arrays(opt, leaves, clip), outline, tensors)
