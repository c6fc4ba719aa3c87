"""How a layer says what its objects are as plain data. `_storage` writes that to files."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nnopt._base.errors import FormatError, MissingCodeError


class Codec(NamedTuple):
    """How one class is stored.

    `encode` gives a dict of anything that can be stored, functions included (by name).
    `decode` takes that dict, and the code that the user supplied, by name.

    `parent` is for things that descend from each other. Each is then stored once, and they lie
    side by side however long their line is.

    `thinned` gives a smaller thing of the same class, to store unless the user wants everything.
    """

    kind: str
    cls: type
    encode: Callable[[Any], dict[str, Any]]
    decode: Callable[[dict[str, Any], Mapping[str, Any]], Any]
    parent: Callable[[Any], Any] | None = None
    thinned: Callable[[Any], Any] | None = None


def require_shape(what: str, shape: tuple[int, ...], *parts: Any) -> None:
    """For a codec: refuse loaded arrays of any other shape. None stands for one that is absent."""
    if any(np.shape(part) != shape for part in parts if part is not None):
        raise FormatError(f"The arrays of the {what} do not fit together.")


def fields_of(thing: Any) -> dict[str, Any]:
    """Those of a dataclass that are public."""
    names = (field.name for field in dataclasses.fields(thing))
    return {name: getattr(thing, name) for name in names if not name.startswith("_")}


class MissingCode:
    """Stands in for code that was not supplied, until someone calls it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        name = self.__name__
        error = MissingCodeError(
            f"To go on, this needs the Python code {name!r}, which a file holds only by name. "
            f"Supply it: nnopt.load(path, code={{{name!r}: ...}}), or call load on an optimizer "
            "that is built with it."
        )
        error.name = name
        raise error
