"""Read text files of numbers as people keep them, whatever editor or system they went through."""

import codecs
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.archive import name_of, reading
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError
from nnopt._base.memory import require_memory

_NUMBER = re.compile(
    r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)", re.I
)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_TIDY = str.maketrans({"−": "-", "\ufeff": None, "\u200b": None, "\x1a": None})


def read_all(source: Any, growth: int = 1) -> Any:
    """A file's content, once it is clear that `growth` times its size fits the memory."""
    with reading(source) as file:
        if getattr(file, "seekable", bool)():
            at = file.tell()
            require_memory(growth * (file.seek(0, 2) - at), f"Loading {name_of(source)}")
            file.seek(at)
        return file.read()


def _decoded(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("latin-1")  # only a comment or a space can hold such bytes


def content_lines(source: Any) -> list[tuple[int, str]]:
    """The lines that hold more than a comment, each with its number.

    It warns if nothing follows the last number, since a number cut short is still a number.
    """
    data = read_all(source, growth=8)
    text = data if isinstance(data, str) else _decoded(data)
    if "\0" in text:
        raise FormatError(f"{name_of(source)} is not a text file. Is format= right?")
    lines = re.split(r"\r*\n|\r", text.translate(_TIDY))
    if re.fullmatch(r"[\w.]", lines[-1][-1:]) and "#" not in lines[-1]:
        warnings.warn(
            f"{name_of(source)} has no space or line end after its last number, so it may be cut "
            "short inside that number.",
            stacklevel=1,
        )
    return [
        (i, kept) for i, line in enumerate(lines, 1) if (kept := line.partition("#")[0].strip())
    ]


def line_error(source: Any, line: int, problem: str) -> FormatError:
    """An error that names the file and the line."""
    return FormatError(f"{name_of(source)}, line {line}: {problem}")


def comma_hint(written: str) -> str:
    """For an error about numbers that look as if they had decimal commas."""
    return " Decimals take a point, not a comma." if re.search(r"\d,\d", written) else ""


def numbers(words: Sequence[str], source: Any, line: int) -> Array:
    """The words of one line as float64."""
    for word in words:
        if not _NUMBER.fullmatch(word):
            raise line_error(source, line, f"{word[:40]!r} is not a number.{comma_hint(word)}")
    return np.array(words, float)
