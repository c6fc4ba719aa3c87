"""Lessons as an assignment for nbgrader, which hands it out, collects it and keeps the marks.

Each exercise becomes two cells: one for the answer, and a locked one that asserts its check.
"""

import ast
import re
from pathlib import Path
from typing import Any

from nnopt._base.atomic import as_path
from nnopt._base.errors import FormatError, InputError
from nnopt.course._copies import (
    Lessons,
    Notebook,
    _tagged,
    _write_cell,
    as_file,
    edition,
    write_files,
)
from nnopt.course._sources import PipSource

_CONFIG = """\
c = get_config()  # noqa: F821

c.CourseDirectory.course_id = {course!r}
# Students fill in the outline that stands above each solution.
c.ClearSolutions.code_stub = {{"python": "# Replace each ... above with your answer."}}
# A cell that runs for longer, in seconds, is stopped. The other exercises are still marked.
c.Execute.timeout = 60
"""
_TEST = """\
import warnings

with warnings.catch_warnings(action="ignore"):  # nbgrader gives no point after a warning
    verdict = {check}
assert verdict, verdict
print(verdict)"""


def _split(code: str, lesson: str) -> tuple[str, str]:
    """The code of an exercise without the check that it ends in, and that check."""
    try:
        *_, last = ast.parse(code).body
    except (SyntaxError, ValueError):
        raise FormatError(f"An exercise or a solution in {lesson} is not plain Python.") from None
    call = last.value if isinstance(last, ast.Expr) else None
    name = ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
    if call is None or name not in ("check", "check_optimizer"):
        raise FormatError(
            f"An exercise or a solution in {lesson} does not end in a call of check or "
            f"check_optimizer, so it can't be marked. It ends in: {ast.unparse(last):.60}"
        )
    lines = code.splitlines(keepends=True)
    before = "".join(lines[: last.lineno - 1]) + lines[last.lineno - 1][: last.col_offset]
    return before.rstrip(), ast.get_source_segment(code, call) or ast.unparse(call)


def _cell(name: str, code: str, *, is_test: bool) -> dict[str, Any]:
    role = {"grade": is_test, "locked": is_test, "solution": not is_test, "task": False}
    marks = {"grade_id": name, "schema_version": 3, **role} | ({"points": 1} if is_test else {})
    cell: dict[str, Any] = {"cell_type": "code", "execution_count": None, "id": name, "outputs": []}
    _write_cell(cell, code)
    return cell | {"metadata": {"nbgrader": marks}}


def _assignment(original: Path, source: str) -> tuple[Notebook, int]:
    """The instructor's version of a lesson, and its number of points."""
    notebook, filled = (edition(original, kind, source) for kind in ("removed", "filled"))
    solved = (cell for cell in filled["cells"] if _tagged(cell, "exercise"))
    cells, points = [], 0
    for i, cell in enumerate(notebook["cells"]):
        if not _tagged(cell, "exercise"):
            cells.append({"id": f"cell-{i}"} | cell)
            continue
        points += 1
        outline, check = _split("".join(cell["source"]), original.name)
        solution, _ = _split("".join(next(solved)["source"]), original.name)
        solution = "" if solution == outline else f"{solution}\n"  # it has none
        answer = f"{outline}\n\n### BEGIN SOLUTION\n{solution}### END SOLUTION"
        cells.append(_cell(f"answer-{points}", answer, is_test=False))
        cells.append(_cell(f"exercise-{points}", _TEST.format(check=check), is_test=True))
    return notebook | {"cells": cells, "nbformat_minor": 5}, points  # from 4.5, cells have ids


def write_homework(
    target: Any, name: str, lessons: Lessons, source: PipSource
) -> tuple[int, list[str]]:
    """Write the assignment `name` into nbgrader's folder `target`.

    It gives the number of points, and the names of the files that were edited and left alone.
    """
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"Name the homework with letters, digits, - and _, not {name!r}.")
    folder, total = as_path(target), 0
    files = lessons.companions(folder) | source.files()
    for original in lessons.notebooks():
        notebook, points = _assignment(original, source.requirement)
        files[original.name], total = as_file(notebook), total + points
    if not total:
        raise InputError('These notebooks have no cell with the tag "exercise" to mark.')
    files = {f"source/{name}/{file}": content for file, content in files.items()}
    course = re.sub(r"[^\w.-]", "_", folder.resolve().name)
    files["nbgrader_config.py"] = _CONFIG.format(course=course).encode()
    return total, write_files(folder, files, {})[1]
