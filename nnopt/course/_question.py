"""A question with a known answer, and the reply that a student gets."""

import html
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from nnopt._base import checks

_HEADS = {True: "✓ Correct.", False: "✗ Not yet.", None: "○ Not answered."}
_COLORS = {True: "#009e73", False: "#d55e00", None: "#999999"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The reply to an exercise. It is true only if `correct`, which is None with no answer.

    `slips` names the known mistakes that were found in an optimizer.
    """

    correct: bool | None
    message: str
    slips: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.correct)

    def __repr__(self) -> str:
        return f"{_HEADS[self.correct]} {self.message}".strip()

    def _repr_html_(self) -> str:
        style = f"border-left: 4px solid {_COLORS[self.correct]}; padding-left: 8px"
        return f'<p style="{style}"><b>{_HEADS[self.correct]}</b> {html.escape(self.message)}</p>'


UNANSWERED = Verdict(None, "Replace each ... with your answer, then run the cell again.")


def _comma(answer: Any) -> str:
    """Python reads 0,45 as a pair."""
    pair = type(answer) is tuple and list(map(type, answer)) == [int, int]
    return " Write decimals with a point, not a comma." if pair else ""


def raised(answer: Any, error: Exception) -> Verdict:
    """The reply when an answer can't be run: it is unfinished, or it has a fault."""
    code = getattr(getattr(answer, "update", answer), "__code__", None)
    if isinstance(error, NotImplementedError) or ... in getattr(code, "co_consts", ()):
        return UNANSWERED
    return Verdict(False, f"Trying it raised {type(error).__name__}: {error}{_comma(answer)}")


def _number(answer: Any) -> float | None:
    try:
        return None if isinstance(answer, bool | str) else float(np.asarray(answer).item())
    except (TypeError, ValueError, OverflowError):
        return None


@dataclass(frozen=True, repr=False)
class Question:
    """An exercise. `answer` is a number, or a function that says whether an answer will do.

    The function may return a text instead, which tells the student what is wrong. `slips` maps
    likely wrong numbers to what each one suggests, and `tolerance` is relative.

    >>> cliff = Question(0.2, "Find the largest curvature.", slips={0.4: "That is 2/5, not 2/10."})
    >>> cliff.check(0.4)
    ✗ Not yet. That is 2/5, not 2/10.
    >>> cliff.check(2 / 10)
    ✓ Correct.
    """

    answer: float | Callable[[Any], Any]
    hint: str
    _: KW_ONLY
    slips: Mapping[float, str] = field(default_factory=dict)
    tolerance: float = 0.02

    def __post_init__(self) -> None:
        checks.number("tolerance", self.tolerance, 0)
        if not callable(self.answer):
            checks.number("answer", self.answer)

    def __repr__(self) -> str:
        return "<Question>"  # without the answer

    def check(self, answer: Any) -> Verdict:
        """The reply to `answer`. It never raises, so that Run All goes on."""
        if answer is None or answer is ...:
            return UNANSWERED
        if callable(self.answer):
            try:
                reply = self.answer(answer)
                if isinstance(reply, str):
                    return Verdict(False, reply)
                good = bool(reply)
            except Exception as error:
                return raised(answer, error)
            return Verdict(good, "" if good else f"Hint: {self.hint}")
        value = _number(answer)
        if value is None or not math.isfinite(value):
            return Verdict(
                False, f"The answer is one finite number, not {answer!r}.{_comma(answer)}"
            )
        if self._near(value, self.answer):
            return Verdict(True, "")
        for wrong, meaning in self.slips.items():
            if self._near(value, wrong):
                return Verdict(False, meaning)
        side = "high" if value > self.answer else "low"
        return Verdict(False, f"{value:.4g} is too {side}. Hint: {self.hint}")

    def _near(self, value: float, target: float) -> bool:
        return abs(value - target) <= self.tolerance * (abs(target) or 1)
