"""The CPU: NumPy arrays and Numba kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnopt._devices.base import Device, Elementwise, Launch, Work, host_array
from nnopt._devices.jit import jit, unchecked
from nnopt._devices.threads import in_parallel, resumable
from nnopt._expression.printers import NUMBA, emit, indent

# Below this many elements, waking a thread costs more than it saves. The size is fixed, so that
# a sum does not depend on the number of threads.
PIECE = 1 << 18

# Reading four quarters side by side keeps more loads in flight, and takes a fifth less time.
_SUM_SQUARES = """\
def kernel(a, scale):
    total, n = 0.0, a.size // 4
    b, c, d, rest = a[n:], a[2 * n :], a[3 * n :], a[4 * n :]
    for i in range(n):
        total += ({0} * a[i]) ** 2 + ({0} * b[i]) ** 2 + ({0} * c[i]) ** 2 + ({0} * d[i]) ** 2
    for i in range(rest.size):
        total += ({0} * rest[i]) ** 2
    return total
"""


@functools.cache
def _sum_kernel(dtype: np.dtype[Any], scaled: bool) -> Callable[..., float]:
    # Regrouping could square before it scales, so the rare scaled sum goes without.
    factor, liberties = ("scale", "") if scaled else ("1.0", "reassoc contract")
    source = _SUM_SQUARES.format(factor)  # either factor also makes it float64
    return unchecked(jit(source, "const real[], float64", dtype.name, liberties))


def _pieces(array: Any) -> list[Any]:
    return [array[first : first + PIECE] for first in range(0, array.size, PIECE)]


class Cpu(Device):
    """The host."""

    name = "cpu"
    xp = np

    def __reduce__(self) -> str:
        return "CPU"

    def _upload(self, value: Any, name: str) -> Any:
        return host_array(value, name)

    def _source(self, kernel: Elementwise, dtype: np.dtype[Any]) -> str:
        uniforms = [f"u{i}" for i in range(kernel.uniforms)]
        names = {name: f"{name}_i" for name in kernel.arrays} | {"clip": "clip[0]"}
        lines, results = emit(kernel.graph, NUMBA, names)
        loop = [f"{name}_i = {name}[i]" for name in ("g", *kernel.written)] + lines
        loop += [f"{name}[i] = {r}" for name, r in zip(kernel.written, results, strict=True)]
        body = ["for i in range(g.size):", *indent(loop)]
        head = f"def kernel({', '.join([*kernel.arrays, *uniforms])}):  # real = {dtype.name}"
        return "\n".join([head, *indent(body), ""])

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        kinds = ["const real[]" if name == "g" else "real[]" for name in kernel.arrays]
        arguments = ", ".join(kinds + ["real"] * kernel.uniforms)
        compiled = unchecked(jit(self._source(kernel, dtype), arguments, dtype.name))
        whole = 1 + len(kernel.written)  # what follows these, the clip factor, is never cut

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            jobs: list[Sequence[Any]] = []
            large = False
            for arrays in leaves:
                if arrays[0].size <= PIECE:
                    jobs.append((*arrays, *uniforms))
                else:
                    pieces = zip(*map(_pieces, arrays[:whole]), strict=True)
                    jobs += [(*piece, *arrays[whole:], *uniforms) for piece in pieces]
                    large = True
            return resumable(compiled, jobs, large)

        return launch

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        parts: list[float] = []
        for array in arrays:
            if array.size <= 8:  # so that a run on a surface never waits for the compiler
                parts += [(value * scale) * (value * scale) for value in array.tolist()]
                continue
            compiled = _sum_kernel(array.dtype, scale != 1)
            if array.size <= PIECE:
                parts.append(compiled(array, scale))
            else:
                # Backwards, so that the step that follows finds the start still in the cache.
                parts += in_parallel(compiled, [(piece, scale) for piece in _pieces(array)[::-1]])
        return sum(sorted(parts), 0.0)  # sorted, so that the order of a dict changes no bit


CPU = Cpu()
