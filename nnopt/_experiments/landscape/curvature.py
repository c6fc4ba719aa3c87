"""Sharpness: the top eigenvalue of the loss's Hessian, from Hessian-vector products."""

import importlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.memory import require_memory
from nnopt._devices.choose import device
from nnopt._engine.facts import is_adaptive
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.landscape.evaluation import (
    LossFunction,
    checked_function,
    warning_of_dropout,
)
from nnopt._experiments.landscape.preconditioners import divisor
from nnopt._experiments.recording.models import Carried
from nnopt._experiments.recording.restoring import restoring
from nnopt._experiments.tracks import Recorded, recorder_of, tracks_of
from nnopt._problems.layout import Layout, to_host, tree_of
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData, checked_layers, params_of
from nnopt._problems.problem import Problem

Product = Callable[[Any], Any]
_BASIS, _RESTARTS = 12, 300  # of Lanczos's method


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
    loss_fn = checked_function(loss_fn)
    if grad is None and isinstance(loss_fn, Problem):
        grad = loss_fn.grad
    tolerance, seed = checks.number("tolerance", tolerance, 1e-15, 1), checks.whole("seed", seed)
    if isinstance(params, Iterator):
        params = tree_of(params)
    (track,) = tracks_of({"The parameters": params})
    layout, point, where = track.layout, track.vectors[-1], device("cpu")
    shares = np.eye(len(track.vectors))[-1]
    if isinstance(params, Recorded):
        params = recorder_of(params).snapshots[-1]
    tree, exact = (
        track.carried.without(tree_of(params)),
        isinstance(loss_fn, LossOnData) and grad is None,
    )

    def whole(vector: Any) -> Any:
        return track.carried.tree(layout, vector, shares)

    with (
        nullcontext() if exact else restoring(track.live),
        np.errstate(all="ignore"),
        warning_of_dropout(),
    ):
        if grad is not None:
            times = _by_gradient(grad, layout, point, whole, track.carried)
        elif isinstance(loss_fn, LossOnData):
            where = loss_fn.device
            times = _by_hand(loss_fn, layout, tree)
        elif layout.home.startswith("torch:"):
            times = _by_autograd(lambda flat: loss_fn(whole(flat)), layout, point)
        else:
            raise InputTypeError(
                "sharpness can't differentiate this loss_fn. Pass net.loss_fn(X, y), a function of "
                "PyTorch tensors, or the gradient's function as grad=."
            )
        scale = None
        if preconditioner is not None:
            scale = divisor(track.carried.without(preconditioner), layout, tree) ** -0.5
        if layout.frozen:
            scale = np.ones(layout.size) if scale is None else scale
            for name, part in zip(layout.names, layout.slices, strict=True):
                scale[part] *= name not in layout.frozen
        scale = where.put(scale)
        with where:
            scaled = times if scale is None else lambda vector: scale * times(scale * vector)
            return _top_eigenvalue(
                lambda vector: where.get(scaled(where.put(vector))), layout.size, tolerance, seed
            )


