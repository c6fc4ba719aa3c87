"""What other libraries' state formats share: matching leaves, counts, and the slots' meaning."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.errors import FormatError, InputError, InputTypeError
from nnopt._base.nest import Path, flatten, path_text
from nnopt._devices.base import is_cupy
from nnopt._devices.cpu import CPU
from nnopt._devices.views import view
from nnopt._engine import conventions
from nnopt._engine.leaves import FLOATS
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.rules import RULES
from nnopt._engine.settings import MEANING
from nnopt._engine.state import LeafState, Memory, merged

Leaves = dict[Path, LeafState]


def blank_leaves(params: Any) -> Leaves:
    """The shape and type of each parameter, in leaf order, with no state yet."""
    leaves = {}
    for path, leaf in flatten(params):
        if leaf is not None:
            array = view(leaf, path_text(path))
            if not (isinstance(array, np.ndarray) or is_cupy(array)) or array.dtype not in FLOATS:
                raise InputTypeError(f"{path_text(path)} must be a float32 or float64 array.")
            leaves[path] = LeafState(array.shape, array.dtype, 0, {})
    return leaves


def rule_in(opt: Optimizer, library: str) -> str:
    """The built-in rule that `opt` is, if that library has it."""
    name = conventions.family(type(opt)) or ""
    own_rule = name and type(opt).update is not RULES[name].update
    if own_rule or name not in conventions.CONVENTIONS[library]:
        known = ", ".join(conventions.CONVENTIONS[library])
        raise FormatError(f"{library} has no {opt.name} whose state fits ours, only {known}.")
    if library != "pytorch" and opt.settings.get("centered"):
        raise FormatError(f"{library} has no centered RMSprop.")
    return name


def as_in(opt: Optimizer, library: str) -> Optimizer:
    """`opt`'s settings, with the slots meaning what they mean in that library."""
    theirs = RULES[rule_in(opt, library)](convention=library).settings
    meaning = {key: theirs[key] for key in MEANING if key in theirs}
    return opt.replace(**meaning)


def converted(leaves: Leaves, old: Optimizer, new: Optimizer) -> Leaves:
    """State that meant what `old` means by it, as `new` means it. Exact, or refused."""
    was, now = old.settings, new.settings
    held = {name for leaf in leaves.values() for name in leaf.slots}
    differs = {key for key in was if was[key] != now[key]}
    telling = {"averaged": "b", "max_corrected": "v_max", "eps_at": "u"}  # u: Adamax's maximum
    rescale = "lr_in_buffer" in differs and "b" in held and (was["momentum"] or now["momentum"])
    fault = next((key for key in differs if telling.get(key) in held), "")
    if rescale and ("lr" in differs or old.schedule or new.schedule or not old.lr):
        fault = "lr_in_buffer"  # the two forms agree only while the rate is constant
    if fault:
        raise FormatError(
            f"The state was made with {fault}={was[fault]!r} and is wanted with {now[fault]!r}, "
            "and there is no exact conversion. Use the convention that the state comes from."
        )
    if not rescale:
        return leaves

    def buffer(b: Any) -> Any:
        return np.asarray(b * old.lr if now["lr_in_buffer"] else b / old.lr)

    return {
        path: LeafState(s.shape, s.dtype, s.t, s.slots | {"b": buffer(s.slots["b"])})
        for path, s in leaves.items()
    }


def exported(opt: Optimizer, library: str, names: Iterable[str] | None = None) -> Leaves:
    """The state on the host, in leaf order, as the library means it.

    With `names`, every leaf has those slots, because the format has no way to leave one out.
    """
    memory, leaves = opt._memory, {}
    for path, mark in flatten(memory.outline):
        if state := memory.leaves.get(path):
            zeros = {
                name: np.zeros(state.shape, state.dtype)
                for name in set(names or ()) - {*state.slots}
            }
            slots = {k: v if isinstance(v, float) else CPU.get(v) for k, v in state.slots.items()}
            leaves[path] = LeafState(state.shape, state.dtype, state.t, zeros | slots)
        elif names and (mark or not memory.leaves):
            raise InputError(f"{path_text(path)} has no state to write yet. Take a step first.")
    return converted(leaves, opt, as_in(opt, library))


def imported(
    opt: Optimizer, library: str, leaves: Leaves, outline: Any, steps: int | None, counted: bool
) -> Memory:
    """The memory for state read from a library. `counted`: the leaves' t can be trusted."""
    if steps is None and not counted and opt.schedule:
        raise InputError(
            f"This {library} state holds no usable step count, and the schedule needs one. "
            "Give it with steps=."
        )
    program = opt._program()
    used = program.slots if isinstance(program, Program) else opt._slots
    for leaf in leaves.values():
        leaf.slots = {name: slot for name, slot in leaf.slots.items() if name in used}
        if not counted:  # all that matters then is that the first step is past
            leaf.t = max(leaf.t, 1) if steps is None else steps
    if steps is None:
        steps = max((leaf.t for leaf in leaves.values()), default=0) if counted else 0
    return Memory(steps, opt.epochs, converted(leaves, as_in(opt, library), opt), outline)


def needed_leaves(params: Any, library: str) -> tuple[Leaves, Any]:
    """Blank leaves and the outline, for a format that holds no names."""
    if params is None:
        raise InputError(f"{library} files hold no names: give the parameters, load(path, params).")
    return blank_leaves(params), merged(None, params)


def check_against(leaves: Mapping[Path, LeafState], params: Leaves, whole: bool) -> None:
    """Refuse state that does not fit the parameters. If `whole`, they are all that there are."""
    for path, saved in leaves.items():
        if path not in params and whole:
            raise FormatError(f"There is state for {path_text(path)}, but no such parameter.")
        own = params.get(path, saved)
        if (own.shape, own.dtype) != (saved.shape, saved.dtype):
            raise FormatError(
                f"{path_text(path)} is {own.dtype} of shape {own.shape}, but the saved state is "
                f"{saved.dtype} of shape {saved.shape}."
            )
