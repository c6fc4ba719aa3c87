"""What `train` feeds the eager loop and keeps of it, on arguments that have been checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnopt._base.errors import NonFiniteError
from nnopt._base.interrupts import Uninterrupted
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.loop import descend
from nnopt._experiments.recording.recorder import Recorder, is_recorded
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.training.foreign import ForeignInPlace
from nnopt._experiments.training.in_place import InPlace
from nnopt._problems.batches import shuffled
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData, layers_of, params_of
from nnopt._problems.networks.passes import Layers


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
    measures: dict[str, Callable[[MLP, Optimizer], Any]]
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
        self._stepper = foreign or InPlace(self.optimizer, self.net.params)
        self._grads: Layers | None = None

    def begin(self) -> None:
        """Measure the start. Nothing has changed yet, so any error may pass."""
        self._score()
        self._record(self.rows[0][0], self.measures)

    def run(self, epochs: int, guard: Uninterrupted, tick: Callable[[], Any]) -> None:
        """`guard` is released only where no step is under way."""
        self._guard, self._tick = guard, tick
        try:
            point = self._stepper.point if isinstance(self._stepper, InPlace) else self.net.params
            descend(point, self._steps(epochs), self._stepper, self)
        except (NonFiniteError, np.linalg.LinAlgError):
            self.diverged_at = len(self.lr)

    def _steps(self, epochs: int) -> Iterator[int]:
        """Each step's number, once its batch is ready."""
        count, size, device = self.data.count, self.batch_size, self.data.device
        for epoch in range(epochs):
            if self.diverged_at is not None:
                return
            order = None
            if size < count:
                # From the optimizer's own clock, so that it and the network are enough to resume.
                order = shuffled(self.seed, self.optimizer.epochs, count)
                order = device.put(order) if self.data.resident else order
            for start in range(self.position if size < count else 0, count, size):
                self._batch = (
                    None if order is None else self.data.batch(order[start : start + size])
                )
                self._next = start + size if start + size < count else 0
                self._keeps = is_recorded(len(self.lr) + 1, self.record_every)
                self._keeps |= not self._next and epoch + 1 == epochs
                yield len(self.lr)

    def measure(self, step: int, x: Any) -> tuple[Any, Any]:
        loss, layers = self.data.gradient(
            self._layers if x is self.net.params else layers_of(x), self._batch, self._grads
        )
        if self.data.device.xp is not np:  # while they stay put, a card keeps its table of them
            self._grads = layers
        return loss, params_of(layers)

    def objective(self, step: int, loss: Any) -> LossOnData:
        return self.data if self._batch is None else self.data.of_batch(self._batch)

    def before(self, step: int, loss: Any, g: Any) -> tuple[float, bool]:
        old = [leaf.copy() for leaf in self._leaves] if self._keeps else []
        self._taking = loss, g, self.optimizer.current_lr, old
        self._guard.holding = True
        return self._taking[2], not self._next

    def after(self, step: int) -> None:
        loss, grads, rate, before = self._taking
        self.lr.append(rate)
        self._losses.append(loss)
        self.position = self._next
        if not self._next:
            self._score()
        self._guard.release()
        if self._keeps:
            update = [new - old for new, old in zip(self._leaves, before, strict=True)]
            self._record(loss, self.measures, grads, update)
        self._tick()

    def end(self) -> None:
        """Leave the last step on record, however the loop ended."""
        self._fetch([])
        if self.recorder._steps[-1] != len(self.lr):
            self._record(self.batch_loss[-1], {})

    def _record(self, loss: Any, measures: Any, grads: Any = None, update: Any = None) -> None:
        metrics = {name: measure(self.net, self.optimizer) for name, measure in measures.items()}
        params, step = self.net.params, len(self.lr)
        slots = self._stepper.by_leaf() if isinstance(self._stepper, ForeignInPlace) else None
        self.recorder._add(params, loss, self.optimizer, grads, step, metrics, update, slots)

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
