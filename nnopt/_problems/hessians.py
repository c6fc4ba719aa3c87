"""Hessian-vector products, and the largest eigenvalue of the Hessian."""

import importlib
import math
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nnopt._base.aliases import DeviceArray
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._problems.layout import Layout, to_host

if TYPE_CHECKING:
    from torch import Tensor

Product = Callable[[DeviceArray], DeviceArray]  # multiplies a vector by the Hessian
_BASIS, _RESTARTS = 12, 300  # the basis size and the restart limit of the Lanczos method


def top_eigenvalue(times: Product, size: int, tolerance: float, seed: int) -> float:
    """Return the most positive eigenvalue of the matrix that `times` multiplies by.

    This is not always the largest in magnitude, which may be negative near a saddle.
    """
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    require_memory(8 * (_BASIS + 8) * size, f"The sharpness of {size:,} parameters")
    first = np.random.default_rng(seed).standard_normal(size)
    product = times(first)
    if not np.isfinite(product).all():
        return math.nan
    if size == 1 or not product.any():  # eigsh can't handle these two cases
        return float(product[0] / first[0])
    # The tolerance of eigsh is relative, so the matrix is shifted to avoid an eigenvalue of zero.
    unit, shift = float(abs(product).max() / abs(first).max()), 1e-3
    matrix = LinearOperator((size, size), lambda v: times(v) / unit + shift * v, dtype=float)
    options = {"v0": first, "ncv": min(size, _BASIS), "tol": tolerance, "maxiter": _RESTARTS}
    try:
        (top,) = eigsh(matrix, 1, which="LA", return_eigenvectors=False, **options)
    except ArpackError as error:
        warnings.warn(f"The sharpness was not found, so it is NaN. {error}", stacklevel=3)
        return math.nan
    return float((top - shift) * unit)


def _has_custom_backward(loss: "Tensor") -> bool:
    """Return whether a custom `torch.autograd.Function` was used to compute the loss."""
    custom = sys.modules["torch"].autograd.function.BackwardCFunction
    seen, stack = set(), [loss.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += (earlier for earlier, _ in node.next_functions)
    return any(isinstance(node, custom) for node in seen)


def hvp_by_autograd(
    loss_fn: Callable[["Tensor"], "Tensor"], layout: Layout, point: Array
) -> Product:
    """Return the Hessian-vector product at `point`, computed by PyTorch's autograd.

    `loss_fn` takes the parameters as one flat tensor.
    """
    torch = sys.modules["torch"]
    attention = importlib.import_module("torch.nn.attention")

    def differentiated(vector: Array, twice: bool) -> tuple["Tensor", ...]:
        # The fused kernels of attention have no second derivative.
        with torch.enable_grad(), attention.sdpa_kernel(attention.SDPBackend.MATH):
            flat = layout.place(vector.astype(layout.dtype)).requires_grad_()
            loss, g = loss_fn(flat), None
            if getattr(loss, "requires_grad", False) and loss.numel() == 1:
                (g,) = torch.autograd.grad(loss, flat, create_graph=twice, allow_unused=True)
        if g is None:
            raise InputError(
                "loss_fn must return a one-number tensor computed from the parameters that it is "
                "given: use torch.func.functional_call(model, params, X), and no .item()."
            )
        return flat, loss, g

    flat, loss, g = differentiated(point, twice=True)

    def times(vector: Array) -> Array:
        product = None
        if g.requires_grad:  # false if the loss is linear
            along = layout.place(vector.astype(layout.dtype))
            (product,) = torch.autograd.grad(g, flat, along, retain_graph=True, allow_unused=True)
        return np.zeros_like(vector) if product is None else np.array(to_host(product), np.float64)

    def gradient_at(vector: Array) -> Array:
        return np.array(to_host(differentiated(vector, twice=False)[2]), np.float64)

    if not _has_custom_backward(loss):
        return times
    # Autograd treats the tensors that such a function saved as constants, and so may drop terms.
    approximate = by_differences(gradient_at, layout, point)
    probe = np.random.default_rng(0).standard_normal(layout.size)
    estimate = approximate(probe)
    tolerance = np.finfo(layout.dtype).eps ** (1 / 3) * np.linalg.norm(estimate)
    return approximate if np.linalg.norm(times(probe) - estimate) > tolerance else times


def by_differences(
    gradient_at: Callable[[Array], Array], layout: Layout, point: Array, relative_step: float = 0.0
) -> Product:
    """Return the Hessian-vector product at `point`, by central differences of the gradient.

    The step is at least `relative_step` times the size of the point.
    """

    def times(vector: Array) -> Array:
        # This step balances the rounding error against the error from the third derivative.
        balanced = np.finfo(layout.dtype).eps ** (1 / 3)
        distance = max(relative_step, balanced) * max(1.0, float(np.abs(point).max()))
        step = distance / np.abs(vector).max()
        difference: Array = gradient_at(point + step * vector) - gradient_at(point - step * vector)
        return difference / (2 * float(step))

    return times
