"""PyTorch's parameters, gradients and state as the leaves that the engine's kernels step."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from nnopt._base.errors import DeviceError, InputError
from nnopt._devices.base import Device
from nnopt._devices.choose import device
from nnopt._devices.cpu import CPU
from nnopt._devices.on_torch import OnTorch, wide_type
from nnopt._devices.views import overlapping, tensor_view
from nnopt._engine.leaves import Group, Leaf
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.state import ITERATE, LeafState
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._interop.torch_weights import Entry
from nnopt._problems.layout import to_host

Prepared = tuple[list[Group], Callable[[Any], Callable[[], None]]]
"""The leaves of a step, and a function of the clip factor. That does all that can fail, and gives
what then writes the step."""
_on_torch = functools.cache(OnTorch)


class Part(NamedTuple):
    """The parameters of one group that have gradients."""

    rule: Optimizer
    params: list[Any]
    weights: list[Any]  # the parameters, or their master copies
    grads: list[Any]
    keys: Mapping[str, str]  # of the slots in PyTorch's state
    key: str | None  # in a Partition


@functools.cache
def home_of(place: Any) -> Device | None:
    """The device whose kernels can run on a torch.device's memory, if there is one."""
    try:
        return device(str(place)) if place.type in ("cpu", "cuda") else None
    except DeviceError:  # a GPU, and no CuPy
        return None


def _flat(tensor: Any, home: Device, waited: set[Device]) -> Any:
    if home is CPU:
        return tensor.numpy().ravel()
    if not tensor.is_contiguous():  # the copy is new work, which the GPU must wait for again
        waited.clear()
    return tensor_view(tensor.contiguous().view(-1), "A tensor", waited)


def _wanted(program: Program, keys: Mapping[str, str]) -> set[str]:
    return {"step", *(keys[name] for name in program.slots)}


def are_whole(entries: Sequence[Entry | None], program: Program, part: Part) -> bool:
    """Whether each has all the state that the program needs."""
    wanted = _wanted(program, part.keys)
    return all(entry and entry.keys() >= wanted for entry in entries)


def first_entries(
    parts: Sequence[Part], programs: Sequence[Program], state: Any
) -> dict[Any, Entry]:
    """The state of the parameters that lack some, as the rule's `init` gives it."""
    starts: dict[Any, Mapping[str, Any]] = {}
    first = parts[0].rule
    if first._joint and starts_by_itself(first):
        new = [p for part in parts for p in part.params if not state.get(p)]
        whole = first_values(first, np.concatenate([*map(to_host, new)], None)) if new else {}
        ends = itertools.pairwise(np.cumsum([0, *(p.numel() for p in new)]))
        for p, (low, high) in zip(new, ends, strict=True):
            starts[p] = {name: v[low:high] if np.ndim(v) else v for name, v in whole.items()}
    found = {}
    for (rule, params, _, _, keys, _), program in zip(parts, programs, strict=True):
        wanted = _wanted(program, keys)
        has_init = type(rule).init is not Optimizer.init or rule._solution
        for p in params:
            if (old := state.get(p, {})).keys() >= wanted:
                continue
            values = starts.get(p)
            if values is None:
                values = first_values(rule, np.array(to_host(p))) if has_init else {}
            if rule._solution:
                values = {ITERATE: to_host(p), **values}
            entry = {"step": 0} | {keys[n]: float(values.get(n, 0.0)) for n in program.scalars}
            for name in program.arrays:
                entry[keys[name]] = slot = torch.zeros(p.shape, dtype=wide_type(p), device=p.device)
                if name in values:
                    value = torch.as_tensor(np.asarray(values[name]), dtype=slot.dtype)
                    slot.copy_(value.reshape(p.shape) if value.numel() == p.numel() else value)
            found[p] = entry | old
    return found


def _leaf(p: Any, x: Any, g: Any, entry: Entry, keys: Sequence[str]) -> Leaf:
    """Without its gradient, step count and scalar slots, which change at every step."""
    for key, tensor in (("gradient", g), *((key, entry[key]) for key in keys)):
        if tensor.shape != p.shape:  # the kernels check nothing
            raise InputError(
                f"A parameter has the shape {tuple(p.shape)}, but its {key} has "
                f"{tuple(tensor.shape)}."
            )
    dtype, home = wide_type(p), home_of(p.device)
    for key in keys:
        entry[key] = entry[key].to(p.device, dtype).contiguous()
    arrays = [x.detach(), *(entry[key] for key in keys)]
    if home and g.dtype is dtype and x.is_contiguous() and p.device == g.device:
        arrays = [_flat(tensor, home, set()) for tensor in arrays]
    else:
        home = _on_torch(home)
    leaf = Leaf.flat_already((p,), arrays[0], home)
    leaf.state = LeafState(tuple(p.shape), np.dtype(str(dtype).removeprefix("torch.")), 0, {})
    leaf.state.flat = arrays[1:]
    return leaf


class Views:
    """One group's leaves, kept for as long as its tensors and their state stay where they are."""

    def __init__(self) -> None:
        self._marks: list[list[Any]] = []
        self._leaves: list[Leaf] = []

    def leaves(self, part: Part, program: Program, entries: list[Entry]) -> list[Leaf]:
        """Call it with autograd off. A leaf's path holds its parameter."""
        arrays = [part.keys[name] for name in program.arrays]

        def marks() -> list[list[Any]]:
            # Maps, not loops: with hundreds of small tensors, this is much of a step's time.
            columns = part.weights, *(map(itemgetter(key), entries) for key in arrays)
            return [
                *(list(map(torch.Tensor.data_ptr, column)) for column in columns),
                list(map(attrgetter("dtype", "is_cpu"), part.grads)),
                list(map(torch.Tensor.numel, part.grads)),
                list(map(torch.Tensor.is_contiguous, part.weights)),
            ]

        if self._marks != marks() or part.params[0].is_meta:
            each = zip(part.params, part.weights, part.grads, entries, strict=True)
            leaves = [_leaf(*one, arrays) for one in each]
            viewed = [leaf for leaf in leaves if not isinstance(leaf.device, OnTorch)]
            names = [f"a parameter of shape {leaf.state.shape}" for leaf in viewed]
            overlapping([leaf.xs for leaf in viewed], [], names.__getitem__)
            self._leaves, self._marks = leaves, marks()
        waited: set[Device] = set()
        for leaf, g, entry in zip(self._leaves, part.grads, entries, strict=True):
            if leaf.device is CPU:  # the commonest, at the least cost
                leaf.gs = g.numpy().ravel()
            else:
                leaf.gs = g if type(leaf.device) is OnTorch else _flat(g, leaf.device, waited)
            leaf.state.t = int(entry["step"])
            for name in program.scalars:
                leaf.state.slots[name] = float(entry[part.keys[name]])
        return self._leaves
