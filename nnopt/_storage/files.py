"""`nnopt.save` and `nnopt.load`."""

import contextlib
import sys
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.archive import damage_errors, name_of, read_archive
from nnopt._base.errors import FormatError, InputError
from nnopt._base.nest import Path, children, map_with_paths, path_text
from nnopt._devices.base import is_tensor
from nnopt._devices.choose import device_of
from nnopt._engine.optimizer import Optimizer
from nnopt._storage import tensor_tree
from nnopt._storage.code import supplied
from nnopt._storage.values import Encoder, decode

_FORMATS = ("npz", "tensor-tree")


def _format(format: str) -> str:
    if str(format).startswith("nncombinator"):
        raise InputError(f"{format!r} holds an optimizer's state: use opt.save and opt.load.")
    return checks.choice("format", format, _FORMATS)


def _optimizers_in(thing: Any) -> list[Optimizer]:
    """In one order for all threads, so that two saves never wait for each other."""
    found, waiting = {}, [thing]
    while waiting:
        if id(part := waiting.pop()) not in found:
            found[id(part)] = part
            waiting += (child for _, child in children(part) or ())
    return [found[key] for key in sorted(found) if isinstance(found[key], Optimizer)]


def save(path: Any, thing: Any, format: str = "npz", *, full: bool = False) -> None:
    """Write `thing` to a path, under exactly that name, or to a binary file object.

    It may be an optimizer, a tree of arrays, a problem, a network, any result but a table, or a
    dict of these. An earlier file stays whole until the new one is complete.
    `format="tensor-tree"` writes that library's parameter file.

    Of a large run on more than two variables, it keeps what figures and tables need: all scores,
    each layer's sizes, and some points of the path. `full=True` keeps all that the run holds.
    """
    name_of(path)
    encoder = Encoder(checks.flag("full", full))
    if _format(format) == "tensor-tree":
        tensor_tree.save_parameters(path, thing)
        return
    with contextlib.ExitStack() as held:
        for optimizer in _optimizers_in(thing):  # no thread may step them, or their parameters
            held.enter_context(optimizer._memory.at_rest())
        encoder.write(path, encoder.encode(thing))


def _placed(path: Path, like: Any, loaded: Any) -> Any:
    if not hasattr(like, "shape"):
        return loaded
    if np.shape(loaded) != tuple(like.shape):
        raise FormatError(
            f"{path_text(path, 'like')} has shape {tuple(like.shape)}, but the file's array has "
            f"shape {np.shape(loaded)}."
        )
    if is_tensor(like):
        narrow = like.dtype if str(like.dtype) == "torch.bfloat16" else None
        return sys.modules["torch"].as_tensor(loaded, dtype=narrow, device=like.device)
    return device_of(like).put(loaded)


def load(path: Any, like: Any = None, format: str = "npz", *, code: Any = None) -> Any:
    """Read what `save` wrote. No code in a file is ever run.

    Arrays come back as NumPy's; with `like`, they are checked against that tree, and take its
    devices and its kinds of array. `code` supplies what the file records by name: your optimizer
    classes, and functions used as schedules or surfaces, as a list or as a dict by name.
    """
    if _format(format) == "tensor-tree":
        thing = tensor_tree.load_parameters(path, like)
    else:
        pieces = supplied(code)
        content, arrays = read_archive(path)
        with damage_errors(name_of(path)):
            thing = decode(content, arrays, pieces, {})
    return thing if like is None else map_with_paths(_placed, like, thing)
