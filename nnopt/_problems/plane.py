"""The picture of a problem of one or two variables, and what is known of any problem's minimum."""

import numpy as np

from nnopt._base.errors import InputError, MissingCodeError
from nnopt._problems.forms import Form
from nnopt._problems.problem import Problem, Source
from nnopt._problems.surfaces.minima import within_reach
from nnopt._problems.surfaces.surface import Surface


class _Picture(Surface):
    """The loss on all the data. With one variable, its curve is the line y = 0."""

    def __init__(self, problem: Problem) -> None:
        self._shown = problem._form()
        x, y = [*problem._first.tolist(), 0.0][:2]
        domain = None
        if problem.size == 1:  # the start, the minima, and as much of the far side
            lows = [u for u, _ in within_reach(self._shown, (x, y))] or [x + 1]
            ends = np.array([x, *lows, max(lows) + min(lows) - x])
            middle, half = (ends.min() + ends.max()) / 2, 0.58 * np.ptp(ends) or 1.0
            domain = (middle - half, middle + half), (-half, half)
        super().__init__("0", start=(x, y), domain=domain, name=problem.name)
        self._bounded, self._heads = False, (*problem._variables, "y")[:2]

    def _form(self) -> Form:
        return self._shown

    @property
    def _variables(self) -> tuple[str, ...]:
        return self._heads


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
