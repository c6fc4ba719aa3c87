"""What the other layers may ask of a device, beyond what its users do. `Device` says more."""

from collections.abc import Sequence
from typing import Any

from nnopt._devices.base import Device, Elementwise, Launch, Reduce, RowLaunch, TableLaunch
from nnopt._devices.cpu import CPU
from nnopt._devices.cuda import Cuda


def upload(device: Device, array: Any, name: str) -> Any:
    return device._upload(array, name)


def compile_step(device: Device, kernel: Elementwise, dtype: Any) -> Launch:
    return device._compile(kernel, dtype)


def compile_table(device: Device, kernel: Elementwise, dtype: Any) -> TableLaunch:
    return device._compile_table(kernel, dtype)


def compile_totals(device: Device, kernel: Elementwise, dtype: Any) -> Reduce:
    return device._compile_totals(kernel, dtype)


def compile_rows(device: Device, kernel: Elementwise, dtype: Any, ends: Sequence[int]) -> RowLaunch:
    return device._compile_rows(kernel, dtype, ends)


def compile_apart(card: Cuda, kernel: Elementwise, dtype: Any) -> Any:
    """For tensors that each have uniforms of their own."""
    return card._apart(kernel, dtype)


def compile_text(card: Cuda, *parts: Any) -> Any:
    """A kernel that is written in CUDA C already."""
    return card._kernel(*parts)


def cpu_source(kernel: Elementwise, dtype: Any) -> str:
    return CPU._source(kernel, dtype)


def squares_on(device: Device, arrays: Sequence[Any], scale: float = 1.0) -> Any:
    return device._sum_squares(arrays, scale)


def free_bytes(device: Device) -> float:
    return device._free_memory()
