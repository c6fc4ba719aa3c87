"""The eager loop, for all that is not generated code: runs, sweeps' cells, and `train`."""

import functools
from collections.abc import Iterable
from typing import Any, Protocol

from nnopt._experiments.steppers import Step, Stepper


class Journal(Protocol):
    """What feeds the loop, and keeps what it wants of it."""

    def measure(self, step: int, x: Any) -> tuple[Any, Any]:
        """The loss and the gradient, with that step's batch and noise."""

    def objective(self, step: int, loss: Any) -> Any:
        """The `f` of a rule that takes one."""

    def before(self, step: int, loss: Any, g: Any) -> tuple[float, bool] | None:
        """The step's rate and whether it ends an epoch, or None to stop."""

    def after(self, step: int) -> None:
        """The step has been taken."""


def descend(x: Any, steps: Iterable[int], stepper: Stepper, journal: Journal) -> None:
    """Move the parameters `x` in place."""
    for step in steps:
        measure = functools.partial(journal.measure, step)
        loss, g = measure(x)
        if (clock := journal.before(step, loss, g)) is None:
            return
        f = journal.objective(step, loss) if stepper.takes_f else None
        stepper.step(x, g, Step(clock[0], loss, measure, clock[1], f))
        journal.after(step)
