"""Find out what a loss is written in, and so where its gradient can come from."""

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import Error, InputError, caret_hint
from nnopt._devices.base import is_tensor
from nnopt._expression.symbols import Untraceable
from nnopt._problems.differences import differences, probed
from nnopt._problems.losses import Called, Differenced, Given, Jax, Loss, TapedLoss, Torch, is_jax

_EACH_CHECKED = 20  # variables; of more, a few directions are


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
def at_the_start(what: str) -> Iterator[None]:
    """Around the first call of a user's function."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        message = f"{what} fails when called at the start: {error!r}"
        raise InputError(message + caret_hint(error)) from error


def _in_libraries(plain: Called, torch: bool, jax: bool) -> Iterator[Called]:
    """The loss with tensors or JAX's arrays for arguments."""
    function, layout = plain.function, plain.layout
    home = layout.home if layout.home.startswith("torch:") else "torch:cpu"
    narrow = ("float32",) * len(layout.dtypes)  # as its own tensors may be
    for dtypes in (
        dict.fromkeys([layout.dtypes, narrow]) if torch and "torch" in sys.modules else ()
    ):
        theirs = dataclasses.replace(layout, home=home, dtypes=dtypes)
        yield Torch(function, theirs).on(plain.data)
    if jax and "jax" in sys.modules:
        yield Jax(function, layout, plain.data)


def _callable_forms(plain: Called, x: Array, rows: Array | None, on_jax: bool) -> list[Called]:
    """The forms in which the loss can be called, the best for autograd first."""
    on_torch, found, first_error = plain.layout.home.startswith("torch:"), [], None
    if not (on_torch or on_jax):
        try:
            result = plain.call(plain.function, plain.params(x), rows)
            found.append(plain)
            on_torch, on_jax = is_tensor(result), is_jax(result)
        except Exception as error:
            first_error, on_torch, on_jax = error, True, True
    for form in _in_libraries(plain, on_torch, on_jax):
        try:
            with form.setting(0):
                form.call(form.function, form.params(x), rows)
            return [form, *found]
        except Exception as error:
            first_error = first_error or error
    if first_error and not found:
        with at_the_start("The loss"):
            raise first_error
    return found


def _refusal(form: Called, x: Array, rows: Array | None, trusted: bool) -> str:
    """Why its autograd won't do, or "". A `trusted` one may cut gradients off on purpose."""
    try:
        value, g = form.traced(x, rows) if isinstance(form, TapedLoss) else form.gradient(x, rows)
        real = form.value(x, rows)
        if not math.isclose(value, real, rel_tol=1e-5) and form.value(x, rows) == real:
            return "it gives another value while it is traced"
        # A loss that draws random numbers has no slope to compare with.
        settled = (trusted and g.any()) or form.value(x, rows) != real
        return "" if settled or not mismatch(form, x, rows) else "part of it escapes autograd"
    except Error:
        raise
    except Exception as error:
        return str(error) if isinstance(error, Untraceable) else f"autograd raises {error!r}"


def _compiled(form: Jax, x: Array, rows: Array | None) -> Jax:
    quick = form.afresh()
    quick.compiles = True
    with contextlib.suppress(Exception):  # it may branch on a value
        if all(math.isclose(quick.value(x, rows), form.value(x, rows), rel_tol=1e-5) for _ in "ab"):
            return quick
    return form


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
    """The loss with the best gradient to be had. A `reason` says that it can't be traced."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of calls that the user did not ask for
        forms = _callable_forms(plain, x, rows, on_jax)
        forms[-1].value(x, rows)
        if grad is not None:
            return Given(forms[-1], grad)
        best, native = forms[0], on_jax or plain.layout.home.startswith("torch:")
        if best is plain and reason:
            return Differenced(plain, x, reason, scale)
        best = TapedLoss(plain.function, plain.layout, plain.data) if best is plain else best
        if refusal := _refusal(best, x, rows, native):
            return Differenced(forms[-1], x, refusal, scale)
        return _compiled(best, x, rows) if isinstance(best, Jax) else best
