"""Operations on parameter trees: nested dicts, lists and tuples of arrays."""

from nnopt._engine.tree import (
    axpy,
    copy,
    describe,
    has_nan,
    leaves,
    map,
    norm,
    to_device,
    to_host,
    zero,
    zeros_like,
)

__all__ = [
    "axpy",
    "copy",
    "describe",
    "has_nan",
    "leaves",
    "map",
    "norm",
    "to_device",
    "to_host",
    "zero",
    "zeros_like",
]
