"""What happened while a network trained."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.table import HasColumns, Table, table_of_columns
from nnopt._base.words import counted
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments import captions
from nnopt._experiments.recording.recorder import Recorder
from nnopt._problems.networks.mlp import MLP


@dataclass(frozen=True, eq=False, repr=False)
class History(HasColumns):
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

    def columns(self) -> dict[str, Array]:
        """A tidy table with a row for the start and each epoch, as `pandas.DataFrame` takes it."""
        table = {"optimizer": np.full(len(self.loss), self.label, object)}
        table |= {"epoch": np.arange(len(self.loss)), "step": self.epoch_steps.copy()}
        names = ("loss", "accuracy", "validation_loss", "validation_accuracy")
        return table | {n: rows.copy() for n in names if (rows := getattr(self, n)) is not None}

    def table(self) -> Table:
        """The scores at the start and after each epoch."""
        columns = {n.replace("_", " "): rows.tolist() for n, rows in self.columns().items()}
        del columns["optimizer"]
        return table_of_columns(columns, self.caption)

    @property
    def caption(self) -> str:
        """The protocol, in a sentence fit to stand under a figure."""
        opt, size = self.optimizer, self.batch_size
        changed = opt.schedule is None and (self.lr != opt.lr).any()
        clauses = [
            f"{counted(self.epochs, 'epoch')}, {counted(self.steps, 'step')}",
            f"batches of {size:,}, seed {self.seed}" if size else "all the samples at every step",
            f"lr from {self.lr[0]:.4g} to {opt.lr:.4g}" if changed else f"lr={opt.lr:.4g}",
        ]
        setups = {self.label: captions.Setup(opt, clauses)}
        return captions.caption(f"{opt.name} on {self._blank!r}", None, setups)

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
