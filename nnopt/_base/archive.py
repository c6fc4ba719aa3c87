"""The container: an .npz file of arrays, one of which holds a JSON document."""

import contextlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nnopt._base.atomic import as_path, file_errors, replacing
from nnopt._base.checks import Array
from nnopt._base.errors import Error, FormatError, InputTypeError
from nnopt._base.memory import require_memory
from nnopt._base.version import __version__

VERSION = 1
META = "meta"
STORABLE = "biufcUSMm"  # the kinds of dtype that need no pickle
_CHUNK = 1 << 18


def name_of(source: Any) -> str:
    """What messages call a path or a file object."""
    opened = hasattr(source, "read") or hasattr(source, "write")
    return str(getattr(source, "name", "the file") if opened else as_path(source))


@contextlib.contextmanager
def reading(source: Any) -> Iterator[IO[Any]]:
    """A path opened for bytes, or a file object as it is."""
    with file_errors("read", name_of(source)):
        if hasattr(source, "read"):
            yield source
        else:
            with as_path(source).open("rb") as file:
                yield file


def write_archive(
    target: Any, content: Any, arrays: Mapping[str, Any], fetch: Callable[[Any], Any] = np.asarray
) -> None:
    """Write the document and its arrays. `fetch` brings them to the host, one at a time."""
    document = {"format": "nnopt", "version": VERSION, "written_by": __version__}
    text = json.dumps(document | {"content": content}, allow_nan=False)
    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {META: np.array(text), **arrays}.items():
            # A fixed date, so that equal content gives equal bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(fetch(array)), allow_pickle=False)


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    """As numpy.load, but the header must fit the member's size before memory is taken."""
    with archive.open(entry) as member:
        first = npy.read_magic(member) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = header(member)
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind not in STORABLE:
            raise ValueError(f"{entry.filename} holds Python objects, which are never loaded")
        if size != entry.file_size - member.tell():
            raise ValueError(f"{entry.filename} is not as long as its shape {shape} says")
        raw = np.empty(size, np.uint8)
        for at in range(0, size, _CHUNK):
            piece = member.read(_CHUNK)  # the last read checks the CRC
            raw[at : at + _CHUNK] = np.frombuffer(piece, np.uint8, min(_CHUNK, size - at))
    array: Array = np.ndarray(shape, dtype, raw.data, order="F" if fortran else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _content(document: Any, name: str) -> Any:
    if not isinstance(document, dict) or document.get("format") != "nnopt":
        raise FormatError(f"{name} is an archive, but not nnopt's. Try numpy.load or torch.load.")
    if document["version"] > VERSION:
        raise FormatError(
            f"{name} is in format version {document['version']}, newer than the {VERSION} that "
            "this nnopt reads. Upgrade nnopt."
        )
    return document["content"]


def _read(file: IO[bytes], name: str) -> tuple[Any, dict[str, Array]]:
    if not getattr(file, "seekable", bool)():
        file = io.BytesIO(file.read())
    begin = file.tell()
    if (start := file.read(2)) != b"PK":
        raise FormatError(
            f"{name} is {'not an nnopt archive, or is damaged' if start else 'empty'}. If another "
            "library wrote it, say which with format=."
        )
    file.seek(begin)
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        for entry in entries.values():
            archive.open(entry).close()  # compares its own header with the directory
            if entry.compress_type == zipfile.ZIP_STORED and entry.file_size != entry.compress_size:
                raise ValueError(f"{entry.filename} has two different sizes")
        require_memory(sum(entry.file_size for entry in entries.values()), f"Loading {name}")
        meta = _read_member(archive, entries.pop(META)) if META in entries else np.array(0)
        content = _content(meta.dtype.kind == "U" and json.loads(str(meta)), name)
        return content, {key: _read_member(archive, entry) for key, entry in entries.items()}


@contextlib.contextmanager
def damage_errors(name: str) -> Iterator[None]:
    """Damage can make zipfile, NumPy or a codec raise nearly anything. Give it one name."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = "its directory is missing" if "not a zip file" in cause else cause
        raise FormatError(f"{name} is damaged or cut short: {cause or repr(error)}.") from error


def read_archive(source: Any) -> tuple[Any, dict[str, Array]]:
    """The document's content, and the arrays by name."""
    if isinstance(source, io.TextIOBase):
        raise InputTypeError('The file is open for text. Open it with mode "rb".')
    with reading(source) as file, damage_errors(name_of(source)):
        return _read(file, name_of(source))
