"""Refuse work that would not fit, before the system kills the process for it."""

import os
import sys

from nnopt._base.errors import LimitError

_ALWAYS_FITS = 16 << 20  # bytes; not worth asking the system about
_IN_A_BROWSER = 2e9  # bytes; WebAssembly can address 4 GB, and a browser does not say what is free


def free_memory() -> float:
    """Bytes that this process can still take."""
    if sys.platform == "emscripten":
        return _IN_A_BROWSER
    import psutil

    # Binder and JupyterHub give a session less than the machine has, and say so in MEM_LIMIT.
    limit = float(os.environ.get("MEM_LIMIT") or "inf")
    room = max(0.0, limit - psutil.Process().memory_info().rss)
    return float(min(psutil.virtual_memory().available, room))


def size_text(size: float) -> str:
    """A number of bytes, for people."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_memory(size: float, what: str) -> None:
    """Raise a LimitError that names `what` unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise LimitError(
            f"{what} needs {size_text(size)} of memory, and only {size_text(free)} is free."
        )
