"""A parameter tree as one flat vector, and back."""

import contextlib
import importlib
import importlib.util
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._base.errors import DeviceError, InputError, InputTypeError
from nnopt._base.words import plain_name
from nnopt._devices.base import is_cupy, is_tensor, spells_array
from nnopt._devices.choose import device, device_of
from nnopt._engine.roles import roles_of


def to_host(array: Any) -> Any:
    """A NumPy array of the same values, which may share memory with `array`."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    if is_tensor(array):
        half = array.is_floating_point() and array.element_size() < 4
        return (array.float() if half else array).detach().cpu().numpy()
    return array.get() if is_cupy(array) else np.asarray(array)


def tree_of(params: Any) -> Any:
    """The parameter tree of an MLP, a PyTorch module, or one of its parameter iterators."""
    if hasattr(params, "named_parameters"):
        return dict(params.named_parameters())
    if isinstance(params, Iterator):
        items = list(params)
        named = all(isinstance(item, tuple) and isinstance(item[0], str) for item in items)
        return dict(items) if named else items
    return getattr(params, "params", params)


def as_arrays(tree: Any, what: str) -> Any:
    """A number, an array or a tree as people write it, with a float array for each leaf."""

    def convert(node: Any, path: nest.Path) -> Any:
        pairs = nest.children(node)
        if pairs is not None and not spells_array(node):
            nest.check_depth(path)
            return nest.rebuild(node, [convert(child, (*path, key)) for key, child in pairs])
        if node is None and path:
            return None
        if isinstance(node, np.matrix):
            raise InputTypeError(
                f"{nest.path_text(path, what)} is an np.matrix, but the loss gets plain arrays, "
                "for which * is elementwise. Pass np.asarray of it, and write @ for products."
            )
        if is_tensor(node):
            return node.detach() if node.is_floating_point() else node.double()
        try:
            array = np.asarray(to_host(node))
        except ValueError:
            raise InputError(f"{nest.path_text(path, what)} has rows of unequal lengths.") from None
        if array.dtype.kind not in "iuf":
            raise InputTypeError(
                f"{nest.path_text(path, what)} must hold numbers, not {node!r:.60}."
            )
        return array if array.dtype == np.float32 else array.astype(float)

    return convert(tree, ())


def _is_float(name: str, leaf: Any) -> bool:
    if is_tensor(leaf):
        return bool(leaf.is_floating_point())
    if not hasattr(leaf, "dtype") or not hasattr(leaf, "shape"):
        raise InputTypeError(f"Parameter {name!r} must be an array, not {type(leaf).__name__}.")
    return bool(leaf.dtype.kind == "f")


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves by dotted name."""
    pairs = [(path, leaf) for path, leaf in nest.flatten(tree) if leaf is not None]
    leaves = {nest.dotted(path): leaf for path, leaf in pairs}
    if len(leaves) != len(pairs):
        raise InputError("Two parameters have the same dotted name. Rename one of them.")
    return leaves


def home_of(leaf: Any) -> str:
    return f"torch:{leaf.device}" if is_tensor(leaf) else device_of(leaf).name


