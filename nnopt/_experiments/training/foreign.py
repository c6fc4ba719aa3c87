"""Another library's optimizer in `train`, where it is stepped in place as ours are."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import NonFiniteError
from nnopt._experiments.steppers import ForeignOptimizer, Step, Stepper, slots_by_leaf
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.layout import Layout


class ForeignInPlace(Stepper):
    """The network holds the stepper's solution. The optimizer keeps the rest, for the next call."""

    def __init__(self, optimizer: ForeignOptimizer, params: Any, seed: int) -> None:
        self.memory, self.layout = optimizer._memory, Layout.of(params)
        self.x = self._flat(params)
        since = Checkpoint(optimizer.steps, self.x)
        if earlier := self.memory.foreign:
            earlier.layout.leaves(params)  # refuses another model's
            self.x = earlier.x if np.array_equal(self.x, earlier.kept) else self.x
            since = since._replace(stepper=earlier.stepper)
        elif optimizer.steps:
            message = f"A copy or a file holds no state of {optimizer.name}, so that starts afresh."
            warnings.warn(message, stacklevel=5)
        self.stepper, self.kept = optimizer._stepper(self.layout, since, seed), self._flat(params)

    def _flat(self, tree: Any) -> Array:
        return self.layout.pack(self.layout.leaves(tree))

    def by_leaf(self) -> dict[str, list[Any]]:
        """The state, for a recorder."""
        return slots_by_leaf(self.layout, self.stepper.slots())

    def step(self, x: Any, g: Any, step: Step) -> None:
        def measure(point: Array) -> tuple[Any, Array]:
            loss, slope = step.measure(self.layout.tree(point))
            return loss, self._flat(slope)

        is_there = np.array_equal(self.x, self.kept)
        loss, slope = (step.loss, self._flat(g)) if is_there else measure(self.x)
        if not np.isfinite(slope).all():
            raise NonFiniteError("The gradient holds NaN or infinity.")
        self.stepper.step(self.x, slope, dataclasses.replace(step, loss=loss, measure=measure))
        self.kept = self.stepper.solution(self.x).copy()
        for leaf, new in zip(self.layout.leaves(x), self.layout.parts(self.kept), strict=True):
            leaf[...] = new
        self.memory.foreign = self
        self.memory.steps += 1
        self.memory.epochs += step.ends_epoch
