"""A user's loss as a function of one flat vector, with each way to get its gradient."""

import contextlib
import copy
import dataclasses
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._base.errors import Error, InputError, InputTypeError
from nnopt._expression.expr import Untraceable
from nnopt._expression.tape import taped_gradient
from nnopt._problems.batches import taken
from nnopt._problems.differences import FINEST, differences, probed
from nnopt._problems.hessians import Product, by_autograd, by_differences
from nnopt._problems.layout import Layout

MOST_DIFFERENCES = 100  # variables; each costs four calls of the loss
_torch_lock = threading.RLock()  # its generator is global


def one_number(value: Any) -> float:
    """What a loss returned."""
    if isinstance(value, float):
        return float(value)
    shape = getattr(value, "shape", None)
    number = value.item() if shape is not None and math.prod(shape) == 1 else value
    if not isinstance(number, int | float):
        what = f"an array of shape {tuple(shape)}. Sum or average it" if shape else f"{value!r:.60}"
        raise InputTypeError(f"The loss must return one number, not {what}.")
    return float(number)


class Loss:
    """`rows` picks a batch, and `key` seeds whatever else is random in that step."""

    how = ""  # how the gradient is computed
    hessian_share = FINEST  # the step for differences of the gradient

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        """The loss."""
        raise NotImplementedError

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        """The loss, and a new flat array."""
        raise NotImplementedError

    def hessian_at(self, layout: Layout, x: Array, rows: Array | None) -> Product:
        """A function that multiplies vectors by the Hessian at x. It changes no state."""
        if hvp := getattr(self, "hvp", None):
            return lambda v: hvp(x, v.astype(x.dtype), rows)

        def slope_at(point: Array) -> Array:
            return self.gradient(point.astype(x.dtype), rows)[1]

        return by_differences(slope_at, layout, x, self.hessian_share)

    def scores(self, x: Array) -> dict[str, float]:
        """The loss on all the data, and any other measure of it."""
        return {"loss": self.value(x)}

    def on(self, data: Any) -> Self:
        """The same loss of other data."""
        raise NotImplementedError

    def held_out(self, data: Any) -> Self:
        """The same, for data that are only scored."""
        return self.on(data)

    def for_run(self, seed: int, earlier: "Loss | None") -> Self:
        """A copy of its own, if a run changes it. It goes on from `earlier`, if there is one."""
        return self

    def draws(self, x: Array, rows: Array | None) -> bool:
        """Whether it uses random numbers that follow the key, as dropout does."""
        return False

    def afresh(self) -> Self:
        """Without anything compiled, since the function's globals may have changed."""
        return self


@dataclasses.dataclass
class Called(Loss):
    """`function(params)`, or `function(params, batch)` if there is `data`."""

    function: Callable[..., Any]
    layout: Layout
    data: Any = None

    def on(self, data: Any) -> Self:
        twin = copy.copy(self)
        twin.data = data
        return twin

    def params(self, x: Array) -> Any:
        """A copy, so that the function may write to it."""
        return self.layout.given(x.copy())

    def call(self, function: Callable[..., Any], params: Any, rows: Array | None) -> Any:
        """Whatever it returns, or NaN where the function is not defined, as NumPy would give."""
        batch = () if self.data is None else (taken(self.data, rows),)
        try:
            return function(params, *batch)
        except ArithmeticError:
            return math.nan
        except ValueError as error:
            # As from math.log(-1). With data, it may come from a batch of another size instead.
            if batch or isinstance(error, Error):
                raise
            return math.nan

    @contextlib.contextmanager
    def setting(self, key: int) -> Iterator[None]:
        """What a library needs around a call."""
        yield

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return one_number(self.call(self.function, self.params(x), rows))


