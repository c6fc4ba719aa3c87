"""The final loss against one setting."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import shortened
from nnopt._experiments.runs.entrants import labels_for
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.tuning.search import best_first
from nnopt._experiments.tuning.tune import TunedRace
from nnopt.plot import _cells, _legends
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import INK, styles


class _Curve(NamedTuple):
    label: str
    name: str  # the optimizer's, for its style
    values: Array
    loss: Array  # a row for each value, with infinity for divergence
    joined: bool  # not if other settings change from one value to the next


def _curves(result: Any, setting: str) -> tuple[list[_Curve], str, tuple[float, float, bool]]:
    """The curves, the words for their height, and its range."""
    if isinstance(result, TunedRace):
        tuned = {name for columns in result.trials.values() for name in columns} - {"loss"}
        checks.choice("tuned setting", setting, sorted(tuned))
        tried = {label: t for label, t in result.trials.items() if setting in t}
        losses = {k: np.where(np.isnan(t["loss"]), np.inf, t["loss"]) for k, t in tried.items()}
        floor = _cells.floor_of(result)
        curves = [
            _Curve(k, result[k].optimizer.name, t[setting], losses[k][:, None] - floor, len(t) == 2)
            for k, t in tried.items()
        ]
        words, first = "final loss" + " above the minimum" * bool(floor), result[0].loss[:1] - floor
    else:
        sweeps = [result] if isinstance(result, Sweep) else result
        if not isinstance(sweeps, Mapping | list | tuple) or not sweeps:
            raise InputTypeError(
                "Give what nnopt.tune returns, a sweep, or a list or dict of sweeps, "
                f"not {type(result).__name__}."
            )
        if not isinstance(sweeps, Mapping):
            swept = {name for sweep in sweeps for name in _cells.as_sweep(sweep).over}
            labels = labels_for([s.optimizer for s in sweeps], swept)
            sweeps = dict(zip(labels, sweeps, strict=True))
        curves = []
        for label, sweep in sweeps.items():
            checks.choice("swept setting", setting, _cells.as_sweep(sweep).over)
            loss, words = _cells.outcome(sweep, "loss")
            loss = _cells.pooled(sweep, loss, [setting], {})
            curves.append(_Curve(str(label), sweep.optimizer.name, sweep.over[setting], loss, True))
            first = _cells.first_values(sweep)
    middles = np.concatenate([_cells.quantile(curve.loss, 0.5) for curve in curves])
    return curves, words, _cells.outcome_range(middles, first)


def sensitivity(
    result: Any, setting: str = "lr", *, ax: Axes | None = None, legend: bool = True
) -> Axes:
    """The final loss against one setting, from `nnopt.tune`, a sweep, or several sweeps.

    A large marker shows each best, and a cross at the top where divergence begins. Where a sweep
    has several runs for a value, the line is their median and the band their middle half.
    """
    curves, words, (low, high, log) = _curves(result, setting)
    if curves[0].values.dtype.kind not in "if":
        raise InputError(f"{setting} is not a number, so it makes no axis.")
    ax = new_axes(ax, _cells.SIZE)
    margin = (high / low) ** 0.04 if log else 0.04 * (high - low)
    bottom, top = (low / margin, high * margin) if log else (low - margin, high + margin)
    beyond = top * margin**8 if log else top + 8 * margin
    ax.set(yscale="log" if log else "linear", ylim=(bottom, top), ylabel=words)
    ax.set(
        xscale="log" if _cells.is_geometric(curves[0].values) else "linear", xlabel=literal(setting)
    )
    handles, crossed = [], False
    for curve, style in zip(curves, styles([curve.name for curve in curves]), strict=True):
        order = np.argsort(curve.values, kind="stable")
        x, loss = curve.values[order], curve.loss[order]
        lower, middle, upper = (_cells.quantile(loss, share) for share in (0.25, 0.5, 0.75))
        shown, look = np.clip(middle, low, beyond), {"marker": style.marker, **style.line()}
        if curve.joined:
            ax.plot(x, shown, lw=1.3, label=literal(curve.label), **style.line())
        else:
            look["linestyle"] = ""
            ax.plot(x, shown, ms=2.5, label=literal(curve.label), **look)
        if loss.shape[1] > 1:
            band = np.clip(lower, low, beyond), np.clip(upper, low, beyond)
            ax.fill_between(x, *band, color=style.color, alpha=0.2, lw=0)
        if np.isfinite(middle).any():
            best = best_first(middle)[0]
            ax.plot(x[best], shown[best], ms=7, mec="white", mew=0.7, zorder=5, **look)
        failed = np.isinf(middle)
        if failed.any():
            first = x[failed & ~np.r_[False, failed[:-1]]] if curve.joined else x[failed]
            ax.plot(first, [top] * len(first), "x", ms=5, color=style.color, clip_on=False)
            crossed = True
        handles.append(Line2D([], [], ms=4.5, lw=1.3, label=literal(curve.label), **look))
    handles += [Line2D([], [], marker="x", ms=5, color=INK, ls="", label="diverged")] * crossed
    tidy(ax)
    one = result if hasattr(result, "surface") else None
    if one is None:
        one = next(iter(result.values() if isinstance(result, Mapping) else result))
    steps = one[0].steps if isinstance(one, TunedRace) else one.steps
    _cells.title(ax, f"{shortened(one.surface.name, 26)}, {steps:,} steps")
    if legend:
        _legends.legend_below(ax, handles)
    return ax
