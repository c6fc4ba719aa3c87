"""Runs, histories and recorders that are drawn together, and the quantities that each holds."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.stability import linearised
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.measures import OF, TITLES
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

    def _metrics(self) -> dict[str, Series]:
        source = self.source
        if isinstance(source, Run):
            return {n: _known(source, source.loss_steps, v) for n, v in source.metrics.items()}
        recorder = self.recorder
        return {n: _known(source, recorder.steps, v) for n, v in recorder.metrics.items()}

    def by_tensor(self) -> dict[str, dict[str, Series]]:
        """Each tensor's curve, by quantity: the sizes, and then the measures."""
        steps = self.recorder.steps
        found = {
            quantity: {tensor: (steps, values) for tensor, values in own.items()}
            for quantity, own in self.recorder.sizes.items()
        }
        for name, curve in self._metrics().items():
            if self._is_of_a_tensor(name):
                quantity, _, tensor = name.partition(OF)
                found.setdefault(quantity, {})[tensor] = curve
        return found

    def _is_of_a_tensor(self, name: str) -> bool:
        source = self.source
        layout = source.problem._layout if isinstance(source, Run) else self.recorder._layout
        return layout is not None and OF in name and name.partition(OF)[2] in layout.names

    def curves(self) -> dict[str, Series]:
        """Steps and values, by name."""
        source = self.source
        found = {n: curve for n, curve in self._metrics().items() if not self._is_of_a_tensor(n)}
        if isinstance(source, Run):
            loss, lr = (source.loss_steps, source.loss), (np.arange(source.steps), source.lr)
            return {"loss": loss, **found, "lr": lr}
        if not isinstance(source, History):
            found = {"loss": _known(source, source.steps, source.loss), **found}
            return {name: curve for name, curve in found.items() if len(curve[0])}
        names = ("loss", "validation_loss", "accuracy", "validation_accuracy")
        own = {name: (source.epoch_steps, getattr(source, name)) for name in names}
        if source.diverged_at is not None:  # ending in NaN marks a curve as one that ran away
            end = source.diverged_at
            found = {n: (np.append(s, end), np.append(v, np.nan)) for n, (s, v) in found.items()}
        taken = np.arange(source.steps)
        own |= {"batch_loss": (taken, source.batch_loss), "lr": (taken, source.lr)}
        return {name: curve for name, curve in own.items() if curve[1] is not None} | found

    def limit(self) -> Series | None:
        """The sharpness above which the optimizer is unstable, at each step's rate."""
        source = self.source
        if isinstance(source, Recorder) or not source.steps:
            return None
        step = linearised(source.optimizer)
        if step is None or not 0 < (product := step.limit()) < np.inf:
            return None
        rates = np.append(source.lr, source.lr[-1])
        return np.arange(len(rates)), product / np.where(rates > 0, rates, np.nan)


def _known(source: Recorded, steps: Array, values: Array) -> Series:
    """What was measured only now and then is still one line. A run that diverged ends in NaN."""
    is_kept = ~np.isnan(values)
    if isinstance(source, Run) and source.diverged_at is not None:
        is_kept |= steps >= source.diverged_at
    return steps[is_kept], values[is_kept]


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
    own = {"lr": "learning rate", "batch_loss": "batch loss"} | TITLES
    return own.get(name) or name.replace("validation_", "validation ")


def is_logarithmic(name: str) -> bool:
    return "accuracy" not in name and name not in ("alignment", "effective_rank", "steep_share")


def size_title(name: str) -> str:
    if name in TITLES:
        return TITLES[name]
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
