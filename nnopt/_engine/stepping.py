"""One call of `step`. All that can fail comes first, and only then is anything written."""

import functools
import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError, NonFiniteError, RuleError
from nnopt._base.interrupts import Uninterrupted
from nnopt._base.nest import Path, path_text
from nnopt._devices.base import Device, Elementwise, Work
from nnopt._devices.cpu import CPU
from nnopt._devices.cuda import Cuda, table_of
from nnopt._devices.views import hand_back
from nnopt._engine import joint, norms
from nnopt._engine.compiling import current_program, is_ours
from nnopt._engine.leaves import Leaf, checked_leaves, flat
from nnopt._engine.program import Program, slot_input
from nnopt._engine.state import LeafState, Memory, merged
from nnopt._engine.tracing import own_attributes
from nnopt._engine.whole_step import first_values, looked_up, starts_by_itself, whole_step
from nnopt._expression.printers import evaluator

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
    if state.slots.keys() >= set(names) or (opt._joint and state.slots):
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


def _begun_jointly(opt: "Optimizer", leaves: list[Leaf]) -> dict[Path, LeafState]:
    """`init` sees the whole vector."""
    one = joint.as_one(leaves)
    with one.device as device:
        slots = {n: _as_slot(s, one.x, device) for n, s in first_values(opt, one.x).items()}
    return joint.parted(leaves, LeafState(one.x.shape, one.x.dtype, 0, slots))


def _clip_array(kernel: Elementwise, device: Device, dtype: Any, clip: Any) -> list[Any]:
    if "clip" not in kernel.arrays:
        return []
    with device:
        return [device.xp.asarray(clip, dtype).reshape(1)]


def _with_clip(kernel: Elementwise, arrays: list[list[Any]], device: Device, clip: Any) -> Any:
    factor = _clip_array(kernel, device, arrays[0][0].dtype, clip)
    return [leaf_arrays + factor for leaf_arrays in arrays] if factor else arrays


def _add_totals(
    memory: Memory, program: Program, inputs: dict[str, float], group: Any, clip: Any
) -> None:
    """The passes that only read, so that the step is still all or nothing."""
    device, dtype, arrays = group
    inputs["size"] = float(sum(leaf_arrays[0].size for leaf_arrays in arrays))
    for i, (host, kernel, names) in enumerate(program.passes):
        if (key := (program, device, dtype, i)) not in memory.launches:
            memory.launches[key] = device._compile_totals(kernel, dtype)
        totals = memory.launches[key](
            _with_clip(kernel, arrays, device, clip), evaluator(host)(inputs)
        )
        inputs.update(zip(names, totals, strict=True))


def prepare_apart(
    program: Program, card: Cuda, dtype: Any, table: Any, each: Sequence[Any], clip: Any
) -> tuple[Work, list[Sequence[float]]]:
    """A step of tensors that have their own sums, in one launch for each pass.

    `table` has a row for each tensor, and `each` its inputs. It gives the work, and each tensor's
    new scalars. The caller keeps the tensors alive.
    """

    def launch(kernel: Elementwise, uniforms: Any) -> Any:
        return card._apart(kernel, dtype)(table, _clip_array(kernel, card, dtype, clip), uniforms)

    for inputs, size in zip(each, table[:, 0].tolist(), strict=True):
        inputs["size"] = float(size)
    for host, kernel, names in program.passes:
        found = launch(kernel, [*map(evaluator(host), each)]).tolist()
        for inputs, totals in zip(each, found, strict=True):
            inputs.update(zip(names, totals, strict=True))
    values, count = [*map(program.on_host, each)], program.kernel.uniforms
    return launch(program.kernel, [row[:count] for row in values]), [row[count:] for row in values]


