"""An NVIDIA GPU: CuPy arrays and CUDA kernels."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from nnopt._base.errors import LimitError
from nnopt._base.interrupts import Uninterrupted
from nnopt._devices.base import (
    Device,
    Elementwise,
    Launch,
    Reduce,
    RowLaunch,
    Work,
    host_array,
    is_cupy,
    is_tensor,
)
from nnopt._expression.printers import c_dialect, emit, indent

BLOCK = 256
_MAX_BLOCKS = 1 << 20
_SUM_BLOCKS = 512
# Without fused multiply-adds the card rounds as the CPU does; memory sets the speed anyway.
OPTIONS = ("--fmad=false",)
C_TYPES = {"float32": "float", "float64": "double"}

# Casts come first, so that an index beyond 2^31 can't overflow.
_LOOP = [
    "const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;",
    "const long long stride = (long long)gridDim.x * blockDim.x;",
    "for (long long i = first; i < n; i += stride) {",
]
_SCALARS = {"float": np.float32, "double": np.float64, "long long": np.int64}


def kernel_text(parameters: Sequence[tuple[str, str]], loop: Sequence[str]) -> str:
    """A CUDA kernel that runs `loop` for each i below n, its last parameter."""
    listed = ", ".join(f"{kind} {name}" for kind, name in [*parameters, ("long long", "n")])
    head = f'extern "C" __global__ void kernel({listed}) {{'
    return "\n".join([head, *indent([*_LOOP, *indent(loop), "}"]), "}", ""])


def step_parts(kernel: Elementwise, ctype: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The parameters and the loop body of an elementwise kernel."""
    parameters = [
        (f"{'' if name in kernel.written else 'const '}{ctype}* __restrict__", name)
        for name in kernel.arrays
    ]
    parameters += [(ctype, f"u{i}") for i in range(kernel.uniforms)]
    names = {name: f"{name}_i" for name in kernel.arrays} | {"clip": "clip[0]"}
    lines, results = emit(kernel.graph, c_dialect(ctype), names)
    read = [name for name in ("g", *kernel.written) if name in kernel.graph.inputs]
    loop = [f"const {ctype} {name}_i = {name}[i];" for name in read] + lines
    if not kernel.totals:
        pairs = zip(kernel.written, results, strict=True)
        return parameters, loop + [f"{name}[i] = {r};" for name, r in pairs if r != names[name]]
    for k, (total, result) in enumerate(zip(kernel.totals, results, strict=True)):
        cell = f"totals[{k * _SUM_BLOCKS * BLOCK} + first]"  # each thread's own, as in `sum_parts`
        operation = c_dialect("double").ops["add" if total == "sum" else "max"]
        loop.append(f"{cell} = {operation.format(cell, f'(double){result}')};")
    return [*parameters, ("double* __restrict__", "totals")], loop


