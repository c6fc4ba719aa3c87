"""The `loss_fn` that users give for a landscape or a sharpness."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnopt._base.errors import InputTypeError
from nnopt._problems.networks.objective import Objective
from nnopt._problems.networks.sources import NetworkLoss
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface

LossFunction = Callable[[Any], Any]


def checked_function(loss_fn: Any) -> LossFunction:
    """A network's problem or objective gives way to its passes, which are quicker on a plane."""
    if isinstance(loss_fn, Objective):
        return loss_fn._loss
    if isinstance(loss_fn, Surface):
        return lambda point: loss_fn(*point)
    if isinstance(loss_fn, Problem) and isinstance(loss := loss_fn._loss(), NetworkLoss):
        return loss.objective
    if not callable(loss_fn) or hasattr(loss_fn, "named_parameters"):
        raise InputTypeError(
            "loss_fn must be a function from a parameter tree to a number, such as "
            f"net.loss_fn(X, y), not {type(loss_fn).__name__}."
        )
    function: LossFunction = loss_fn
    return function


@contextmanager
def warning_of_dropout() -> Iterator[None]:
    """A loss that draws random numbers is another function at every call."""
    torch = sys.modules.get("torch")

    def states() -> list[Any]:
        if not torch:
            return []
        cards = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [state.tolist() for state in (torch.get_rng_state(), *cards)]

    before = states()
    yield
    if states() != before:
        warnings.warn(
            "loss_fn drew random numbers, as dropout does, so the result holds noise. Call "
            "model.eval() first, and use one fixed batch.",
            stacklevel=2,
        )
