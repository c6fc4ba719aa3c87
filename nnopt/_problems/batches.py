"""A problem's data, and the rows that make the batch of any seed and step."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks, nest
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError

MOST_SCORED = 4096  # samples of a Reader that give the training loss


@functools.lru_cache(maxsize=2)
def shuffled(seed: int, epoch: int, count: int) -> Array:
    """The order of the samples in one epoch."""
    return np.random.default_rng([seed, epoch]).permutation(count)


class Reader:
    """Data that are not held in arrays: each batch is read when it is needed."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, rows: Array) -> Any:
        raise NotImplementedError


class Batches(NamedTuple):
    """Each epoch goes through `count` samples, `size` at a time. Its last batch may be smaller."""

    count: int = 1  # type: ignore[assignment]
    size: int = 1
    drop_last: bool = False  # whether such a smaller batch is left out

    @classmethod
    def of(cls, count: int, batch_size: Any) -> "Batches":
        """None is all the samples at once."""
        size = count if batch_size is None else checks.whole("batch_size", batch_size, 1)
        return cls(count, min(size, count))

    @property
    def per_epoch(self) -> int:
        """How many steps make an epoch."""
        if self.drop_last and self.count >= 2 * self.size:
            return self.count // self.size
        return math.ceil(self.count / self.size)

    def rows(self, seed: int, step: int) -> Array | None:
        """None stands for all of them."""
        if self.size == self.count:
            return None
        epoch, place = divmod(step, self.per_epoch)
        return shuffled(seed, epoch, self.count)[place * self.size :][: self.size]


def _column(name: str, part: Any) -> Any:
    if hasattr(part, "columns"):
        if len(set(part.columns)) < len(part.columns):
            raise InputError(f"{name} has two columns of the same name. Rename one of them.")
        part = {key: part[key] for key in part.columns}
    if isinstance(part, Mapping):
        return {key: _column(f"{name}[{key!r}]", column) for key, column in part.items()}
    if hasattr(part, "to_numpy") or isinstance(part, list | tuple | range):
        try:
            part = np.asarray(part)
        except ValueError:
            raise InputError(f"{name}'s rows hold unequal numbers of values.") from None
    if not getattr(part, "shape", ()):
        raise InputTypeError(
            f"{name} must be an array with a row for each sample, not {part!r:.60}."
        )
    return part


def checked_data(name: str, data: Any) -> tuple[Any, int]:
    """An array, or a tuple or dict of arrays, with its number of rows. A frame becomes a dict."""
    if isinstance(data, Reader):
        if not len(data):
            raise InputError(f"{name} is empty.")
        return data, len(data)
    several = isinstance(data, tuple | list) and any(
        isinstance(part, Mapping) or np.ndim(part) for part in data[:1]
    )
    if several and isinstance(data, list):  # it may be the rows of one array
        several = any(hasattr(part, "shape") for part in data)
    if isinstance(data, Mapping) or several:
        parts = nest.children(data) or ()
        data = nest.rebuild(data, [_column(f"{name}[{key!r}]", part) for key, part in parts])
    else:
        data = _column(name, data)
    lengths = {nest.path_text(path, name): part.shape[0] for path, part in nest.flatten(data)}
    if len({*lengths.values()}) > 1:
        told = ", ".join(f"{part} has {length:,} rows" for part, length in lengths.items())
        raise InputError(f"The lengths of the {name} must be equal, but {told}.")
    if not any(lengths.values()):
        raise InputError(f"{name} is empty.")
    return data, max(lengths.values())


def data_of(metric: str) -> str:
    """Which data a metric is of: "validation", "test", or "" for the training data."""
    prefix, _, rest = metric.partition("_")
    return prefix if rest and prefix in ("validation", "test") else ""


def taken(data: Any, rows: Array | None) -> Any:
    """Those rows of each array."""
    if isinstance(data, Reader):
        return data[np.arange(len(data)) if rows is None else rows]
    return data if rows is None else nest.map_leaves(lambda part: part[rows], data)
