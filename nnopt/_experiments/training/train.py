"""`train`: check everything, run the loop on a device, and write up its history."""

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError, LimitError
from nnopt._base.interrupts import Uninterrupted
from nnopt._base.progress import ticker
from nnopt._devices import choose
from nnopt._devices.base import Device
from nnopt._engine.compiling import is_known
from nnopt._engine.optimizer import Optimizer, fitted_schedules
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.measures import BUILT_IN, Measures
from nnopt._experiments.recording.recorder import Recorder, checked_label
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.training import resuming
from nnopt._experiments.training.epochs import Training
from nnopt._problems import data
from nnopt._problems.layout import Layout
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import (
    LossOnData,
    checked_layers,
    layers_of,
    params_of,
)

EXTRAS: "weakref.WeakKeyDictionary[History, dict[str, Any]]" = weakref.WeakKeyDictionary()
"""What a history was scored with, which it can't hold itself, so that a view can train it again."""
_BATCH_SIZE, _SEED = checks.Default(32), checks.Default(0)


def train(
    net: MLP,
    X: Any,
    y: Any,
    optimizer: Optimizer,
    epochs: int = 20,
    *,
    batch_size: int | None = _BATCH_SIZE,
    validation: tuple[Any, Any] | None = None,
    seed: int = _SEED,
    device: str | Device = "auto",
    history: History | None = None,
    sharpness: bool = False,
    measure: Any = None,
    record_every: int | None = None,
    memory: float | None = None,
    label: str | None = None,
    progress: bool = True,
) -> History:
    """Train `net` for `epochs` more epochs, stepping it and `optimizer` in place.

    `X` and `y` are arrays, lists or pandas objects, paired by position. Batches are drawn from
    `seed` and the optimizer's epoch count; `batch_size=None` is all the data at once.
    `validation` is a pair (X, y). With `history`, the result goes on from an earlier one,
    with its `batch_size`, `seed` and `record_every` unless they are given. A warning names
    whatever differs from that training.

    The history's recorder notes every `record_every`-th step (by default every step at first,
    then fewer and fewer), and keeps its snapshots within `memory` bytes. At those steps it also
    takes what `measure` names, as for `run`; a function of yours gets `(net, optimizer)`.
    `sharpness=True` adds "sharpness" to those.

    Divergence is a result. On Ctrl-C the step under way is finished, and the KeyboardInterrupt
    carries the history so far as its attribute `history`.
    """
    _check_kinds(net, optimizer, history, validation)
    if history:
        batch_size = history.batch_size if batch_size is _BATCH_SIZE else batch_size
        seed = history.seed if seed is _SEED else seed
        record_every = history._marks.get("record_every") if record_every is None else record_every
    epochs, seed = checks.whole("epochs", epochs), checks.whole("seed", seed)
    if batch_size is not None:
        batch_size = checks.whole("batch_size", batch_size, 1)
    if record_every is not None:
        record_every = checks.whole("record_every", record_every, 1)
    label = checked_label(label) or (history.label if history else optimizer.name)
    measures, progress = Measures.of(measure), checks.flag("progress", progress)
    recorder = history.recorder._copy() if history else Recorder()
    recorder.label = label
    if memory is not None:
        recorder.memory = checks.number("memory", memory, 0)

    own = _own_layers(net)
    x, target, classes = net._encode(X, y)
    size = min(batch_size or len(x), len(x))
    batches = math.ceil(len(x) / size)
    where = _where(device, own, optimizer, bool(measures.chosen), size, epochs * batches)
    work = net._with(where.put(params_of(own)))
    columns = net._columns or data.column_names(X)
    flat_targets = classes is not None or (target.shape[1] == 1 and np.ndim(y) == 1)
    work._remember_data(classes, columns, flat_targets)
    if not history:
        data.warn_of_scales(x, columns)
    objective, held_out = LossOnData(work, x, target, where), None
    marks = {"data": resuming.checksum((x, target)), "validation": None}
    if validation is not None:
        held = work._encode(*validation, names=("The validation X", "the validation y"))
        held_out = LossOnData(work, held[0], held[1], where)
        marks["validation"] = resuming.checksum(held[:2])
    if checks.flag("sharpness", sharpness):
        measures = Measures({**measures.chosen, "sharpness": BUILT_IN["sharpness"]})

    if epochs * batches > checks.MAX_STEPS:
        raise LimitError(
            f"{epochs * batches:,} steps are more than the limit of {checks.MAX_STEPS:,}."
        )
    for name, schedule in fitted_schedules(optimizer, optimizer.steps + epochs * batches).items():
        setattr(optimizer, name, schedule)
    loop = Training(
        work, optimizer, objective, held_out, size, seed, recorder, record_every, measures
    )
    with where, np.errstate(all="ignore"):
        if history:
            resuming.go_on(loop, history, own)
            resuming.warn_of_differences(history, loop, marks)
        else:
            # Snapshots come back where the user's parameters live, wherever the training ran.
            recorder._layout = Layout.of(params_of(own))
            loop.begin()
    rows, steps = len(loop.rows) + epochs, epochs * batches - loop.position // size
    net._remember_data(classes, columns, flat_targets)

    guard = Uninterrupted()
    # An interrupt is held while the results are put together, and raised once they are.
    with suppress(KeyboardInterrupt), guard, where, np.errstate(all="ignore"):
        with ticker(progress, steps, "step", label, lambda: f"loss {loop.rows[-1][0]:.3g}") as tick:
            interrupted = _run(loop, epochs, guard, tick, own)
        while loop.diverged_at is not None and len(loop.rows) < rows:
            loop.rows.append([math.nan] * 4)
            loop.epoch_steps.append(loop.epoch_steps[-1] + batches)
        recorder._watch(net, [leaf for layer in own for leaf in layer])
        validated = bool(held_out or (history and history.validation_loss is not None))
        result = _history(loop, label, batch_size, validated, interrupted, marks)
    EXTRAS[result] = {"validation": validation, "measure": measure}
    if interrupted or guard.pressed:
        stop = KeyboardInterrupt(
            f"Training stopped after {result.steps:,} steps. To go on, pass this error's .history "
            "as history=. In a notebook, that is sys.last_value.history."
        )
        stop.history = result  # type: ignore[attr-defined]
        raise stop
    return result


