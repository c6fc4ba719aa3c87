"""Copies of the notebooks: those that ship with the package, and an instructor's own.

An exercise is a code cell tagged "exercise". The next cell, tagged "solution", is Markdown that
holds the solved code and its explanation, folded away.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from nnopt._base.atomic import as_path, file_errors, replacing, write_text
from nnopt._base.errors import FormatError, InputError, MissingFileError
from nnopt.course._sources import PipSource, remembered

TOUR = "00_tour.ipynb"
Solutions = Literal["folded", "removed", "filled"]
Notebook = dict[str, Any]

_LEDGER = ".nnopt-course.json"
# Its keys beside the names of files.
_EDITION, _SOURCE, _LESSONS, _OWN, _ONLY = ".edition", ".source", ".lessons", ".own", ".only"
_WIDGET = "application/vnd.jupyter.widget-view+json"
_SOLUTION = re.compile(r"```python\n(.*?)\n```(.*)</details>", re.DOTALL)


class Copied(NamedTuple):
    """The names of the files that are as shipped, and of those that were edited and left alone,
    and the edition that the folder now holds."""

    fresh: list[str]
    kept: list[str]
    solutions: Solutions
    source: PipSource


def originals() -> list[Path]:
    """The notebooks, in order: inside the package in a wheel, beside it in a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here / "notebooks", here.parents[1] / "notebooks"):
        if (folder / TOUR).is_file():
            return sorted(folder.glob("[0-9][0-9]_*.ipynb"))
    raise MissingFileError("This installation of nnopt lacks its notebooks. Install it again.")


class Lessons(NamedTuple):
    """Which notebooks to copy: the course's and those in the folder `own`, which take the place
    of any with the same name. With `only`, just those whose names begin with one of its texts."""

    own: Path | None = None
    only: Sequence[str] = ()

    def notebooks(self) -> list[Path]:
        """In the order of their names."""
        found = {path.name: path for path in (*originals(), *self.own_notebooks())}
        for start in self.only:
            if not any(name.startswith(start) for name in found):
                raise InputError(f"No notebook's name begins with {start!r}, as 03 begins one.")
        return [found[name] for name in sorted(found) if name.startswith(tuple(self.only) or "")]

    def own_notebooks(self) -> list[Path]:
        """Those of the instructor."""
        if self.own is None:
            return []
        found = [path for path in self.own.glob("*.ipynb") if not path.name.startswith(".")]
        if not found:
            raise MissingFileError(f"There is no folder of notebooks at {str(self.own)!r}.")
        return found

    def companions(self, target: Path) -> dict[str, bytes]:
        """The modules and data beside the notebooks, for a copy in the folder `target`."""
        found = _companions(originals()[0].parent, target)
        if self.own and self.own.resolve() == target.resolve():
            raise InputError("The copy would replace your own lessons. Write it to another folder.")
        return found | (_companions(self.own, target) if self.own else {})


def _companions(top: Path, target: Path) -> dict[str, bytes]:
    found = {}
    for place, folders, names in os.walk(top):
        here = Path(place)
        # An earlier copy may hold solutions, and an environment is no part of a lesson.
        marks = (_LEDGER, "pyvenv.cfg", "jupyter-lite.json")
        is_copy = here.resolve() == target.resolve() or any(mark in names for mark in marks)
        if here != top and is_copy:
            folders.clear()
            continue
        folders[:] = sorted(one for one in folders if one[0] != "." and one != "__pycache__")
        for path in (here / name for name in sorted(names) if name[0] != "."):
            if path.suffix != ".ipynb":
                found[path.relative_to(top).as_posix()] = path.read_bytes()
    return found


def _tagged(cell: dict[str, Any], tag: str) -> bool:
    return tag in cell["metadata"].get("tags", ())


def _write_cell(cell: dict[str, Any], text: str) -> None:
    cell["source"] = text.splitlines(keepends=True)


def without_widgets(notebook: Notebook) -> Notebook:
    """Once its kernel is gone, a saved widget shows as an error, and hides the stored picture."""
    notebook["metadata"].pop("widgets", None)
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(_WIDGET, None)
    return notebook


def _read(path: Path) -> Notebook:
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        notebook = without_widgets(json.loads(content))
        if notebook["cells"] and all({"source", "metadata"} <= {*c} for c in notebook["cells"]):
            return notebook
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FormatError(f"{path.name} is not a notebook with cells. Save it again in Jupyter.")


def edition(original: Path, solutions: Solutions, source: str = "", badges: str = "") -> Notebook:
    """A notebook with its solutions folded, removed or filled in, and with its source set."""
    notebook = _read(original)
    cells: list[dict[str, Any]] = []
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if _tagged(cell, "setup"):
            line = f"SOURCE = {json.dumps(source, ensure_ascii=False)}"
            _write_cell(cell, text.replace(_source_line(text), line, 1))
        elif _tagged(cell, "solution") and solutions == "removed":
            continue
        elif _tagged(cell, "solution") and solutions == "filled":
            found = _SOLUTION.search(text)
            if not (found and cells and _tagged(cells[-1], "exercise")):
                raise FormatError(f"{original.name} has a solution without its code or exercise.")
            _write_cell(cells[-1], found[1])
            cells[-1].update(outputs=[], execution_count=None)
            _write_cell(cell, f"**Solution.** {found[2].strip()}")
        cells.append(cell)
    if badges and cells and cells[0]["cell_type"] == "markdown":
        _write_cell(cells[0], f"{badges}\n\n{''.join(cells[0]['source'])}")
    return notebook | {"cells": cells}


