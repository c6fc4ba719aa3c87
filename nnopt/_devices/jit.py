"""Compile generated source with Numba, and cache the machine code on disk."""

import functools
import hashlib
import os
import pickle
import shutil
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nnopt._base.atomic import write_text

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):  # a fork must wait until no thread is compiling
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def can_compile() -> bool:
    """Return whether Numba can be imported and is enabled. If not, NumPy does all the work."""
    with _lock:
        try:
            import numba
        except ImportError:  # it is missing, or too old for this NumPy
            return False
        return not numba.config.DISABLE_JIT


def cache_folder() -> Path:
    """Return the folder `NNOPT_CACHE_DIR`, or by default the user's cache folder."""
    if folder := os.environ.get("NNOPT_CACHE_DIR"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("nnopt", appauthor=False)


def _source_file(name: str, source: str) -> Path | None:
    """Write the source to the cache, because Numba caches only functions that have a file.

    Return the file, or None if the folder can't be written.
    """
    file = cache_folder() / name / "kernel.py"
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_text(file, source)
    except OSError:
        return None
    return file


def _signature(numba: types.ModuleType, arguments: str, real: str) -> tuple[object, ...]:
    """Parse a list of types, such as "const real[], int64", into Numba types."""
    signature = []
    for argument in arguments.split(","):
        *words, name = argument.split()
        kind = getattr(numba.types, name.replace("[]", "").replace("real", real))
        if rank := name.count("[]"):
            kind = numba.types.Array(kind, rank, "C", readonly="const" in words)
        signature.append(kind)
    return tuple(signature)


def _multiply_add(a: float, b: float, c: float) -> float:
    return a * b + c


@functools.lru_cache(maxsize=512)
def jit(source: str, arguments: str, real: str, fastmath: str = "") -> Callable[..., Any]:
    """Compile the function `kernel` in `source`. The result releases the GIL and checks no types.

    The source can use `np`, the float type `real`, the decorator `inline` for its own helpers, and
    `fma(a, b, c)`. That computes a × b + c, with one rounding if the processor has that
    instruction.

    `arguments` lists the types, as in "const real[], float64[][], int64". Arrays must be
    C-contiguous. `fastmath` lists LLVM's fast-math flags, such as "reassoc", which lets sums
    vectorise.
    """
    with _lock:
        import numba

        options: dict[str, object] = {"nogil": True, "error_model": "numpy"}
        # Kernels need no entry point for C code, and have no array expressions to rewrite.
        options |= {"no_cfunc_wrapper": True, "no_rewrites": True}
        options["fastmath"] = set(fastmath.split()) or False
        identity = source, arguments, real, fastmath, np.__version__
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        module = types.ModuleType(f"nnopt_kernel_{key}")
        sys.modules[module.__name__] = module  # Numba looks it up when it loads the cache
        inline = numba.njit(inline="always", **options)
        fma = numba.njit(fastmath={"contract"}, no_cfunc_wrapper=True)(_multiply_add)
        vars(module).update(np=np, real=getattr(np, real), inline=inline, fma=fma)
        file = _source_file(key, source)
        exec(compile(source, str(file or "<nnopt kernel>"), "exec"), vars(module))
        signature = _signature(numba, arguments, real)
        compiled: Callable[..., Any]
        try:
            compiled = numba.njit(cache=bool(file), **options)(module.kernel).compile(signature)
        except (EOFError, pickle.UnpicklingError):  # a file of the cache was cut short
            shutil.rmtree(cache_folder() / key, ignore_errors=True)
            compiled = numba.njit(**options)(module.kernel).compile(signature)
        return compiled
