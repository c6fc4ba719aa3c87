"""Sharpness: the top eigenvalue of the loss's Hessian, from Hessian-vector products."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._experiments.recording.curvature import at_the_end
from nnopt._experiments.recording.loss_functions import LossFunction
from nnopt._experiments.recording.preconditioners import divisor, divisor_from
from nnopt._experiments.runs.forks import checkpoint
from nnopt._experiments.runs.run import Run
from nnopt._experiments.steppers import slots_by_leaf
from nnopt._experiments.tracks import Recorded, recorder_of, tracks_of
from nnopt._problems.layout import Layout, tree_of


def sharpness(
    loss_fn: LossFunction,
    params: Any,
    *,
    preconditioner: Any = None,
    grad: Callable[[Any], Any] | None = None,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> float:
    """The largest eigenvalue of the Hessian H of `loss_fn` at `params`, or NaN if H is not finite.

    `params` is a network, a tree, or a history or recorder, whose last snapshot counts. Products
    with H are exact for `MLP.loss_fn` and for a PyTorch function. Any other function needs `grad`,
    from a tree to a tree, of which central differences are taken.

    With `preconditioner` it is the largest eigenvalue of P⁻¹H, where P is what an optimizer
    divides its steps by (√v̂ + ε for Adam). Pass the nnopt or torch.optim optimizer that is
    training `params`, once it has taken a step. Or pass a run, for its optimizer at the last step,
    or P as a tree of positive arrays.
    """
    tolerance, seed = checks.number("tolerance", tolerance, 1e-15, 1), checks.whole("seed", seed)
    if isinstance(params, Iterator):
        params = tree_of(params)
    (track,) = tracks_of({"The parameters": params})
    if isinstance(params, Recorded):
        params = recorder_of(params).snapshots[-1]
    tree, divisors = track.carried.without(tree_of(params)), None
    if isinstance(preconditioner, Run):
        divisors = _divisor_at_the_end(preconditioner, track.layout)
    elif preconditioner is not None:
        divisors = divisor(track.carried.without(preconditioner), track.layout, tree)
    return at_the_end(loss_fn, track, tree, divisors, grad, tolerance, seed)


def _divisor_at_the_end(run: Run, layout: Layout) -> Array:
    if run.diverged_at is not None:
        return np.full(layout.size, np.nan)
    end, own = checkpoint(run, run.steps, fresh=False), run.problem._layout
    vector = divisor_from(run.optimizer, own, slots_by_leaf(own, end.slots), end.age)
    return layout.vector(own.tree(vector), "The run's parameters")
