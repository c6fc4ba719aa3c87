"""Runs, histories and recorders that are drawn together, and the quantities that each holds."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.facts import stability_limit
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.recorder import OWN_SIZES, Recorder
from nnopt._experiments.runs.run import Run
from nnopt._experiments.tracks import Recorded, blew_up_at, recorder_of, recordings
from nnopt.plot._palette import MARKERS, Style, styles_for

Series = tuple[Array, Array]  # steps and values
_DASHES = ((), (3, 2), (1, 1.2), (5, 1.2, 1, 1.2))  # of the tensors in one layer


class Entry(NamedTuple):
    """One run, history or recorder among those drawn together."""

    label: str
    source: Recorded
    style: Style

    @property
    def recorder(self) -> Recorder:
        return recorder_of(self.source)

    @property
    def failure(self) -> tuple[str, int] | None:
        """Whether it "diverged" or "blew up", and at which step."""
        if not isinstance(self.source, Recorder) and self.source.diverged_at is not None:
            return "diverged", self.source.diverged_at
        return None if (step := blew_up_at(self.source)) is None else ("blew up", step)

    @property
    def title(self) -> str:
        """The label, and the step if it failed."""
        if (failure := self.failure) is None:
            return self.label
        word, step = failure
        return f"{self.label}: {word} at step {step:,}"

    def curves(self) -> dict[str, Series]:
        """Steps and values, by name."""
        source = self.source
        if isinstance(source, Run):
            scores = {"loss": source.loss, **source.metrics}
            found = {name: (source.loss_steps, rows) for name, rows in scores.items()}
            return found | {"lr": (np.arange(source.steps), source.lr)}
        recorder = self.recorder
        found = {name: (recorder.steps, values) for name, values in recorder.metrics.items()}
        if not isinstance(source, History):
            found = {"loss": (recorder.steps, recorder.loss), **found}
            # What was given only now and then is still one line.
            return {
                name: (steps[known], values[known])
                for name, (steps, values) in found.items()
                if (known := ~np.isnan(values)).any()
            }
        names = ("loss", "validation_loss", "accuracy", "validation_accuracy")
        own = {name: (source.epoch_steps, getattr(source, name)) for name in names}
        if source.diverged_at is not None:  # ending in NaN marks a curve as one that ran away
            found = {n: (np.append(s, s[-1]), np.append(v, np.nan)) for n, (s, v) in found.items()}
        taken = np.arange(source.steps)
        own |= {"batch_loss": (taken, source.batch_loss), "lr": (taken, source.lr)}
        return {name: curve for name, curve in own.items() if curve[1] is not None} | found

    def limit(self) -> Series | None:
        """The sharpness above which the optimizer is unstable, at each step's rate."""
        source = self.source
        if not isinstance(source, History) or not source.steps:
            return None
        product = stability_limit(source.optimizer)
        if product is None:
            return None
        rates = np.append(source.lr, source.lr[-1])
        return np.arange(len(rates)), product / np.where(rates > 0, rates, np.nan)


def entries(histories: Any) -> list[Entry]:
    found = recordings(histories)
    return [
        Entry(*item, style) for item, style in zip(found.items(), styles_for(found), strict=True)
    ]


def chosen(
    what: str, wanted: str | Sequence[str] | None, known: list[str], default: list[str]
) -> list[str]:
    """One name or several among `known`."""
    if wanted is None:
        wanted = default
    names = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not names:
        raise InputError(f"There is no {what} to draw.")
    return [checks.choice(what, name, known) for name in names]


def curve_title(name: str) -> str:
    own = {"lr": "learning rate", "batch_loss": "batch loss"}
    return own.get(name) or name.replace("validation_", "validation ")


def size_title(name: str) -> str:
    return name if name in OWN_SIZES or name.endswith("(state)") else f"state {name}"


def layer_styles(names: Iterable[str]) -> dict[str, Style]:
    """A layer has a colour and a marker, and each of its tensors a dash.

    The colours run from the input to the output. Many layers need the whole rainbow.
    """
    tensors: dict[str, list[str]] = {}
    for name in names:
        tensors.setdefault(name.rpartition(".")[0] or name, []).append(name)
    scale, ends = ("viridis", (0.22, 0.8)) if len(tensors) <= 4 else ("turbo", (0.03, 0.97))
    ramp = colormaps[scale](np.linspace(*ends, len(tensors)))
    return {
        name: Style(to_hex(ramp[depth]), _DASHES[i % len(_DASHES)], MARKERS[depth % len(MARKERS)])
        for depth, own in enumerate(tensors.values())
        for i, name in enumerate(own)
    }
