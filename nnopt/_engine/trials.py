"""Call a user's rule on real arrays, to see what it does."""

import contextlib
import inspect
import io
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.program import setting_values, slot_input
from nnopt._engine.tracing import (
    PROBE,
    Operand,
    Trace,
    first_slots,
    settled,
    stand_in,
    surroundings_of,
    usual_operand,
)
from nnopt._engine.whole_step import first_values, lone_step, whole_step
from nnopt._expression.expansion import cells, expanded
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.observing import agree, without_effects
from nnopt._expression.printers import evaluator

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_LATE = 25_200  # a multiple of most round periods
_RATE, _CLIP = 0.3, 0.5
_GRADIENTS = np.array([0.01, -0.65, 0.35, 0.0, 1.0, -3.0, 0.0, -1e-9, 1e4, 0.2, 5e8, -100.0])
_BY_STEP = [np.roll(_GRADIENTS, shift) for shift in range(len(_GRADIENTS))]


class _Bowl:
    """An `f` to try rules with, on numbers or on arrays of expressions."""

    def __call__(self, x: Any) -> Any:
        x = np.ravel(x)
        return ((x * x) @ (x * x) / 2 + x @ np.ones(x.size) * (x @ np.ones(x.size))) / 2

    def grad(self, x: Any) -> Any:
        flat = np.ravel(x)
        return (flat * flat * flat + flat.sum(keepdims=True)).reshape(np.shape(x))

    def hessian(self, x: Any) -> Any:
        return np.eye(np.size(x)) * (3 * np.ravel(x) * np.ravel(x)) + 1

    def hvp(self, x: Any, v: Any) -> Any:
        return self.hessian(x) @ v


def _arguments(opt: "Optimizer", x: Array, slots: Mapping[str, Any], t: int) -> list[Any]:
    """x, g and the slots, as the array path would hand them to the rule."""
    held = (slots.get(name, np.zeros(x.shape)) for name in opt._slots)
    g = np.resize(_BY_STEP[(t - 1) % len(_BY_STEP)], x.shape)
    return [x, g, *(value if np.ndim(value) else float(np.real(value)) for value in held)]


def _tried(step: Any, opt: "Optimizer", arguments: list[Any], t: int) -> tuple[Any, ...] | None:
    x, g, *slots = (v if type(v) is float else np.array(v) for v in arguments)
    try:
        return tuple(step(opt, x, g, slots, t, _CLIP, _Bowl()))
    except (ArithmeticError, np.linalg.LinAlgError):
        return None


def real_step(
    opt: "Optimizer", slots: Mapping[str, Any], t: int = 1, x: Array = PROBE
) -> tuple[Any, ...] | None:
    """The new x and slots. None where real numbers raise, and a graph gives inf or NaN."""
    return _tried(whole_step, opt, _arguments(opt, x, slots, t), t)


def agrees_on_arrays(opt: "Optimizer", like: Operand, traced: Trace) -> bool:
    """`agrees` for a graph with sums or matrices, where rounding is relative to a whole array."""
    x, twin = like.probe(), stand_in(opt, {})
    sizes = (traced.shapes[name] if like.dtype else like.shape for name in opt._slots)
    shapes = dict(
        zip(("x", "g", *map(slot_input, opt._slots)), (x.shape, x.shape, *sizes), strict=True)
    )
    names = {key: [f"{key} {i}" for i in range(math.prod(shape))] for key, shape in shapes.items()}
    given = {key: cells(list(map(symbol, names[key])), shape) for key, shape in shapes.items()}
    results = expanded(traced.graph, given, _Bowl(), None if like.dtype else like.shape)
    evaluate = evaluator(Graph.of(cell for result in results for cell in result.flat))
    slots, compared = first_slots(opt, x), 0
    for t, scale in {1: 1.0, 2: -0.6, 3: 40.0, 4: 0.0, _LATE: 1e-3, _LATE + 1: 1.0}.items():
        vars(twin)["lr"] = opt.lr if t < 3 else _RATE
        arguments = _arguments(opt, x, slots, t)
        arguments[1] = scale * np.cos(t + 1.7 * np.arange(x.size)).reshape(x.shape)
        if not (new := _tried(lone_step if like.dtype else whole_step, twin, arguments, t)):
            continue
        inputs = setting_values(twin) | {"t": float(t), "clip": _CLIP, "size": float(x.size)}
        for (key, shape), value in zip(shapes.items(), arguments, strict=True):
            value = value if shape or not np.ndim(value) else np.ravel(value)[0]
            inputs.update(
                zip(names[key], np.broadcast_to(value, shape).ravel().tolist(), strict=True)
            )
        values = iter(evaluate(inputs))
        for result, real in zip(results, new, strict=True):
            ours = np.reshape([next(values) for _ in result.flat], result.shape)
            size = np.max(np.abs(ours), initial=0, where=np.isfinite(ours))
            if not np.allclose(ours, real, 0, 1e-8 * size, equal_nan=True):
                return False
        slots, compared = dict(zip(opt._slots, new[1:], strict=True)), compared + 1
        x = np.array(new[0]) if (abs(new[0]) < 1e3).all() else x
    return compared > 1


