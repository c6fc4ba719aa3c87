"""The cells of a sweep: its axes, and what all cells have in common."""

import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import Error, InputError, InputTypeError, LimitError, UnknownNameError
from nnopt._base.memory import require_memory
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.spellings import unknown_setting
from nnopt._experiments.hyperparameters import fields_of, with_values
from nnopt._experiments.noise import MAX_SEED
from nnopt._experiments.trial import Bounds, Trial, require_inside
from nnopt._problems.layout import to_host
from nnopt._problems.plane import surface_of
from nnopt._problems.problem import Problem

MAX_RUNS = 2**26
# What varies beside the optimizer's settings. No setting can have these names.
START, SEED, NOISE = ":start", ":seed", ":noise"

Axis = dict[str, Array]
"""The values that change together along one axis, by name."""


def cell(trial: Trial, values: Mapping[str, Any]) -> Trial:
    """The trial of the cells that have these values. An empty start is the problem's own."""
    settings = {name: value for name, value in values.items() if not name.startswith(":")}
    return trial._replace(
        optimizer=with_values(trial.optimizer, settings),
        noise=values.get(NOISE, trial.noise),
        seed=values.get(SEED, trial.seed),
        start=np.array(values[START], float) if len(values.get(START, ())) else None,
    )


def length(axis: Axis) -> int:
    """How many places an axis has."""
    return len(next(iter(axis.values())))


def varies(values: Array) -> bool:
    """Whether they are not all the same."""
    return bool((values != values[0]).any())


def place(axis: Axis, index: int) -> dict[str, Any]:
    """The values at one place, as plain Python."""
    return {name: values[index : index + 1].tolist()[0] for name, values in axis.items()}


def check_count(runs: int) -> None:
    """Refuse more runs than a sweep holds."""
    if runs > MAX_RUNS:
        raise LimitError(f"That is {runs:,} runs; a sweep holds at most {MAX_RUNS:,} (2^26).")


def axis_key(name: str, optimizer: Optimizer) -> str:
    """The inner name of an entry of `over`. An optimizer's own setting comes first."""
    if name in (fields := fields_of(optimizer)):
        return name
    if name not in ("seed", "noise"):
        raise UnknownNameError(unknown_setting(optimizer.name, str(name), fields))
    return ":" + name


def listed(name: str, values: Any) -> Sequence[Any]:
    """A list, range or flat array that is not empty."""
    if hasattr(values, "__array__"):
        values = np.asarray(values)
    elif not isinstance(values, str | Mapping | Sequence) and hasattr(values, "__iter__"):
        values = list(values)
    if (
        isinstance(values, str | Mapping)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise InputTypeError(f"{name} must be a flat list of values, not {reprlib.repr(values)}.")
    if not len(values):
        raise InputError(f"{name} is empty.")
    found: Sequence[Any] = values
    return found


def checked_values(key: str, values: Sequence[Any], optimizer: Optimizer) -> Array:
    """The values of one axis, each as its setting accepts it."""
    if key == SEED:
        return checked_seeds(values)
    items = values.tolist() if isinstance(values, np.ndarray) else values
    if key == NOISE:
        return np.array([checks.number("noise", value, 0) for value in items])
    checked = list(map(fields_of(optimizer)[key].check, items))
    if key.rpartition(".")[2] == "schedule":
        return np.array(checked, object)
    if not any(all(isinstance(v, kind) for v in checked) for kind in (numbers.Real, str)):
        raise InputTypeError(f"The values of {key} must all be numbers, or all be words.")
    return np.array(checked)


def checked_seeds(seeds: Any) -> Array:
    """Seeds of any shape."""
    given = seeds if isinstance(seeds, np.ndarray) else np.array(seeds, object)
    if given.dtype.kind in "iu" and given.size:
        items = [given.min(), given.max()]
    else:
        items = given.ravel().tolist()
    for seed in items:
        checks.whole("seed", seed, 0, MAX_SEED)
    return given.astype(np.int64)


def _trees(starts: Any, problem: Problem) -> Array:
    """One start, or a list of them, each laid out like the problem's."""
    try:
        return problem._vector(starts)
    except Error:
        if not isinstance(starts, list | tuple) or not starts:
            raise
    return np.array([problem._vector(one, "Each of starts") for one in starts])


def checked_starts(starts: Any, problem: Problem, box: Bounds | None, others: int = 1) -> Array:
    """Flat points along a last axis, which is empty if each seed has its own start.

    For two variables, a number n stands for n × n points that span the view.
    """
    size, shape = problem.size, problem._layout.shape
    if starts is None and problem._draw:
        return np.empty(0)
    if isinstance(starts, numbers.Real) and size == 2:
        side = checks.whole("starts", starts, 2)
        check_count(side**2 * others)
        require_memory(32 * side**2, f"A grid of {side:,} × {side:,} starts")
        lines = (np.linspace(*ends, side) for ends in box or surface_of(problem, "A grid").domain)
        return np.stack(np.meshgrid(*lines), axis=-1)
    if starts is None:
        starts = problem._start_for().reshape(shape)
    elif not (isinstance(problem._layout.skeleton, str) or isinstance(starts, np.ndarray)):
        starts = _trees(starts, problem)
    form = f"starts must be a point of shape {shape}, or an array of them"
    if size == 2:
        form = "starts must be a point, an array of points with a last axis of 2, or a number"
    try:
        given = np.asarray(to_host(starts))
    except (TypeError, ValueError):
        raise InputError(f"{form}, not {reprlib.repr(starts)}.") from None
    if given.dtype.kind not in "iuf":
        raise InputTypeError(f"{form}, not {reprlib.repr(starts)}.")
    if given.shape[max(given.ndim - len(shape), 0) :] != shape or not given.size:
        raise InputError(f"{form}, but it has the shape {given.shape}.")
    given = given.reshape(*given.shape[: given.ndim - len(shape)], size)
    check_count(given.size // size * others)
    require_memory(10 * given.size, f"A copy of {given.size // size:,} starts")
    points = np.array(given, float, order="C")
    if not np.isfinite(points).all():
        raise InputError("starts holds NaN or infinity.")
    require_inside(points, box)
    return points


def paired(starts: Array, seeds: Array, others: int) -> tuple[Array, Array]:
    """Starts and seeds broadcast against each other."""
    try:
        shape = np.broadcast_shapes(starts.shape[:-1], seeds.shape)
    except ValueError:
        raise InputError(
            f"seed has the shape {seeds.shape}, which does not fit starts of shape {starts.shape}. "
            'To try every seed at every start, write over={"seed": ...}.'
        ) from None
    if not math.prod(shape):
        raise InputError("seed is empty.")
    check_count(math.prod(shape) * others)
    require_memory(
        8 * (1 + starts.shape[-1]) * math.prod(shape),
        f"{math.prod(shape):,} starts with their seeds",
    )
    return np.broadcast_to(starts, (*shape, starts.shape[-1])).copy(), np.broadcast_to(
        seeds, shape
    ).copy()
