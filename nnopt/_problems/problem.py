"""Any loss, with its start and its data: what every verb runs optimizers on."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nnopt._base import checks, nest
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import Device
from nnopt._engine.program import Execution
from nnopt._expression.parser import parse
from nnopt._expression.variables import pretty
from nnopt._problems.batches import Batches, checked_data, taken
from nnopt._problems.forms import Form, Traced
from nnopt._problems.gradients import at_the_start, differentiated, warn_of_mismatch
from nnopt._problems.layout import Layout, as_arrays, tree_of
from nnopt._problems.losses import Called, Loss, is_jax
from nnopt._problems.small import form_of
from nnopt._problems.written import OfFormula, Spread, arguments_of, name_for, without_sympy

Measure = Callable[[Any, Any, str], tuple[Any, Any]]
"""From a row of parameters for each run, and a batch of tables, which may also have an axis for the
runs: each run's loss, and its "gradient" or its "accuracy" if the last argument names one."""


class Source:
    """The loss of a ready-made problem, which needs no user's code."""

    has_metrics = False  # whether its scores hold more than the loss

    def loss(self, layout: Layout, data: Any) -> Loss:
        """With its gradient."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many values a run holds for each sample, if its runs can be `stacked`."""
        return 0

    def stacked(self, device: Device, layout: Layout, compiled: bool) -> Measure:
        """The loss of many runs at once. If `compiled`, there is work enough to wait for Numba."""
        raise NotImplementedError

    def lowest(self, data: Any) -> float | None:
        """The least loss that there is, if that is known."""
        return None


