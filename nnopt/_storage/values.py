"""Turn nested values into JSON and a set of arrays, and back."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.archive import META, STORABLE, write_archive
from nnopt._base.codec import Codec, MissingCode
from nnopt._base.errors import FormatError, InputError, InputTypeError
from nnopt._base.nest import Path, path_text
from nnopt._base.words import unused
from nnopt._devices.base import is_cupy, is_tensor
from nnopt._devices.cpu import CPU
from nnopt._storage.code import code_name


@functools.cache
def _codecs() -> dict[Any, Codec]:
    """Every codec, by its kind and by its class."""
    # Imported only now, so that saving arrays or a state_dict loads no experiment.
    from nnopt._engine import as_data as optimizers
    from nnopt._experiments.as_data import recordings, runs, sweeps
    from nnopt._problems import as_data as problems
    from nnopt._problems.networks import as_data as networks

    modules = optimizers, networks, problems, recordings, runs, sweeps
    found = [codec for module in modules for codec in module.CODECS]
    return {key: codec for codec in found for key in (codec.kind, codec.cls)}


def _on_host(array: Any) -> Any:
    if is_tensor(array) and str(array.dtype) == "torch.bfloat16":
        array = array.float()  # NumPy has no such type, and this holds it exactly
    return CPU.get(array) if is_cupy(array) or is_tensor(array) else array


class Encoder:
    """Gives the JSON for values, and gathers their arrays in `arrays`."""

    def __init__(self, full: bool = True) -> None:
        self._full = full
        self.arrays: dict[str, Any] = {}
        self.code: dict[str, Any] = {}
        self._numbers: dict[int, tuple[int, Any]] = {}  # by id, with the thing to keep it taken

    def _array(self, array: Any, path: Path) -> str:
        if not is_tensor(array) and (
            array.dtype.kind not in STORABLE or isinstance(array, np.ma.MaskedArray)
        ):
            raise InputTypeError(
                f"{path_text(path, 'thing')} is an array of {array.dtype}, or masked, which "
                "can't be saved without pickle."
            )
        keys = [part for key in path for part in (key if isinstance(key, tuple) else [key])]
        name = "/".join(re.sub(r"[^\w.-]|^\.", "_", str(key), flags=re.ASCII) for key in keys)
        name = name[-200:].lstrip("/")
        if name in ("", META) or name in self.arrays:
            name = f"{name or 'array'}#{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def write(self, target: Any, content: Any) -> None:
        """Write an archive of what `encode` gave."""
        write_archive(target, content, self.arrays, _on_host)

    def _named(self, code: Any) -> str:
        for name, known in self.code.items():
            same_gap = isinstance(code, MissingCode) and name == code.__name__
            if same_gap or known == code:
                return name
        name = unused(code_name(code), self.code, "#")  # two lambdas must not share a name
        self.code[name] = code
        return name

    def _items(self, items: Mapping[Any, Any], path: Path, inside: bool) -> Any:
        if all(type(key) is str for key in items):
            return {key: self.encode(item, (*path, key), inside) for key, item in items.items()}
        return [
            [self.encode(key, path), self.encode(item, (*path, key), inside)]
            for key, item in items.items()
        ]

    def _object(self, codec: Codec, value: Any, path: Path) -> dict[str, Any]:
        if codec.thinned and not self._full:
            value = codec.thinned(value)
        return {"kind": codec.kind, "data": self._items(codec.encode(value), path, True)}

    def _descendant(self, codec: Codec, value: Any, path: Path) -> dict[str, Any]:
        if id(value) in self._numbers:
            return {"kind": "again", "number": self._numbers[id(value)][0]}
        line = [value]
        while (
            codec.parent and (parent := codec.parent(line[-1])) and id(parent) not in self._numbers
        ):
            line.append(parent)
        stored = []
        for i, each in enumerate(reversed(line)):
            place = path if each is value else (*path, "ancestors", i)
            stored.append(self._object(codec, each, place) | {"number": len(self._numbers)})
            self._numbers[id(each)] = len(self._numbers), each
        return stored.pop() | {"ancestors": stored}

    def encode(self, value: Any, path: Path = (), inside: bool = False) -> Any:
        """`inside` one of nnopt's own objects, functions are recorded by name."""
        if len(path) > 220:
            raise InputError("What is to be saved is nested too deeply, or contains itself.")
        if isinstance(value, np.generic):
            return {"kind": "scalar", "name": self._array(value, path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) or is_cupy(value) or is_tensor(value):
            return {"kind": "array", "name": self._array(value, path)}
        if type(value) not in (dict, list, tuple):
            for cls in type(value).__mro__:
                if codec := _codecs().get(cls):
                    return (self._descendant if codec.parent else self._object)(codec, value, path)
        if isinstance(value, Mapping):
            return {"kind": "dict", "items": self._items(value, path, inside)}
        if isinstance(value, list | tuple):
            items = [self.encode(item, (*path, i), inside) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"kind": "tuple", "items": items}
        if inside and callable(value):
            return {"kind": "code", "name": self._named(value)}
        raise InputTypeError(
            f"{path_text(path, 'thing')} is of type {type(value).__name__}, which can't be saved. "
            "Arrays, numbers, text, optimizers, problems, networks, results but not their tables, "
            "and dicts, lists and tuples of them can."
        )


def decode(
    value: Any, arrays: Mapping[str, Any], code: Mapping[str, Any], numbered: dict[Any, Any]
) -> Any:
    """The value that `Encoder.encode` was given, with NumPy arrays for all kinds of array.

    `numbered` gathers the things that later ones may refer to.
    """

    def inner(item: Any) -> Any:
        return decode(item, arrays, code, numbered)

    def mapping(items: Any) -> dict[Any, Any]:
        pairs = items.items() if isinstance(items, dict) else items
        return {inner(key): inner(item) for key, item in pairs}

    if isinstance(value, list):
        return [inner(item) for item in value]
    if not isinstance(value, dict):
        return value
    match kind := value["kind"]:
        case "array":
            return arrays[value["name"]]
        case "scalar":
            return arrays[value["name"]][()]
        case "float":
            return float(value["text"])
        case "tuple":
            return tuple(inner(value["items"]))
        case "dict":
            return mapping(value["items"])
        case "code":
            return code.get(value["name"], MissingCode(value["name"]))
        case "again":
            return numbered[value["number"]]
    if kind not in _codecs():
        raise FormatError(f"The file holds a {kind!r}, which this nnopt doesn't know. Upgrade it.")
    inner(value.get("ancestors"))
    numbered[value.get("number")] = thing = _codecs()[kind].decode(mapping(value["data"]), code)
    return thing
