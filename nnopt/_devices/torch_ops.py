"""Kernels as PyTorch's own operations, for tensors on a device that we have no kernels for."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnopt._devices.base import Device, Elementwise, Launch, Reduce
from nnopt._expression.interpreter import interpreted


class _Torch:
    """PyTorch, but that its sign hands a NaN on, as NumPy's does."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["torch"], name)

    def sign(self, x: Any) -> Any:
        return self.where(x.isnan(), x, x.sign())


def _results(kernel: Elementwise, arrays: Sequence[Any], uniforms: Sequence[float]) -> list[Any]:
    def array(value: Any) -> Any:
        return arrays[0].new_full((), value, dtype=_Torch().bool if type(value) is bool else None)

    inputs = dict(zip(kernel.arrays, arrays, strict=True))
    inputs |= {f"u{i}": float(value) for i, value in enumerate(uniforms)}
    found = interpreted(kernel.graph, inputs, _Torch(), array)
    return [array(value) if isinstance(value, float | bool) else value for value in found]


class TorchOps(Device):
    """Its arrays are flat tensors. The device may lack float64, so sums are in their own type."""

    name = "torch"

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Any:
            def written() -> Iterator[None]:
                for arrays in leaves:
                    pairs = zip(arrays[1:], _results(kernel, arrays, uniforms), strict=False)
                    changes = [(old, new) for old, new in pairs if new is not old]
                    # A slot may take the old value of another.
                    changes = [
                        (a, b.clone() if any(b is c for c in arrays) else b) for a, b in changes
                    ]
                    for old, new in changes:
                        old.copy_(new)
                    yield

            left = written()
            return lambda: list(left)

        return launch

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            rows = [
                getattr(value.expand_as(arrays[0]), total)()
                for arrays in leaves
                for total, value in zip(
                    kernel.totals, _results(kernel, arrays, uniforms), strict=True
                )
            ]
            table = np.reshape(_Torch().stack(rows).tolist(), (len(leaves), -1))
            return [float(getattr(np, total)(table[:, k])) for k, total in enumerate(kernel.totals)]

        return reduce

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        norms = _Torch().stack([_Torch().linalg.vector_norm(array) for array in arrays])
        return sum((scale * norm) ** 2 for norm in norms.tolist())


TORCH_OPS = TorchOps()
