"""Going on from a history: as if training had never stopped, or with a word on what differs."""

import math
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine import tree
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.recording.history import History
from nnopt._experiments.training.epochs import Training
from nnopt._problems.networks.objective import params_of


def checksum(arrays: Iterable[Array]) -> int:
    """A number that tells one data set from another."""
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def optimizer_marks(optimizer: Optimizer) -> dict[str, Any]:
    """What tells an optimizer at this point of its training from any other."""
    size = tree.norm(dict(optimizer.state))
    return {"steps": optimizer.steps, "epochs": optimizer.epochs, "state": size}


def _optimizer_differs(history: History, optimizer: Optimizer) -> str:
    then, now = history._marks, optimizer_marks(optimizer)
    if optimizer.name != history.optimizer.name:
        return f"the optimizer is {optimizer.name}, and was {history.optimizer.name}"
    if not then:  # from a file that does not hold them
        then = now | {"steps": max(history.steps, optimizer.steps)}
    for clock in ("steps", "epochs"):
        if now[clock] != then[clock]:
            return (
                f"the optimizer has counted {now[clock]:,} {clock}, and the history's had counted "
                f"{then[clock]:,} (pass the one that trained, not a fresh one)"
            )
    if not math.isclose(now["state"], then["state"], rel_tol=1e-9):
        return "the optimizer's state is not the one with which the history ended"
    return ""


def warn_of_differences(history: History, loop: Training, marks: dict[str, Any]) -> None:
    """Settings of the optimizer don't count: they are the user's to change between any steps."""
    found = [_optimizer_differs(history, loop.optimizer)]
    count = loop.data.count
    if loop.batch_size != min(history.batch_size or count, count):
        found.append(f"batch_size is {loop.batch_size}, and was {history.batch_size}")
    if loop.seed != history.seed and loop.batch_size < count:
        found.append(f"seed is {loop.seed}, and was {history.seed}")
    if history._marks.get("data", marks["data"]) != marks["data"]:
        found.append("X and y are other data")
    was = history._marks.get("validation")
    if loop.validation is None:
        if was is not None or (history.validation_loss is not None and not history._marks):
            found.append("the history has validation scores, so pass validation= again")
    elif was not in (None, marks["validation"]):
        found.append("the validation data is other data")
    measured = history._marks.get("metrics", history.recorder.metrics)
    if names := [name for name in measured if name not in loop.measures.chosen]:
        found.append(f"{', '.join(names)} is no longer measured (see sharpness= and measure=)")
    if any(found):
        told = "; ".join(filter(None, found))
        warnings.warn(f"This training differs from the one it goes on from: {told}.", stacklevel=3)


def go_on(loop: Training, history: History, own: Any) -> None:
    """Put the loop where the history ended. `own` are the layers of the user's network."""
    if history.diverged_at is not None:
        raise InputError(f"The history diverged at step {history.diverged_at}, and can't go on.")
    layout, last = history.recorder._track()
    if not np.array_equal(layout.vector(params_of(own), "The network's parameters"), last[-1]):
        raise InputError(
            "The network is not where the history ended. history.network() is a copy that is."
        )
    columns = history.loss, history.accuracy, history.validation_loss, history.validation_accuracy
    blank = np.full(len(history.loss), np.nan)
    loop.rows = np.array([blank if rows is None else rows for rows in columns]).T.tolist()
    loop.epoch_steps = history.epoch_steps.tolist()
    loop.position = history._position if history._position < loop.data.count else 0
    loop.batch_loss, loop.lr = history.batch_loss.tolist(), history.lr.tolist()
    loop.recorder._room(layout)