def _where(
    given: Any, own: Any, optimizer: Optimizer, measures: bool, batch: int, steps: int
) -> Device:
    if isinstance(optimizer, ForeignOptimizer):  # its library steps arrays on the host
        return choose.device(checks.choice("device", choose.name_for(given, None), ["cpu"]))
    leaves = [leaf for layer in own for leaf in layer]
    home = choose.device_of(leaves[0])
    load = choose.Load.of_networks(sum(leaf.size for leaf in leaves), batch, steps, leaves[0].dtype)
    if choose.name_of(given) == "auto" and (
        home.name != "cpu"
        or measures  # the user's code expects arrays where the user put them
        or not load.gains_on_a_card
        or not is_known(optimizer)
    ):
        return home
    return choose.device(choose.name_for(given, load))


def _run(
    loop: Training, epochs: int, guard: Uninterrupted, tick: Callable[[], Any], own: Any
) -> bool:
    """Whether it was interrupted. The user's own arrays end up current, whatever happens."""
    interrupted = False
    try:
        guard.release()
        loop.run(epochs, guard, tick)
        guard.holding = True
    except KeyboardInterrupt:
        interrupted = True
    finally:
        guard.holding = True
        for mine, theirs in zip(own, layers_of(loop.net.params), strict=True):
            for leaf, trained in zip(mine, theirs, strict=True):
                if leaf is not trained:
                    with choose.device_of(leaf) as home:
                        leaf[...] = home.put(trained)
    loop.end()
    return interrupted


def _history(
    loop: Training,
    label: str,
    batch_size: int | None,
    validated: bool,
    interrupted: bool,
    marks: dict[str, Any],
) -> History:
    loss, accuracy, held_loss, held_accuracy = np.array(loop.rows).T.copy()
    classes = loop.net.classes is not None
    return History(
        label=label,
        optimizer=loop.optimizer.replace(),
        batch_size=batch_size,
        seed=loop.seed,
        loss=loss,
        accuracy=accuracy if classes else None,
        validation_loss=held_loss if validated else None,
        validation_accuracy=held_accuracy if validated and classes else None,
        epoch_steps=np.array(loop.epoch_steps),
        batch_loss=np.array(loop.batch_loss),
        lr=np.array(loop.lr),
        recorder=loop.recorder,
        diverged_at=loop.diverged_at,
        interrupted=interrupted,
        _blank=loop.net._with({}),
        _position=loop.position,
        _marks=marks
        | resuming.optimizer_marks(loop.optimizer)
        | {"record_every": loop.record_every, "metrics": list(loop.measures.chosen)},
    )


def _check_kinds(net: Any, optimizer: Any, history: Any, validation: Any) -> None:
    if not isinstance(net, MLP):
        raise InputTypeError(
            f"train takes an nnopt.MLP, not {type(net).__name__}. For a model of your own, keep "
            "your loop and add an nnopt.Recorder."
        )
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(
            f"optimizer must be one such as nnopt.Adam(lr=0.01), not {optimizer!r:.60}."
        )
    if history is not None and not isinstance(history, History):
        raise InputTypeError(f"history must be what train returned, not {history!r:.60}.")
    pair = isinstance(validation, tuple | list) and len(validation) == 2
    if validation is not None and not pair:
        raise InputTypeError("validation must be a pair (X, y). nnopt.datasets.split makes one.")


def _own_layers(net: MLP) -> Any:
    layers = checked_layers(net.params, net.sizes)
    for name, leaves in params_of(layers).items():
        for key, leaf in leaves.items():
            if leaf.dtype != net.dtype:
                raise InputTypeError(f"'{name}.{key}' is {leaf.dtype} in a {net.dtype} network.")
            if isinstance(leaf, np.ndarray) and not leaf.flags.writeable:
                raise InputError(f"'{name}.{key}' is read-only.")
    return layers