@dataclasses.dataclass
class Given(Loss):
    """With the user's own gradient."""

    loss: Called
    grad: Callable[..., Any]
    how = "its gradient is given"

    def on(self, data: Any) -> Self:
        return dataclasses.replace(self, loss=self.loss.on(data))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return self.loss.value(x, rows, key)

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        loss = self.loss
        if type(loss) is Called:
            found = loss.call(self.grad, loss.params(x), rows)
        else:
            with loss.setting(key):
                found = loss.call(self.grad, loss.params(x), rows)
        if found is math.nan:
            return math.nan, np.full_like(x, math.nan)
        return loss.value(x, rows, key), loss.layout.flat(found, "grad's result", x.dtype)


@dataclasses.dataclass
class Differenced(Loss):
    """By differences, which are refused where they can't be trusted."""

    loss: Called
    start: Array
    reason: str  # why nothing better will do
    scale: float = 1.0
    share: float | None = None  # of a variable's size, as a step

    @property
    def how(self) -> str:  # type: ignore[override]
        return f"its gradient comes from differences, because {self.reason}"

    @property
    def hessian_share(self) -> float:  # type: ignore[override]
        return self.step_share()

    def on(self, data: Any) -> Self:
        return dataclasses.replace(self, loss=self.loss.on(data))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return self.loss.value(x, rows, key)

    def _refuse(self, problem: str) -> None:
        raise NoGradientError(
            f"The loss has no gradient to go by: {self.reason}, and {problem}. Give grad=, or "
            "write the loss with NumPy's, PyTorch's or JAX's own operations."
        )

    def step_share(self, rows: Array | None = None) -> float:
        """Found once, beside the start."""
        if self.share is None:
            if (count := self.start.size) > MOST_DIFFERENCES:
                self._refuse(
                    f"finite differences are limited to {MOST_DIFFERENCES} variables, not {count:,}"
                )
            for seed in range(3):  # one direction may happen to be level
                probe = probed(lambda x: self.value(x, rows), self.start, self.scale, seed)
                if not probe or probe.is_trusted:
                    break
            else:
                self._refuse("its values are random, or have too few digits for differences")
            self.share = probe.share if probe else FINEST
        return self.share

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        if not np.isfinite(x).all():
            return math.nan, np.full_like(x, math.nan)
        share = self.step_share(rows)
        found = differences(lambda at: self.value(at, rows, key), x, self.scale, share)
        return self.value(x, rows, key), found.astype(x.dtype)


class NoGradientError(InputError):
    """Differences can't be trusted."""


@dataclasses.dataclass
class TapedLoss(Called):
    """By tracing NumPy's operations. A branch that can't be traced takes differences."""

    how = "its gradient comes from tracing its NumPy operations"

    def traced(self, x: Array, rows: Array | None) -> tuple[float, Array]:
        """Raises Untraceable."""
        layout = self.layout
        value, slopes = taped_gradient(
            lambda leaves: self.call(self.function, layout.holding(leaves), rows),
            layout.parts(x.astype(layout.dtype)),
        )
        return one_number(value), layout.pack(slopes, x.dtype)

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        try:
            return self.traced(x, rows)
        except Untraceable as refusal:
            if not math.isfinite(value := self.value(x, rows)):
                return value, np.full_like(x, math.nan)
            return Differenced(self, x, str(refusal)).gradient(x, rows)


@contextlib.contextmanager
def torch_seeded(key: int) -> Iterator[None]:
    """Inside, PyTorch's generator follows `key`. Afterwards it is as the user left it."""
    if "torch" not in sys.modules:
        yield
        return
    generator = sys.modules["torch"].default_generator
    with _torch_lock:
        before = generator.get_state()
        generator.manual_seed(key)
        try:
            yield
        finally:
            generator.set_state(before)


