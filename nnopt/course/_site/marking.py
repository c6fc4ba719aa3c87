"""A question's replies as data for a page. They all come from the question's own `check`."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

from nnopt._expression.expr import Untraceable
from nnopt._expression.outside import Outside
from nnopt._expression.symbols import Symbol
from nnopt._expression.texts import Writer, each_path, filled, template
from nnopt._widgets.explorer.programs.printing import path_code
from nnopt.course._question import Question

# These stand in a reply for the answer, and for what it leads to. `site/question.js` fills them.
_ANSWER, _OUTCOME = "\ue002", "\ue003"
_FAR = 1e300
_Reply = tuple[bool | None, str]


def _ranges(question: Question) -> list[tuple[float, _Reply]]:
    """Each reply, after the least number that gets it. Bisection finds where the reply changes."""
    if question.outcome:
        question = dataclasses.replace(question, outcome=lambda _: _OUTCOME)

    def reply(value: float) -> _Reply:
        verdict = question.check(value)
        text, written = repr(verdict), f" {value:.5g} is too "
        return verdict.correct, text.replace(written, f" {_ANSWER} is too ", 1)

    found = [(-_FAR, reply(-_FAR))]
    assert not callable(question.answer)
    for anchor in sorted({*map(float, [question.answer, *question.slips]), _FAR}):
        while found[-1][1] != reply(anchor):
            low, high = found[-1][0], anchor
            while low < (middle := low / 2 + high / 2) < high:
                low, high = (middle, high) if reply(middle) == found[-1][1] else (low, middle)
            found.append((high, reply(high)))
    return found


def _outcome(outcome: Callable[[float], str], probe: float) -> tuple[list[Any], dict[str, str]]:
    """Its traced paths and their code, or none unless they say what it says of `probe`."""

    def call(writer: Writer) -> str:
        safe = Outside(with_data=True).safe_callable("outcome", outcome)
        return str(safe(Symbol.input(writer, "0", 1.0)))

    paths, code, agrees = [], {}, False
    with contextlib.suppress(Untraceable, ArithmeticError, ValueError):
        for writer, text in each_path(call):
            if (values := writer.values({"0": probe})) is not None:
                agrees = filled(text, values) == outcome(probe)
            name, source = path_code(writer.graph, {"0": ()})
            code[name] = source
            paths.append({"code": name, "count": len(writer.outputs), "text": template(text)})
        if agrees:
            return paths, code
    return [], {}


def _tried(question: Question) -> list[tuple[float, _Reply]]:
    """The reply to each number of two digits from 10⁻⁶ to 990, and to 0."""
    values = [0.0, *(float(f"{digits}e{p}") for p in range(-7, 2) for digits in range(10, 100))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        verdicts = map(question.check, values)
        return [(u, (it.correct, repr(it))) for u, it in zip(values, verdicts, strict=True)]


def replies(question: Question) -> tuple[dict[str, Any], dict[str, str]] | None:
    """The page's data and the code that it names, or None if the answer is not a number."""
    if callable(question.answer):
        tried = _tried(question)
        is_number = any(correct for _, (correct, _) in tried)
        return ({"hint": question.hint, "tried": tried}, {}) if is_number else None
    paths, code = (
        _outcome(question.outcome, 0.7 * question.answer) if question.outcome else ([], {})
    )
    return {"hint": question.hint, "ranges": _ranges(question), "outcome": paths}, code
