"""What a table's cell may hold beside text and plain numbers, and how each is written."""

import math
import numbers
from decimal import Decimal
from typing import Any, Self


class Estimate(float):
    """A mean over seeds or problems. It is an ordinary number that also has a standard error."""

    error: float
    is_best: bool  # the best of its column, or not significantly different from that

    def __new__(cls, value: float, error: float = 0.0, is_best: bool = False) -> Self:
        self = super().__new__(cls, value)
        self.error, self.is_best = error, is_best
        return self


def _with_error(value: float, error: float) -> str:
    """The error gets two digits, and the value goes to the same place, up to five digits."""
    lead = math.floor(math.log10(max(abs(value), error)))
    digits = min(lead - math.floor(math.log10(error)) + 2, 5)
    if -4 < lead < 5:
        places = max(digits - 1 - lead, 0)
        return f"{value:.{places}f} ± {error:.{places}f}"
    value, error = (float(Decimal(number).scaleb(-lead)) for number in (value, error))
    return f"({value:.{digits - 1}f} ± {error:.{digits - 1}f})e{lead}"


def cell_text(cell: Any) -> str:
    """As a table shows it."""
    if isinstance(cell, Estimate) and cell.error and math.isfinite(cell + cell.error):
        return _with_error(cell, cell.error)
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return f"{cell:.4g}"
    return "" if cell is None else str(cell)


def is_bold(cell: Any) -> bool:
    """Whether it is the winner, or ties with it."""
    return isinstance(cell, Estimate) and cell.is_best
