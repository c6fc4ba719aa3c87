"""The curves of histories and recorders, and axes for them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine.stability import stability_limit
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.recorder import OWN_SIZES, Recorder
from nnopt._experiments.runs.run import Run
from nnopt._experiments.tracks import Recorded, blew_up_at, recorder_of, recordings
from nnopt.plot._figure import tidy
from nnopt.plot._palette import Style, styles_for

Curve = tuple[Array, Array]
_RUNAWAY = 100  # times the largest first value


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
        if (step := getattr(self.source, "diverged_at", None)) is not None:
            return "diverged", step
        return None if (step := blew_up_at(self.source)) is None else ("blew up", step)

    @property
    def title(self) -> str:
        """The label, and the step if it failed."""
        return "{}: {} at step {:,}".format(self.label, *f) if (f := self.failure) else self.label

    def curves(self) -> dict[str, Curve]:
        """Steps and values, by name."""
        source = self.source
        if isinstance(source, Run):
            scores = {"loss": source.loss, **source.metrics}
            rates = np.arange(source.steps), source.lr
            return {name: (source.loss_steps, rows) for name, rows in scores.items()} | {
                "lr": rates
            }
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

    def limit(self) -> Curve | None:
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


def chosen(what: str, wanted: Any, known: list[str], default: list[str]) -> list[str]:
    """One name or several among `known`."""
    if wanted is None:
        wanted = default
    wanted = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not wanted:
        raise InputError(f"There is no {what} to draw.")
    return [checks.choice(what, name, known) for name in wanted]


def curve_title(name: str) -> str:
    own = {"lr": "learning rate", "batch_loss": "batch loss"}
    return own.get(name) or name.replace("validation_", "validation ")


def size_title(name: str) -> str:
    return name if name in OWN_SIZES or name.endswith("(state)") else f"state {name}"


def value_range(columns: list[Array], log: bool = True) -> tuple[bool, tuple[float, float] | None]:
    """Whether a log axis suits, and limits that ignore runaway values."""
    finite = [kept for values in columns if len(kept := values[np.isfinite(values)])]
    if not finite:
        return False, None
    values = np.concatenate(finite)
    log = log and bool((values >= 0).all() and (values > 0).any())
    # A line that stops being finite had run away. One that only grows, as a state may, had not.
    whole = [c[np.isfinite(c)] for c in columns if len(c) and np.isfinite(c[-1])]
    calm = [float(np.abs(c).max()) for c in whole if np.abs(c).max() < 1e9 * (abs(c[0]) + 1)]
    ceiling = max([_RUNAWAY * float(np.abs(c[:2]).min()) for c in finite] + calm) or np.inf
    values = values[(np.abs(values) <= ceiling) & ((values > 0) | (not log))]
    if not len(values):
        return False, None
    low, high = float(values.min()), float(values.max())
    if log:
        low = max(low, high * 1e-18)
        margin = (high / low) ** 0.05 if high > 1.001 * low else 2
        return True, (low / margin, high * margin)
    margin = 0.05 * (high - low) or 0.5 * abs(high) or 1
    return False, (low - margin, high + margin)


def layer_styles(names: Iterable[str]) -> dict[str, Style]:
    """From dark at the input to light at the output. A layer's second array is dashed."""
    groups = {name: name.rpartition(".")[0] or name for name in names}
    depths = list(dict.fromkeys(groups.values()))
    ramp = colormaps["viridis"](np.linspace(0.22, 0.8, len(depths)))
    firsts = {group: name for name, group in reversed(groups.items())}
    return {
        name: Style(to_hex(ramp[depths.index(group)]), () if firsts[group] == name else (3, 2), "o")
        for name, group in groups.items()
    }


def draw_curve(ax: Axes, steps: Array, values: Array, style: Style, **options: Any) -> None:
    # matplotlib's transforms overflow on what a diverging run reaches.
    values = np.where(np.abs(values) < 1e100, values, np.nan)
    lone = {"marker": style.marker} if np.isfinite(values).sum() == 1 else {}
    look: dict[str, Any] = {"linewidth": 1.5, **style.line(), **lone, **options}
    ax.plot(steps, values, **look)


def fit_axes(ax: Axes, columns: list[Array], log: bool = True) -> None:
    log, limits = value_range(columns, log)
    if limits:
        ax.set_ylim(limits)
        if log and limits[1] > 5 * limits[0]:
            ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    tidy(ax)
