"""Call a user's loss function at many points, and leave the user's model as it was."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._base.progress import ticker
from nnopt._experiments.landscape.grid import network_grid
from nnopt._experiments.recording.loss_functions import LossFunction, warning_of_dropout
from nnopt._experiments.recording.models import Carried
from nnopt._experiments.recording.restoring import restoring
from nnopt._experiments.recording.sizes import scalar
from nnopt._problems.layout import Layout
from nnopt._problems.networks.objective import LossOnData


class Evaluator:
    """The loss at vectors in `layout`."""

    def __init__(
        self, loss_fn: LossFunction, layout: Layout, carried: Carried, tick: Callable[[], None]
    ) -> None:
        self._loss_fn, self._layout, self._carried, self._tick = loss_fn, layout, carried, tick

    def place(self, vector: Array) -> Any:
        """A copy where the recorded parameters lived."""
        return self._layout.place(vector.astype(self._layout.dtype))

    def __call__(self, placed: Any, shares: Array) -> float:
        """`shares` are as for `Carried.tree`."""
        value = self._loss_fn(self._carried.tree(self._layout, placed, shares))
        if value is None:
            raise InputTypeError("loss_fn must return the loss, but it returned None.")
        self._tick()
        return scalar("loss_fn's result", value)

    def grid(
        self, basis: list[Array], xs: Array, ys: Array, shares: Callable[[float, float], Array]
    ) -> Array:
        """The loss at basis[0] + x basis[1] + y basis[2], with a row for each y."""
        origin, across, up = map(self.place, basis)
        if isinstance(self._loss_fn, LossOnData):
            trees = [self._layout.tree(vector) for vector in (origin, across, up)]
            return network_grid(self._loss_fn, trees, xs, ys, self._tick)
        rows = ((y, origin + y * up) for y in ys.tolist())
        return np.array(
            [[self(row + x * across, shares(x, y)) for x in xs.tolist()] for y, row in rows]
        )


@contextmanager
def evaluating(
    loss_fn: LossFunction,
    layout: Layout,
    carried: Carried,
    live: list[Any],
    total: int,
    progress: bool,
) -> Iterator[Evaluator]:
    """An evaluator with a progress bar for `total` calls, no autograd, and no NumPy warnings."""
    torch = sys.modules.get("torch")
    with (
        restoring([] if isinstance(loss_fn, LossOnData) else live),
        torch.no_grad() if torch else nullcontext(),
        np.errstate(all="ignore"),
        warning_of_dropout(),
        ticker(progress, total, "point") as tick,
    ):
        yield Evaluator(loss_fn, layout, carried, tick)
