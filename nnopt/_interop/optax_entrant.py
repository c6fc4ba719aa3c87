"""An Optax optimizer as an entrant."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._engine import schedules
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.leg import Leg
from nnopt._interop.entrant import Wrapped
from nnopt._interop.walker import LibraryWalker

# A compiled step outlives its run, so it finds the surface of the moment here, by a number.
_measures: dict[int, Callable[[Array], Any]] = {}
_handles = itertools.count()


def _libraries() -> tuple[Any, Any]:
    try:
        import jax
        import optax
    except ImportError as error:
        raise MissingPackageError("from_optax needs Optax. Run pip install optax.") from error
    return jax, optax


def _loss_function(handle: Any, dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """The surface as a function that JAX can differentiate, for line searches."""
    jax, _ = _libraries()
    cast = jax.lax.bitcast_convert_type

    # The numbers travel as bytes, since JAX may call back on a thread where float64 is off.
    def on_host(handle: Any, point: Any) -> Array:
        loss, slope = _measures[int(handle)](np.array(point).ravel().view(dtype))
        return np.array([loss, *slope], dtype).view(np.uint8).reshape(3, -1)

    def both(point: Any) -> Any:
        shape = jax.ShapeDtypeStruct((3, dtype.itemsize), np.uint8)
        return cast(jax.pure_callback(on_host, shape, handle, cast(point, np.uint8)), dtype)

    def with_slope(points: Any, tangents: Any) -> tuple[Any, Any]:
        found = both(points[0])
        return found[0], found[1:] @ tangents[0]

    loss = jax.custom_jvp(lambda point: both(point)[0])
    loss.defjvp(with_slope)
    function: Callable[[Any], Any] = loss
    return function


def _stepper(factory: Any, fixed: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    jax, optax = _libraries()

    def step(x: Any, g: Any, state: Any, changing: dict[str, float], handle: Any) -> Any:
        theirs = optax.with_extra_args_support(factory(**dict(fixed), **changing))
        loss = _loss_function(handle, np.dtype(x.dtype))
        move, state = theirs.update(g, state, x, value=loss(x), grad=g, value_fn=loss)
        return optax.apply_updates(x, move), state

    return jax.jit(step)  # type: ignore[no-any-return]


_kept_stepper = functools.lru_cache(maxsize=64)(_stepper)


class _OptaxWalker(LibraryWalker):
    @contextlib.contextmanager
    def _precision(self) -> Iterator[None]:
        jax = self.jax
        enable = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
        with enable(bool(self.dtype == np.float64)), jax.default_device(jax.devices("cpu")[0]):
            yield

    def begin(self, x: Array, earlier: Any) -> None:
        self.jax, entrant = _libraries()[0], self.optimizer
        self.keywords = entrant._keywords()
        with self._precision():
            made = entrant._factory(**self.keywords)
            if not (hasattr(made, "init") and hasattr(made, "update")):
                raise TypeError(f"it gives {type(made).__name__}, not an Optax transformation")
            self.theirs = made.init(self.jax.numpy.asarray(x))
        paths, layout = self.jax.tree_util.tree_flatten_with_path(self.theirs)
        if earlier and self.jax.tree.structure(earlier.theirs) != layout:
            raise InputError("With those settings the state is laid out otherwise: reset=True.")
        self.theirs = earlier.theirs if earlier else self.theirs
        self.names, seen = [], Counter[str]()
        for path, _ in paths:
            words = [getattr(key, "name", None) or getattr(key, "key", None) for key in path]
            name = next((word for word in reversed(words) if isinstance(word, str)), "state")
            seen[name] += name != "count"
            self.names.append(f"{name}_{seen[name]}" if seen[name] > 1 else name)
        # With the floats as arguments, one compiled step serves every trial of a tuning.
        self._compile({key for key, value in self.keywords.items() if type(value) is float})

    def _compile(self, changing: set[str]) -> None:
        self.changing, factory = changing, self.optimizer._factory
        fixed = tuple(item for item in self.keywords.items() if item[0] not in changing)
        # The user's own code is traced anew for each run, since a global may have changed.
        plain = all(isinstance(value, int | float | str | None) for _, value in fixed)
        kept = plain and getattr(factory, "__module__", "").startswith("optax.")
        self.stepper = (_kept_stepper if kept else _stepper)(factory, fixed)

    def state(self) -> dict[str, Any]:
        leaves = zip(self.names, self.jax.tree.leaves(self.theirs), strict=False)
        return {name: leaf for name, leaf in leaves if "float" in str(getattr(leaf, "dtype", ""))}

    def moved(self, x: Array, g: Array, rate: float, measure: Callable[[Array], Any]) -> Array:
        rate_name = self.optimizer._theirs.get("lr")
        values = self.keywords | {rate_name: rate}
        handle = next(_handles) % 2**31
        _measures[handle] = measure
        try:
            with self._precision():
                while True:
                    try:
                        changing = {name: values[name] for name in self.changing}
                        new, self.theirs = self.stepper(
                            x, g, self.theirs, changing, np.int32(handle)
                        )
                        self.jax.block_until_ready(self.theirs)
                        return np.array(new)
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
    _library = "optax"

    def _walker(self, leg: Leg) -> LibraryWalker:
        return _OptaxWalker(leg)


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
