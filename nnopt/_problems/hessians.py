"""Products of a loss's Hessian with vectors, and its largest eigenvalue from those."""

import importlib
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._problems.layout import Layout, to_host

Product = Callable[[Any], Any]
_BASIS, _RESTARTS = 12, 300  # of Lanczos's method


def top_eigenvalue(times: Product, size: int, tolerance: float, seed: int) -> float:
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


def _has_own_backward(loss: Any) -> bool:
    """Whether a subclass of `torch.autograd.Function` took part in computing it."""
    own = sys.modules["torch"].autograd.function.BackwardCFunction
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return any(isinstance(node, own) for node in seen)


def by_autograd(loss_fn: Callable[[Any], Any], layout: Layout, point: Array) -> Product:
    """`loss_fn` takes the parameters as one flat PyTorch tensor."""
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
    differences = by_differences(slope_at, layout, point)
    probe = np.random.default_rng(0).standard_normal(layout.size)
    measured = differences(probe)
    allowed = np.finfo(layout.dtype).eps ** (1 / 3) * np.linalg.norm(measured)
    return differences if np.linalg.norm(times(probe) - measured) > allowed else times


def by_differences(
    slope_at: Callable[[Array], Array], layout: Layout, point: Array, share: float = 0.0
) -> Product:
    """Central differences of the gradient, over at least that share of the point's size."""

    def times(vector: Array) -> Array:
        # The step that balances rounding against the third derivative.
        reach = max(share, np.finfo(layout.dtype).eps ** (1 / 3)) * max(
            1.0, float(np.abs(point).max())
        )
        step = reach / np.abs(vector).max()
        difference: Array = slope_at(point + step * vector) - slope_at(point - step * vector)
        return difference / (2 * float(step))

    return times