class Torch(Called):
    """By PyTorch's autograd."""

    how = "its gradient comes from PyTorch"
    hessian_share = 2.0**-7  # it may compute in float32

    def on(self, data: Any) -> Self:
        """NumPy's data become tensors like the parameters."""

        def tensor(part: Any) -> Any:
            if not isinstance(part, np.ndarray) or part.dtype.kind not in "biuf":
                return part
            dtype = self.layout.dtype if part.dtype.kind == "f" else part.dtype
            return self.layout.place(part.astype(dtype))

        return super().on(nest.map_leaves(tensor, data))

    def setting(self, key: int) -> Any:
        """Dropout draws alike for all the optimizers."""
        return torch_seeded(key)

    def draws(self, x: Array, rows: Array | None) -> bool:
        torch = sys.modules["torch"]
        with self.setting(0):
            before = torch.get_rng_state()
            self.call(self.function, self.params(x), rows)
            return not torch.equal(before, torch.get_rng_state())

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        with self.setting(key):
            return super().value(x, rows)

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        torch, params = sys.modules["torch"], self.params(x)
        leaves = [leaf.requires_grad_() for leaf in self.layout.leaves(params)]
        with self.setting(key), torch.enable_grad():
            loss = self.call(self.function, params, rows)
            if not getattr(loss, "requires_grad", False):  # a branch that is level
                return one_number(loss), np.zeros_like(x)
            value = one_number(loss)
            slopes = torch.autograd.grad(loss.sum(), leaves, materialize_grads=True)
        return value, self.layout.pack([slope.to_dense() for slope in slopes], x.dtype)

    def hessian_at(self, layout: Layout, x: Array, rows: Array | None) -> Product:
        def loss(flat: Any) -> Any:
            with self.setting(0):
                return self.call(self.function, layout.tree(flat), rows)

        return by_autograd(loss, layout, x)


@contextlib.contextmanager
def jax_precision(dtype: Any) -> Iterator[None]:
    """float64 where it is asked for, whatever the user's own switch says."""
    jax = sys.modules["jax"]
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(dtype == np.float64):
        yield


class Jax(Called):
    """By JAX, compiled if the function allows it."""

    how = "its gradient comes from JAX"
    hessian_share = 2.0**-7
    compiles = False
    _both: Any = None
    _product: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_both": None, "_product": None}

    def afresh(self) -> Self:
        return copy.copy(self)

    def setting(self, key: int) -> Any:
        return jax_precision(self.layout.dtype)

    def params(self, x: Array) -> Any:
        return nest.map_leaves(sys.modules["jax"].numpy.asarray, super().params(x))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        if self.compiles:
            return float(self.gradient(x, rows)[0])
        with self.setting(key):
            return super().value(x, rows)

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        jax, layout, function = sys.modules["jax"], self.layout, self.function
        if self._both is None:
            both = jax.value_and_grad(lambda *args: function(*args).sum())
            self._both = jax.jit(both) if self.compiles else both
        with self.setting(key):
            params = layout.given(x.copy()) if self.compiles else self.params(x)
            found = self.call(self._both, params, rows)
        if found is math.nan:
            return math.nan, np.full_like(x, math.nan)
        return float(found[0]), layout.flat(found[1], "The gradient", x.dtype)

    def hessian_at(self, layout: Layout, x: Array, rows: Array | None) -> Product:
        jax, function = sys.modules["jax"], self.function
        if self._product is None:

            def product(params: Any, along: Any, *batch: Any) -> Any:
                slope = jax.grad(lambda p: function(p, *batch).sum())
                return jax.grad(lambda p: _tree_dot(slope(p), along))(params)

            self._product = jax.jit(product) if self.compiles else product

        def times(v: Array) -> Array:
            with self.setting(0):
                along = self.params(v.astype(x.dtype))
                found = self.call(lambda p, *b: self._product(p, along, *b), self.params(x), rows)
            return x * math.nan if found is math.nan else layout.flat(found, "The Hessian", x.dtype)

        return times


def _tree_dot(a: Any, b: Any) -> Any:
    leaves = sys.modules["jax"].tree.leaves
    return sum((u * v).sum() for u, v in zip(leaves(a), leaves(b), strict=True))


def is_jax(value: Any) -> bool:
    """Whether it is a JAX array."""
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))