@dataclass(frozen=True)
class Layout:
    """Where each leaf lies in the vector, and what kind of array it was.

    `skeleton` is the tree with each leaf's name in its place. Leaves that hold no floats, such
    as a batch counter in a state dict, are kept whole in `fixed`.
    """

    skeleton: Any
    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    home: str
    fixed: dict[str, Array]
    buffers: tuple[str, ...] = ()  # the float leaves that no optimizer moves
    frozen: tuple[str, ...] = ()
    tied: dict[str, str] = field(default_factory=dict)  # further names of a leaf, to its first
    roles: dict[str, str] = field(default_factory=dict)  # those that a module's layers tell

    @classmethod
    def of(cls, tree: Any) -> "Layout":
        leaves = named_leaves(tree)
        floats = {name: leaf for name, leaf in leaves.items() if _is_float(name, leaf)}
        if not any(math.prod(leaf.shape) for leaf in floats.values()):
            raise InputError("The parameters hold no floating-point numbers.")
        return cls(
            nest.map_with_paths(
                lambda path, leaf: None if leaf is None else nest.dotted(path), tree
            ),
            tuple(floats),
            tuple(tuple(leaf.shape) for leaf in floats.values()),
            tuple(str(leaf.dtype).removeprefix("torch.") for leaf in floats.values()),
            home_of(next(iter(floats.values()))),
            {name: np.array(to_host(leaf)) for name, leaf in leaves.items() if name not in floats},
        )

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        ends = accumulate(map(math.prod, self.shapes), initial=0)
        return tuple(slice(*pair) for pair in pairwise(ends))

    @cached_property
    def size(self) -> int:
        return int(self.slices[-1].stop)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The vector's: wide enough for every leaf."""
        return np.dtype(np.float64 if "float64" in self.dtypes else np.float32)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """That of a lone array or number. A tree counts as one vector."""
        return self.shapes[0] if isinstance(self.skeleton, str) else (self.size,)

    @cached_property
    def tensor_roles(self) -> dict[str, str]:
        """For a Partition, by name."""
        found = self.roles or roles_of(dict(zip(self.names, self.shapes, strict=True)))
        return {name: found[name] for name in self.names}

    def subset(self, is_kept: Sequence[bool]) -> "Layout":
        """That of a dict with some of the leaves."""
        names = tuple(compress(self.names, is_kept))
        shapes = tuple(compress(self.shapes, is_kept))
        dtypes = tuple(compress(self.dtypes, is_kept))
        return Layout({name: name for name in names}, names, shapes, dtypes, self.home, {})

    def parts(self, vector: Any) -> list[Any]:
        """A view of `vector` for each leaf."""
        pairs = zip(self.slices, self.shapes, strict=True)
        return [vector[part].reshape(shape) for part, shape in pairs]

    def holding(self, leaves: Iterable[Any]) -> Any:
        """The tree with these float leaves."""
        if isinstance(self.skeleton, str):
            return next(iter(leaves))
        return nest.map_leaves(dict(zip(self.names, leaves, strict=True)).get, self.skeleton)

    @cached_property
    def _lone_dtype(self) -> np.dtype[Any] | None:
        lone = isinstance(self.skeleton, str) and self.home == "cpu"
        return self.dtype if lone else None

    def given(self, vector: Array) -> Any:
        """The tree as the user gave it: with their kind of array, and with numbers as numbers."""
        if self._lone_dtype is not None:
            return vector.astype(self._lone_dtype, copy=False).reshape(self.shape)[()]
        tree = self.tree(self.place(vector))
        return nest.map_leaves(lambda leaf: leaf[()] if type(leaf) is np.ndarray else leaf, tree)

    def flat(self, tree: Any, what: str, dtype: Any = np.float64) -> Array:
        """A new vector from what a user gave in the parameters' layout."""
        if not isinstance(self.skeleton, str):
            return self.pack(self.leaves(as_arrays(tree, what), f"The leaves of {what}"), dtype)
        if type(tree) is not np.ndarray or tree.dtype.kind != "f":
            tree = nest.map_leaves(to_host, as_arrays(tree, what))
            tree = np.array(tree) if isinstance(tree, list | tuple) else tree
        found = getattr(tree, "shape", type(tree).__name__)
        if found != self.shape and not (self.size == 1 and np.size(tree) == 1 and found != "dict"):
            raise InputError(f"{what} has the shape {found}, but the parameters have {self.shape}.")
        vector: Array = tree.astype(dtype).reshape(-1)
        return vector

    def leaves(self, tree: Any, what: str = "The parameters") -> list[Any]:
        """The float leaves of a like tree, matched by name."""
        found = named_leaves(tree)
        if found.keys() != {*self.names, *self.fixed}:  # one of the two may have been compiled
            ours = {plain_name(name): name for name in (*self.names, *self.fixed)}
            found = {ours.get(plain_name(name), name): leaf for name, leaf in found.items()}
        for name in sorted(found.keys() ^ {*self.names, *self.fixed}):
            fault = "have an extra" if name in found else "lack"
            raise InputError(f"{what} {fault} {name!r}, so they are another model's.")
        for name, shape in zip(self.names, self.shapes, strict=True):
            _is_float(name, found[name])  # refuses what is no array
            if tuple(found[name].shape) != shape:
                raise InputError(
                    f"{what} give {name!r} the shape {tuple(found[name].shape)}, not {shape}."
                )
        return [found[name] for name in self.names]

    def pack(self, leaves: list[Any], dtype: Any = None) -> Array:
        """A new host vector."""
        vector = np.empty(self.size, dtype or self.dtype)
        for part, leaf in zip(self.slices, leaves, strict=True):
            vector[part] = to_host(leaf).reshape(-1)
        return vector

    def vector(self, tree: Any, what: str = "The parameters") -> Array:
        return self.pack(self.leaves(tree, what), np.float64)

    def place(self, vector: Array) -> Any:
        """A host array as the kind of array that was recorded, as far as this machine allows."""
        if self.home.startswith("torch:") and importlib.util.find_spec("torch"):
            torch = importlib.import_module("torch")
            where = self.home.removeprefix("torch:")
            try:
                return torch.from_numpy(vector).to(where)
            except (AssertionError, RuntimeError):  # PyTorch's two ways to say "no such device"
                return torch.from_numpy(vector)
        if self.home.startswith("cuda"):
            with contextlib.suppress(DeviceError):
                return device(self.home).put(vector)
        return vector

    def tree(self, vector: Any) -> Any:
        """A tree of views of `vector` (copies where a leaf had a narrower type)."""
        tensors = is_tensor(vector)
        leaves = {
            name: self.place(leaf.copy()) if tensors else device_of(vector).put(leaf.copy())
            for name, leaf in self.fixed.items()
        }
        rows = zip(self.names, self.slices, self.shapes, self.dtypes, strict=True)
        for name, part, shape, dtype in rows:
            leaf = vector[part].reshape(shape)
            if tensors:
                leaves[name] = leaf.to(getattr(sys.modules["torch"], dtype))
            else:
                leaves[name] = leaf.astype(dtype.replace("bfloat16", "float32"), copy=False)
        leaves |= {name: leaves[first] for name, first in self.tied.items()}
        return nest.map_leaves(leaves.__getitem__, self.skeleton)
