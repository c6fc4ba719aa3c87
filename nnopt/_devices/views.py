"""See PyTorch tensors as NumPy or CuPy arrays, with no copy, and find arrays that overlap."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import is_tensor
from nnopt._devices.choose import device_of

_PAIR_COST = 5000  # comparing two arrays takes as long as marking so many elements


def tensor_view(tensor: Any, name: str, waited: set[Any] | None = None) -> Any:
    """An array on the tensor's own memory.

    DLPack makes CuPy's stream wait for PyTorch's. Once does for all the tensors that a card has by
    then, so `waited` collects the cards.
    """
    if tensor.is_cuda:
        if tensor.is_sparse or "bfloat" in str(tensor.dtype):
            raise InputTypeError(f"{name} must be a dense float32 or float64 tensor.")
        card: Any = device_of(tensor)
        if waited and card in waited and tensor.numel() and not tensor.is_neg():
            return card._borrow(tensor)
        if waited is not None:
            waited.add(card)
        return card._upload(tensor, name)
    try:
        return tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise InputTypeError(
            f"{name} must be a dense float32 or float64 tensor on the CPU or CUDA; it is "
            f"{tensor.dtype}, {tensor.layout}, on {tensor.device}."
        ) from error


def view(leaf: Any, name: str, waited: set[Any] | None = None) -> Any:
    """A tensor as an array, and anything else as it is."""
    return tensor_view(leaf, name, waited) if is_tensor(leaf) else leaf


def as_tensor(array: Any, like: Any) -> Any:
    """The reverse, for a function that expects tensors such as `like`."""
    return sys.modules["torch"].from_dlpack(array).requires_grad_(like.requires_grad)


def hand_back(written: Sequence[Any], read: Iterable[Any] = ()) -> None:
    """Tell PyTorch that tensors were changed, and order its later work after ours."""
    if not (torch := sys.modules.get("torch")):
        return
    if tensors := [leaf for leaf in written if isinstance(leaf, torch.Tensor)]:
        # Autograd can then refuse a backward pass through values that have since changed.
        torch.autograd.graph.increment_version(tensors)
    tensors += [leaf for leaf in read if isinstance(leaf, torch.Tensor)]
    for tensor in {leaf.device: leaf for leaf in tensors if leaf.is_cuda}.values():
        with device_of(tensor) as card:
            # Taking any array by DLPack makes PyTorch's stream wait for CuPy's.
            torch.from_dlpack(card.xp.empty(1, np.float32))


def address(array: Any) -> int:
    """Where the first element lies."""
    host = isinstance(array, np.ndarray)
    return int(array.__array_interface__["data"][0] if host else array.data.ptr)


def _span(array: Any) -> tuple[int, int]:
    low = high = address(array)
    if array.flags.c_contiguous:
        return low, low + array.nbytes
    for length, stride in zip(array.shape, array.strides, strict=True):
        low += min(0, (length - 1) * stride)
        high += max(0, (length - 1) * stride)
    return low, high + array.itemsize


class _Layout:
    """An array's addresses without its memory, so that NumPy can judge a GPU array too."""

    def __init__(self, array: Any) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address(array), True),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
        }


def _share(a: Any, b: Any) -> bool:
    return bool(np.shares_memory(np.asarray(_Layout(a)), np.asarray(_Layout(b))))


def _clusters(arrays: Sequence[Any]) -> Iterator[tuple[list[int], int, int]]:
    """The positions of arrays whose spans chain together, and the span of them all."""
    spans = ((device_of(a).name, *_span(a), i) for i, a in enumerate(arrays) if a.size)
    members: list[int] = []
    home, start, end = "", 0, 0
    for device, low, high, i in [*sorted(spans), ("", 0, 0, -1)]:
        if device != home or low >= end:
            if len(members) > 1:
                yield sorted(members), start, end
            members, home, start, end = [], device, low, high
        members.append(i)
        end = max(end, high)


def _met(arrays: list[Any], written: int, start: int, end: int) -> Iterator[bool]:
    """For each array, whether it shares an element with an earlier one of the first `written`."""
    offsets = [address(array) - start for array in arrays]
    unit = math.gcd(*offsets, *(n for array in arrays for n in (array.itemsize, *array.strides)))
    if written * (len(arrays) - 1) * _PAIR_COST < (end - start) // unit:
        for j, array in enumerate(arrays):
            yield any(_share(earlier, array) for earlier in arrays[: min(j, written)])
        return
    taken = np.zeros((end - start) // unit, bool)  # for many views, such as a matrix's columns
    for j, (array, offset) in enumerate(zip(arrays, offsets, strict=True)):
        shape, strides = (*array.shape, array.itemsize // unit), (*array.strides, unit)
        cells = np.ndarray(shape, bool, taken.data, offset // unit, [n // unit for n in strides])
        yield bool(cells.any())
        if j < written:
            cells[...] = True


def overlapping(
    written: Sequence[Any], read: Sequence[Any], names: Callable[[int], str]
) -> list[int]:
    """The positions in `read` that share an element with `written`. Interleaved views share none.

    It is an error if two of `written` do.
    """
    arrays, count, found = [*written, *read], len(written), []
    for members, start, end in _clusters(arrays):
        first = sum(i < count for i in members)
        met = _met([arrays[i] for i in members], first, start, end)
        for j in itertools.compress(members, met):
            if j < count:
                i = next(i for i in members if _share(arrays[i], arrays[j]))
                raise InputError(
                    f"{names(i)} and {names(j)} share memory, so it would be updated twice. List "
                    "it once, with the sum of its gradients."
                )
            found.append(j - count)
    return found


def overlaps_itself(array: Any) -> bool:
    """Whether elements of one array share memory, as after a broadcast or a sliding window."""
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return bool(array.size)
        reach += (length - 1) * stride
    return False
