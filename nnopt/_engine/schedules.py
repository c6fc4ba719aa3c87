"""Schedules: a factor on the learning rate, as a function of the steps or epochs gone by.

A schedule holds no state. The optimizer owns both clocks, so saving it saves the position.
Like a rule, it can be called on a symbol, which is how a view's page comes to compute it.
"""

import bisect
import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError, suggestion
from nnopt._expression.expr import Expr
from nnopt._expression.floats import NAMESPACE
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.outside import Outside
from nnopt._expression.printers import evaluator
from nnopt._expression.symbols import Symbol, expr_of
from nnopt._expression.tracer import Tracer, check_agreement

# PyTorch's keywords, and ours.
_SPELLINGS = {"T_max": "length", "total_iters": "length", "step_size": "every", "eta_min": "end"}
_SPELLINGS |= {"start_factor": "start", "lr_lambda": "function", "pct_start": "rise"}
_SPELLINGS |= {"total_steps": "length", "T_0": "length", "T_mult": "growth", "end_factor": "end"}


def _either(plain: Callable[..., float], traced: Callable[..., Any]) -> Callable[..., float]:
    """`plain` for numbers, and `traced` where an argument is a symbol."""
    return lambda *args: (traced if Expr in map(type, args) else plain)(*args)


_power = _either(NAMESPACE["power"], operator.pow)  # overflows to inf
_quotient = _either(operator.floordiv, lambda a, b: np.floor(a / b))
_min, _max = _either(min, np.minimum), _either(max, np.maximum)
_cos = _either(math.cos, np.cos)


def _traced(function: Callable[[Any], Any], n: Expr) -> Expr:
    """A user's schedule as an expression of n. It may raise Untraceable."""
    tracer = Tracer()
    with tracer.running():
        copy = Outside(with_data=True).safe_callable("the schedule", function)
        return expr_of(copy(Symbol(tracer, n, 1)))


def graph_of(schedule: "Schedule", steps: Iterable[int]) -> Graph:
    """The factor from the input n, checked at those steps. It may raise Untraceable."""
    n: Any = symbol("n")
    with Tracer().running():
        graph = Graph.of([schedule._factor(n, n)])
    ticks = list(steps)
    with np.errstate(all="ignore"):
        traced = evaluator(graph, np.float64)({"n": np.array(ticks, float)})
    check_agreement(traced, lambda: [np.array([schedule._factor(k, k) for k in ticks])], False)
    return graph


