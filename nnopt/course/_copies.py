"""Copies of the notebooks, all made from the one set that ships with the package.

An exercise is a code cell tagged "exercise". The next cell, tagged "solution", is Markdown that
holds the solved code and its explanation, folded away.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from nnopt._base.atomic import as_path, file_errors, replacing, write_text
from nnopt._base.errors import FormatError, MissingFileError
from nnopt.course._sources import PipSource, remembered

TOUR = "00_tour.ipynb"
Solutions = Literal["folded", "removed", "filled"]
Notebook = dict[str, Any]

_LEDGER = ".nnopt-course.json"
_EDITION, _SOURCE = ".edition", ".source"  # its keys beside the names of files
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


def _tagged(cell: dict[str, Any], tag: str) -> bool:
    return tag in cell["metadata"].get("tags", ())


def _write_cell(cell: dict[str, Any], text: str) -> None:
    cell["source"] = text.splitlines(keepends=True)


def edition(original: Path, solutions: Solutions, source: str = "", badges: str = "") -> Notebook:
    """A notebook with its solutions folded, removed or filled in, and with its source set."""
    notebook: Notebook = json.loads(original.read_text(encoding="utf-8"))
    cells: list[dict[str, Any]] = []
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if _tagged(cell, "setup"):
            line = f"SOURCE = {json.dumps(source, ensure_ascii=False)}"
            _write_cell(cell, text.replace('SOURCE = ""', line, 1))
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
    if badges:
        _write_cell(cells[0], f"{badges}\n\n{''.join(cells[0]['source'])}")
    return notebook | {"cells": cells}


def place_in_repository(folder: Any) -> str:
    """The folder's path from the top of its git repository, or else its name."""
    folder = as_path(folder).resolve()
    top = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder.parent)
    return str(folder.relative_to(top).as_posix())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}  # then every file that differs counts as edited


def _held(folder: Path) -> tuple[Solutions | None, str]:
    """The folder's edition and source. Its notebooks tell if the hidden ledger was left behind."""
    ledger: dict[str, Any] = _read_ledger(folder)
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


def _companions() -> dict[str, bytes]:
    """The modules and data that are kept beside the notebooks."""
    top = originals()[0].parent
    names = (path.relative_to(top) for path in sorted(top.rglob("*")) if path.is_file())
    return {
        name.as_posix(): (top / name).read_bytes()
        for name in names
        if name.suffix != ".ipynb"
        and not any(part.startswith(".") or part == "__pycache__" for part in name.parts)
    }


def write_copies(
    target: Any,
    solutions: Solutions | None = None,
    source: PipSource | None = None,
    *,
    default: Solutions,
) -> Copied:
    """Write the course to a folder. A file is replaced only if it is just as we last wrote it.

    The folder keeps its edition and its source unless others are given. A new one gets `default`.
    """
    folder, files = as_path(target), _companions()
    held, requirement = _held(folder)
    solutions, source = solutions or held or default, source or remembered(requirement)
    place = place_in_repository(folder)
    for original in originals():
        path = Path(place, original.name).as_posix()
        badges = source.badges(path) if source.repository else ""
        notebook = edition(original, solutions, source.requirement, badges)
        files[original.name] = (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()
    with file_errors("write", folder):
        if source.file:
            files[source.file.name] = source.file.read_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        ledger, copied = _read_ledger(folder), Copied([], [], solutions, source)
        before = dict(ledger)
        ledger |= {_EDITION: solutions, _SOURCE: source.requirement}
        for name, content in files.items():
            ours = _digest(content)
            there = _digest((folder / name).read_bytes()) if (folder / name).exists() else None
            if there not in (None, ours, ledger.get(name)):
                copied.kept.append(name)
                continue
            if there != ours:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with replacing(folder / name) as file:
                    file.write(content)
            ledger[name] = ours
            copied.fresh.append(name)
        if ledger != before:
            write_text(folder / _LEDGER, json.dumps(ledger, indent=1))
    return copied
