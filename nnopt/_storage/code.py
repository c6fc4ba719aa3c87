"""Python code in a file is only a name. Whoever loads the file supplies the code."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from nnopt._base.errors import InputTypeError, MissingCodeError
from nnopt._base.words import unused
from nnopt._engine.optimizer import Optimizer


def code_name(code: Any) -> str:
    """The name under which a function, class or optimizer is recorded."""
    if isinstance(code, Optimizer):
        return code.name
    return str(getattr(code, "__name__", type(code).__name__))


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
    for piece in pieces.values():
        if not (callable(piece) or isinstance(piece, Optimizer)):
            raise InputTypeError(f"code takes functions, classes and optimizers, not {piece!r}.")
    return pieces