@dataclass(frozen=True, repr=False)
class Schedule:
    """The base of all schedules. `schedule(n)` is the factor after n steps, or n epochs.

    With `per="run"` its lengths are fractions of the run, so that it suits any number of steps.
    """

    _: KW_ONLY
    per: str = "step"
    _lengths: ClassVar[dict[str, int]] = {}  # the fields that count ticks, with the least of each

    def __new__(cls, *_: Any, **given: Any) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - names if cls.__module__ == __name__ else ():
            hint = suggestion(_SPELLINGS.get(name, name), names)
            raise InputTypeError(f"{cls.__name__} takes no {name!r}. {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        checks.choice("clock", self.per, ("step", "epoch", "run"))
        if Expr in map(type, vars(self).values()):
            return
        lengths = {n: self._length(n, getattr(self, n), low) for n, low in self._lengths.items()}
        vars(self).update(lengths)
        vars(self).update(self._checked())

    def _length(self, name: str, value: Any, least: int) -> Any:
        if self.per != "run":
            if isinstance(value, float) and 0 < value < 1:
                raise InputError(
                    f'{name} counts {self.per}s, not {value}. For a fraction, add per="run".'
                )
            return checks.whole(name, value, least)
        share = checks.number(name, value, 0)
        if share > 1 or (least and not share):
            raise InputError(f'With per="run", {name} is a fraction of the run, not {value!r}.')
        return share

    def for_run(self, steps: int) -> "Schedule":
        """This schedule for a run of that many steps: any fractions of the run become steps."""
        if self.per != "run":
            return self
        return dataclasses.replace(self, per="step", **self._in_steps(checks.whole("steps", steps)))

    def _in_steps(self, steps: int) -> dict[str, Any]:
        return {n: max(round(getattr(self, n) * steps), low) for n, low in self._lengths.items()}

    def _checked(self) -> dict[str, Any]:
        return {}

    def __call__(self, n: int) -> float:
        raise NotImplementedError

    def _clock(self, steps: int, epochs: int) -> int:
        if self.per == "run":
            raise InputError(
                f"{self!r} is in fractions of the run, and the length of this run is not known. "
                "Give schedule.for_run(steps) in its place."
            )
        return steps if self.per == "step" else epochs

    def _factor(self, steps: int, epochs: int) -> float:
        n = self._clock(steps, epochs)
        if isinstance(n, Expr) and type(self).__module__ != __name__:
            return _traced(self, n)
        return self(n)

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in sorted(dataclasses.fields(self), key=lambda field: field.name == "per")
            if getattr(self, field.name) != ("step" if field.name == "per" else field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Constant(Schedule):
    """The same factor throughout."""

    factor: float = 1.0

    def _checked(self) -> dict[str, Any]:
        return {"factor": checks.number("factor", self.factor, 0)}

    def __call__(self, n: int) -> float:
        return self.factor


@dataclass(frozen=True, repr=False)
class StepDecay(Schedule):
    """Multiply by `gamma` after every `every` ticks."""

    every: float
    gamma: float = 0.1

    _lengths: ClassVar = {"every": 1}

    def _checked(self) -> dict[str, Any]:
        return {"gamma": checks.number("gamma", self.gamma, 0)}

    def __call__(self, n: int) -> float:
        return _power(self.gamma, _quotient(n, self.every))


@dataclass(frozen=True, repr=False)
class Exponential(Schedule):
    """Multiply by `gamma` at every tick. With `per="run"`, it falls smoothly to `gamma`."""

    gamma: float

    def _checked(self) -> dict[str, Any]:
        return {"gamma": checks.number("gamma", self.gamma, 0)}

    def _in_steps(self, steps: int) -> dict[str, Any]:
        return {"gamma": self.gamma ** (1 / max(steps, 1))}

    def __call__(self, n: int) -> float:
        return _power(self.gamma, n)


@dataclass(frozen=True, repr=False)
class Warmup(Schedule):
    """Rise in a straight line from `start` to 1 over `length` ticks, if any, then stay."""

    length: float
    start: float = 0.0

    _lengths: ClassVar = {"length": 0}

    def _checked(self) -> dict[str, Any]:
        return {"start": checks.number("start", self.start, 0)}

    def __call__(self, n: int) -> float:
        if not isinstance(self.length, Expr) and not self.length:
            return 1.0
        return self.start + (1 - self.start) * _min(n, self.length) / self.length


def _after_warmup(n: int, length: float, warmup: float) -> tuple[float, float]:
    """How many ticks of a decay have gone by, and how many it has."""
    if not warmup:
        return _min(n, length), length
    left = max(length - warmup, 1)
    return _min(_max(n - warmup, 0), left), left


def _warmed(n: int, warmup: float, factor: float) -> float:
    return factor * _min(n, warmup) / warmup if warmup else factor


@dataclass(frozen=True, repr=False)
class Cosine(Schedule):
    """Fall along half a cosine from 1 to `end` over `length` ticks, then stay.

    The first `warmup` of those ticks rise in a straight line from 0 instead.
    """

    length: float
    end: float = 0.0
    warmup: float = 0

    _lengths: ClassVar = {"length": 1, "warmup": 0}

    def _checked(self) -> dict[str, Any]:
        if self.warmup > self.length:
            raise InputError(f"warmup is {self.warmup}, but the whole length is {self.length}.")
        return {"end": checks.number("end", self.end, 0)}

    def __call__(self, n: int) -> float:
        done, length = _after_warmup(n, self.length, self.warmup)
        wave = (1 + _cos(math.pi * done / length)) / 2
        return _warmed(n, self.warmup, self.end + (1 - self.end) * wave)


@dataclass(frozen=True, repr=False)
class LinearDecay(Schedule):
    """Fall in a straight line from 1 to `end` over `length` ticks, then stay.

    The first `warmup` of those ticks rise in a straight line from 0 instead.
    """

    length: float
    end: float = 0.0
    warmup: float = 0

    _lengths: ClassVar = Cosine._lengths
    _checked = Cosine._checked

    def __call__(self, n: int) -> float:
        done, length = _after_warmup(n, self.length, self.warmup)
        return _warmed(n, self.warmup, self.end + (1 - self.end) * (1 - done / length))


@dataclass(frozen=True, repr=False)
class WarmupStableDecay(Schedule):
    """Rise from 0 over `warmup` ticks, stay at 1 for `stable`, and fall to `end` over `decay`."""

    warmup: float
    stable: float
    decay: float
    end: float = 0.0

    _lengths: ClassVar = {"warmup": 0, "stable": 0, "decay": 1}

    def _checked(self) -> dict[str, Any]:
        return {"end": checks.number("end", self.end, 0)}

    def __call__(self, n: int) -> float:
        late = _max(n - self.warmup - self.stable, 0)
        return Warmup(self.warmup)(n) * LinearDecay(self.decay, self.end)(late)  # type: ignore[arg-type]


@dataclass(frozen=True, repr=False)
class OneCycle(Schedule):
    """Rise from `start` to 1 in the first `rise` of `length` ticks, then fall to `end`.

    Both are half cosines, as in PyTorch's OneCycleLR, whose max_lr is the optimizer's `lr`.
    """

    length: float
    rise: float = 0.3
    start: float = 0.04
    end: float = 4e-6

    _lengths: ClassVar = {"length": 2}

    def _checked(self) -> dict[str, Any]:
        shares = {
            name: checks.number(name, getattr(self, name), 0) for name in ("rise", "start", "end")
        }
        if shares["rise"] >= 1:
            raise InputError(f"rise is a share of the length, so below 1, not {self.rise!r}.")
        return shares

    def __call__(self, n: int) -> float:
        peak, last = self.rise * self.length - 1, self.length - 1
        up = _cos(math.pi * _min(_max(peak - n, 0) / _max(peak, 1e-9), 1))
        down = _cos(math.pi * _min(_max(n - peak, 0) / (last - peak), 1))
        return (self.start + (1 - self.start) * (1 + up) / 2) * (
            self.end + (1 - self.end) * (1 + down) / 2
        )


@dataclass(frozen=True, repr=False)
class CosineRestarts(Schedule):
    """Fall along half a cosine from 1 to `end`, again and again. The first fall takes `length`
    ticks, and each later one `growth` times as many as the one before."""

    length: float
    growth: int = 1
    end: float = 0.0

    _lengths: ClassVar = {"length": 1}

    def _checked(self) -> dict[str, Any]:
        growth = checks.whole("growth", self.growth, 1)
        return {"growth": growth, "end": checks.number("end", self.end, 0)}

    def __call__(self, n: int) -> float:
        length, begun = self.length, n - n % self.length
        if self.growth > 1:  # the half keeps rounding away from a restart
            falls = np.floor(
                np.log(1 + (n + 0.5) * (self.growth - 1) / length) / math.log(self.growth)
            )
            length = length * _power(float(self.growth), falls)
            begun = (length - self.length) / (self.growth - 1)
        return self.end + (1 - self.end) * (1 + _cos(math.pi * (n - begun) / length)) / 2


@dataclass(frozen=True, repr=False)
class Sequence(Schedule):
    """One schedule after another, changing over at the `milestones`.

    The milestones count on `per`, by default the first schedule's clock. A part on that clock
    starts again from 0; a part on the other clock reads it as it stands.
    """

    schedules: Any
    milestones: Any
    _: KW_ONLY
    per: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.schedules, Iterable) and isinstance(self.milestones, Iterable)):
            raise InputTypeError("Write Sequence([first, second], [milestone]), with two lists.")
        parts = tuple(self.schedules)
        if not parts or not all(isinstance(part, Schedule) for part in parts):
            raise InputTypeError(f"A Sequence takes a list of schedules, not {list(parts)!r}.")
        vars(self)["per"] = self.per or parts[0].per
        marks = tuple(
            mark if isinstance(mark, Expr) else self._length("a milestone", mark, 0)
            for mark in self.milestones
        )
        if len(marks) != len(parts) - 1:
            raise InputError(
                f"{len(parts)} schedules need {len(parts) - 1} milestones, not {len(marks)}."
            )
        if any(a >= b for a, b in itertools.pairwise(marks)):
            raise InputError(f"The milestones must rise, and {list(marks)} do not.")
        vars(self).update(schedules=parts, milestones=marks)
        super().__post_init__()

    def for_run(self, steps: int) -> Schedule:
        parts, marks = [part.for_run(steps) for part in self.schedules], self.milestones
        if self.per != "run":
            return Sequence(parts, marks, per=self.per)
        # In a short run, a part may get no step at all.
        by_start = dict(zip([0, *(round(mark * steps) for mark in marks)], parts, strict=True))
        return Sequence([*by_start.values()], [*by_start][1:], per="step")

    def __call__(self, n: int) -> float:
        return self._factor(n, n)

    def _factor(self, steps: int, epochs: int) -> float:
        n = self._clock(steps, epochs)
        if not isinstance(n, Expr):
            return self._part(bisect.bisect_right(self.milestones, n), steps, epochs)
        factor = self._part(0, steps, epochs)
        for i, mark in enumerate(self.milestones, 1):
            factor = np.where(n >= mark, self._part(i, steps, epochs), factor)
        return factor

    def _part(self, i: int, steps: int, epochs: int) -> float:
        begun = self.milestones[i - 1] if i else 0
        part: Schedule = self.schedules[i]
        if self.per == "step":
            return part._factor(steps - begun, epochs)
        return part._factor(steps, epochs - begun)


