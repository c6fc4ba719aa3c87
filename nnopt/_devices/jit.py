"""Compile generated source with Numba, through a cache on disk that can only cost time.

Each kernel has a folder named by the hash of its source. A checksum guards Numba's files in it,
because Numba would load and run damaged machine code.
"""

import contextlib
import functools
import hashlib
import os
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit Numba's compiler in mid-flight
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def cache_folder() -> Path:
    """NNOPT_CACHE_DIR, or else the user's cache folder."""
    if given := os.environ.get("NNOPT_CACHE_DIR"):
        return Path(given)
    import platformdirs

    return platformdirs.user_cache_path("nnopt", appauthor=False)


def _compiled_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.nb[ic]"))


def _checksum(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for file in _compiled_files(folder):
        digest.update(file.read_bytes())
    return digest.hexdigest().encode()


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _write(file: Path, content: bytes) -> None:
    if not _holds(file, content):
        draft = file.with_suffix(f".{os.getpid()}.tmp")
        draft.write_bytes(content)
        draft.replace(file)


def _through_cache(kernel: Any, signature: Any, file: Path, source: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    _write(file, source.encode())  # Numba caches only functions that have a file
    kernel.enable_caching()
    folder = Path(kernel.stats.cache_path)
    if not _holds(folder / "checksum", _checksum(folder)):
        for stale in _compiled_files(folder):
            stale.unlink()
    kernel.compile(signature)
    _write(folder / "checksum", _checksum(folder))


def _signature(numba: Any, arguments: str, real: str) -> tuple[Any, ...]:
    found = []
    for argument in arguments.split(","):
        *const, name = argument.split()
        scalar = getattr(numba.types, name.replace("[]", "").replace("real", real))
        rank = name.count("[]")
        found.append(numba.types.Array(scalar, rank, "C", readonly=bool(const)) if rank else scalar)
    return tuple(found)


@functools.cache
def _pointer(numba: Any) -> Any:
    """In a kernel, an address as a pointer."""

    def typed(context: Any, address: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

        return numba.types.voidptr(address), code

    return numba.extending.intrinsic(typed)


@functools.lru_cache(maxsize=512)
def jit(source: str, arguments: str, real: str, liberties: str = "") -> Callable[..., Any]:
    """The function `kernel` in `source`, compiled to run without the GIL.

    The source sees `np`, the float type `real`, `inline`, a decorator for its own helpers, and
    `carray(pointer(address), count, real)`.
    `arguments` lists the types, as in "const real[], float64[][], int64"; arrays are C-contiguous.
    `liberties` are LLVM's: "contract" fuses multiply-adds, and "reassoc" lets sums vectorise.
    """
    with _lock:
        import numba
        from llvmlite import binding

        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        options["fastmath"] = set(liberties.split()) or False
        machine = binding.get_host_cpu_name(), sys.version, numba.__version__, np.__version__
        key = hashlib.sha256(
            repr((source, arguments, real, liberties, machine)).encode()
        ).hexdigest()
        module = types.ModuleType(f"nnopt_kernel_{key[:24]}")
        sys.modules[module.__name__] = module  # Numba looks it up when it loads the cache
        inline = numba.njit(inline="always", **options)
        vars(module).update(np=np, real=getattr(np, real), inline=inline)
        vars(module).update(carray=numba.carray, pointer=_pointer(numba))
        signature = _signature(numba, arguments, real)

        def dispatcher(file: str) -> Any:
            exec(compile(source, file, "exec"), vars(module))
            return numba.njit(**options)(module.kernel)

        kernel: Any = None
        with contextlib.suppress(Exception):  # whatever is wrong with the cache, do without it
            file = cache_folder() / key[:24] / "kernel.py"
            kernel = dispatcher(str(file))
            _through_cache(kernel, signature, file, source)
        if kernel is None or not kernel.signatures:
            kernel = dispatcher("<nnopt kernel>")
            kernel.compile(signature)
        kernel.disable_compile()
        compiled: Callable[..., Any] = kernel
        return compiled


def unchecked(kernel: Any) -> Callable[..., Any]:
    """The machine code of `jit`'s result, for callers that have checked the types themselves."""
    entry: Callable[..., Any] = kernel.get_overload(kernel.signatures[0])
    return entry
