"""Read a problem from a word such as "quadratic(100, 1e3)" or "mine.py:loss"."""

import re
import runpy
import sys
from pathlib import Path
from typing import Any

from nnopt._base.errors import InputError, MissingFileError, UnknownNameError, suggestion
from nnopt._cli.entrants import value_from
from nnopt._problems import standard
from nnopt._problems.problem import Problem
from nnopt._problems.reading import as_problem

SIZED = {"quadratic": "quadratic(N, CONDITION)", "rosenbrock": "rosenbrock(N)"}


def _defined(file: Path, name: str) -> Any:
    if not file.is_file():
        raise MissingFileError(f"There is no file {file}.")
    sys.path.insert(0, str(file.resolve().parent))  # as when it runs as a script
    found = runpy.run_path(str(file), run_name=file.stem)
    if name not in found:
        known = [key for key, value in found.items() if callable(value) and key[0] != "_"]
        raise UnknownNameError(f"{file} defines no {name!r}. {suggestion(name, known)}")
    return found[name]


def problem_from(text: str, start: Any) -> Problem:
    """A Python file is run. Nothing else is evaluated."""
    if own := re.fullmatch(r"(.+\.py):(\w+)", text):
        return as_problem(_defined(Path(own[1]), own[2]), start)
    if not (call := re.fullmatch(rf"({'|'.join(SIZED)})\s*\((.*)\)", text)):
        return as_problem(text, start)
    parts = [part.rpartition("=") for part in call[2].split(",") if part.strip()]
    named = {key.strip(): value_from(value.strip()) for key, _, value in parts if key}
    try:
        made: Problem = getattr(standard, call[1])(
            *(value_from(v.strip()) for k, _, v in parts if not k), **named
        )
    except TypeError as error:
        raise InputError(f"Write {SIZED[call[1]]}: {error}") from None
    return made
