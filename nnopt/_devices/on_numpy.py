"""The CPU with no compiler: kernels as NumPy's operations, for work that would end first."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.base import Elementwise, Launch, RowLaunch, Work
from nnopt._devices.cpu import Cpu
from nnopt._expression.printers import NUMPY, define, emit, indent


@functools.lru_cache(maxsize=512)
def _function(kernel: Elementwise, dtype: np.dtype[Any]) -> Any:
    """It takes the arrays and the uniforms, and gives a function that writes the results."""
    lines, results = emit(kernel.graph, NUMPY)
    uniforms = [f"u{i}" for i in range(kernel.uniforms)]
    changed = [pair for pair in zip(kernel.written, results, strict=True) if pair[0] != pair[1]]
    # A slot may take the old value of another.
    for name, new in changed:
        value = f"{new}.copy()" if new in kernel.written else new
        lines.append(f"new_{name} = {value}")
    writes = [f"{name}[...] = new_{name}" for name, _ in changed]
    lines += ["def write():", *indent([*writes, "return"])]
    head = f"def kernel({', '.join([*kernel.arrays, *uniforms])}):"
    body = [*(f"{u} = real({u})" for u in uniforms), *lines, "return write"]
    return define("\n".join([head, *indent(body)]), "kernel", dtype.type)


class OnNumpy(Cpu):
    """Call it with NumPy's floating-point warnings off."""

    def __reduce__(self) -> str:
        return "ON_NUMPY"

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        function = _function(kernel, dtype)

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            if len(leaves) == 1:
                return function(*leaves[0], *uniforms)  # type: ignore[no-any-return]
            writes = [function(*arrays, *uniforms) for arrays in leaves]
            return lambda: [write() for write in writes]

        return launch

    def _compile_rows(
        self, kernel: Elementwise, dtype: np.dtype[Any], ends: Sequence[int]
    ) -> RowLaunch:
        function, lengths = _function(kernel, dtype), np.diff(ends)

        def spread(column: Array) -> Array:
            is_even = (column == column[:, :1]).all()
            return column[:, :1] if is_even else column.repeat(lengths, axis=1)

        return lambda arrays, table: function(*arrays, *map(spread, np.moveaxis(table, -1, 0)))()

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        return sum(sorted(float(np.sum((scale * a.astype(float)) ** 2)) for a in arrays), 0.0)


ON_NUMPY = OnNumpy()
