"""Choose where a loss's gradient comes from, and check one that the user gives."""

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import Error, InputError, InputTypeError, caret_hint
from nnopt._devices.base import is_tensor
from nnopt._expression.expr import Untraceable
from nnopt._problems.batches import taken
from nnopt._problems.differences import differences, probed
from nnopt._problems.losses import (
    Called,
    Differenced,
    Given,
    Jax,
    Loss,
    TapedLoss,
    Torch,
    is_jax,
    one_number,
)

_EACH_CHECKED = 20  # variables; of more, a few directions are
_HINTS = {
    "torch": " If the loss is written in PyTorch, give the start as a tensor.",
    "jax": " If the loss needs JAX's arrays, give the start as one.",
}


def library_hint() -> str:
    """For a loss that fails on NumPy's arrays."""
    return "".join(hint for library, hint in _HINTS.items() if library in sys.modules)


def mismatch(loss: Loss, x: Array, rows: Array | None = None, scale: float = 1.0) -> str:
    """How the gradient differs from the loss's own slope near `x`, or "" if it does not."""

    def value(at: Array) -> float:
        return loss.value(at, rows)

    faults = []
    for seed in range(2):  # twice, since one point may lie beside a kink
        if not (probe := probed(value, x, scale, seed)):
            return ""
        g, ways = loss.gradient(probe.point, rows)[1], np.maximum(abs(probe.point), scale)
        told, real = np.array([g @ probe.direction]), np.array([probe.slope])
        size = np.linalg.norm(g * probe.direction)
        if x.size <= _EACH_CHECKED:
            told, real = g * ways, differences(value, probe.point, scale, probe.share) * ways
            size = max(abs(told).max(), abs(real).max()) / 100
        excess = abs(told - real) - 0.01 * (abs(real) + size) - 20 * probe.error
        i = int(np.argmax(np.where(np.isnan(told), np.inf, np.nan_to_num(excess, nan=-1))))
        if not (excess[i] > 0 or np.isnan(told[i]) > np.isnan(real[i])):
            return ""
        where, unit = (f"in variable {i}", ways[i]) if len(told) == x.size else ("along a line", 1)
        faults.append(f"{where} it gives {told[i] / unit:.4g}, and the loss {real[i] / unit:.4g}")
    return faults[0]


def warn_of_mismatch(loss: Loss, x: Array, rows: Array | None = None, scale: float = 1.0) -> None:
    """For a constructor to call, once."""
    fault = ""
    with np.errstate(all="ignore"), contextlib.suppress(Exception):  # the run may never go there
        fault = mismatch(loss, x, rows, scale)
    if fault:
        warnings.warn(f"grad does not match the loss: near the start, {fault}.", stacklevel=3)


@contextlib.contextmanager
def at_the_start(what: str, hint: str = "") -> Iterator[None]:
    """Around the first call of a user's function."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        message = f"{what} fails when called at the start: {error!r}"
        raise InputError(message + caret_hint(error) + hint) from error


def _is_near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5)


def _on_jax(loss: Jax, x: Array, rows: Array | None, value: float) -> Jax:
    """Compiled, unless it branches on a value, or would freeze one such as a random number."""
    quick = loss.afresh()
    quick.compiles = True
    with contextlib.suppress(TypeError, IndexError):  # as JAX's errors of tracing are
        if _is_near(quick.value(x, rows), value):
            return quick
    return loss


def _on_numpy(loss: Called, x: Array, rows: Array | None, value: float, scale: float) -> Loss:
    """By the tape if that works at the start, and else by differences."""
    taped = TapedLoss(loss.function, loss.layout, loss.data)
    try:
        # A loss that draws random numbers gives another value at every call.
        if _is_near(taped.traced(x, rows)[0], value) or loss.value(x, rows) != value:
            return taped
        reason = "it gives another value while it is traced"
    except Untraceable as refusal:
        reason = str(refusal)
    return Differenced(loss, x, reason, scale)


def differentiated(
    plain: Called,
    grad: Callable[..., Any] | None,
    x: Array,
    rows: Array | None = None,
    *,
    on_jax: bool = False,
    reason: str = "",
    scale: float = 1.0,
) -> Loss:
    """The loss with its gradient. The type of the start says which library it is written in.

    JAX also takes NumPy's arrays, so there the type of the result counts too. A `reason` says why
    a NumPy loss should not be taped.
    """
    loss, hint = plain, ""
    if plain.layout.home.startswith("torch:"):
        loss = Torch(plain.function, plain.layout).on(plain.data)
    elif on_jax:
        loss = Jax(plain.function, plain.layout, plain.data)
    else:
        hint = library_hint()
    batch = () if loss.data is None else (taken(loss.data, rows),)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a run gives them again
        with at_the_start("The loss", hint), loss.setting(0):
            result = loss.function(loss.params(x), *batch)
        value = one_number(result)
        if grad is not None:
            return Given(loss, grad)
        if isinstance(loss, Torch):
            return loss
        if is_tensor(result):
            raise InputTypeError("The loss returns a tensor." + _HINTS["torch"])
        if on_jax or is_jax(result):
            return _on_jax(Jax(plain.function, plain.layout, plain.data), x, rows, value)
        if reason:
            return Differenced(plain, x, reason, scale)
        return _on_numpy(plain, x, rows, value, scale)
