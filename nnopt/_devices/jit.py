"""Compile generated source with Numba, and keep the machine code on disk."""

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

if hasattr(os, "register_at_fork"):  # a child must not inherit Numba's compiler in mid-flight
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def can_compile() -> bool:
    """Whether Numba loads and is switched on. If not, all the work is done by NumPy."""
    with _lock:
        try:
            import numba
        except ImportError:  # it is missing, or too old for this NumPy
            return False
        return not numba.config.DISABLE_JIT


def cache_folder() -> Path:
    """NNOPT_CACHE_DIR, or else the user's cache folder."""
    if given := os.environ.get("NNOPT_CACHE_DIR"):
        return Path(given)
    import platformdirs

    return platformdirs.user_cache_path("nnopt", appauthor=False)


def _source_file(name: str, source: str) -> Path | None:
    """Numba caches only functions that have a file. None if the folder can't be written."""
    file = cache_folder() / name / "kernel.py"
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_text(file, source)
    except OSError:
        return None
    return file


def _signature(numba: Any, arguments: str, real: str) -> tuple[Any, ...]:
    found = []
    for argument in arguments.split(","):
        *words, name = argument.split()
        kind = getattr(numba.types, name.replace("[]", "").replace("real", real))
        if rank := name.count("[]"):
            kind = numba.types.Array(kind, rank, "C", readonly="const" in words)
        found.append(kind)
    return tuple(found)


def _multiply_add(a: float, b: float, c: float) -> float:
    return a * b + c


@functools.lru_cache(maxsize=512)
def jit(source: str, arguments: str, real: str, liberties: str = "") -> Callable[..., Any]:
    """The function `kernel` in `source`, compiled to run without the GIL. It checks no types.

    The source sees `np`, the float type `real`, `inline` (a decorator for its own helpers), and
    `fma(a, b, c)`, which is a × b + c with one rounding if the processor has that instruction.
    `arguments` lists the types, as in "const real[], float64[][], int64"; arrays are C-contiguous.
    `liberties` are LLVM's fast-math flags, such as "reassoc", which lets sums vectorise.
    """
    with _lock:
        import numba

        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        options["fastmath"] = set(liberties.split()) or False
        terms = source, arguments, real, liberties, np.__version__
        key = hashlib.sha256(repr(terms).encode()).hexdigest()[:24]
        module = types.ModuleType(f"nnopt_kernel_{key}")
        sys.modules[module.__name__] = module  # Numba looks it up when it loads the cache
        inline = numba.njit(inline="always", **options)
        fma = numba.njit(fastmath={"contract"})(_multiply_add)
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
