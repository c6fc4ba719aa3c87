"""The errors that nnopt raises. Each is also the built-in error that a user would catch."""

import difflib
import re
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that nnopt raises on purpose."""


class InputError(Error, ValueError):
    """An argument has the right type and a wrong value."""


class InputTypeError(Error, TypeError):
    """An argument has the wrong type, or a keyword is unknown."""


class UnknownNameError(Error, KeyError, AttributeError, ValueError):
    """A name is not among those on offer, whether asked for as a key, attribute or argument."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class FormulaError(InputError):
    """A typed formula can't be read. `position` is the index of the character at fault."""

    position = 0


class NonFiniteError(InputError):
    """A gradient holds NaN or infinity."""


class RuleError(Error, TypeError, ValueError):
    """An optimizer class is written wrongly."""


class LimitError(Error, ValueError, MemoryError):
    """The work is beyond a stated limit, or would not fit the memory."""


class DeviceError(Error, RuntimeError):
    """A device can't be had."""


class MissingPackageError(Error, ImportError):
    """An optional package or program is not installed."""


class FileError(Error, OSError):
    """A file can't be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


class FormatError(Error, ValueError):
    """A file or state is damaged, or holds something other than what was asked for."""


class MissingCodeError(Error, RuntimeError, ValueError):
    """A file names Python code that is needed to go on, and that was not supplied."""

    name = ""


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the near match, or else all the choices."""
    choices = {choice.lower(): choice for choice in known}
    word = str(name).lower()
    near = [choice for choice in choices if sorted(choice) == sorted(word)]  # letters swapped
    near += difflib.get_close_matches(word, choices, n=1)
    if near:
        return f"Did you mean {choices[near[0]]!r}?"
    return f"Choose from: {', '.join(choices.values())}." if choices else "There are none."


def caret_hint(error: BaseException) -> str:
    """For an error in a user's Python: a typed formula takes ^ for a power, and Python does not."""
    return (
        " In Python a power is **, not ^." if re.search(r"bitwise_xor|for \^", str(error)) else ""
    )
