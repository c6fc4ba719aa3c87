"""An optimizer in PyTorch's `state_dict()` layout, in both directions."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base.errors import FormatError, MissingPackageError
from nnopt._base.nest import Path, dotted, flatten
from nnopt._base.words import plain_name
from nnopt._devices.base import is_tensor
from nnopt._devices.cpu import CPU
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import LeafState, Memory, merged
from nnopt._engine.torch_twins import TWINS
from nnopt._problems.layout import to_host
from nnopt._storage import foreign
from nnopt._storage import pytorch_groups as groups
from nnopt._storage.pytorch_names import (
    LIBRARY,
    UNCOUNTED,
    our_settings,
    their_group,
    twin_of,
)

_LISTS = ("params", "param_names")


def _names(paths: Sequence[Path]) -> list[str] | None:
    """None if they are only positions."""
    is_named = all(any(isinstance(key, str) for key in path) for path in paths)
    return [dotted(path) for path in paths] if is_named else None


def _keys(opt: Optimizer, rule: str | None) -> dict[str, str]:
    return dict(TWINS[rule].slots) if rule else groups.slot_keys(opt)


def state_dict(opt: Optimizer) -> dict[str, Any]:
    """What PyTorch's `load_state_dict` takes, or for any other rule, that of `to_torch`."""
    try:
        import torch
    except ImportError as error:
        raise MissingPackageError("PyTorch's layout holds tensors, so it needs PyTorch.") from error
    rule, paths = twin_of(opt), [path for path, mark in flatten(opt._memory.outline) if mark]
    if not paths:
        raise FormatError("PyTorch's layout lists the parameters, so take a step first.")
    leaves, keys = (
        foreign.exported(opt, LIBRARY) if rule else opt._memory.leaves,
        _keys(opt, rule),
    )
    state: dict[int, dict[str, Any]] = {}
    for i, path in enumerate(paths):
        if (leaf := leaves.get(path)) and (leaf.slots or not rule):
            is_counted = not rule or TWINS[rule].name not in UNCOUNTED
            state[i] = groups.saved_entry({"step": leaf.t}) if is_counted else {}
            for name in leaf.slots.keys() & keys:
                slot = leaf.slots[name]
                is_number = isinstance(slot, float) and not rule
                state[i][keys[name]] = (
                    slot if is_number else torch.tensor(np.array(CPU.get(slot), leaf.dtype))
                )
    group = their_group(opt, rule, torch) if rule else groups.saved_group(opt, groups.group_of(opt))
    group["params"] = list(range(len(paths)))
    if all(len(path) == 1 for path in paths) and (names := _names(paths)):
        group["param_names"] = names
    return {"state": state, "param_groups": [group]}


def _chosen(saved: Mapping[str, Any], paths: Sequence[Path], params: Any) -> list[Any]:
    """The groups that the parameters make up: all, or some by name, or one by its shapes."""
    every, names = saved["param_groups"], _names(paths)
    if sum(len(group["params"]) for group in every) <= len(paths):
        return list(every)
    if names and "param_names" in every[0]:
        ours = {*map(plain_name, names)}
        return [g for g in every if ours >= {*map(plain_name, g["param_names"])}] or list(every)
    shapes = [tuple(getattr(leaf, "shape", ())) for _, leaf in flatten(params) if leaf is not None]

    def fits(group: Mapping[str, Any]) -> bool:
        entries = (saved["state"].get(index, {}).values() for index in group["params"])
        return len(group["params"]) == len(paths) and all(
            tuple(getattr(value, "shape", ())) in ((), shape)
            for entry, shape in zip(entries, shapes, strict=False)
            for value in entry
        )

    if len(found := [group for group in every if fits(group)]) > 1:
        raise FormatError(
            f"{len(found)} of the saved groups fit these parameters. Say which, as in "
            'state | {"param_groups": [state["param_groups"][0]]}.'
        )
    return found or list(every)


