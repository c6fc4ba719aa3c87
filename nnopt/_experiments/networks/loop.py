"""The training loop itself, on arguments that have been checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnopt._base.errors import NonFiniteError
from nnopt._base.interrupts import Uninterrupted
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.networks.model.mlp import MLP
from nnopt._experiments.networks.model.objective import Objective, layers_of, params_of
from nnopt._experiments.networks.recording.recorder import Recorder


def is_recorded(step: int, every: int | None) -> bool:
    """By default every step up to 32, then 16 in each doubling: the cost stays small however long
    training lasts, and the choice does not depend on where it stops."""
    return step % (every or 1 << max(0, step.bit_length() - 5)) == 0


@dataclass
class Loop:
    """`net`'s parameters are on the device of `data`."""

    net: MLP
    optimizer: Optimizer
    data: Objective
    validation: Objective | None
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

    def begin(self) -> None:
        """Measure the start. Nothing has changed yet, so any error may pass."""
        self._score()
        self._record(self.rows[0][0], self.measures)

    def run(self, epochs: int, guard: Uninterrupted, tick: Callable[[], Any]) -> None:
        """`guard` is released only where no step is under way."""
        count, size, device = self.data._count, self.batch_size, self.data._device
        for epoch in range(epochs):
            if self.diverged_at is not None:
                return
            order = None
            if size < count:
                # From the optimizer's own clock, so that it and the network are enough to resume.
                random = np.random.default_rng([self.seed, self.optimizer.epochs])
                order = random.permutation(count)
                order = device.put(order) if self.data._resident else order
            for start in range(self.position if size < count else 0, count, size):
                batch = None if order is None else self.data._batch(order[start : start + size])
                last = start + size >= count
                keep = is_recorded(len(self.lr) + 1, self.record_every)
                keep = keep or (last and epoch + 1 == epochs)
                before = [leaf.copy() for leaf in self._leaves] if keep else []
                loss, layers = self.data._gradient(self._layers, batch)
                grads, rate = params_of(layers), self.optimizer.current_lr

                guard.holding = True
                try:
                    with self.optimizer._memory.lock:  # a save sees both clocks, or neither
                        self.optimizer.step(self.net.params, grads)
                        if last:
                            self.optimizer.next_epoch()
                except NonFiniteError:
                    self.diverged_at = len(self.lr)
                    return
                self.lr.append(rate)
                self._losses.append(loss)
                self.position = 0 if last else start + size
                if last:
                    self._score()
                guard.release()

                if keep:
                    update = [new - old for new, old in zip(self._leaves, before, strict=True)]
                    self._record(loss, self.measures, grads, update)
                tick()

    def end(self) -> None:
        """Leave the last step on record, however the loop ended."""
        self._fetch([])
        if self.recorder._steps[-1] != len(self.lr):
            self._record(self.batch_loss[-1], {})

    def _record(self, loss: Any, measures: Any, grads: Any = None, update: Any = None) -> None:
        metrics = {name: measure(self.net, self.optimizer) for name, measure in measures.items()}
        params, step = self.net.params, len(self.lr)
        self.recorder._add(params, loss, self.optimizer, grads, step, metrics, update)

    def _score(self) -> None:
        classes = self.net.classes is not None
        values: list[Any] = []
        for data in filter(None, (self.data, self.validation)):
            values += data._score(self._layers, classes)[: 1 + classes]
        row = [math.nan] * 4
        for i, value in enumerate(self._fetch(values)):
            row[i if classes else 2 * i] = value
        if not math.isfinite(row[0]):
            self._diverge(len(self.lr))
        self.rows.append(row if self.diverged_at is None else [math.nan] * 4)
        self.epoch_steps.append(len(self.lr))

    def _fetch(self, extra: list[Any]) -> list[float]:
        """Bring the waiting batch losses and `extra` to the host in one transfer."""
        waiting, xp = len(self._losses), self.data._device.xp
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