def _top_eigenvalue(times: Product, size: int, tolerance: float, seed: int) -> float:
    """The most positive one. Near a saddle, the largest in magnitude would be negative."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    require_memory(8 * (_BASIS + 8) * size, f"The sharpness of {size:,} parameters")
    first = np.random.default_rng(seed).standard_normal(size)
    product = times(first)
    if not np.isfinite(product).all():
        return math.nan
    if size == 1 or not product.any():  # eigsh takes neither
        return float(product[0] / first[0])
    # Its tolerance is relative, so an eigenvalue of zero is moved away from there.
    unit, shift = float(abs(product).max() / abs(first).max()), 1e-3
    matrix = LinearOperator((size, size), lambda v: times(v) / unit + shift * v, dtype=float)
    options = {"v0": first, "ncv": min(size, _BASIS), "tol": tolerance, "maxiter": _RESTARTS}
    try:
        (top,) = eigsh(matrix, 1, which="LA", return_eigenvectors=False, **options)
    except ArpackError as error:
        warnings.warn(f"The sharpness was not found, so it is NaN. {error}", stacklevel=3)
        return math.nan
    return float((top - shift) * unit)


def tracker(objective: LossOnData, optimizer: Optimizer) -> Callable[[MLP, Optimizer], float]:
    """The measure behind `train(sharpness=True)`."""

    def measure(net: MLP, _: Optimizer) -> float:
        stepped = optimizer if is_adaptive(optimizer) else None
        if stepped is not None and not stepped.steps:  # take what its first step would make
            stepped = stepped.replace(check_finite=False)
            stepped.step(net.copy().params, objective.grad(net.params))
        return sharpness(objective, net, preconditioner=stepped, tolerance=1e-3)

    return measure


def _by_hand(objective: LossOnData, layout: Layout, tree: Any) -> Product:
    with objective.device as where:
        hessian = objective.hessian_at(objective.placed(tree))

    def times(vector: Any) -> Any:
        along = checked_layers(layout.tree(vector), objective.sizes)
        leaves = layout.leaves(params_of(hessian(along)))
        return where.xp.concatenate([leaf.reshape(-1) for leaf in leaves]).astype(np.float64)

    return times


def _has_own_backward(loss: Any) -> bool:
    """Whether a subclass of `torch.autograd.Function` took part in computing it."""
    own = sys.modules["torch"].autograd.function.BackwardCFunction
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return any(isinstance(node, own) for node in seen)


def _by_autograd(loss_fn: LossFunction, layout: Layout, point: Array) -> Product:
    torch = sys.modules["torch"]
    attention = importlib.import_module("torch.nn.attention")

    def differentiated(vector: Array, twice: bool) -> tuple[Any, Any, Any]:
        # The fused kernels of attention have no second derivative.
        with torch.enable_grad(), attention.sdpa_kernel(attention.SDPBackend.MATH):
            flat = layout.place(vector.astype(layout.dtype)).requires_grad_()
            loss, slope = loss_fn(flat), None
            if getattr(loss, "requires_grad", False) and loss.numel() == 1:
                (slope,) = torch.autograd.grad(loss, flat, create_graph=twice, allow_unused=True)
        if slope is None:
            raise InputError(
                "loss_fn must return a one-number tensor computed from the parameters that it is "
                "given: use torch.func.functional_call(model, params, X), and no .item()."
            )
        return flat, loss, slope

    flat, loss, slope = differentiated(point, twice=True)

    def times(vector: Array) -> Array:
        product = None
        if slope.requires_grad:  # it does not where the loss is linear
            along = layout.place(vector.astype(layout.dtype))
            (product,) = torch.autograd.grad(
                slope, flat, along, retain_graph=True, allow_unused=True
            )
        return np.zeros_like(vector) if product is None else np.array(to_host(product), np.float64)

    def slope_at(vector: Array) -> Array:
        return np.array(to_host(differentiated(vector, twice=False)[2]), np.float64)

    if not _has_own_backward(loss):
        return times
    # Autograd takes what such a function saved for constants, and then silently drops terms of H.
    differences = _differences(slope_at, layout, point)
    probe = np.random.default_rng(0).standard_normal(layout.size)
    measured = differences(probe)
    allowed = np.finfo(layout.dtype).eps ** (1 / 3) * np.linalg.norm(measured)
    return differences if np.linalg.norm(times(probe) - measured) > allowed else times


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

    return _differences(slope_at, layout, point)


def _differences(slope_at: Callable[[Array], Array], layout: Layout, point: Array) -> Product:
    def times(vector: Array) -> Array:
        # The step that balances rounding against the third derivative.
        reach = np.finfo(layout.dtype).eps ** (1 / 3) * max(1.0, float(np.abs(point).max()))
        step = reach / np.abs(vector).max()
        difference: Array = slope_at(point + step * vector) - slope_at(point - step * vector)
        return difference / (2 * float(step))

    return times
