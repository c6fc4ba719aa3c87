"""What stepping a point has in common, whichever library does it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.tracing import stand_in
from nnopt._engine.whole_step import prepared
from nnopt._experiments.runs.leg import Leg

_COUNTERS = ("step", "count")  # they only repeat the step number


class LibraryWalker:
    """Steps one point with the library's optimizer, and shows what of its state can be drawn."""

    def __init__(self, leg: Leg) -> None:
        self.optimizer: Any = leg.optimizer
        self.rates, self.taken, self.dtype = leg.rates, 0, leg.x.dtype
        self._hidden = set(_COUNTERS)
        self._seen: set[str] = set()
        try:
            self.begin(leg.x, leg.slots.get("walker"))
        except (ArithmeticError, AssertionError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self.optimizer!r} can't be made: {error}") from error

    def begin(self, x: Array, earlier: Any) -> None:
        """Make the library's optimizer, or take over that of an earlier walker."""
        raise NotImplementedError

    def state(self) -> Mapping[str, Any]:
        """The numbers and arrays that the library keeps, by name."""
        raise NotImplementedError

    def moved(self, x: Array, g: Array, rate: float, measure: Callable[[Array], Any]) -> Array:
        """The next point."""
        raise NotImplementedError

    def slots(self) -> dict[str, Any]:
        """The scalars and vectors. A library may use infinity to mean "none yet": those go."""
        shown = {}
        for name, value in self.state().items():
            array = np.array(value, self.dtype).ravel()
            if not np.isfinite(array).all() and (array.size == 1 or name not in self._seen):
                self._hidden.add(name)
            if array.size in (1, 2) and name not in self._hidden:
                shown[name] = array if array.size == 2 else array[0]
        self._seen.update(shown)
        return shown

    def step(self, x: Array, g: Array, measure: Callable[[Array], Any]) -> None:
        """Move x in place, after the engine's own rescaling, clipping and weight decay."""
        rate = float(self.rates[self.taken])
        opt = stand_in(self.optimizer, {"lr": rate})

        def ready(point: Array, slope: Array) -> tuple[Array, Array]:
            size = opt.clip_norm and math.hypot(*slope) * abs(opt.rescale_grad)
            return prepared(
                opt, point, slope, opt.clip_norm / size if size > opt.clip_norm else 1.0
            )

        def measured(point: Array) -> tuple[float, Array]:
            loss, slope = measure(point)
            loss = opt.rescale_grad * float(loss)  # a line search needs it to match the slope
            if opt.weight_decay and opt.decay == "coupled":
                loss += opt.weight_decay * float(point @ point) / 2
            return loss, ready(point, slope)[1]

        here, g = ready(x, g)
        new = self.moved(here, g, rate, measured)
        x[:] = new if self.optimizer._takes_rate or rate == 1 else here + rate * (new - here)
        self.taken += 1
