"""See PyTorch tensors as NumPy or CuPy arrays, with no copy, and find arrays that overlap."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnopt._base.errors import InputTypeError
from nnopt._devices.base import is_tensor
from nnopt._devices.choose import device_of


def tensor_view(tensor: Any, name: str) -> Any:
    """An array on the tensor's own memory. DLPack makes CuPy's stream wait for PyTorch's."""
    if tensor.is_cuda:
        if tensor.is_sparse or "bfloat" in str(tensor.dtype):
            raise InputTypeError(f"{name} must be a dense float32 or float64 tensor.")
        return device_of(tensor)._upload(tensor, name)
    try:
        return tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise InputTypeError(
            f"{name} must be a dense float32 or float64 tensor on the CPU or CUDA; it is "
            f"{tensor.dtype}, {tensor.layout}, on {tensor.device}."
        ) from error


def view(leaf: Any, name: str) -> Any:
    """A tensor as an array, and anything else as it is."""
    return tensor_view(leaf, name) if is_tensor(leaf) else leaf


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


def overlaps(arrays: Sequence[Any]) -> list[tuple[int, int]]:
    """The pairs of positions whose arrays share an element. Interleaved views share none."""
    spans = sorted((*_span(array), i) for i, array in enumerate(arrays) if array.size)
    found = []
    reaching: list[tuple[int, int]] = []
    for low, high, i in spans:
        reaching = [(end, j) for end, j in reaching if end > low]
        for _, j in reaching:
            a, b = arrays[i], arrays[j]
            near = device_of(a) is device_of(b)
            if near and np.shares_memory(np.asarray(_Layout(a)), np.asarray(_Layout(b))):
                found.append((min(i, j), max(i, j)))
        reaching.append((high, i))
    return found


def overlaps_itself(array: Any) -> bool:
    """Whether elements of one array share memory, as after a broadcast or a sliding window."""
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return bool(array.size)
        reach += (length - 1) * stride
    return False
