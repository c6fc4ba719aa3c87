"""Run the eager loop for `train`, and keep its scores by epoch. The arguments have been checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnopt._base.errors import NonFiniteError
from nnopt._base.interrupts import Uninterrupted
from nnopt._devices.cpu import CPU
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.loop import Loop
from nnopt._experiments.recording.measures import Measures
from nnopt._experiments.recording.recorder import Recorder, is_recorded
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.training.foreign import ForeignInPlace
from nnopt._experiments.training.in_place import InPlace
from nnopt._problems.batches import Batches
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData, layers_of, params_of


class _TreeLoss:
    """A network's loss as the loop takes it, on the network's own tree of parameters."""

    def __init__(self, data: LossOnData) -> None:
        self._data = data

    def _on(self, rows: Any) -> LossOnData:
        return self._data if rows is None else self._data.of_batch(self._data.batch(rows))

    def gradient(self, params: Any, rows: Any, key: int) -> tuple[Any, Any]:
        batch = None if rows is None else self._data.batch(rows)
        loss, layers = self._data.gradient(layers_of(params), batch)
        return loss, params_of(layers)

    def value(self, params: Any, rows: Any, key: int) -> float:
        return self._on(rows)(params)

    def hvp(self, params: Any, v: Any, rows: Any) -> Any:
        return self._on(rows).hvp(params, v)


@dataclass
class Training:
    """`net`'s parameters are on the device of `data`."""

    net: MLP
    optimizer: Optimizer
    data: LossOnData
    validation: LossOnData | None
    batch_size: int
    seed: int
    recorder: Recorder
    record_every: int | None
    measures: Measures
    # Loss, accuracy, validation loss and validation accuracy, at the start and after each epoch.
    rows: list[list[float]] = field(default_factory=list)
    epoch_steps: list[int] = field(default_factory=list)
    batch_loss: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    position: int = 0
    diverged_at: int | None = None
    _losses: list[Any] = field(default_factory=list)  # this epoch's, still on the device

    def __post_init__(self) -> None:
        self._layers = layers_of(self.net.params)
        self._leaves = [leaf for layer in self._layers for leaf in layer]
        foreign = isinstance(self.optimizer, ForeignOptimizer) and ForeignInPlace(
            self.optimizer, self.net.params, self.seed
        )
        self._stepper = foreign or InPlace(self.optimizer, self.net.params, self.seed)

    def begin(self) -> None:
        """Measure the start. Nothing has changed yet, so any error may pass."""
        self._score()
        self._record(self.rows[0][0], self.measures)

    def run(self, epochs: int, guard: Uninterrupted, tick: Callable[[], Any]) -> None:
        """`guard` is released only where no step is under way."""
        opt, batches = self.optimizer, Batches(self.data.count, self.batch_size)
        # From the optimizer's own clock, so that it and the network are enough to resume.
        first = opt.epochs * batches.per_epoch + self.position // batches.size
        last = (opt.epochs + epochs) * batches.per_epoch
        x = self._stepper.point if isinstance(self._stepper, InPlace) else self.net.params
        loop = Loop(
            x,
            _TreeLoss(self.data),
            self._stepper,
            lambda _: opt.current_lr,
            batches,
            [self.seed],
            device=self.data.device if self.data.resident else CPU,
        )
        taking: tuple[Any, ...] = ()  # the loss, gradients, rate and old parameters of a step
        try:
            for step in loop.points(first, last) if epochs else ():
                if taking:
                    self.position = step % batches.per_epoch * batches.size
                    self._took(guard, *taking)
                    tick()
                if self.diverged_at is not None:
                    return
                keeps = is_recorded(len(self.lr) + 1, self.record_every) or step + 1 == last
                old = [leaf.copy() for leaf in self._leaves] if keeps else []
                taking = loop.value, loop.g, opt.current_lr, old
                guard.holding = True
        except (NonFiniteError, np.linalg.LinAlgError):
            self.diverged_at = len(self.lr)

    def _took(
        self, guard: Uninterrupted, loss: Any, grads: Any, rate: float, before: list[Any]
    ) -> None:
        self.lr.append(rate)
        self._losses.append(loss)
        if not self.position:
            self._score()
        guard.release()
        if before:
            update = [new - old for new, old in zip(self._leaves, before, strict=True)]
            self._record(loss, self.measures, grads, update)

    def end(self) -> None:
        """Leave the last step on record, however the loop ended."""
        self._fetch([])
        if self.recorder._steps[-1] != len(self.lr):
            self._record(self.batch_loss[-1], None)

    def _record(
        self, loss: Any, measures: Measures | None, grads: Any = None, update: Any = None
    ) -> None:
        slots = self._stepper.by_leaf() if isinstance(self._stepper, ForeignInPlace) else None
        self.recorder._add(
            self.net,
            loss,
            self.optimizer,
            grads,
            len(self.lr),
            {},
            update,
            slots,
            measures,
            self.data,
        )

    def _score(self) -> None:
        classes = self.net.classes is not None
        values: list[Any] = []
        for data in filter(None, (self.data, self.validation)):
            values += data.score(self._layers, classes)[: 1 + classes]
        row = [math.nan] * 4
        for i, value in enumerate(self._fetch(values)):
            row[i if classes else 2 * i] = value
        if not math.isfinite(row[0]):
            self._diverge(len(self.lr))
        self.rows.append(row if self.diverged_at is None else [math.nan] * 4)
        self.epoch_steps.append(len(self.lr))

    def _fetch(self, extra: list[Any]) -> list[float]:
        """Bring the waiting batch losses and `extra` to the host in one transfer."""
        waiting, xp = len(self._losses), self.data.device.xp
        values = self._losses + extra
        if values and xp is not np:
            values = xp.stack([value.astype(np.float64) for value in values]).get()
        values = list(map(float, values))
        for loss in values[:waiting]:
            if not math.isfinite(loss):
                self._diverge(len(self.batch_loss))
            self.batch_loss.append(loss)
        self._losses = []
        return values[waiting:]

    def _diverge(self, step: int) -> None:
        self.diverged_at = step if self.diverged_at is None else min(step, self.diverged_at)
