"""A rule's own `update` on PyTorch's tensors."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nnopt._base.errors import InputError
from nnopt._devices.base import Device
from nnopt._devices.cpu import CPU
from nnopt._devices.on_torch import wide_type
from nnopt._engine import eager_step, joint
from nnopt._engine.joint_groups import check_alike
from nnopt._engine.leaves import Group, Leaf
from nnopt._engine.state import LeafState
from nnopt._interop.torch_views import Part, Prepared, home_of


def _home(p: Any) -> Device:
    """A rule takes NumPy's or CuPy's arrays, so other devices' tensors come to the host."""
    return home_of(p.device) or CPU


def _array(tensor: Any, like: Any) -> Any:
    return _home(like).put(tensor.detach().to(wide_type(like)))


def as_tensor(array: Any, like: Any) -> Any:
    tensor = torch.from_numpy(np.asarray(array)) if _home(like) is CPU else torch.from_dlpack(array)
    return tensor.to(like.device)


def leaves_of(params: Sequence[Any], weights: Sequence[Any], grads: Sequence[Any]) -> list[Leaf]:
    """A leaf's path holds its parameter."""
    each = zip(params, weights, grads, strict=True)
    return [Leaf((p,), _array(x, p), _array(g, p), _home(p), False) for p, x, g in each]


def prepare(parts: Sequence[Part], known: Mapping[Any, Any], state: Any, f: Any) -> Prepared:
    """For groups that share a rule, and whose state so far is `known`."""
    groups: list[Group] = [(p.rule, leaves_of(p.params, p.weights, p.grads)) for p in parts]
    first, every = parts[0].rule, [leaf for _, leaves in groups for leaf in leaves]
    if first._joint:
        check_alike([part.rule for part in parts], [*first._fields])
        groups = [(first, joint.in_order(first, every))]
        if known and known.keys() != {leaf.path[0] for leaf in every}:
            raise InputError(
                f"{first.name} takes all the parameters as one vector, so the same ones need a "
                "gradient at every step. Try zero_grad(set_to_none=False)."
            )
    owners = [
        (p, x, part.keys) for part in parts for p, x in zip(part.params, part.weights, strict=True)
    ]

    def compute(clip: Any) -> Callable[[], None]:
        for leaf, (p, _, keys) in zip(every, owners, strict=True):
            entry = known.get(p, {})
            held = {name: entry[key] for name, key in keys.items() if key in entry}
            slots = {n: _array(v, p) if torch.is_tensor(v) else v for n, v in held.items()}
            leaf.state = LeafState(leaf.x.shape, leaf.x.dtype, int(entry.get("step", 0)), slots)
        results = []
        for rule, leaves in groups:
            rule._memory.alone = len(every) == 1
            results += eager_step.new_values(rule, leaves, clip, f)
        return functools.partial(write, results)

    def write(results: list[tuple[Any, LeafState]]) -> None:
        for (p, x, keys), (new, own) in zip(owners, results, strict=True):
            x.copy_(as_tensor(new, p))
            slots = {
                n: v if isinstance(v, float) else as_tensor(v, p) for n, v in own.slots.items()
            }
            state[p] = {keys[name]: value for name, value in slots.items()} | {"step": own.t}

    return groups, compute