def _fused(
    opt: "Optimizer", program: Program, inputs: dict[str, float], leaves: list[Leaf], clip: Any
) -> _Writes:
    memory, scalars, is_whole = opt._memory, program.scalars, not program.is_elementwise
    # Leaves that share a device, a type, their scalar state and their sums share their uniforms.
    groups: dict[tuple[Any, ...], tuple[list[list[Any]], list[LeafState]]] = {}
    renewed, gathered = {}, []
    begun = _begun_jointly(opt, leaves) if opt._joint and leaves and not memory.leaves else None
    for leaf in leaves:
        state, device = begun[leaf.path] if begun else _state(opt, leaf), leaf.device
        if state.ready_for != (program, device):
            state = renewed[leaf.path] = _made_ready(opt, program, leaf, state)
        before = tuple(state.slots[name] for name in scalars) if scalars else ()
        key = device, state.dtype, state.t, before, is_whole and (opt._joint or leaf)
        arrays, states = groups.setdefault(key, ([], []))
        arrays.append([leaf.gs, leaf.xs, *state.flat])
        states.append(state)
        if leaf.gathered:
            gathered.append((leaf, leaf.xs.reshape(leaf.x.shape)))

    inputs["lr"] = opt.current_lr
    ready: list[Any] = []
    apart: dict[tuple[Cuda, Any], list[Any]] = {}
    kernel = program.kernel
    uniforms = kernel.uniforms
    for (device, dtype, t, before, _), (arrays, states) in groups.items():
        inputs["t"] = t + 1.0
        if scalars:
            inputs.update(zip(map(slot_input, scalars), before, strict=True))
        if is_whole and not opt._joint and isinstance(device, Cuda):
            apart.setdefault((device, dtype), []).append((*arrays, *states, dict(inputs)))
            continue
        launch = memory.launches.get((program, device, dtype))
        if launch is None:
            launch = memory.launches[program, device, dtype] = device._compile(kernel, dtype)
        if is_whole:
            _add_totals(memory, program, inputs, (device, dtype, arrays), clip)
        if program.clips:
            arrays = _with_clip(kernel, arrays, device, clip)
        values = program.on_host(inputs)
        after = None
        if scalars:
            values, after = values[:uniforms], dict(zip(scalars, values[uniforms:], strict=True))
        ready.append((launch(arrays, values), states, t + 1, after))
    for (card, dtype), members in apart.items():
        held, olds, each = zip(*members, strict=True)
        work, news = prepare_apart(program, card, dtype, table_of(held, len(held[0])), each, clip)
        ready.append((lambda work=work, alive=held: work(), [], 0, None))
        for old, new in zip(olds, news, strict=True):  # no more work, but scalars of its own
            ready.append((tuple, [old], old.t + 1, dict(zip(scalars, new, strict=True))))
    return ready, gathered, renewed


def _as_slot(value: Any, x: Any, device: Device) -> Any:
    if type(value) in (float, int) or (x.ndim and not np.ndim(value)):
        return float(value)
    return device.xp.array(device.put(value), x.dtype, order="C")  # a copy: rules may write to it


def starting_slots(opt: "Optimizer", state: LeafState, x: Any, device: Device) -> list[Any]:
    """Private copies of the slots with which the array path enters the rule."""
    slots = _slots_so_far(opt, state, x, opt._slots)
    return [
        _as_slot(slots[name], x, device) if name in slots else device.xp.zeros(x.shape, x.dtype)
        for name in opt._slots
    ]


def on_arrays(
    opt: "Optimizer", leaves: list[Leaf], clip: Any, f: Any, are_all: bool = True
) -> _Writes:
    """The rule gets copies, so that it can fail, or write to its arguments, and harm nothing."""
    points: list[tuple[Leaf, Any]] = []
    states, before = {}, dict(vars(opt))
    rule, opt._memory.alone = opt, are_all and len(leaves) == 1
    if opt.schedule is not None:  # only the rule may see the scheduled rate as `lr`
        rule = object.__new__(type(opt))
        before |= {"lr": opt.current_lr, "schedule": None}
        vars(rule).update(before)
    try:
        with np.errstate(all="ignore"):
            if opt._joint and leaves and (leaves[1:] or leaves[0].x.ndim != 1):
                state = joint.joined(leaves, [_state(opt, leaf) for leaf in leaves])
                new, state = _stepped(rule, joint.as_one(leaves), state, clip, f)
                points += zip(leaves, joint.parts(leaves, new), strict=True)
                states = joint.parted(leaves, state)
            for leaf in leaves[len(points) :]:
                new, states[leaf.path] = _stepped(rule, leaf, _state(opt, leaf), clip, f)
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


