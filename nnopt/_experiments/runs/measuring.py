"""Take a run's measures: choose the steps, and show each measure where the run stands."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.stability import is_adaptive
from nnopt._engine.state import ITERATE, LeafState, Memory, merged
from nnopt._experiments.recording.curvature import MEASURE_TOLERANCE, scale_for
from nnopt._experiments.recording.measures import Measures, Moment
from nnopt._experiments.recording.preconditioners import divisor_from
from nnopt._experiments.steppers import slots_by_leaf
from nnopt._experiments.trial import Checkpoint, Trial
from nnopt._problems.batches import MOST_SCORED, shuffled
from nnopt._problems.hessians import Product, top_eigenvalue
from nnopt._problems.losses import Loss

_MOST, _FEWEST = 32, 8  # steps that are measured after the first
_HESSIAN_COST = 30  # of one sharpness, in gradients of the same samples
_HESSIAN_BATCHES = 4  # that serve an expensive model's sharpness


def _spread(steps: list[int], count: int) -> set[int]:
    return {steps[i] for i in np.linspace(0, len(steps) - 1, count + 1).round().astype(int)}


class RunMoment(Moment):
    """A `Moment` of a run, which also has the loss function and its Hessian."""

    def __init__(self, of: "Measuring", loss: Loss, at: Checkpoint, g: Any, update: Any) -> None:
        self.trial, self.loss, self.at, self.rows = of.trial, loss, at, of.rows
        self._is_adaptive, layout = of.is_adaptive, of.trial.problem._layout
        params, grads, moves = (layout.parts(v) if v is not None else [] for v in (at.x, g, update))
        super().__init__(layout, params, grads, moves, lambda: self.preconditioned, self._for_users)

    @functools.cached_property
    def hessian(self) -> Product:
        """It multiplies a flat vector."""
        return self.loss.hessian_at(self.layout, self.at.x, self.rows)

    def _top(self, divisors: Array | None) -> float:
        scale = scale_for(self.layout, divisors)
        return top_eigenvalue(
            lambda v: scale * self.hessian(scale * v), len(scale), MEASURE_TOLERANCE, 0
        )

    @functools.cached_property
    def curvature(self) -> float:
        """The Hessian's largest eigenvalue."""
        return self._top(None)

    @functools.cached_property
    def preconditioned(self) -> float:
        """The largest eigenvalue of P⁻¹H for an adaptive optimizer, and of H for any other."""
        if not self._is_adaptive:
            return self.curvature
        if not self.at.age:
            return math.nan
        slots = slots_by_leaf(self.layout, self.at.slots)
        return self._top(divisor_from(self.trial.optimizer, self.layout, slots, self.at.age))

    def _for_users(self) -> tuple[Any, Optimizer]:
        """Copies, so that the function can't change the run."""
        layout, at, optimizer = self.layout, self.at, self.trial.optimizer.replace()
        tree, slots = layout.tree(at.x), slots_by_leaf(layout, at.slots)
        slots.pop(ITERATE, None)
        leaves = {}
        for i, (path, x) in enumerate(nest.flatten(tree)):
            own = {name: np.array(v[i])[()] for name, v in slots.items() if v[i] is not None}
            leaves[path] = LeafState(x.shape, x.dtype, at.age, own)
        epochs = at.age // self.trial.problem._batches.per_epoch
        vars(optimizer)["_memory"] = Memory(at.age, epochs, leaves, merged(None, tree))
        return self.trial.problem._tree(at.x), optimizer


class Measuring:
    """The measures of one run, at some of the steps whose loss is `scored`.

    The optimizer's state was fresh at the step `born`.
    """

    def __init__(
        self, trial: Trial, measures: Measures, born: int, scored: Collection[int]
    ) -> None:
        self.trial, self._measures, self._born = trial, measures, born
        self._found: dict[int, dict[str, float]] = {}
        self.steps: set[int] = set()
        if not measures.chosen:
            return
        problem, batches = trial.problem, trial.problem._batches
        self.is_adaptive = is_adaptive(trial.optimizer)
        samples = _HESSIAN_BATCHES * batches.size if problem._is_expensive else MOST_SCORED
        samples = min(max(samples, batches.size), batches.count)
        self.rows = None if samples == batches.count else shuffled(0, 0, batches.count)[:samples]
        if measures.every:
            self.steps = {step for step in scored if step % measures.every == 0} | {trial.steps}
            self._with_hessian = self.steps
        else:
            self.steps = _spread(list(scored), _MOST)
            affordable = trial.steps * batches.size // (_HESSIAN_COST * samples)
            self._with_hessian = _spread(sorted(self.steps), min(max(affordable, _FEWEST), _MOST))

    def take(self, step: int, loss: Loss, x: Array, g: Any, update: Any, slots: Any) -> None:
        """`g` and `update` are those of the step that led here."""
        moment = RunMoment(self, loss, Checkpoint(step, x, step - self._born, slots), g, update)
        self._found[step] = self._measures.take(moment, step in self._with_hessian)

    def columns(self, steps: Collection[int]) -> Mapping[str, Array]:
        """A value for each of those steps, which is NaN where nothing was measured."""
        names = dict.fromkeys(
            name for own in (self._measures.chosen, *self._found.values()) for name in own
        )
        rows = [self._found.get(step, {}) for step in steps]
        return {name: np.array([row.get(name, math.nan) for row in rows]) for name in names}


def measured_afterwards(
    trial: Trial,
    measures: Measures,
    born: int,
    scored: Collection[int],
    first: int,
    path: Array,
    grad: Array,
    state: Mapping[str, Array],
) -> Measuring:
    """From the flat rows of a finished run, which begin at the step `first`."""
    measuring, loss = Measuring(trial, measures, born, scored), trial.problem._loss()
    for step in sorted(measuring.steps):
        k = step - first
        if k < len(path) and np.isfinite(path[k]).all() and np.isfinite(grad[k]).all():
            g, update = (grad[k - 1], path[k] - path[k - 1]) if k else (None, None)
            measuring.take(
                step, loss, path[k], g, update, {n: rows[k] for n, rows in state.items()}
            )
    return measuring
