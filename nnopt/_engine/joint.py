"""All the leaves of a step as one vector, for a joint rule, and that vector's state by leaf."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base import nest
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.nest import Path, path_text
from nnopt._devices.base import is_tensor
from nnopt._devices.views import as_tensor
from nnopt._engine.leaves import Leaf
from nnopt._engine.objective import RuleObjective
from nnopt._engine.state import WHOLE, LeafState

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def in_order(opt: "Optimizer", leaves: list[Leaf]) -> list[Leaf]:
    """The leaves as the earlier steps had them in the vector, if they can form one."""
    what, first = f"{opt.name} takes all the parameters as one vector", leaves[0]
    for leaf in leaves:
        if leaf.device is not first.device:
            raise InputError(f"{what}, but they are on {first.device.name} and {leaf.device.name}.")
        if leaf.x.dtype != first.x.dtype:
            raise InputTypeError(f"{what}, but they mix {first.x.dtype} and {leaf.x.dtype}.")
    known, by_path = opt._memory.leaves, {leaf.path: leaf for leaf in leaves}
    if not (known and opt._joint):
        return leaves
    for path in known.keys() ^ by_path.keys():
        fault = "has none now" if path in known else "had none at first"
        raise InputError(
            f"{what}, so the same ones need a gradient at every step, and {path_text(path)} "
            f"{fault}. Give zeros for it, or take a fresh optimizer: opt.replace()."
        )
    return [by_path[path] for path in known]


def _vector(leaves: list[Leaf], parts: Any) -> Any:
    with leaves[0].device as device:
        return device.xp.concatenate([part.reshape(-1) for part in parts])


def as_one(leaves: list[Leaf]) -> Leaf:
    """A copy of the parameters and the gradients."""
    x, g = _vector(leaves, (one.xs for one in leaves)), _vector(leaves, (one.gs for one in leaves))
    return Leaf((), x, g, leaves[0].device, True)


def parts(leaves: list[Leaf], vector: Any) -> list[Any]:
    """A view of `vector` for each leaf."""
    ends = itertools.pairwise(itertools.accumulate((leaf.x.size for leaf in leaves), initial=0))
    with leaves[0].device:
        return [
            vector[a:b].reshape(leaf.x.shape) for leaf, (a, b) in zip(leaves, ends, strict=True)
        ]


def joined(leaves: list[Leaf], states: list[LeafState]) -> LeafState:
    """The state of the vector."""
    slots, device = {}, leaves[0].device
    for name, value in states[0].slots.items():
        if name.endswith(WHOLE) or isinstance(value, float):
            slots[name.removesuffix(WHOLE)] = value
        else:
            slots[name] = _vector(leaves, (device.put(state.slots[name]) for state in states))
    size = sum(leaf.x.size for leaf in leaves)
    return LeafState((size,), states[0].dtype, states[0].t, slots)


def parted(leaves: list[Leaf], whole: LeafState) -> dict[Path, LeafState]:
    """Each leaf gets its part of the vectors, and every number. The first holds all else."""
    states = [LeafState(leaf.x.shape, whole.dtype, whole.t, {}) for leaf in leaves]
    for name, value in whole.slots.items():
        is_number = isinstance(value, float)
        if is_number or value.shape == whole.shape:
            for i, part in enumerate([value] * len(leaves) if is_number else parts(leaves, value)):
                states[i].slots[name] = part
        else:
            states[0].slots[name + WHOLE] = value
    return {leaf.path: state for leaf, state in zip(leaves, states, strict=True)}


def objective(opt: "Optimizer", f: Any, params: Any, leaves: list[Leaf]) -> RuleObjective:
    """A user's function of the tree `params`, as one of the vector."""
    if isinstance(f, RuleObjective):
        return f
    if not callable(f):
        raise InputTypeError(
            f"{opt.name} evaluates the loss itself, so call opt.step(params, grads, f=objective). "
            "objective(params) gives this batch's loss and objective.grad(params) its gradient, "
            "as net.loss_fn(X, y) does."
        )
    paths, device = [leaf.path for leaf in leaves], leaves[0].device

    def inward(vector: Any) -> Any:
        found = dict(zip(paths, parts(leaves, vector), strict=True))

        def leaf_at(path: Path, given: Any) -> Any:
            if path not in found:
                return given
            return as_tensor(found[path], given) if is_tensor(given) else found[path]

        return nest.map_with_paths(leaf_at, params)

    def outward(grads: Any) -> Any:
        found: Mapping[Path, Any] = {
            path: g for path, _, g in nest.pair_leaves(params, grads, ("params", "f.grad(params)"))
        }
        for leaf in leaves:
            if (shape := getattr(found.get(leaf.path), "shape", np.shape(0))) != leaf.x.shape:
                name = path_text(leaf.path, "f.grad(params)")
                raise InputError(f"{name} has shape {tuple(shape)}, not {leaf.x.shape}.")
        vector = _vector(leaves, (device.put(found[path]) for path in paths))
        return vector.astype(leaves[0].x.dtype, copy=False)

    return RuleObjective(f, as_one(leaves).x, None, inward, outward)
