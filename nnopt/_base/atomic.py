"""Write a file whole or not at all."""

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nnopt._base.errors import Error, FileError, InputError, InputTypeError, MissingFileError


def as_path(path: Any) -> Path:
    """A str, bytes or path-like name as a Path, with ~ spelt out."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputTypeError(f"Give a path or a file object first, not {type(path).__name__}.")
    if "\0" in (text := os.fsdecode(path)):
        raise InputError(f"The path {text!r} holds a NUL character, which no name can have.")
    return Path(text).expanduser()


def as_file(path: Any) -> Path:
    """As `as_path`, for a file to write. A Path forgets the ending that says it is a folder."""
    given = as_path(path)
    if os.path.basename(text := os.fsdecode(path)) in ("", "."):
        raise FileError(f"Can't write {text!r}: that is the name of a folder, not of a file.")
    return given


@contextlib.contextmanager
def file_errors(doing: str, name: Any) -> Iterator[None]:
    """Turn the system's errors into ours, which name the file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        ours = kind(f"Can't {doing} {name}: {error.strerror or error}.")
        ours.errno = error.errno
        raise ours from error


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can open or sync a folder
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextlib.contextmanager
def replacing(target: Any) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `target` once it is complete and on the disk.

    A file object is written to as it is.
    """
    if hasattr(target, "write"):
        if isinstance(target, io.TextIOBase):
            raise InputTypeError('The file is open for text. Open it with mode "wb".')
        with file_errors("write", getattr(target, "name", "the file")):
            yield target
        return
    given = as_file(target)
    with file_errors("write", given):
        if given.exists() and not given.is_file():  # a pipe or a device; a folder fails here
            with given.open("wb") as stream:
                yield stream
            return
        path = Path(os.path.realpath(given))  # a link stays a link
        if path.exists():  # a rename would replace even a file that may not be written
            os.close(os.open(path, os.O_WRONLY))
        draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    draft.chmod(stat.S_IMODE(path.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(path.parent)


def write_text(target: Any, text: str) -> None:
    """Write UTF-8 text to a path or to a file object of either kind."""
    if isinstance(target, io.TextIOBase):
        target.write(text)
        return
    with replacing(target) as file:
        file.write(text.encode())