class Problem:
    """A loss of any number of variables, and where to start on it.

    >>> bowl = Problem(lambda x: np.sum(x**2) / 2, start=[1, 2, 2])
    >>> bowl(bowl.start), bowl.grad(bowl.start)
    (4.5, array([1., 2., 2.]))

    `loss(x)` takes a number, an array, or nested dicts, lists and tuples of them, laid out like
    `start`, and is written in NumPy, PyTorch or JAX. It may also be a formula. `start` may be a
    function of the seed. `grad(x)` is the gradient, which is otherwise found as `execution` says.

    With `data`, an array or a tuple or dict of arrays, both functions take `(x, batch)`. A batch
    has the form of `data`, with `batch_size` rows, or all. `validation` is more data to score on.
    """

    def __init__(
        self,
        loss: Any,
        start: Any,
        grad: Callable[..., Any] | None = None,
        *,
        data: Any = None,
        batch_size: int | None = None,
        validation: Any = None,
        name: str | None = None,
    ) -> None:
        loss = without_sympy(loss)
        if not (isinstance(loss, str | Source) or callable(loss)) or isinstance(loss, Problem):
            raise InputTypeError(f"loss must be a function or a formula, not {loss!r:.60}.")
        if not (grad is None or callable(grad)):
            raise InputTypeError(f"grad must be a function, not {grad!r:.60}.")
        if data is None and (batch_size is not None or validation is not None):
            raise InputTypeError("batch_size and validation go with data=.")
        if isinstance(loss, str) and not (data is None and grad is None):
            raise InputTypeError("A formula takes no data and no grad. Write it as a function.")
        is_drawn = callable(start) and not hasattr(start, "named_parameters")
        with at_the_start("start, as a function of the seed,"):
            first = tree_of(start(0) if is_drawn else start)
        on_jax = any(is_jax(leaf) for _, leaf in nest.flatten(first))
        layout = Layout.of(first := as_arrays(first, "start"))
        if not np.isfinite(layout.vector(first)).all():
            raise InputError("start holds NaN or infinity.")
        self._set(loss, grad, layout, layout.vector(first), start if is_drawn else None, on_jax)
        self._set_data(data, batch_size, validation)
        self._name = name_for(loss, self._heads) if name is None else str(name)
        if name is None and layout.size > 2 and not isinstance(loss, str):
            self._name = name_for(loss, arguments_of(loss)[0][:1])
        self._check()
        if grad:
            warn_of_mismatch(self._loss(), self._first, self._batches.rows(0, 0))

    def _set(
        self, source: Any, grad: Any, layout: Layout, first: Array, draw: Any, on_jax: bool
    ) -> None:
        self._source, self._grad, self._layout, self._first = source, grad, layout, first
        self._draw, self._on_jax = draw, on_jax
        self._made: Loss | None = None
        self._pinned: Any = None  # the form as it was when a run began
        self._found: dict[Any, Any] = {}  # minima, rates and checks, once worked out
        self._heads: tuple[str, ...] = ("x",)  # the names that the user gave the variables
        if isinstance(source, str):
            self._heads = parse(source).variables
        elif not isinstance(source, Source):
            self._heads = tuple(arguments_of(source)[0][:1])

    def _set_data(self, data: Any, batch_size: Any, validation: Any) -> None:
        self._data: Any = None
        self._validation: Any = None
        self._batches = Batches()
        if data is not None:
            self._data, count = checked_data("data", data)
            self._batches = Batches.of(count, batch_size)
        if validation is not None:
            self._validation = checked_data("validation", validation)[0]
            nest.check_same_keys(self._data, self._validation, (), ("data", "validation"))
        if self._is_spread:
            self._heads = tuple(arguments_of(self._source)[0][: self.size])

    @property
    def _is_spread(self) -> bool:
        """Whether the loss takes each number as an argument of its own."""
        if isinstance(self._source, str | Source) or self._layout.shape != (self.size,):
            return False
        return arguments_of(self._source)[1] - (self._data is not None) == self.size > 1

    def _check(self) -> None:
        """Call the user's code now, so that its faults show before any work is done."""
        x, rows = self._start_for(0), self._batches.rows(0, 0)
        with np.errstate(all="ignore"):
            with at_the_start("grad" if self._grad else "The loss"):
                loss, g = self._loss().gradient(x, rows)
            with at_the_start("The loss, on all the data or the validation data,"):
                self._scores(x)
        if not (math.isfinite(loss) and np.isfinite(g).all()):
            what = "The gradient is not finite" if math.isfinite(loss) else f"The loss is {loss}"
            finite = all(
                np.isfinite(np.asarray(part, float)).all() for part in self._numeric_data()
            )
            hint = "Start elsewhere." if finite else "The data holds NaN or infinity."
            raise InputError(f"{what} at the start. {hint}")

    def _numeric_data(self) -> list[Any]:
        return [
            part
            for _, part in nest.flatten(self._data)
            if "float" in str(getattr(part, "dtype", ""))
        ]

    def _loss(self) -> Loss:
        """The loss of a flat vector."""
        if self._made is None:
            self._made = self._make_loss()
        return self._made

    def _make_loss(self) -> Loss:
        source, grad = self._source, self._grad
        if isinstance(source, Source):
            return source.loss(self._layout, self._data)
        if isinstance(source, str):
            formula = parse(source)
            if (
                self.size == 1
                and formula.variables == ("x", "y")
                and "x1" not in formula.graph.inputs
            ):
                formula = formula._replace(variables=("x",))
            if len(formula.variables) != self.size or not isinstance(self._layout.skeleton, str):
                listed = ", ".join(map(pretty, formula.variables))
                raise InputError(f"start must be one number for each of the variables: {listed}.")
            return OfFormula(formula)
        if self._is_spread:
            source, grad = Spread(source), grad and Spread(grad)
        plain, rows = Called(source, self._layout, self._data), self._batches.rows(0, 0)
        return differentiated(plain, grad, self._first, rows, on_jax=self._on_jax)

    def _scores(self, x: Array) -> dict[str, float]:
        """The loss on all the data, and the problem's other measures."""
        found = self._loss().scores(x)
        if self._validation is not None:
            if "validation" not in self._found or self._found["validation"][0] is not self._made:
                self._found["validation"] = self._made, self._loss().on(self._validation)
            held = self._found["validation"][1].scores(x)
            found |= {f"validation_{name}": value for name, value in held.items()}
        return found

    def _vector(self, tree: Any, what: str = "start") -> Array:
        """A user's point, flat and finite."""
        x = self._layout.flat(tree_of(tree), what)
        if not np.isfinite(x).all():
            raise InputError(f"{what} holds NaN or infinity.")
        return x

    def _tree(self, x: Array) -> Any:
        """A flat vector, laid out like the start."""
        return self._layout.given(x.copy())

    @property
    def _is_seeded(self) -> bool:
        """Whether the seed matters, even with no noise."""
        return self._draw is not None or self._batches.per_epoch > 1

    def _start_for(self, seed: int = 0) -> Array:
        return self._vector(self._draw(seed)) if self._draw and seed else self._first

    def _form(self) -> Form:
        """The loss on all the data, of at most two variables. For one, y² is added to it."""
        if self._pinned:
            return self._pinned  # type: ignore[no-any-return]
        passed = self._found.setdefault("trials", set())
        return form_of(self._loss(), self._first, (self._source, self._grad), passed)

    def _may_fuse(self) -> bool:
        """One or two variables, with no batches to draw and nothing else to score."""
        is_plain = self.size <= 2 and self._batches.per_epoch == 1 and self._validation is None
        return is_plain and not (isinstance(self._source, Source) and self._source.has_metrics)

    def _fused_form(self) -> Form | None:
        """What a generated loop can step on."""
        form = self._form() if self._may_fuse() else None
        return form if isinstance(form, Traced) else None

    def _frozen(self) -> Self:
        """A copy that is traced and compiled for the function's globals as they are now."""
        if self._pinned is not None:
            return self
        twin = copy.copy(self)
        twin._made = self._loss().afresh()
        twin._pinned = self._may_fuse() and twin._form()
        return twin

    def _remembered(self, what: Any, work: Any) -> Any:
        """`work()`, done again only if the function has come to give other values."""
        key = what, self._fingerprint()
        if key not in self._found:
            self._found[key] = work()
        return self._found[key]

    def _fingerprint(self) -> Any:
        if isinstance(self._source, str | Source):
            return None
        with np.errstate(all="ignore"):
            return repr(
                [self._loss().value(self._first + u, self._batches.rows(0, 0)) for u in (0, 0.37)]
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": {}}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __call__(self, x: Any) -> float:
        """The loss at `x`, on all the data."""
        with np.errstate(all="ignore"):
            return self._loss().value(self._layout.flat(tree_of(x), "x"))

    def grad(self, x: Any) -> Any:
        """The gradient at `x`, on all the data, laid out like the start."""
        with np.errstate(all="ignore"):
            return self._tree(self._loss().gradient(self._layout.flat(tree_of(x), "x"))[1])

    def batch(self, step: int, seed: int = 0) -> Any:
        """The data that every entrant gets at that step, counted from 0."""
        rows = self._batches.rows(checks.whole("seed", seed), checks.whole("step", step))
        return taken(self._data, rows)

    @property
    def name(self) -> str:
        """What titles call it."""
        return self._name

    @property
    def size(self) -> int:
        """The number of variables."""
        return self._layout.size

    @property
    def start(self) -> Any:
        """Where runs begin unless told otherwise. If it depends on the seed, for seed 0."""
        return self._tree(self._first)

    @property
    def _variables(self) -> tuple[str, ...]:
        """What axes and tables call each variable."""
        layout, heads = self._layout, self._heads[: self.size]
        if len(heads) == self.size and (isinstance(layout.skeleton, str) or self._is_spread):
            return tuple(map(pretty, heads))
        stems = heads if isinstance(layout.skeleton, str) else layout.names
        return tuple(
            pretty(f"{heads[0] * stem.isdigit()}{stem}{i if math.prod(shape) > 1 else ''}")
            for stem, shape in zip(stems, layout.shapes, strict=True)
            for i in range(math.prod(shape))
        )

    @property
    def execution(self) -> Execution:
        """Whether it is "fused" into kernels or called on an "array", and why."""
        if self._fused_form():
            return Execution("fused", "it is elementwise arithmetic")
        return Execution("array", self._loss().how)

    def rate_for(self, optimizer: Any) -> float:
        """A learning rate that makes a good first picture of an optimizer, class or name."""
        from nnopt._experiments.runs.rate_search import first_rate

        return first_rate(self, optimizer)

    def target_for(self, steps: int = 500) -> float:
        """A loss that tuned Momentum and Adam both reach within three quarters of `steps`."""
        from nnopt._experiments.tuning.targets import own_target

        return own_target(self, steps)

    def __repr__(self) -> str:
        return f"<Problem {self._name!r} of {self.size:,} variable{'s' * (self.size > 1)}>"
