"""What a run needs of an optimizer that another library steps."""

from collections.abc import Callable
from typing import Any, Protocol

from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.leg import Leg

Measure = Callable[[Array], tuple[Any, Array]]


class Walker(Protocol):
    """Takes the steps of one leg of a run."""

    def slots(self) -> dict[str, Any]:
        """The state as it is now."""

    def step(self, x: Array, g: Array, measure: Measure) -> None:
        """Move x in place. `measure` gives the loss and noisy gradient at any other point."""


class Guest(Optimizer):
    """It has settings like ours, and no rule."""

    fuse = False

    def _walker(self, leg: Leg) -> Walker:
        raise NotImplementedError

    @property
    def _takes_rate(self) -> bool:
        """If its library takes no rate, `lr` scales its whole move."""
        raise NotImplementedError

    @property
    def _without_default(self) -> list[str]:
        """The given settings for which its library has no number of its own."""
        raise NotImplementedError
