"""Find a device by name or by array, and say why CUDA can't be had."""

import functools
import re
from typing import Any

from nnopt._base.errors import DeviceError, InputTypeError, UnknownNameError, suggestion
from nnopt._devices.base import Device, is_cupy, is_tensor
from nnopt._devices.cpu import CPU
from nnopt._devices.cuda import Cuda

_INSTALL = (
    'pip install "cupy-cuda12x[ctk]>=14" for a CUDA 12 driver, or "cupy-cuda13x[ctk]>=14" for '
    "CUDA 13 (nvidia-smi shows which), and only one of them"
)
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # the CUDA runtime's error codes


def _import_cupy() -> Any:
    try:
        import cupy
    except Exception as error:  # mismatched CUDA packages raise more than ImportError
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"fails to load ({str(error).strip()})"
        raise DeviceError(f"CuPy {problem}. Run {_INSTALL}.") from error
    if int(cupy.__version__.split(".")[0]) < 14:
        raise DeviceError(f"CuPy {cupy.__version__} is too old. Run {_INSTALL}.")
    return cupy


def card_names() -> list[str]:
    """The name of each card. A DeviceError says which of CuPy, driver or card is missing."""
    runtime = _import_cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except Exception as error:
        status = getattr(error, "status", None)
        if status == _INSUFFICIENT_DRIVER:
            raise DeviceError(
                "The NVIDIA driver is missing, or older than this CuPy needs. Install a current "
                "driver; on Colab, choose a GPU under Runtime > Change runtime type."
            ) from error
        if status != _NO_DEVICE:
            raise DeviceError(f"CUDA does not start ({error}). Run {_INSTALL}.") from error
        count = 0
    if not count:
        raise DeviceError(
            "CuPy and a driver are there, but no NVIDIA card is. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES."
        )
    return [runtime.getDeviceProperties(i)["name"].decode() for i in range(count)]


@functools.cache
def _card(index: int) -> Cuda:
    count = len(card_names())
    if index >= count:
        raise DeviceError(f"There is no cuda:{index}: the last card is cuda:{count - 1}.")
    card = Cuda(_import_cupy(), index)
    try:
        card._sum_squares([card.put([1.0])])
    except Exception as error:  # NVRTC missing, or too new for this card
        raise DeviceError(f"CuPy can't compile for the card ({error}). Run {_INSTALL}.") from error
    return card


def device(name: str | Device = "auto") -> Device:
    """The device "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one, else the CPU.

    >>> device("cpu").put([1.0, 2.0])
    array([1., 2.])
    """
    if isinstance(name, Device):
        return name
    if type(name).__module__ == "torch":
        name = str(name)
    if not isinstance(name, str):
        raise InputTypeError(f'A device is named "cpu", "cuda", "cuda:N" or "auto", not {name!r}.')
    word = name.strip().lower()
    if word == "cpu":
        return CPU
    if word == "auto":
        try:
            return _card(0)
        except DeviceError:
            return CPU
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", word):
        return _card(int(match[1] or 0))
    hint = suggestion("cuda" if word == "gpu" else word, ["cpu", "cuda", "cuda:0", "auto"])
    raise UnknownNameError(f"Unknown device {name!r}. {hint}")


def device_of(array: Any) -> Device:
    """Where an array or a tensor lives."""
    if is_cupy(array):
        return _card(array.device.id)
    return _card(array.device.index) if is_tensor(array) and array.is_cuda else CPU