def _stepped(
    opt: "Optimizer", leaf: Leaf, state: LeafState, clip: Any, f: Any
) -> tuple[Any, LeafState]:
    x = leaf.x
    if opt._memory.needs_host and leaf.device is not CPU:
        copy = Leaf(leaf.path, x.get(), leaf.g.get(), CPU, False)
        new, state = _stepped(opt, copy, state, float(clip), f)
        return leaf.device.put(new), state
    with leaf.device as device:
        slots = starting_slots(opt, state, x, device)
        factor = clip if isinstance(clip, float) else clip.astype(x.dtype)
        new = x
        if x.size:  # an empty array has no mean or maximum
            new, *slots = whole_step(opt, x.copy(), leaf.g.copy(), slots, state.t + 1, factor, f)
        if np.shape(new) != x.shape:
            raise RuleError(
                f"{opt.name}.update returned an x of shape {np.shape(new)} for "
                f"{path_text(leaf.path)}, whose shape is {x.shape}."
            )
        kept = {n: _as_slot(s, x, device) for n, s in zip(opt._slots, slots, strict=True)}
        if opt._solution and (shape := np.shape(kept[opt._solution])) != x.shape:
            raise RuleError(f"{opt.name}'s solution must be shaped like x, {x.shape}, not {shape}.")
        return device.xp.asarray(new, x.dtype), LeafState(x.shape, x.dtype, state.t + 1, kept)


def _untraced(opt: "Optimizer", leaves: list[Leaf], clip: Any, f: Any) -> _Writes:
    """CuPy refuses some of what NumPy takes, such as host noise or a plain bool in `where`."""
    memory = opt._memory
    try:
        return on_arrays(opt, leaves, clip, f)
    except (TypeError, AttributeError, NotImplementedError) as error:
        on_card = any(leaf.device is not CPU for leaf in leaves)
        if not on_card or is_ours(opt) or opt._takes_f or memory.needs_host:
            raise
        cause = error
    memory.needs_host = True
    try:
        writes = on_arrays(opt, leaves, clip, f)
    except BaseException:
        memory.needs_host = False
        raise
    warnings.warn(
        f"{opt.name}.update fails on CuPy's arrays ({cause}). It was called again on copies on the "
        "host, and goes on there, which is slow.",
        stacklevel=4,
    )
    return writes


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


def _with_new_gradients(opt: "Optimizer", leaves: list[Leaf], f: Any) -> list[Leaf]:
    if opt.check_finite and not math.isfinite(norms.sum_squares(_gradients(leaves))):
        _refuse_non_finite(leaves)
    one = joint.as_one(leaves)
    with one.device, np.errstate(all="ignore"):
        slopes = joint.parts(leaves, looked_up(opt, one.x, one.g, f).astype(one.g.dtype))
    pairs = zip(leaves, slopes, strict=True)
    return [Leaf(leaf.path, leaf.x, g, leaf.device, False) for leaf, g in pairs]


def step(opt: "Optimizer", params: Any, grads: Any, f: Any = None, fuse: bool = True) -> None:
    """Update `params` in place. Without `fuse`, as in a run, no kernel of the rule is compiled."""
    memory = opt._memory
    leaves, tensors = checked_leaves(params, grads, memory)
    outline = memory.outline
    for leaf in leaves:
        if leaf.path not in memory.leaves:
            outline = merged(outline, params)
            break
    if (opt._joint or opt._looks_first) and leaves:
        leaves = joint.in_order(opt, leaves)
        if opt._takes_f or opt._looks_first:
            f = joint.objective(opt, f, params, leaves)
        if opt._looks_first:
            leaves = _with_new_gradients(opt, leaves, f)
    clip = _clip_factor(opt, leaves) if opt.check_finite or opt.clip_norm else 1.0
    derived = memory.derived
    program = derived.program if fuse else None
    if fuse and (program is None or derived.surroundings):
        program = current_program(opt, derived)
    if isinstance(program, Program) and not (
        program.for_vectors and any(leaf.x.ndim != 1 for leaf in leaves)
    ):
        _commit(memory, _fused(opt, program, derived.inputs, leaves, clip), outline, tensors)
        return
    # A user's rule may keep state where we can't undo it, so Ctrl-C lets it finish.
    with Uninterrupted(patient=False) if fuse and not is_ours(opt) else nullcontext():
        _commit(memory, _untraced(opt, leaves, clip, f), outline, tensors)
