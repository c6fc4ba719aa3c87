"""Call a user's rule on real arrays, to see what it does."""

import contextlib
import inspect
import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.program import setting_values, slot_input
from nnopt._engine.tracing import PROBE, stand_in, surroundings_of, trace
from nnopt._engine.whole_step import first_values, whole_step
from nnopt._expression.graph import Graph
from nnopt._expression.observing import agree, without_effects
from nnopt._expression.printers import evaluator

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

_LATE = 25_200  # a multiple of most round periods
_RATE, _CLIP = 0.3, 0.5
_GRADIENTS = np.array([0.01, -0.65, 0.35, 0.0, 1.0, -3.0, 0.0, -1e-9, 1e4, 0.2, 5e8, -100.0])
_BY_STEP = [np.roll(_GRADIENTS, shift) for shift in range(len(_GRADIENTS))]


def _arguments(opt: "Optimizer", x: Array, slots: Mapping[str, Any], t: int) -> list[Any]:
    """x, g and the slots, as the array path would hand them to the rule."""
    held = (slots.get(name, np.zeros(x.shape)) for name in opt._slots)
    g = _BY_STEP[(t - 1) % len(_BY_STEP)].reshape(x.shape)
    return [x, g, *(float(np.real(value)) if np.isscalar(value) else value for value in held)]


def real_step(
    opt: "Optimizer", slots: Mapping[str, Any], t: int = 1, x: Array = PROBE
) -> tuple[Any, ...] | None:
    """The new x and slots. None where Python's own numbers raise, and NumPy's give inf or NaN."""
    own = [v if type(v) is float else np.array(v) for v in _arguments(opt, x, slots, t)]
    try:
        return whole_step(opt, own[0], own[1], own[2:], t, _CLIP)
    except ArithmeticError:
        return None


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
        if "p_weight_decay" in without_effects(lambda: trace(twin), surroundings).graph.inputs:
            return True
    if not named:  # real calls may have effects, so they need a reason
        return False
    muted = io.StringIO()
    with (
        contextlib.redirect_stdout(muted),
        contextlib.redirect_stderr(muted),
        np.errstate(all="ignore"),
    ):
        for shape in ((12,), (3, 4), (2, 1, 2, 3)):  # many rules decay only some shapes
            courses = []
            for decay in (usual, 0.0, usual / 2):
                with surroundings.restored(), contextlib.suppress(Exception):
                    courses.append(_course(with_decay(decay), shape))
                if courses and courses[-1] != courses[0]:
                    return True
            tried |= len(courses) > 1
    return not tried
