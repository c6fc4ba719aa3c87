"""What happened while a network trained."""

import math
from dataclasses import dataclass
from typing import Any

from nnopt._base.checks import Array
from nnopt._base.words import counted
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.networks.model.mlp import MLP
from nnopt._experiments.networks.recording.recorder import Recorder


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The result of `train`.

    `loss`, `accuracy`, `validation_loss` and `validation_accuracy` are measured on all the data,
    at the start and after each epoch; `epoch_steps` is the step at each of those rows. One that
    does not apply is None. `batch_loss` and `lr` have an entry for each step taken.
    `recorder` holds the snapshots and each layer's sizes. `optimizer` is an unstepped copy.

    `diverged_at` is None, or the number of steps after which the loss or its gradient was first
    not finite; later rows are NaN.
    """

    label: str
    optimizer: Optimizer
    batch_size: int | None
    seed: int
    loss: Array
    accuracy: Array | None
    validation_loss: Array | None
    validation_accuracy: Array | None
    epoch_steps: Array
    batch_loss: Array
    lr: Array
    recorder: Recorder
    diverged_at: int | None
    interrupted: bool
    _blank: MLP  # the network without its parameters
    _position: int  # samples already used in an epoch that was interrupted
    _marks: dict[str, Any]  # by which to see that a resumed training is the same one

    @property
    def epochs(self) -> int:
        """The number of rows after the start."""
        return len(self.loss) - 1

    @property
    def steps(self) -> int:
        """The number of steps taken."""
        return len(self.lr)

    @property
    def final_loss(self) -> float:
        """The loss after the last whole epoch, or infinity if training diverged."""
        return float(self.loss[-1]) if self.diverged_at is None else math.inf

    def network(self, snapshot: int = -1) -> MLP:
        """A new network with the parameters of one of `recorder.snapshots`, the last by default."""
        return self._blank._with(self.recorder.snapshots[snapshot]).copy()

    def __repr__(self) -> str:
        if self.diverged_at is not None:
            return f"<History {self.label!r}: diverged at step {self.diverged_at:,}>"
        facts = [counted(self.epochs, "epoch"), f"loss {self.final_loss:.3g}"]
        for name in ("accuracy", "validation_accuracy"):
            if (rows := getattr(self, name)) is not None:
                facts.append(f"{name.replace('_', ' ')} {rows[-1]:.1%}")
        if self.interrupted:
            facts.append(f"interrupted at step {self.steps:,}")
        return f"<History {self.label!r}: {', '.join(facts)}>"