def _source_line(setup: str) -> str:
    found = re.search(r'^SOURCE = ".*"', setup, re.MULTILINE)
    return found[0] if found else 'SOURCE = ""'


def as_file(notebook: Notebook) -> bytes:
    """As Jupyter writes it."""
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def place_in_repository(folder: Any) -> str:
    """The folder's path from the top of its git repository, or else its name."""
    folder = as_path(folder).resolve()
    top = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder.parent)
    return str(folder.relative_to(top).as_posix())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_ledger(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}  # then every file that differs counts as edited


def _held(folder: Path) -> tuple[Solutions | None, str]:
    """The folder's edition and source. Its notebooks tell if the hidden ledger was left behind."""
    ledger = _read_ledger(folder)
    if ledger.get(_EDITION) in get_args(Solutions):
        return ledger[_EDITION], str(ledger.get(_SOURCE, ""))
    for original in originals():
        try:
            cells = json.loads((folder / original.name).read_bytes())["cells"]
            setup, exercises, solutions = (
                "".join(line for cell in cells if _tagged(cell, tag) for line in cell["source"])
                for tag in ("setup", "exercise", "solution")
            )
            source = json.loads(re.findall(r'^SOURCE = (".*")', setup, re.MULTILINE)[0])
        except (OSError, ValueError, LookupError, TypeError):
            continue
        if exercises:
            kind: Solutions = "folded" if "<details>" in solutions else "filled"
            return kind if solutions else "removed", source
    return None, ""


def holds_a_copy(folder: Path) -> bool:
    """Whether the course was written to that folder."""
    return _held(folder)[0] is not None


def write_files(
    folder: Path, files: Mapping[str, bytes], notes: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """A file is replaced only if it is just as we last wrote it. `notes` go into the ledger.

    It gives the names of the files that are now as given, and of those that were left alone.
    """
    fresh, kept = [], []
    with file_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        before = _read_ledger(folder)
        ledger = before | dict(notes)
        for name, content in files.items():
            ours = _digest(content)
            there = _digest((folder / name).read_bytes()) if (folder / name).exists() else None
            if there not in (None, ours, ledger.get(name)):
                kept.append(name)
                continue
            if there != ours:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with replacing(folder / name) as file:
                    file.write(content)
            ledger[name] = ours
            fresh.append(name)
        if ledger != before:
            write_text(folder / _LEDGER, json.dumps(ledger, indent=1))
    return fresh, kept


def _lessons_of(
    folder: Path, own: Path | None, only: Sequence[str] | None, changes: bool
) -> tuple[Lessons, list[Path], dict[str, Any]]:
    """The choice of lessons, their notebooks, and what the ledger is to remember of them."""
    ledger = _read_ledger(folder)
    only = ledger.get(_ONLY, []) if only is None else list(only)
    if own is None and _LESSONS in ledger:
        own = folder.resolve() / ledger[_LESSONS]
        if not own.is_dir() and changes:
            raise MissingFileError(
                f"{folder} has lessons from {ledger[_LESSONS]}, which is not there. Give --lessons."
            )
        if not own.is_dir():  # as on a student's machine, where those lessons stay as they are
            ours = [path for path in originals() if path.name not in ledger.get(_OWN, ())]
            return Lessons(), [p for p in ours if p.name.startswith(tuple(only) or "")], {}
    lessons, notes = Lessons(own, only), {_ONLY: only}
    if own:
        place = own.resolve()
        is_near = place.anchor == folder.resolve().anchor  # on Windows, the same drive
        notes[_LESSONS] = os.path.relpath(place, folder.resolve()) if is_near else str(place)
        notes[_OWN] = sorted(path.name for path in lessons.own_notebooks())
    return lessons, lessons.notebooks(), notes


def write_copies(
    target: Any,
    solutions: Solutions | None = None,
    source: PipSource | None = None,
    *,
    default: Solutions,
    own: Path | None = None,
    only: Sequence[str] | None = None,
) -> Copied:
    """Write the course to a folder. `own` and `only` are as in `Lessons`.

    The folder keeps its edition, its source and its choice of lessons unless others are given.
    A new one gets the edition `default`.
    """
    folder = as_path(target)
    lessons, notebooks, notes = _lessons_of(folder, own, only, bool(solutions or source))
    held, requirement = _held(folder)
    solutions, source = solutions or held or default, source or remembered(requirement)
    # A lesson that is no longer chosen must not keep the solutions of an earlier edition.
    there = (path for path in Lessons(lessons.own).notebooks() if (folder / path.name).exists())
    notebooks = sorted({*notebooks, *(there if notes else ())}, key=lambda path: path.name)
    place, files = place_in_repository(folder), lessons.companions(folder)
    for original in notebooks:
        path = Path(place, original.name).as_posix()
        badges = source.badges(path) if source.repository else ""
        files[original.name] = as_file(edition(original, solutions, source.requirement, badges))
    notes |= {_EDITION: solutions, _SOURCE: source.requirement}
    return Copied(*write_files(folder, files | source.files(), notes), solutions, source)
