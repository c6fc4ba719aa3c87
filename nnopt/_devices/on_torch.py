"""Kernels for PyTorch's tensors that can't be viewed as plain arrays, taken one at a time."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnopt._devices.base import Device, Elementwise, Launch, Reduce
from nnopt._devices.views import hand_back, tensor_view
from nnopt._expression.interpreter import interpreted


def wide_type(tensor: Any) -> Any:
    """That of its arithmetic and its state."""
    torch = sys.modules["torch"]
    return torch.float64 if tensor.dtype is torch.float64 else torch.float32


class _Torch:
    """PyTorch, but that its sign hands a NaN on, as NumPy's does."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["torch"], name)

    def sign(self, x: Any) -> Any:
        return self.where(x.isnan(), x, x.sign())


def _widened(arrays: Sequence[Any]) -> list[Any]:
    """With g and x contiguous, and in the type of the state. They are copied if need be."""
    g, x, *rest = arrays
    return [*(t.to(x.device, wide_type(x)).contiguous() for t in (g, x)), *rest]


def _results(kernel: Elementwise, arrays: Sequence[Any], uniforms: Sequence[float]) -> list[Any]:
    def array(value: Any) -> Any:
        return arrays[0].new_full((), value, dtype=_Torch().bool if type(value) is bool else None)

    inputs = dict(zip(kernel.arrays, arrays, strict=True))
    inputs |= {f"u{i}": float(value) for i, value in enumerate(uniforms)}
    found = interpreted(kernel.graph, inputs, _Torch(), array)
    return [array(value) if isinstance(value, float | bool) else value for value in found]


class OnTorch(Device):
    """Its arrays are tensors: in half precision, not contiguous, or on a device such as Apple's.

    With a `home`, that device's kernels work on copies. Without, kernels are PyTorch's own
    operations, and sums are in the tensors' own type, since the device may lack float64.
    """

    name, xp = "torch", _Torch()

    def __init__(self, home: Device | None) -> None:
        self._home = home

    def _one_number(self, value: Any, dtype: np.dtype[Any]) -> Any:
        return self._home._one_number(value, dtype) if self._home else float(value)

    def _views(self, kernel: Elementwise, arrays: Sequence[Any]) -> list[Any]:
        count = 1 + len(kernel.written)
        return [*(tensor_view(t.view(-1), "A tensor") for t in arrays[:count]), *arrays[count:]]

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        at_home = self._home and self._home._compile(kernel, dtype)

        def write(arrays: Sequence[Any], uniforms: Sequence[float]) -> None:
            wide = _widened(arrays)
            if at_home:
                at_home([self._views(kernel, wide)], uniforms)()
                hand_back((), wide[1:2])
                arrays[1].copy_(wide[1])
                return
            # A slot may take the old value of another.
            found = _results(kernel, wide, uniforms)
            found = [new.clone() if any(new is old for old in wide) else new for new in found]
            for old, new in zip(arrays[1:], found, strict=False):
                old.copy_(new)

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Any:
            left = (write(arrays, uniforms) for arrays in leaves)  # type: ignore[func-returns-value]
            return lambda: list(left)

        return launch

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        at_home = self._home and self._home._compile_totals(kernel, dtype)

        def totals(wide: Sequence[Any], uniforms: Sequence[float]) -> Iterator[Any]:
            for total, value in zip(kernel.totals, _results(kernel, wide, uniforms), strict=True):
                yield getattr(value.expand_as(wide[0]), total)()

        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            each = map(_widened, leaves)
            if at_home:
                rows = [at_home([self._views(kernel, wide)], uniforms) for wide in each]
            else:
                rows = _Torch().stack([t for wide in each for t in totals(wide, uniforms)]).tolist()
            table = np.reshape(rows, (len(leaves), -1))
            return [float(getattr(np, total)(table[:, k])) for k, total in enumerate(kernel.totals)]

        return reduce

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        alike: dict[Any, list[Any]] = {}
        for array in arrays:
            if not array.is_meta:
                norm = _Torch().linalg.vector_norm(array, dtype=wide_type(array))
                alike.setdefault((norm.device, norm.dtype), []).append(norm)
        norms = (scale * n for some in alike.values() for n in _Torch().stack(some).tolist())
        return sum(norm * norm for norm in norms)