@dataclass(frozen=True, repr=False)
class Function(Schedule):
    """The factor `function(n)`, with n counting from 0. With `per="run"`, n goes from 0 to 1."""

    function: Callable[[Any], float]
    _: KW_ONLY
    unit: int = 1
    """The function gets the ticks divided by this."""

    def _in_steps(self, steps: int) -> dict[str, Any]:
        return {"unit": max(steps, 1)}

    def _checked(self) -> dict[str, Any]:
        if not callable(self.function):
            raise InputTypeError(f"Function takes a function of n, not {self.function!r}.")
        return {"unit": checks.whole("unit", self.unit, 1)}

    def __call__(self, n: int) -> float:
        at = n if self.unit == 1 else n / self.unit
        if isinstance(at, Expr):
            return _traced(self.function, at)
        return checks.number(f"The schedule's factor at {self.per} {n}", self.function(at), 0)

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        unit = "" if self.unit == 1 else f", unit={self.unit}"
        return f"Function({name}{unit}{'' if self.per == 'step' else f', per={self.per!r}'})"


@dataclass(frozen=True, repr=False)
class Product(Schedule):
    """A Partition's schedule times that of one of its parts."""

    whole: Schedule
    part: Schedule

    def _factor(self, steps: int, epochs: int) -> float:
        return self.whole._factor(steps, epochs) * self.part._factor(steps, epochs)

    def __call__(self, n: int) -> float:
        return self._factor(n, n)


def product(whole: Schedule | None, part: Schedule | None) -> Schedule | None:
    """Of two schedules, either of which may be missing."""
    return Product(whole, part) if whole and part else whole or part


SCHEDULES: dict[str, type[Schedule]] = {
    cls.__name__: cls for cls in Schedule.__subclasses__() if cls is not Product
}


def has_fixed_end(schedule: Schedule) -> bool:
    """Whether it is made for a run of one length."""
    if isinstance(schedule, Sequence):
        return any(map(has_fixed_end, schedule.schedules))
    ends = isinstance(schedule, Cosine | LinearDecay | WarmupStableDecay | OneCycle)
    return ends and schedule.per != "run"


def is_built_in_schedule(schedule: Schedule | None) -> bool:
    """Whether it calls none of the user's code."""
    if isinstance(schedule, Sequence):
        return all(map(is_built_in_schedule, schedule.schedules))
    return schedule is None or type(schedule) in set(SCHEDULES.values()) - {Function}
