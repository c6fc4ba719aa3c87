"""The picture of a problem of one or two variables, and what is known of any problem's minimum."""

import numpy as np

from nnopt._base import checks
from nnopt._base.errors import InputError, MissingCodeError
from nnopt._problems.forms import Form
from nnopt._problems.problem import Problem
from nnopt._problems.ready_made import Source
from nnopt._problems.surfaces.surface import Surface


class _Picture(Surface):
    """The loss on all the data. With one variable, its curve is the line y = 0."""

    def __init__(self, problem: Problem) -> None:
        self._shown, self._names = problem._form(), (*problem._variables, "y")[:2]
        x, y = [*problem._first.tolist(), 0.0][:2]
        super().__init__("0", start=(x, y), name=problem.name)
        # The frame closes in on the start, the minima, and as much of the far side.
        lows = np.reshape(self.minima, (-1, 3))[:, :2]
        ends = np.vstack([(x, y), lows, lows.max(0) + lows.min(0) - (x, y)]) if len(lows) else None
        if ends is not None and np.ptp(ends, axis=0).max() > 1e-6:
            halves = 0.58 * np.maximum(np.ptp(ends, axis=0), 0.7 * np.ptp(ends, axis=0).max())
            middle = (ends.min(0) + ends.max(0)) / 2
            self._domain = checks.box("domain", np.column_stack([middle - halves, middle + halves]))

    def _form(self) -> Form:
        return self._shown

    @property
    def _variables(self) -> tuple[str, ...]:
        return self._names


def plane_of(problem: Problem) -> Surface | None:
    """The surface to draw it on, unless it has more than two variables."""
    if isinstance(problem, Surface) or problem.size > 2:
        return problem if isinstance(problem, Surface) else None
    found: Surface = problem._remembered("plane", lambda: _Picture(problem))
    return found


def surface_of(problem: Problem, what: str) -> Surface:
    """The same, for something that only two variables have."""
    if problem.size != 2 or not (plane := plane_of(problem)):
        raise InputError(f"{what} needs two variables, and {problem.name} has {problem.size:,}.")
    return plane


def lowest_loss(problem: Problem) -> float | None:
    """The loss at the lowest known minimum."""
    if isinstance(problem._source, Source):
        known = problem._remembered("lowest", lambda: problem._source.lowest(problem._data))
        if known is not None:
            return float(known)
    try:
        plane = plane_of(problem)
        return plane.minima[0].loss if plane and plane.minima else None
    except MissingCodeError:  # a loaded result may lack the function
        return None