def _one_group(chosen: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    whole = dict(chosen[0])
    for group in chosen[1:]:
        if differing := [
            k for k in whole if k not in (*_LISTS, "name") and group.get(k) != whole[k]
        ]:
            key = differing[0]
            raise FormatError(
                f"The parameter groups differ in {key}. Load each into an optimizer of its own, "
                "with that group's parameters; or keep them together in nnopt.to_torch(opt, "
                "groups)."
            )
        whole |= {key: [*whole[key], *group[key]] for key in _LISTS if key in whole}
    return whole


def _places(
    opt: Optimizer, saved: Mapping[str, Any], params: Any
) -> tuple[dict[str, Any], list[Path], Any]:
    """The group, our path for each of its parameters, and the outline."""
    outline = opt._memory.outline if params is None else merged(None, params)
    paths = [path for path, mark in flatten(outline) if mark]
    group = _one_group(saved["param_groups"] if outline is None else _chosen(saved, paths, params))
    names, count = group.get("param_names"), len(group["params"])
    if outline is None:
        outline = dict.fromkeys(names, True) if names else [True] * count
        return group, [path for path, _ in flatten(outline)], outline
    if len(paths) != count:
        raise FormatError(f"The state is for {count} parameters, and there are {len(paths)}.")
    order = groups.paired(names, _names(paths)) or range(count)
    return group, [path for _, path in sorted(zip(order, paths, strict=True))], outline


def _leaf(
    index: Any,
    entry: Mapping[str, Any],
    keys: Mapping[str, str],
    like: LeafState | None,
    rule: str | None,
) -> LeafState | None:
    held = {name: entry[key] for name, key in keys.items() if entry.get(key) is not None}
    slots = {
        name: np.array(to_host(value))
        if np.ndim(value) or (is_tensor(value) and name != "mu_product")
        else float(value)
        for name, value in held.items()
    }
    arrays = [slot for slot in slots.values() if not isinstance(slot, float)]
    if rule and any(array.shape != arrays[0].shape for array in arrays):
        raise FormatError(f"The slots of parameter {index} differ in shape.")
    first: Any = arrays[0] if arrays and (rule or not like) else like
    if entry and first is None and not rule:
        raise FormatError(
            "This state does not show its parameters' shapes. Give the parameters too."
        )
    is_empty = not entry or (rule and not arrays)
    return (
        None if is_empty else LeafState(first.shape, first.dtype, int(entry.get("step", 0)), slots)
    )


def _check_rate(new: Optimizer, group: Mapping[str, Any]) -> None:
    """`initial_lr` shows that one of PyTorch's schedulers was at work."""
    if "initial_lr" not in group or math.isclose(
        new.current_lr, group["lr"], rel_tol=1e-6, abs_tol=1e-15
    ):
        if not new.schedule and group.get("initial_lr", new.lr) != new.lr:
            warnings.warn(
                f"A scheduler had taken the saved rate from {group['initial_lr']:g} to "
                f"{new.lr:g}, where it will now stay. To go on as it would have, give this "
                "optimizer the same schedule= before loading, or set opt.lr.",
                stacklevel=5,
            )
        return
    raise FormatError(
        f"PyTorch's rate stands at {group['lr']:g}, but this schedule gives {new.current_lr:g} "
        f"at step {new.steps} and epoch {new.epochs}. Use the same schedule, and if it counts "
        "epochs, first call opt.next_epoch() once for each that is past."
    )


def load(opt: Optimizer, saved: Mapping[str, Any], params: Any, steps: int | None) -> Optimizer:
    """An optimizer like `opt` that goes on from a `state_dict()`, or a checkpoint with one."""
    saved, rule = groups.optimizer_in(saved), twin_of(opt)
    group, paths, outline = _places(opt, saved, params)
    new = opt.replace(
        **our_settings(opt, rule, group) if rule else groups.saved_settings(opt, group)
    )
    new._memory.epochs = opt.epochs
    known = opt._memory.leaves if params is None else foreign.blank_leaves(params)
    found = (
        (path, _leaf(index, saved["state"].get(index, {}), _keys(opt, rule), known.get(path), rule))
        for index, path in zip(group["params"], paths, strict=True)
    )
    leaves = {path: leaf for path, leaf in found if leaf}
    if rule:
        is_counted = TWINS[rule].name not in UNCOUNTED
        new._memory = foreign.imported(new, LIBRARY, leaves, outline, steps, is_counted)
    else:
        vars(new).update(groups.attributes_in(group))
        steps = (
            group.get("steps", max((leaf.t for leaf in leaves.values()), default=0))
            if steps is None
            else steps
        )
        new._memory = Memory(steps, group.get("epochs", opt.epochs), leaves, outline)
    _check_rate(new, group)
    return new
