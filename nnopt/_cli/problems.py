"""Read a problem from a word such as "quadratic(100, 1e3)" or "mine.py:loss"."""

import re
from pathlib import Path
from typing import Any

from nnopt._base.errors import InputError
from nnopt._cli.entrants import defined, value_from
from nnopt._problems import standard
from nnopt._problems.problem import Problem
from nnopt._problems.reading import as_problem
from nnopt._problems.suite import cnn, transformer

SIZED = {"quadratic": "quadratic(N, CONDITION)", "rosenbrock": "rosenbrock(N)"}
_OF_SUITE = {"transformer": transformer, "cnn": cnn}


def problem_from(text: str, start: Any) -> Problem:
    """A Python file is run. Nothing else is evaluated."""
    if own := re.fullmatch(r"(.+\.py):(\w+)", text):
        return as_problem(defined(Path(own[1]), own[2]), start)
    if text in _OF_SUITE:
        return _OF_SUITE[text]()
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
