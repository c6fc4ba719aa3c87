"""An Optax optimizer as an entrant."""

import contextlib
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._engine import schedules
from nnopt._engine.optimizer import Optimizer
from nnopt._interop.entrant import Wrapped
from nnopt._interop.stepper import LibraryStepper, Measure
from nnopt._problems.losses import jax_precision

# A compiled step outlives its run, so it finds the loss of the moment here, by a number.
_measures: dict[int, Measure] = {}
_handles = itertools.count()


def _libraries() -> tuple[Any, Any]:
    try:
        import jax
        import optax
    except ImportError as error:
        raise MissingPackageError("from_optax needs Optax. Run pip install optax.") from error
    return jax, optax


def _loss_function(handle: Any, dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """The loss of a flat vector as a function that JAX can differentiate, for line searches."""
    jax, _ = _libraries()
    cast = jax.lax.bitcast_convert_type

    # The numbers travel as bytes, since JAX may call back on a thread where float64 is off.
    def on_host(handle: Any, point: Any) -> Array:
        loss, slope = _measures[int(handle)](np.array(point).ravel().view(dtype))
        return np.append(loss, slope).astype(dtype).view(np.uint8).reshape(-1, dtype.itemsize)

    def both(point: Any) -> Any:
        shape = jax.ShapeDtypeStruct((1 + len(point), dtype.itemsize), np.uint8)
        return cast(jax.pure_callback(on_host, shape, handle, cast(point, np.uint8)), dtype)

    def with_slope(points: Any, tangents: Any) -> tuple[Any, Any]:
        found = both(points[0])
        return found[0], found[1:] @ tangents[0]

    loss = jax.custom_jvp(lambda point: both(point)[0])
    loss.defjvp(with_slope)
    function: Callable[[Any], Any] = loss
    return function


def _compiled(
    factory: Any, fixed: tuple[tuple[str, Any], ...], order: tuple[int, ...]
) -> Callable[..., Any]:
    jax, optax = _libraries()

    def step(params: Any, g: Any, state: Any, changing: dict[str, float], handle: Any) -> Any:
        theirs = factory(**dict(fixed), **changing)
        flat = _loss_function(handle, np.dtype(jax.tree.leaves(g)[0].dtype))

        def loss(
            tree: Any,
        ) -> Any:  # in the order of our layout, where JAX would sort a dict's keys
            leaves = jax.tree.leaves(tree)
            return flat(jax.numpy.concatenate([leaves[i].ravel() for i in order]))

        extra = {"value": loss(getattr(params, "fast", params)), "grad": g, "value_fn": loss}
        taken = inspect.signature(theirs.update).parameters
        if "grad_fn" in taken:
            extra["grad_fn"] = lambda tree, _: jax.grad(loss)(tree)
        if not any(p.kind is p.VAR_KEYWORD for p in taken.values()):
            extra = {name: value for name, value in extra.items() if name in taken}
        move, state = theirs.update(g, state, params, **extra)
        return optax.apply_updates(params, move), state

    return jax.jit(step)  # type: ignore[no-any-return]


_kept_compiled = functools.lru_cache(maxsize=64)(_compiled)


class _OptaxStepper(LibraryStepper):
    @contextlib.contextmanager
    def _precision(self) -> Iterator[None]:
        with jax_precision(self.dtype), self.jax.default_device(self.jax.devices("cpu")[0]):
            yield

    def _tree(self, x: Array) -> Any:
        return self.layout.holding(self.layout.parts(x))

    def _vector(self, tree: Any) -> Array:
        leaves = self.jax.tree.leaves(tree)
        return np.concatenate([leaves[i] for i in self.order], None)

    def _part(self, kind: str) -> Any:
        """The state of that class, wherever it lies in a chain."""
        parts = self.jax.tree.leaves(self.theirs, is_leaf=lambda part: type(part).__name__ == kind)
        return next((part for part in parts if type(part).__name__ == kind), None)

    def begin(self, x: Array, earlier: Any) -> None:
        (self.jax, self.optax), entrant = _libraries(), self.optimizer
        self.keywords = entrant._keywords()
        named, _ = self.jax.tree_util.tree_flatten_with_path(self.layout.skeleton)
        self.order = tuple(map([name for _, name in named].index, self.layout.names))
        with self._precision():
            made = entrant._factory(**self.keywords)
            if not (hasattr(made, "init") and hasattr(made, "update")):
                raise TypeError(f"it gives {type(made).__name__}, not an Optax transformation")
            params = self.jax.tree.map(self.jax.numpy.asarray, self._tree(x.copy()))
            # Lookahead alone takes two copies of the parameters.
            self.slow = params if made.init.__module__.endswith(".lookahead") else None
            self.theirs = made.init(self._given(params))
        paths, structure = self.jax.tree_util.tree_flatten_with_path(self.theirs)
        if earlier and self.jax.tree.structure(earlier.theirs) != structure:
            raise InputError("With those settings the state is laid out otherwise: reset=True.")
        if earlier:
            self.theirs, self.slow = earlier.theirs, earlier.slow
        self.averages = self._part("ScheduleFreeState") is not None
        self._name_state([path for path, _ in paths], [named[i][0] for i in self.order])
        # With the floats as arguments, one compiled step serves every trial of a tuning.
        self._compile({key for key, value in self.keywords.items() if type(value) is float})

    def size(self) -> int:
        return sum(map(np.size, self.jax.tree.leaves((self.theirs, self.slow))))

    def reload(self) -> None:
        self.theirs = self.jax.tree.map(np.array, self.theirs)

    def _given(self, params: Any) -> Any:
        return params if self.slow is None else self.optax.LookaheadParams(params, self.slow)

    def _name_state(self, paths: list[Any], leaves: list[Any]) -> None:
        """For each array of the state: the slot's name, and its leaf's number if it has one."""
        self.places, names, seen = [], {}, Counter[str]()
        for path in paths:
            owners = (i for i, own in enumerate(leaves) if path[len(path) - len(own) :] == own)
            leaf = max(owners, key=lambda i: len(leaves[i]), default=None)
            slot = path if leaf is None else path[: len(path) - len(leaves[leaf])]
            if slot not in names:
                words = [getattr(key, "name", None) or getattr(key, "key", None) for key in slot]
                name = next((word for word in reversed(words) if isinstance(word, str)), "state")
                seen[name] += name != "count"
                names[slot] = f"{name}_{seen[name]}" if seen[name] > 1 else name
            self.places.append((names[slot], leaf))

    def _compile(self, changing: set[str]) -> None:
        self.changing, factory = changing, self.optimizer._factory
        fixed = tuple(item for item in self.keywords.items() if item[0] not in changing)
        # The user's own code is traced anew for each run, since a global may have changed.
        plain = all(isinstance(value, int | float | str | None) for _, value in fixed)
        kept = plain and getattr(getattr(factory, "func", factory), "__module__", "").startswith(
            "optax."
        )
        self.compiled = (_kept_compiled if kept else _compiled)(factory, fixed, self.order)

    def state(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for (name, leaf), array in zip(
            self.places, self.jax.tree.leaves(self.theirs), strict=False
        ):
            if "float" in str(getattr(array, "dtype", "")):
                values = found.setdefault(name, [array if leaf is None else None] * len(self.order))
                values[leaf or 0] = array
        return found

    def solution(self, x: Array) -> Array:
        if not self.averages:
            return x if self.slow is None else self._vector(self.slow)
        with self._precision():
            state = self._part("ScheduleFreeState")
            return self._vector(
                self.optax.contrib.schedule_free_eval_params(state, self._tree(x))
            ).astype(x.dtype)

    def moved(self, x: Array, g: Array, rate: float, measure: Measure) -> Array:
        rate_name = self.optimizer._theirs.get("lr")
        values = self.keywords | {rate_name: rate}
        handle = next(_handles) % 2**31
        _measures[handle] = measure
        try:
            with self._precision():
                while True:
                    try:
                        changing = {name: values[name] for name in self.changing}
                        given = self._given(self._tree(x.copy())), self._tree(g), self.theirs
                        new, self.theirs = self.jax.block_until_ready(
                            self.compiled(*given, changing, np.int32(handle))
                        )
                        if self.slow is not None:
                            new, self.slow = new
                        return self._vector(new)
                    except Exception as error:
                        # The factory may branch on a float. Only a schedule's rate must vary.
                        needed = self.changing & ({rate_name} if self.optimizer.schedule else set())
                        if self.changing == needed:
                            problem = str(error).partition("\n")[0]
                            raise InputError(
                                f"{self.optimizer!r} fails in its step: {problem}"
                            ) from error
                        self._compile(needed)
        finally:
            del _measures[handle]


class _OptaxEntrant(Wrapped):
    _library, _stepper_class = "optax", _OptaxStepper


def from_optax(optimizer: Any, /, **settings: Any) -> Optimizer:
    """An Optax optimizer as an entrant for `run`, `compare`, `sweep`, `tune` and `explore`.

    Give a function such as `optax.adam`, or one of your own that returns a transformation. Its
    keywords become settings, with `learning_rate` as `lr` and `b1` as `beta1`. For a ready-made
    transformation, or with an Optax schedule as the rate, `lr` is a factor that starts at 1.
    """
    _libraries()
    if hasattr(optimizer, "init") and hasattr(optimizer, "update"):
        ready = optimizer

        def transformation() -> Any:
            return ready

        optimizer = transformation
    if not callable(optimizer):
        raise InputTypeError(f"from_optax takes a function such as optax.adam, not {optimizer!r}.")
    if callable(rates := settings.get("learning_rate")):
        if "schedule" in settings:
            raise InputTypeError("Give one schedule: as learning_rate, or as schedule.")

        def optax_schedule(step: int) -> float:
            return float(rates(step))

        settings |= {"learning_rate": 1.0, "schedule": schedules.Function(optax_schedule)}
    return _OptaxEntrant._wrap(optimizer, settings, skip=0)
