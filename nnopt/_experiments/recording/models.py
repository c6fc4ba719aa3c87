"""What a real model holds beside what it trains: buffers, and tied or frozen weights."""

import dataclasses
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.words import plain_name
from nnopt._devices.base import is_tensor
from nnopt._problems.layout import Layout, named_leaves, tree_of

_STATISTICS = re.compile(r"(.*\.)?running_(mean|var)")  # a state dict tells them only by name


def whole_tree(model: Any) -> Any:
    """As `tree_of`, with a module's buffers after its parameters: those that it would save."""
    tree = tree_of(model)
    if hasattr(model, "named_buffers") and (buffers := dict(model.named_buffers())):
        saved = model.state_dict(keep_vars=True)
        tree |= {name: b for name, b in buffers.items() if any(b is one for one in saved.values())}
    return tree


def layout_of(model: Any, tree: Any) -> Layout:
    """That of its `whole_tree`, with the part that each tensor plays."""
    layout, leaves = Layout.of(tree), named_leaves(tree)
    if not layout.home.startswith("torch:"):
        return layout
    tensors = {name: leaves[name] for name in layout.names if is_tensor(leaves[name])}
    buffers = [name for name, _ in getattr(model, "named_buffers", tuple)() if name in tensors]
    firsts: dict[Any, str] = {}
    tied = {
        name: first
        for name, t in tensors.items()
        if t.numel()
        and (first := firsts.setdefault((t.data_ptr(), t.shape, t.stride()), name)) != name
    }
    weights = {k: t for k, t in tensors.items() if isinstance(t, sys.modules["torch"].nn.Parameter)}
    # A model that is frozen whole is being looked at, and not trained in part.
    trains = any(t.requires_grad for t in weights.values())
    frozen = tuple(name for name, t in weights.items() if trains and not t.requires_grad)
    return dataclasses.replace(layout, buffers=tuple(buffers), frozen=frozen, tied=tied)


def carried_names(layouts: Iterable[Layout]) -> set[str]:
    """What any of them shows to be no weight of its own, by its `plain_name`."""
    return {
        plain_name(name)
        for one in layouts
        for name in (*one.fixed, *one.buffers, *one.tied, *filter(_STATISTICS.fullmatch, one.names))
        if one.home.startswith("torch:")
    }


class Carried(NamedTuple):
    """What goes with a model's weights, and is no direction to move in."""

    values: dict[str, Array]  # by name, with a row for each snapshot
    dtypes: dict[str, str]
    tied: dict[str, str]

    @classmethod
    def joined(cls, parts: Sequence["Carried"], counts: Sequence[int]) -> "Carried":
        """Of several tracks, one below the other. One that lacks a buffer borrows another's."""
        rows = [{plain_name(name): v for name, v in part.values.items()} for part in parts]
        first = max(parts, key=lambda part: len(part.values))
        values = {
            name: np.concatenate(
                [
                    own.get(plain_name(name), v[[-1] * count])
                    for own, count in zip(rows, counts, strict=True)
                ]
            )
            for name, v in first.values.items()
        }
        return cls(values, first.dtypes, parts[0].tied)

    def without(self, tree: Any) -> Any:
        """A user's tree, less what is carried."""
        if not (isinstance(tree, Mapping) and (self.values or self.tied)):
            return tree
        return {name: leaf for name, leaf in tree.items() if name not in (*self.values, *self.tied)}

    def tree(self, layout: Layout, vector: Any, shares: Array) -> Any:
        """The whole model, with the snapshots' buffers blended in these shares.

        None is negative, so a variance stays positive. A count is that of the largest share.
        """
        tree = layout.tree(vector)
        if not (self.values or self.tied):
            return tree
        torch, ours = sys.modules.get("torch"), {plain_name(name): name for name in layout.names}
        tree |= {name: tree[ours[plain_name(first)]] for name, first in self.tied.items()}
        prefix = layout.names[0].removesuffix(plain_name(layout.names[0]))
        used = np.flatnonzero(shares)  # a snapshot that ran away may hold NaN
        for name, rows in self.values.items():
            is_float = name in self.dtypes
            blend = np.tensordot(shares[used], rows[used], 1) if is_float else rows[shares.argmax()]
            leaf = layout.place(np.array(blend, rows.dtype))
            if is_float and is_tensor(leaf):
                leaf = leaf.to(getattr(torch, self.dtypes[name]))
            tree[prefix + plain_name(name) if name.endswith(plain_name(name)) else name] = leaf
        return tree


def apart(
    whole: Layout, vectors: list[Array], names: set[str]
) -> tuple[Layout, list[Array], Carried]:
    """The layout and the vectors of the weights, and what those `names` hold."""
    skeleton = whole.skeleton
    is_flat = isinstance(skeleton, dict) and all(isinstance(v, str) for v in skeleton.values())
    taken = {name for name in (*whole.names, *whole.fixed) if is_flat and plain_name(name) in names}
    if not taken:
        return whole, vectors, Carried({}, {}, {})
    rows = list(zip(whole.names, whole.shapes, whole.dtypes, whole.slices, strict=True))
    kept = [row for row in rows if row[0] not in taken]
    layout = Layout(
        {key: name for key, name in skeleton.items() if name not in taken},
        *(tuple(row[i] for row in kept) for i in range(3)),  # type: ignore[arg-type]
        home=whole.home,  # type: ignore[misc]
        fixed={},
        frozen=whole.frozen,
    )
    buffers = [row for row in rows if row[0] in taken and row[0] not in whole.tied]
    values = {
        name: np.array([v[part].reshape(shape) for v in vectors])
        for name, shape, _, part in buffers
    }
    values |= {name: np.array([value] * len(vectors)) for name, value in whole.fixed.items()}
    if kept == rows[: len(kept)]:  # as in a module, so no snapshot is copied
        vectors = [v[: layout.size] for v in vectors]
    else:
        vectors = [np.concatenate([v[row[3]] for row in kept]) for v in vectors]
    return layout, vectors, Carried(values, {row[0]: row[2] for row in buffers}, whole.tied)


@dataclass(frozen=True)
class Track:
    """The weights of some snapshots, and what each of those `carried` beside them."""

    layout: Layout
    steps: Array
    vectors: list[Array]
    live: list[Any]  # the user's own arrays, which a loss function might write to
    carried: Carried
