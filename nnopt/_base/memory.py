"""Refuse work that would not fit, before the system kills the process for it."""

import os
from pathlib import Path

from nnopt._base.errors import LimitError

_CGROUP = Path("/sys/fs/cgroup")
_MEMINFO = Path("/proc/meminfo")
_ALWAYS_FITS = 16 << 20  # not worth reading three files for

# Limit, usage, statistics, and the statistic for file pages that can be dropped: cgroup v2, v1.
_CONTAINERS = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def _entry(file: Path, key: str) -> int:
    words = file.read_text("utf-8").split()
    return int(words[words.index(key) + 1])


def _machine_memory() -> float:
    try:
        return _entry(_MEMINFO, "MemAvailable:") * 1024
    except (OSError, ValueError):
        pass
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return float("inf")


def free_memory() -> float:
    """Bytes that this process can still take, a container's limit included."""
    free = _machine_memory()
    for limit, usage, statistics, droppable in _CONTAINERS:
        try:
            room = int((_CGROUP / limit).read_text("utf-8")) - int(
                (_CGROUP / usage).read_text("utf-8")
            )
            free = min(free, room + _entry(_CGROUP / statistics, droppable))
        except (OSError, ValueError):
            continue
    return free


def size_text(size: float) -> str:
    """A number of bytes, for people."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_memory(size: float, what: str) -> None:
    """Raise a LimitError that names `what` unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise LimitError(
            f"{what} needs {size_text(size)} of memory, and only {size_text(free)} is free."
        )
