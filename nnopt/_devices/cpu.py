"""The CPU: NumPy arrays, and Numba kernels where there is Numba."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnopt._devices.base import (
    Elementwise,
    Launch,
    Reduce,
    RowLaunch,
    Work,
)
from nnopt._devices.jit import can_compile, jit
from nnopt._devices.on_numpy import OnNumpy, combined
from nnopt._devices.threads import in_parallel, resumable
from nnopt._expression.printers import NUMBA, emit, indent

# Below this many elements, waking a thread costs more than it saves. The size is fixed, so that
# a sum does not depend on the number of threads.
PIECE = 1 << 18
_LANES = 256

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
    return jit(source, "const real[], float64", dtype.name, liberties)


def _pieces(array: Any) -> list[Any]:
    return [array[first : first + PIECE] for first in range(0, array.size, PIECE)]


def _jobs(leaves: Sequence[Sequence[Any]], whole: int, uniforms: Sequence[float]) -> list[Any]:
    """The arguments of each call. What follows the first `whole` arrays is never cut."""
    jobs: list[Sequence[Any]] = []
    for arrays in leaves:
        if arrays[0].size <= PIECE:
            jobs.append((*arrays, *uniforms))
        else:
            pieces = zip(*map(_pieces, arrays[:whole]), strict=True)
            jobs += [(*piece, *arrays[whole:], *uniforms) for piece in pieces]
    return jobs


def _totals_body(totals: Sequence[str], loop: list[str], results: Sequence[str]) -> list[str]:
    """Many running totals side by side vectorise, with no licence to regroup the rule's lines."""
    first, last = [], []
    for k, (total, result) in enumerate(zip(totals, results, strict=True)):
        first.append(f"total{k} = np.full({_LANES}, {0.0 if total == 'sum' else '-np.inf'})")
        cell, value = f"total{k}[j]", f"np.float64({result})"
        new = NUMBA.ops["add" if total == "sum" else "max"].format(cell, value)
        loop = [*loop, f"{cell} = {new}"]
        last.append(f"total{k}.{total.removeprefix('a')}(),")
    inner = [f"for j in range(min({_LANES}, g.size - low)):", "    i = np.uint64(low + j)"]
    outer = [f"for low in range(0, g.size, {_LANES}):", *indent([*inner, *indent(loop)])]
    return [*first, *outer, f"return {' '.join(last)}"]


def _quiet(function: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled kernel overflows without a warning, so NumPy in its place must too."""
    return np.errstate(all="ignore")(function)


class Cpu(OnNumpy):
    """The host. Without Numba it uses the kernels of its base class."""

    def __reduce__(self) -> str:
        return "CPU"

    def _source(self, kernel: Elementwise, dtype: np.dtype[Any]) -> str:
        uniforms = [f"u{i}" for i in range(kernel.uniforms)]
        names = {name: f"{name}_i" for name in kernel.arrays} | {"clip": "clip[0]"}
        lines, results = emit(kernel.graph, NUMBA, names)
        loop = [f"{name}_i = {name}[i]" for name in ("g", *kernel.written)] + lines
        if kernel.totals:
            body = _totals_body(kernel.totals, loop, results)
        else:
            pairs = zip(kernel.written, results, strict=True)
            loop += [f"{name}[i] = {result}" for name, result in pairs if result != names[name]]
            body = ["for i in range(g.size):", *indent(loop)]
        head = f"def kernel({', '.join([*kernel.arrays, *uniforms])}):  # real = {dtype.name}"
        return "\n".join([head, *indent(body), ""])

    def _machine_code(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Callable[..., Any]:
        kinds = ["const real[]" if name == "g" else "real[]" for name in kernel.arrays]
        arguments = ", ".join(kinds + ["real"] * kernel.uniforms)
        return jit(self._source(kernel, dtype), arguments, dtype.name)

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        if not can_compile():
            return _quiet(super()._compile(kernel, dtype))
        compiled, whole = self._machine_code(kernel, dtype), 1 + len(kernel.written)

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            jobs = _jobs(leaves, whole, uniforms)
            return resumable(compiled, jobs, len(jobs) > len(leaves))

        return launch

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        if not can_compile():
            return _quiet(super()._compile_totals(kernel, dtype))
        compiled, whole = self._machine_code(kernel, dtype), 1 + len(kernel.written)

        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            jobs = _jobs(leaves, whole, uniforms)[::-1]  # the step finds the start in the cache
            large = len(jobs) > len(leaves)
            parts = in_parallel(compiled, jobs) if large else [compiled(*job) for job in jobs]
            return combined(kernel.totals, parts)

        return reduce

    def _compile_rows(
        self, kernel: Elementwise, dtype: np.dtype[Any], ends: Sequence[int]
    ) -> RowLaunch:
        if not can_compile():
            return _quiet(super()._compile_rows(kernel, dtype, ends))
        given = [f"{name}[k, ends[j] : ends[j + 1]]" for name in kernel.arrays]
        given += [f"table[k, j, {i}]" for i in range(kernel.uniforms)]
        lines = [
            "@inline",
            self._source(kernel, dtype).replace("def kernel", "def part"),
            f"def kernel({', '.join(kernel.arrays)}, table, ends):",
            "    for k in range(len(g)):",
            "        for j in range(len(ends) - 1):",
            f"            part({', '.join(given)})",
        ]
        arguments = "real[][], " * len(kernel.arrays) + "real[][][], int64[]"
        compiled, limits = jit("\n".join(lines), arguments, dtype.name), np.array(ends, np.int64)
        return lambda arrays, table: compiled(*arrays, table, limits)

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        parts: list[float] = []
        for array in arrays:
            if array.size <= 8:  # so that a run on a surface never waits for the compiler
                parts += [(value * scale) * (value * scale) for value in array.tolist()]
                continue
            if not can_compile():
                parts.append(_quiet(super()._sum_squares)([array], scale))
                continue
            compiled = _sum_kernel(array.dtype, scale != 1)
            if array.size <= PIECE:
                parts.append(compiled(array, scale))
            else:
                # Backwards, so that the step that follows finds the start still in the cache.
                parts += in_parallel(compiled, [(piece, scale) for piece in _pieces(array)[::-1]])
        return sum(sorted(parts), 0.0)  # sorted, so that the order of a dict changes no bit


CPU = Cpu()
