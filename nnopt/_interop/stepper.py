"""What taking a step has in common, whichever library does it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._devices.on_numpy import ON_NUMPY
from nnopt._engine import norms
from nnopt._engine.tracing import stand_in
from nnopt._engine.whole_step import clip_factor, prepared
from nnopt._experiments.steppers import Step, Stepper, flat_slots
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.layout import Layout

_COUNTERS = ("step", "count")  # they only repeat the step number
Measure = Callable[[Array], tuple[Any, Array]]


class LibraryStepper(Stepper):
    """Steps with the library's optimizer, and shows what of its state can be drawn."""

    def __init__(self, optimizer: Any, layout: Layout, since: Checkpoint, seed: int) -> None:
        self.optimizer, self.layout, self.dtype = optimizer, layout, since.x.dtype
        self.seed, self.taken = seed, since.step
        self._hidden = set(_COUNTERS)
        self._seen: set[str] = set()
        try:
            self.begin(since.x, since.stepper)
        except (ArithmeticError, AssertionError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self.optimizer!r} can't be made: {error}") from error

    def begin(self, x: Array, earlier: Any) -> None:
        """Make the library's optimizer, or take over that of an earlier stepper."""
        raise NotImplementedError

    def state(self) -> Mapping[str, Sequence[Any]]:
        """What the library keeps, by name: a number, an array or None for each leaf."""
        raise NotImplementedError

    def moved(self, x: Array, g: Array, rate: float, measure: Measure) -> Array:
        """The next point."""
        raise NotImplementedError

    def slots(self) -> dict[str, Any]:
        """Numbers, and arrays like the leaves. Those that use infinity for "none yet" go."""

        def fitted(value: Any, shape: tuple[int, ...]) -> Any:
            array = np.array(np.nan if value is None else value, self.dtype)
            if value is None or array.size not in (1, np.prod(shape)):
                return None
            return array.reshape(shape if array.size == np.prod(shape) else ())[()]

        state = {
            n: list(map(fitted, values, self.layout.shapes)) for n, values in self.state().items()
        }
        kept = {
            n: values
            for n, values in state.items()
            if n not in _COUNTERS and any(v is not None for v in values)
        }
        found = flat_slots(self.layout, kept)
        for name, array in found.items():
            if not np.isfinite(array).all() and (array.size == 1 or name not in self._seen):
                self._hidden.add(name)
        self._seen.update(found)
        return {name: array for name, array in found.items() if name not in self._hidden}

    def step(self, x: Array, g: Array, step: Step) -> None:
        """Move x in place, after the engine's own rescaling, clipping and weight decay."""
        opt = stand_in(self.optimizer, {"lr": step.rate})
        known = [(step.loss, g)]  # most ask for the loss just once, where it has been measured

        def ready(point: Array, slope: Array) -> tuple[Array, Array]:
            norm = opt.clip_norm and opt.rescale_grad * norms.norm({ON_NUMPY: [slope]})
            clip = float(clip_factor(opt.clip_norm, 1, norm)) if norm else 1.0
            return prepared(opt, point, slope, clip)

        def measured(point: Array) -> tuple[float, Array]:
            loss, slope = known.pop() if known and np.array_equal(point, x) else step.measure(point)
            loss = opt.rescale_grad * float(loss)  # a line search needs it to match the slope
            if opt.weight_decay and opt.decay == "coupled":
                loss += opt.weight_decay * float(point @ point) / 2
            return loss, ready(point, slope)[1]

        here, slope = ready(x, g)
        new = self.moved(here, slope, step.rate, measured)
        x[:] = (
            new if self.optimizer._takes_rate or step.rate == 1 else here + step.rate * (new - here)
        )
        self.taken += 1