def row_parts(kernel: Elementwise, ctype: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The same for rows of `width` elements, each of whose `parts` has its uniforms in `table`."""
    parameters, loop = step_parts(kernel, ctype)
    parameters = parameters[: len(kernel.arrays)]
    parameters += [(f"const {ctype}* __restrict__", "table"), ("const int* __restrict__", "part")]
    first = ["const long long row = i / width, at = row * parts + part[i - row * width];"]
    count = kernel.uniforms
    first += [f"const {ctype} u{i} = table[at * {count} + {i}];" for i in range(count)]
    return [*parameters, ("long long", "width"), ("long long", "parts")], first + loop


def sum_parts(ctype: str) -> tuple[list[tuple[str, str]], list[str]]:
    """A sum of squares. Each thread owns a cell of `sums`, so the order of adding is fixed."""
    parameters = [(f"const {ctype}* __restrict__", "a"), ("double* __restrict__", "sums")]
    loop = ["const double value = a[i] * scale;", "sums[first] += value * value;"]
    return [*parameters, ("double", "scale")], loop


def step_source(kernel: Elementwise, dtype: np.dtype[Any]) -> str:
    """The CUDA C of an elementwise kernel. Writing it needs no card."""
    return kernel_text(*step_parts(kernel, C_TYPES[dtype.name]))


class Cuda(Device):
    """One card."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp = cupy
        self.name = f"cuda:{index}"
        self._index = index
        self._entered = threading.local()
        self._raw = functools.lru_cache(maxsize=512)(self._compile_text)

    def __reduce__(self) -> tuple[Any, ...]:
        from nnopt._devices.choose import device

        return device, (self.name,)

    def __enter__(self) -> Self:
        card = self.xp.cuda.Device(self._index)
        card.__enter__()
        vars(self._entered).setdefault("cards", []).append(card)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._entered.cards.pop().__exit__(kind, error, traceback)
        if isinstance(error, self.xp.cuda.memory.OutOfMemoryError):
            raise LimitError(f"{self.name} is out of memory: {error}") from error

    def synchronize(self) -> None:
        """Wait until the card has finished its work, as a timing must."""
        self.xp.cuda.Device(self._index).synchronize()

    def _upload(self, value: Any, name: str) -> Any:
        if is_tensor(value) and value.is_cuda:
            with self.xp.cuda.Device(value.device.index):
                value = self.xp.from_dlpack(value.detach())
        if is_cupy(value) and value.device.id == self._index:
            return value
        with self:
            return value.copy() if is_cupy(value) else self.xp.asarray(host_array(value, name))

    def _compile_text(self, text: str) -> Any:
        kernel = self.xp.RawKernel(text, "kernel", options=OPTIONS)
        with self:
            kernel.compile()  # now, so that a failure comes before anything is written
        return kernel

    def _kernel(
        self, parameters: Sequence[tuple[str, str]], loop: Sequence[str], blocks: int = _MAX_BLOCKS
    ) -> Callable[..., None]:
        """Compile `kernel_text`. The result takes n, then the arguments; call it in `with self`."""
        raw = self._raw(kernel_text(parameters, loop))
        # CuPy checks no argument, so the casts come from the same list as the signature.
        casts = [_SCALARS.get(kind) for kind, _ in parameters]

        def launch(n: int, *arguments: Any) -> None:
            if n:
                pairs = zip(casts, arguments, strict=True)
                with np.errstate(over="ignore"):
                    typed = [cast(value) if cast else value for cast, value in pairs]
                raw((min(blocks, -(-n // BLOCK)),), (BLOCK,), (*typed, np.int64(n)))

        return launch

    def _source(self, kernel: Elementwise, dtype: np.dtype[Any]) -> str:
        return step_source(kernel, dtype)

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        compiled = self._kernel(*step_parts(kernel, C_TYPES[dtype.name]))

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            left = iter(leaves)

            def work() -> None:
                with Uninterrupted(), self:
                    for arrays in left:
                        compiled(arrays[0].size, *arrays, *uniforms)

            return work

        return launch

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        compiled = self._kernel(*step_parts(kernel, C_TYPES[dtype.name]), blocks=_SUM_BLOCKS)
        is_sum = [total == "sum" for total in kernel.totals]

        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            with self:
                totals = self.xp.zeros((len(is_sum), _SUM_BLOCKS * BLOCK), np.float64)
                for k in (k for k, adds in enumerate(is_sum) if not adds):
                    totals[k] = -np.inf
                for arrays in leaves:
                    compiled(arrays[0].size, *arrays, *uniforms, totals)
                rows = zip(totals, is_sum, strict=True)
                found = self.xp.stack([row.sum() if adds else row.max() for row, adds in rows])
                return list(found.get().tolist())

        return reduce

    def _compile_rows(
        self, kernel: Elementwise, dtype: np.dtype[Any], ends: Sequence[int]
    ) -> RowLaunch:
        compiled, parts = self._kernel(*row_parts(kernel, C_TYPES[dtype.name])), len(ends) - 1
        part = self.put(np.arange(parts, dtype=np.int32).repeat(np.diff(ends)))
        return lambda arrays, table: compiled(
            arrays[0].size, *arrays, self.put(table), part, ends[-1], parts
        )

    def _free_memory(self) -> float:
        with self:
            pooled = self.xp.get_default_memory_pool().free_bytes()
            return float(self.xp.cuda.runtime.memGetInfo()[0] + pooled)

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        with self:
            kernels = {
                dtype: self._kernel(*sum_parts(C_TYPES[dtype.name]), blocks=_SUM_BLOCKS)
                for dtype in {array.dtype for array in arrays}
            }
            sums = self.xp.zeros(_SUM_BLOCKS * BLOCK, np.float64)
            for array in arrays:
                kernels[array.dtype](array.size, array, sums, scale)
            return sums.sum()
