"""Python code in a file is only a name. Whoever loads the file supplies the code."""

from collections.abc import Iterable, Mapping
from typing import Any

from nnopt._base.errors import InputTypeError
from nnopt._base.words import unused
from nnopt._engine.optimizer import Optimizer

_DATA = ("data", "validation", "test")  # the names of a problem's Datasets


def code_name(code: Any) -> str:
    """The name under which a function, class or optimizer is recorded."""
    if isinstance(code, Optimizer):
        return code.name
    return str(getattr(code, "__name__", type(code).__name__))


def supplied(code: Any) -> dict[str, Any]:
    """The user's code by name, from one piece, a list, or a dict by name."""
    if isinstance(code, Mapping):
        pieces = dict(code)
    else:
        listed = code if isinstance(code, Iterable) and not isinstance(code, str) else [code]
        pieces = {}
        for piece in listed:  # a file numbers those of one name, such as lambdas, in this way
            if piece is not None and not any(piece is known for known in pieces.values()):
                pieces[unused(code_name(piece), pieces, "#")] = piece
    for name, piece in pieces.items():
        if not (callable(piece) or isinstance(piece, Optimizer) or name in _DATA):
            raise InputTypeError(f"code takes functions, classes and optimizers, not {piece!r}.")
    return pieces
