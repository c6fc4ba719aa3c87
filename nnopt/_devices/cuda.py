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
from nnopt._devices.cuda_text import (
    C_TYPES,
    CHUNK,
    Element,
    Parameters,
    element_of,
    kernel_text,
    rows_text,
    squares,
    table_text,
)

BLOCK = 256
_MAX_BLOCKS = 1 << 20
_SUM_BLOCKS = 1024  # and at most one more for each tensor
# Without fused multiply-adds the card rounds as the CPU does; memory sets the speed anyway.
OPTIONS = ("--fmad=false",)
_SCALARS = {"float": np.float32, "double": np.float64, "int": np.int32, "long long": np.int64}
# Takes a host table with a row for each leaf: its size, then the addresses of `g` and of the
# written arrays. Then come `clip`, if the kernel has it, and the uniforms.
TableLaunch = Callable[[Any, Sequence[Any]], Work]


def table_of(leaves: Sequence[Sequence[Any]], whole: int) -> Any:
    """As a `TableLaunch` takes it, for the first `whole` arrays of each leaf."""
    rows = [[arrays[0].size, *[array.data.ptr for array in arrays[:whole]]] for arrays in leaves]
    return np.array(rows, np.int64)


class Cuda(Device):
    """One card."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp = cupy
        self.name = f"cuda:{index}"
        self._index = index
        self._entered = threading.local()
        self._raw = functools.lru_cache(maxsize=512)(self._compile_text)
        self._tables = functools.lru_cache(maxsize=1024)(self._upload_table)
        self._squares = functools.cache(
            lambda dtype: self._compile_kept(squares(C_TYPES[dtype.name]))
        )
        self._apart = functools.lru_cache(maxsize=512)(self._compile_apart)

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
            with self.xp.cuda.Device(value.get_device()):
                value = self.xp.from_dlpack(value.detach())
        if is_cupy(value) and value.device.id == self._index:
            return value
        with self:
            return (
                value.copy()
                if is_cupy(value)
                else self.xp.asarray(host_array(value, name), order="C")
            )

    def _borrow(self, tensor: Any) -> Any:
        """An array on a tensor's memory. Unlike DLPack, this does not wait for PyTorch's stream."""
        storage, size = tensor.untyped_storage(), tensor.element_size()
        memory = self.xp.cuda.UnownedMemory(
            storage.data_ptr(), storage.nbytes(), storage, self._index
        )
        return self.xp.ndarray(
            tuple(tensor.shape),
            str(tensor.dtype).removeprefix("torch."),
            self.xp.cuda.MemoryPointer(memory, tensor.storage_offset() * size),
            tuple(step * size for step in tensor.stride()),
        )

    def _compile_text(self, text: str) -> Any:
        kernel = self.xp.RawKernel(text, "kernel", options=OPTIONS)
        with self:
            kernel.compile()  # now, so that a failure comes before anything is written
        return kernel

    def _launcher(
        self, text: str, parameters: Parameters, each: int, blocks: int
    ) -> Callable[..., None]:
        """The result takes n, then the arguments; call it in `with self`. A block takes `each`."""
        raw = self._raw(text)
        # CuPy checks no argument, so the casts come from the same list as the signature.
        casts = [_SCALARS.get(kind) for kind, _ in parameters]

        def launch(n: int, *arguments: Any) -> None:
            if n:
                pairs = zip(casts, arguments, strict=True)
                with np.errstate(over="ignore"):
                    typed = [cast(value) if cast else value for cast, value in pairs]
                raw((min(blocks, -(-n // each)),), (BLOCK,), (*typed, np.int64(n)))

        return launch

    def _kernel(self, parameters: Parameters, loop: Sequence[str]) -> Callable[..., None]:
        """Compile `kernel_text`."""
        return self._launcher(kernel_text(parameters, loop), parameters, BLOCK, _MAX_BLOCKS)

    def _upload_table(self, content: bytes, width: int, for_sums: bool) -> tuple[Any, Any]:
        """How many chunks or blocks each tensor has, and the table of a `table_text` kernel."""
        table = np.frombuffer(content, np.int64).reshape(-1, width)
        counts = -(-table[:, 0] // CHUNK)
        if for_sums:
            counts = -(-counts // max(1, -(-counts.sum() // _SUM_BLOCKS)))
        return counts, self.put(np.c_[counts.cumsum() - counts, table])

    def _compile_table(
        self, kernel: Elementwise, dtype: np.dtype[Any], apart: bool = False
    ) -> TableLaunch:
        one = element_of(kernel, C_TYPES[dtype.name], apart)
        compiled = self._launcher(table_text(one), one.parameters, 1, _MAX_BLOCKS)

        def launch(table: Any, shared: Sequence[Any]) -> Work:
            chunks, there = self._tables(table.tobytes(), table.shape[1], False)
            left = [(int(chunks.sum()), there, len(table), *shared)]

            def work() -> None:
                with Uninterrupted(), self:
                    while left:
                        compiled(*left.pop())

            return work

        return launch

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        by_table, whole = self._compile_table(kernel, dtype), 1 + len(kernel.written)

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            work = by_table(table_of(leaves, whole), [*leaves[0][whole:], *uniforms])
            return lambda alive=leaves: work()  # type: ignore[misc]

        return launch

    def _compile_kept(self, one: Element) -> Callable[[Any, Sequence[Any]], tuple[Any, Any]]:
        """The result gives each tensor's count of blocks, and what their threads keep, by total."""
        compiled = self._launcher(table_text(one), one.parameters, 1, 2**31 - 1)

        def kept(table: Any, shared: Sequence[Any]) -> tuple[Any, Any]:
            blocks, there = self._tables(table.tobytes(), table.shape[1], True)
            found = self.xp.empty((len(one.kept), n := int(blocks.sum()), BLOCK), np.float64)
            compiled(n, there, len(table), *shared, found)
            return blocks, found

        return kept

    def _compile_each_total(
        self, kernel: Elementwise, dtype: np.dtype[Any], apart: bool
    ) -> Callable[[Any, Sequence[Any]], Any]:
        """The result takes what a `TableLaunch` does, and gives a row of totals for each tensor."""
        kept = self._compile_kept(element_of(kernel, C_TYPES[dtype.name], apart))
        firsts = [0.0 if total == "sum" else -np.inf for total in kernel.totals]

        def reduce(table: Any, shared: Sequence[Any]) -> Any:
            totals, filled = np.full((len(table), len(firsts)), firsts), table[:, 0] > 0
            if not filled.any():
                return totals
            with self, np.errstate(all="ignore"):
                blocks, found = kept(table, shared)
                pairs = zip(found, kernel.totals, strict=True)
                by_block = self.xp.stack(
                    [part.sum(axis=1) if op == "sum" else part.max(axis=1) for part, op in pairs]
                ).get()
                starts = (blocks.cumsum() - blocks)[filled]
                for k, op in enumerate(kernel.totals):
                    join = np.add if op == "sum" else np.maximum
                    totals[filled, k] = join.reduceat(by_block[k], starts)
            return totals

        return reduce

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        each, whole = self._compile_each_total(kernel, dtype, False), 1 + len(kernel.written)

        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            columns = each(table_of(leaves, whole), [*leaves[0][whole:], *uniforms]).T
            return [
                sum(column.tolist()) if op == "sum" else float(column.max())
                for column, op in zip(columns, kernel.totals, strict=True)
            ]

        return reduce

    def _compile_apart(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Callable[..., Any]:
        """The result takes a table, `clip` or nothing in a list, and a row of uniforms for each
        tensor. It gives the work or, if the kernel has totals, a row of them for each tensor."""
        build = self._compile_each_total if kernel.totals else self._compile_table
        compiled = build(kernel, dtype, True)

        def launch(table: Any, clip: Sequence[Any], uniforms: Sequence[Sequence[float]]) -> Any:
            with np.errstate(over="ignore"):
                own = [self.put(np.array(uniforms, dtype))] if kernel.uniforms else []
            return compiled(table, [*clip, *own])

        return launch

    def _compile_rows(
        self, kernel: Elementwise, dtype: np.dtype[Any], ends: Sequence[int]
    ) -> RowLaunch:
        text = rows_text(element_of(kernel, C_TYPES[dtype.name]))
        compiled, parts = self._launcher(*text, BLOCK, _MAX_BLOCKS), len(ends) - 1
        part = self.put(np.arange(parts, dtype=np.int32).repeat(np.diff(ends)))
        return lambda arrays, table: compiled(
            arrays[0].size, *arrays, self.put(table), part, ends[-1], parts
        )

    def _free_memory(self) -> float:
        with self:
            pooled = self.xp.get_default_memory_pool().free_bytes()
            return float(self.xp.cuda.runtime.memGetInfo()[0] + pooled)

    def _sum_squares(self, arrays: Sequence[Any], scale: float = 1.0) -> Any:
        alike: dict[Any, list[Any]] = {}
        for array in arrays:
            alike.setdefault(array.dtype, []).append([array])
        with self:
            sums = [
                self._squares(dtype)(table_of(leaves, 1), [scale])[1].sum()
                for dtype, leaves in alike.items()
            ]
            return sum(sums[1:], sums[0]) if sums else self.xp.zeros((), np.float64)
