"""Operations on nested dicts, lists and tuples of arrays. None is an empty leaf."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from nnopt._base import checks, nest
from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import Device, host_array, is_cupy, is_tensor
from nnopt._devices.choose import device as find_device
from nnopt._devices.choose import device_of
from nnopt._devices.views import hand_back, overlapping, view
from nnopt._engine import norms
from nnopt._engine.leaves import FLOATS, flat, writable


def _array(leaf: Any, path: nest.Path, root: str = "tree") -> Any:
    name = nest.path_text(path, root)
    leaf = view(leaf, name)
    return leaf if is_cupy(leaf) else np.asarray(host_array(leaf, name))


def _filled(tree: Any) -> list[tuple[nest.Path, Any]]:
    return [(path, leaf) for path, leaf in nest.flatten(tree) if leaf is not None]


def _flat_floats(tree: Any) -> norms.ByDevice:
    found: dict[Device, list[Any]] = {}
    for path, leaf in _filled(tree):
        array = _array(leaf, path)
        if array.dtype.kind == "c":
            raise InputTypeError(f"{nest.path_text(path, 'tree')} is complex.")
        with device_of(array) as device:
            array = array if array.dtype in FLOATS else array.astype(np.float64)
            found.setdefault(device, []).append(flat(array))
    return found


def leaves(tree: Any) -> list[Any]:
    """The leaves, depth first and in the tree's own order, without those that are None."""
    return [leaf for _, leaf in _filled(tree)]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree of `function(leaf, *the other trees' leaves)`. Dicts are paired by key."""
    return nest.map_leaves(function, tree, *others)


def norm(tree: Any) -> float:
    """The Euclidean norm of all the leaves together.

    >>> norm({"a": np.array([3.0]), "b": [np.array([4.0]), None]})
    5.0
    """
    return norms.norm(_flat_floats(tree))


def has_nan(tree: Any) -> bool:
    """Whether any element is NaN. Infinity does not count."""
    return math.isnan(norms.sum_squares(_flat_floats(tree)))


def axpy(p: Any, a: float, q: Any) -> None:
    """p += a·q, in place. Leaves that are None in q are skipped."""
    a = checks.number("a", a)
    pairs = nest.pair_leaves(p, q, ("p", "q"))
    targets = [writable(leaf, nest.path_text(path, "p")) for path, leaf, _ in pairs]
    overlapping(targets, (), lambda i: nest.path_text(pairs[i][0], "p"))
    terms = []
    for (path, _, leaf), x in zip(pairs, targets, strict=True):
        y = _array(leaf, path, "q")
        if y.shape != x.shape or device_of(y) is not device_of(x) or y.dtype.kind == "c":
            x_is, y_is = (f"{v.dtype} {v.shape} on {device_of(v).name}" for v in (x, y))
            raise InputError(
                f"{nest.path_text(path, 'p')} is {x_is}, but {nest.path_text(path, 'q')} is {y_is}."
            )
        with device_of(x):
            terms.append(a * y)
    for x, term in zip(targets, terms, strict=True):
        with device_of(x):
            x += term
    hand_back([pair[1] for pair in pairs], [pair[2] for pair in pairs])


def zero(tree: Any) -> None:
    """Fill every leaf with 0, in place."""
    for array in [writable(leaf, nest.path_text(path, "tree")) for path, leaf in _filled(tree)]:
        with device_of(array):
            array.fill(0)
    hand_back(leaves(tree))


def _new(tree: Any, of_tensor: Callable[[Any], Any], of_array: Callable[[Any, Any], Any]) -> Any:
    def make(path: nest.Path, leaf: Any) -> Any:
        if leaf is None or is_tensor(leaf):
            return leaf if leaf is None else of_tensor(leaf)
        with device_of(leaf) as device:
            return of_array(device.xp, _array(leaf, path))

    return nest.map_with_paths(make, tree)


def zeros_like(tree: Any) -> Any:
    """A tree of zeros with the same layout, types and devices."""
    return _new(tree, lambda t: t.new_zeros(t.shape), lambda xp, array: xp.zeros_like(array))


def copy(tree: Any) -> Any:
    """A tree with the same layout, values and devices, that shares no memory with this one."""
    return _new(tree, lambda t: t.detach().clone(), lambda xp, array: array.copy())


def _each(tree: Any, move: Callable[[Any, str], Any]) -> Any:
    return nest.map_with_paths(
        lambda path, leaf: None if leaf is None else move(leaf, nest.path_text(path, "tree")), tree
    )


def to_device(tree: Any, device: str | Device = "cuda") -> Any:
    """The tree with every leaf on `device`. Leaves that are there already are not copied."""
    return _each(tree, find_device(device)._upload)


def to_host(tree: Any) -> Any:
    """The tree with every leaf as a NumPy array."""
    return _each(tree, host_array)


def _lines(node: Any, name: Hashable, path: nest.Path) -> Iterator[str]:
    start = f"{'  ' * len(path)}{name}: "
    pairs = nest.children(node)
    if pairs is not None:
        nest.check_depth(path)
        yield start + ("dict" if isinstance(node, Mapping) else type(node).__name__)
        for key, child in pairs:
            yield from _lines(child, key, (*path, key))
    elif node is None:
        yield start + "no data"
    else:
        array = _array(node, path)
        yield (
            start
            + f"{array.dtype} {array.shape} on {device_of(array).name}, norm {norm(array):.6g}"
        )


def describe(tree: Any) -> str:
    """One line for each container and leaf, parents first.

    >>> print(describe({"w": np.ones((2, 2)), "b": None}))
    tree: dict
      w: float64 (2, 2) on cpu, norm 2
      b: no data
    """
    return "\n".join(_lines(tree, "tree", ()))