def agrees(opt: "Optimizer", graph: Graph, slots: Mapping[str, Any], shown: Iterable[str]) -> bool:
    """Whether `graph` gives the rule's new x and its slots `shown`, over several steps."""
    rates = {1: opt.lr, 2: opt.lr, 3: opt.lr, 4: _RATE, _LATE: _RATE}  # a schedule may give any
    names = ["t", "lr", "x", "g", *map(slot_input, opt._slots)]
    places = [0, *(1 + opt._slots.index(name) for name in shown)]
    twin = stand_in(opt, {})
    rows = []
    for t, lr in rates.items():
        vars(twin)["lr"] = lr
        if new := real_step(twin, slots, t):
            row = np.empty((len(names) + len(places), len(PROBE)), complex)
            values = t, lr, *_arguments(opt, PROBE, slots, t), *(new[i] for i in places)
            for i, value in enumerate(values):
                row[i] = value
            rows.append(row)
            slots = {name: np.real(value) for name, value in zip(opt._slots, new[1:], strict=True)}
    table = np.reshape(rows, (len(rows), len(names) + len(places), len(PROBE))).swapaxes(0, 1)
    inputs: dict[str, Any] = {key: np.float64(v) for key, v in setting_values(opt).items()}
    inputs |= dict(zip(names, table.real.copy(), strict=False), clip=_CLIP)
    traced = np.empty(table[len(names) :].shape)
    for i, value in enumerate(evaluator(graph, np.float64)(inputs)):
        traced[i] = value
    return agree(traced, table[len(names) :])


def _course(opt: "Optimizer", shape: tuple[int, ...]) -> list[bytes]:
    """All that some steps give."""
    x, found = PROBE.reshape(shape), []
    slots = first_values(opt, x.copy())
    for t in (*range(1, 13), _LATE, 40 * _LATE):
        if new := real_step(opt, slots, t, x):
            found += [np.asarray(value).tobytes() for value in new]
            slots = dict(zip(opt._slots, new[1:], strict=True))
    return found


def decays_by_itself(opt: "Optimizer") -> bool:
    """Whether the rule's result depends on `weight_decay`, so that the engine must not apply it.

    A rule that names the setting, and can't be tried or fails on every trial, is taken at its word.
    """
    surroundings = surroundings_of(opt)
    arguments = inspect.signature(type(opt).__init__).parameters
    named = "weight_decay" in {*surroundings.words, *arguments}
    if surroundings.unwatched or not (named or opt.weight_decay):
        return named

    def with_decay(decay: float) -> "Optimizer":
        twin = opt.replace(lr=_RATE, weight_decay=decay)
        vars(twin).update(decay="own", schedule=None, _given=twin._given | {"decay": "own"})
        return twin

    usual, tried = opt.weight_decay or 0.01, False
    with surroundings.restored(), contextlib.suppress(Exception):
        twin = with_decay(usual)
        if (
            "p_weight_decay"
            in without_effects(
                lambda: settled(twin, usual_operand(twin)), surroundings
            ).graph.inputs
        ):
            return True
    if not named:  # real calls may have effects, so they need a reason
        return False
    muted = io.StringIO()
    with (
        contextlib.redirect_stdout(muted),
        contextlib.redirect_stderr(muted),
        np.errstate(all="ignore"),
    ):
        # Many rules decay only some shapes.
        for shape in ((12,), (3, 4), (2, 1, 2, 3))[: 1 if opt._joint else 3]:
            courses = []
            for decay in (usual, 0.0, usual / 2):
                with surroundings.restored(), contextlib.suppress(Exception):
                    courses.append(_course(with_decay(decay), shape))
                if courses and courses[-1] != courses[0]:
                    return True
            tried |= len(courses) > 1
    return not tried
