"""`measure=`: numbers that say why an optimizer does well, taken at some of a run's steps."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._experiments.recording.sizes import scalar
from nnopt._problems.layout import Layout, to_host

OF = " of "  # in the name of one tensor's value, as in "update_ratio of layer0.weight"
_TAKEN = ("loss", "lr", "step", "optimizer", "seed")  # names of a run's other columns


@dataclass
class Moment:
    """Training just after a step. The lists have an array for each tensor, or None."""

    layout: Layout
    params: Sequence[Any]
    grads: Sequence[Any]  # those that the step was given
    update: Sequence[Any]  # the change that it made. Both are empty before the first step
    sharpness: Callable[[], float]
    arguments: Callable[[], tuple[Any, Any]]  # the parameters and the optimizer, for users' code

    def tensors(self, *groups: Sequence[Any]) -> dict[str, list[Array]]:
        """By name, each trained tensor that all the groups have, in float64."""
        layout = self.layout
        hidden = {*layout.buffers, *layout.frozen, *layout.fixed}
        return {
            name: [np.asarray(to_host(array), np.float64).reshape(shape) for array in arrays]
            for name, shape, *arrays in zip(layout.names, layout.shapes, *groups, strict=False)
            if name not in hidden and all(array is not None for array in arrays)
        }


class Measure(NamedTuple):
    """`take` gives values by the ending of their names, which is empty for the main one."""

    take: Callable[[Moment], Mapping[str, float]]
    needs_hessian: bool = False


def _whole_and_each(formula: Callable[..., Any], sums: Mapping[str, Any]) -> dict[str, float]:
    """A formula of some sums, over all the tensors and over each one."""
    if not sums:
        return {"": math.nan}
    each = {OF + name: float(formula(*own)) for name, own in sums.items()} if len(sums) > 1 else {}
    return {"": float(formula(*np.sum([*sums.values()], axis=0)))} | each


def _sharpness(moment: Moment) -> dict[str, float]:
    return {"": moment.sharpness()}


def _users(name: str, function: Callable[[Any, Any], Any], moment: Moment) -> dict[str, float]:
    return {"": scalar(f"The measure {name!r}", function(*moment.arguments()))}


def _update_ratio(moment: Moment) -> dict[str, float]:
    tensors = moment.tensors(moment.update, moment.params)
    sums = {name: (np.vdot(u, u), np.vdot(x, x)) for name, (u, x) in tensors.items()}
    return _whole_and_each(lambda uu, xx: np.sqrt(uu / xx), sums)


def _alignment(moment: Moment) -> dict[str, float]:
    tensors = moment.tensors(moment.update, moment.grads)
    sums = {n: (np.vdot(u, g), np.vdot(u, u), np.vdot(g, g)) for n, (u, g) in tensors.items()}
    return _whole_and_each(lambda ug, uu, gg: -ug / np.sqrt(uu) / np.sqrt(gg), sums)


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and 1 < shape[0] < math.prod(shape)


def has_matrix(layout: Layout) -> bool:
    """Whether there is a tensor whose update has a rank worth measuring."""
    return any(map(_is_matrix, layout.shapes))


def _rank(matrix: Array) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    if not (np.isfinite(matrix).all() and matrix.any()):
        return math.nan
    values = np.linalg.svd(matrix.reshape(len(matrix), -1), compute_uv=False)
    shares = values[values > 0] / values.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))


def _effective_rank(moment: Moment) -> dict[str, float]:
    tensors = moment.tensors(moment.update)
    ranks = {OF + name: _rank(u) for name, (u,) in tensors.items() if _is_matrix(u.shape)}
    known = [rank for rank in ranks.values() if not math.isnan(rank)]
    return {"": float(np.mean(known)) if known else math.nan} | ranks


BUILT_IN = {
    "sharpness": Measure(_sharpness, needs_hessian=True),
    "update_ratio": Measure(_update_ratio),
    "alignment": Measure(_alignment),
    "effective_rank": Measure(_effective_rank),
}
TITLES = {
    "update_ratio": "‖update‖ ÷ ‖weights‖",
    "alignment": "cosine of update and −gradient",
    "effective_rank": "effective rank of the update",
}


def _measure(name: str, given: Any) -> Measure:
    if isinstance(given, Measure):
        return given
    if isinstance(given, str):
        return BUILT_IN[checks.choice("measure", given, BUILT_IN)]
    if not callable(given):
        raise InputTypeError(
            f"The measure {name!r} must be a function of (params, optimizer), not {given!r:.60}."
        )
    return Measure(functools.partial(_users, name, given))


class Measures(NamedTuple):
    """What is measured, by name, and after every how many steps, unless nnopt chooses."""

    chosen: Mapping[str, Measure] = {}
    every: int | None = None

    @classmethod
    def of(cls, measure: Any, every: Any = None) -> "Measures":
        """From a user's arguments."""
        if every is not None:
            every = checks.whole("measure_every", every, 1)
        if measure is None or isinstance(measure, str):
            measure = [] if measure is None else [measure]
        if isinstance(measure, list | tuple) and all(isinstance(name, str) for name in measure):
            measure = dict(zip(measure, measure, strict=True))
        if not (isinstance(measure, Mapping) and all(isinstance(name, str) for name in measure)):
            raise InputTypeError(
                f"measure must be a list of names among {', '.join(BUILT_IN)}, or a dict from "
                "names to functions of (params, optimizer)."
            )
        return cls({name: _measure(name, given) for name, given in measure.items()}, every)

    def check(self, layout: Layout, taken: Collection[str] = ()) -> None:
        """Refuse at once what could not be measured, or would replace another metric."""
        for name, measure in self.chosen.items():
            if name in (*taken, *_TAKEN):
                raise InputError(f"A run has its own {name!r}. Give the measure another name.")
            if measure.take is _effective_rank and not has_matrix(layout):
                raise InputError("effective_rank needs a matrix, and these parameters have none.")

    def take(self, moment: Moment, with_hessian: bool = True) -> dict[str, float]:
        """Every value, by its name."""
        found: dict[str, float] = {}
        with np.errstate(all="ignore"):
            for name, measure in self.chosen.items():
                if with_hessian or not measure.needs_hessian:
                    found |= {name + end: value for end, value in measure.take(moment).items()}
        return found
