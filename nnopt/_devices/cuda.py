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
    TableLaunch,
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
_SUM_BLOCKS = 1024
# Without fused multiply-adds the card rounds as the CPU does; memory sets the speed anyway.
OPTIONS = ("--fmad=false",)
_SCALARS = {"float": np.float32, "double": np.float64, "int": np.int32, "long long": np.int64}


def _table_of(leaves: Sequence[Sequence[Any]], whole: int) -> Any:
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

    def _upload_table(self, content: bytes, width: int) -> tuple[int, Any, int]:
        """The count of chunks, and the first arguments of a `table_text` kernel."""
        table = np.frombuffer(content, np.int64).reshape(-1, width)
        chunks = -(-table[:, 0] // CHUNK)
        return int(chunks.sum()), self.put(np.c_[chunks.cumsum() - chunks, table]), len(table)

    def _compile_table(self, kernel: Elementwise, dtype: np.dtype[Any]) -> TableLaunch:
        one = element_of(kernel, C_TYPES[dtype.name])
        compiled = self._launcher(table_text(one), one.parameters, 1, _MAX_BLOCKS)

        def launch(table: Any, shared: Sequence[Any]) -> Work:
            left = [self._tables(table.tobytes(), table.shape[1])]

            def work() -> None:
                with Uninterrupted(), self:
                    while left:
                        compiled(*left.pop(), *shared)

            return work

        return launch

    def _compile(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Launch:
        by_table, whole = self._compile_table(kernel, dtype), 1 + len(kernel.written)

        def launch(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Work:
            work = by_table(_table_of(leaves, whole), [*leaves[0][whole:], *uniforms])
            return lambda alive=leaves: work()  # type: ignore[misc]

        return launch

    def _compile_kept(self, one: Element) -> Callable[..., Any]:
        """The result gives what the threads keep, a row for each total."""
        compiled = self._launcher(table_text(one), one.parameters, 1, _SUM_BLOCKS)

        def kept(leaves: Sequence[Sequence[Any]], shared: Sequence[Any]) -> Any:
            whole = len(one.arrays)
            chunks, *table = self._tables(_table_of(leaves, whole).tobytes(), 1 + whole)
            found = self.xp.empty((len(one.kept), min(chunks, _SUM_BLOCKS) * BLOCK), np.float64)
            compiled(chunks, *table, *leaves[0][whole:], *shared, found)
            return found

        return kept

    def _compile_totals(self, kernel: Elementwise, dtype: np.dtype[Any]) -> Reduce:
        kept = self._compile_kept(element_of(kernel, C_TYPES[dtype.name]))

        def reduce(leaves: Sequence[Sequence[Any]], uniforms: Sequence[float]) -> Sequence[float]:
            if not any(arrays[0].size for arrays in leaves):
                return [0.0 if total == "sum" else -np.inf for total in kernel.totals]
            with self:
                rows = zip(kept(leaves, uniforms), kernel.totals, strict=True)
                found = self.xp.stack(
                    [row.sum() if total == "sum" else row.max() for row, total in rows]
                )
                return list(found.get().tolist())

        return reduce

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
            sums = [self._squares(dtype)(leaves, [scale]).sum() for dtype, leaves in alike.items()]
            return sum(sums[1:], sums[0]) if sums else self.xp.zeros((), np.float64)
