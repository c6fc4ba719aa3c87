"""The sharpness of a user's loss function at recorded parameters."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._devices.choose import device
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.recording.loss_functions import (
    LossFunction,
    checked_function,
    warning_of_dropout,
)
from nnopt._experiments.recording.models import Carried, Track, apart, carried_names
from nnopt._experiments.recording.preconditioners import divisor, has_preconditioner
from nnopt._experiments.recording.restoring import at_risk, restoring
from nnopt._problems.hessians import Product, by_autograd, by_differences, top_eigenvalue
from nnopt._problems.layout import Layout, tree_of
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData, checked_layers, params_of
from nnopt._problems.problem import Problem

MEASURE_TOLERANCE = 1e-3


def at_the_end(
    loss_fn: LossFunction,
    track: Track,
    tree: Any,
    divisors: Array | None,
    grad: Callable[[Any], Any] | None = None,
    tolerance: float = MEASURE_TOLERANCE,
    seed: int = 0,
) -> float:
    """At the track's last point, which `tree` holds too. `divisors` are a preconditioner's."""
    loss_fn = checked_function(loss_fn)
    if grad is None and isinstance(loss_fn, Problem):
        grad = loss_fn.grad
    layout, point, where = track.layout, track.vectors[-1], device("cpu")
    shares = np.eye(len(track.vectors))[-1]
    is_exact = isinstance(loss_fn, LossOnData) and grad is None

    def whole(vector: Any) -> Any:
        return track.carried.tree(layout, vector, shares)

    with (
        nullcontext() if is_exact else restoring(track.live),
        np.errstate(all="ignore"),
        warning_of_dropout(),
    ):
        if grad is not None:
            times = _by_gradient(grad, layout, point, whole, track.carried)
        elif isinstance(loss_fn, LossOnData):
            where = loss_fn.device
            times = _by_hand(loss_fn, layout, tree)
        elif layout.home.startswith("torch:"):
            times = by_autograd(lambda flat: loss_fn(whole(flat)), layout, point)
        else:
            raise InputTypeError(
                "sharpness can't differentiate this loss_fn. Pass net.loss_fn(X, y), a function of "
                "PyTorch tensors, or the gradient's function as grad=."
            )
        scale = where.put(scale_for(layout, divisors))
        with where:

            def scaled(vector: Array) -> Any:
                return where.get(scale * times(scale * where.put(vector)))

            return top_eigenvalue(scaled, layout.size, tolerance, seed)


def scale_for(layout: Layout, divisors: Array | None) -> Array:
    """The S for which S H S has the eigenvalues of P⁻¹H. It is zero for frozen tensors."""
    scale = np.ones(layout.size) if divisors is None else divisors**-0.5
    for name, part in zip(layout.names, layout.slices, strict=True):
        scale[part] *= name not in layout.frozen
    return scale


def in_training(loss_fn: Any, params: Any, whole: Layout, vector: Array, optimizer: Any) -> float:
    """Of live parameters, preconditioned as the optimizer has it, if it is adaptive."""
    layout, vectors, carried = apart(whole, [vector], carried_names([whole]))
    tree, divisors = carried.without(tree_of(params)), None
    if has_preconditioner(optimizer):
        is_ours = isinstance(optimizer, Optimizer)
        if is_ours and not optimizer.steps and isinstance(params, MLP):
            optimizer = optimizer.replace(check_finite=False)  # take what its first step would make
            optimizer.step(params.copy().params, loss_fn.grad(params.params))
        if not (optimizer.steps if is_ours else any(optimizer.state.values())):
            return math.nan
        divisors = divisor(optimizer, layout, tree)
    track = Track(layout, np.zeros(1), vectors, at_risk(params, layout.leaves(tree)), carried)
    return at_the_end(loss_fn, track, tree, divisors)


def _by_hand(objective: LossOnData, layout: Layout, tree: Any) -> Product:
    with objective.device as where:
        hessian = objective.hessian_at(objective.placed(tree))

    def times(vector: Any) -> Any:
        along = checked_layers(layout.tree(vector), objective.sizes)
        leaves = layout.leaves(params_of(hessian(along)))
        return where.xp.concatenate([leaf.reshape(-1) for leaf in leaves]).astype(np.float64)

    return times


def _by_gradient(
    grad: Callable[[Any], Any],
    layout: Layout,
    point: Array,
    whole: Callable[[Any], Any],
    carried: Carried,
) -> Product:
    if not callable(grad):
        raise InputTypeError("grad must be a function from a parameter tree to its gradient.")

    def slope_at(vector: Array) -> Array:
        tree = grad(whole(layout.place(vector.astype(layout.dtype))))
        return layout.vector(carried.without(tree), "grad's results")

    return by_differences(slope_at, layout, point)
