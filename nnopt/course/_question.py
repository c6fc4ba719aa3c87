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


def _comma(answer: Any, right: float | None = None) -> str:
    """Python reads both 0,45 and 6,908 as pairs. The right answer shows which was meant."""
    if type(answer) is not tuple or {*map(type, answer)} != {int} or len(answer) < 2:
        return ""
    first, *rest = answer
    whole = "".join(f"{group:03}" for group in rest)
    may_be_thousands = first != 0 and len(whole) == 3 * len(rest)
    if may_be_thousands and (len(rest) > 1 or abs(right or 0) > 30 * abs(first)):
        return f" Write {first}{whole}, with no comma."
    return " Write decimals with a point, not a comma."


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
    likely wrong numbers to what each one suggests, and `tolerance` is relative. `outcome` is a
    function that says what a wrong number leads to.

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
    outcome: Callable[[float], str] | None = None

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
            comma = _comma(answer, self.answer)
            return Verdict(False, f"The answer is one finite number, not {answer!r}.{comma}")
        if self._near(value, self.answer):
            return Verdict(True, "")
        slips = [meaning for wrong, meaning in self.slips.items() if self._near(value, wrong)]
        if slips and not self.outcome:
            return Verdict(False, slips[0])
        side = f"{value:.5g} is too {'high' if value > self.answer else 'low'}."
        parts = side, self._led_to(value), slips[0] if slips else f"Hint: {self.hint}"
        return Verdict(False, " ".join(filter(None, parts)))

    def _led_to(self, value: float) -> str:
        try:
            with np.errstate(all="ignore"):
                return self.outcome(value) if self.outcome else ""
        except (ArithmeticError, ValueError):  # as for a negative rate, which can't be tried
            return ""

    def _near(self, value: float, target: float) -> bool:
        return abs(value - target) <= self.tolerance * (abs(target) or 1)
