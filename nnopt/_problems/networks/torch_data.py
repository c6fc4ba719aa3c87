"""The data of a PyTorch module: tensors, or a Dataset that is read by index."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._base.codec import MissingCode
from nnopt._base.errors import InputError, InputTypeError
from nnopt._problems import data as tables
from nnopt._problems.batches import Reader

_ROWS_AT_ONCE = 4096  # of tensors, when they are scored


def beside(like: Any, tensor: Any) -> Any:
    """On the device of a parameter, and in its type unless it holds labels."""
    if not hasattr(tensor, "is_floating_point"):
        return tensor
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def tensors(like: Any, X: Any, y: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    """Arrays, frames or lists as tensors beside the module's parameters."""
    torch = sys.modules["torch"]

    def tensor(name: str, part: Any) -> Any:
        try:
            if not torch.is_tensor(part):
                part = torch.tensor(np.asarray(tables.plain(name, part)))
        except (TypeError, ValueError):
            raise InputTypeError(f"{name} must hold numbers, in rows of equal length.") from None
        if not part.isfinite().all():
            raise InputError(f"{name} has a missing or infinite value.")
        return beside(like, part)

    inputs, targets = map(tensor, names, (X, y))
    tables.require_equal_lengths(names, inputs, targets)
    return inputs, targets


def is_loader(given: Any) -> bool:
    """Whether it is a DataLoader."""
    return isinstance(given, sys.modules["torch"].utils.data.DataLoader)


def _indices(name: str, given: Any) -> Array:
    """The samples that one epoch goes through."""
    data = sys.modules["torch"].utils.data
    dataset = given.dataset if is_loader(given) else given
    can_be_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, data.IterableDataset) or not can_be_indexed:
        raise InputTypeError(
            f"{name} must be a Dataset with a length that can be read by index, or a DataLoader of "
            f"one, so that every optimizer gets the same batches. It is a {type(dataset).__name__}."
        )
    sampler: Any = given.sampler if is_loader(given) else None
    if type(sampler) is data.SubsetRandomSampler:
        return np.array(sampler.indices, np.int64)
    is_shuffle = type(sampler) is data.RandomSampler and not sampler.replacement
    takes_all = type(sampler) is data.SequentialSampler or is_shuffle
    if sampler is not None and not (
        takes_all and len(sampler) == len(dataset) and given.batch_size is not None
    ):
        raise InputError(
            f"{name} draws its batches with a sampler of its own, and nnopt must draw them from "
            "each run's seed. Give a Dataset of the samples that you want, such as a Subset."
        )
    return np.arange(len(dataset))


@dataclass(eq=False)
class Indexed(Reader):
    """A Dataset or a DataLoader. Only the samples of one batch are ever read."""

    given: Any
    indices: Array
    name: str  # what a saved file calls it

    @classmethod
    def of(cls, name: str, given: Any) -> "Indexed":
        """`name` is the argument's."""
        return cls(given, _indices(name, given), name)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Array) -> Any:
        if isinstance(self.given, MissingCode):
            self.given()  # it was not supplied with the file, and says so
        dataset, collate = self.given, sys.modules["torch"].utils.data.default_collate
        if is_loader(self.given):
            dataset, collate = self.given.dataset, self.given.collate_fn
        batch = collate([dataset[i] for i in self.indices[rows].tolist()])
        if not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise InputTypeError(
                f"Each sample of {self.name} must be a pair (input, target), not {batch!r:.60}."
            )
        return tuple(batch)

    def __repr__(self) -> str:
        return f"<{self.name} of {len(self):,} samples>"


def chunks(data: Any, like: Any, batch_size: int, most: int | None = None) -> Iterator[Any]:
    """The (inputs, targets) in pieces that fit the memory. Of a Dataset, at `most` so many."""
    if isinstance(data, Indexed):
        rows = np.arange(len(data))
        if most and len(rows) > most:
            rows = np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))
        # With no gradient to keep, several batches take the memory of one.
        for some in np.array_split(rows, -(-len(rows) // (4 * batch_size))):
            yield nest.map_leaves(lambda part: beside(like, part), data[some])
    else:
        count = -(-len(data[0]) // _ROWS_AT_ONCE)
        yield from zip(*(part.tensor_split(count) for part in data), strict=True)
