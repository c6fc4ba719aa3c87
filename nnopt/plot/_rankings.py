"""Figures of tuning and of tournaments: sensitivity curves and rank tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._experiments.runs.entrants import labels_for
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.tuning.search import best_first
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.tune import TunedRace
from nnopt.plot import _cells
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import COLORS, INK, styles
from nnopt.plot._races import shortened

_FEW_CONTESTS = 32
_RANKS = LinearSegmentedColormap.from_list("ranks", ["#FFFFFF", "#9CC3E0", COLORS[0], "#08345A"])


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
    return curves, words, _cells.value_range(middles, first)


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
        _cells.legend_below(ax, handles)
    return ax


def _contest_names(result: Tournament) -> list[str]:
    forms = {"steps": "{} steps", "rotation": "{:g}°", "clip_norm": "clip {}", "seed": "seed {}"}
    columns = [
        [
            forms.get(name, "{}").format(shortened(v, 16) if isinstance(v, str) else v)
            for v in values
        ]
        for name, values in result._factors().items()
    ]
    return [
        ", ".join(parts).replace("clip None", "no clip") for parts in zip(*columns, strict=True)
    ]


def ranks(result: Tournament, by: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A tournament's ranks as a shaded table.

    By "contest" it gives every rank, with × for divergence. By "optimizer" it gives how often
    each took each rank, in per cent; that is the default beyond 32 contests.
    """
    if not isinstance(result, Tournament):
        raise InputTypeError(f"Give what nnopt.tournament returns, not {type(result).__name__}.")
    if by is None:
        by = "contest" if len(result.loss) <= _FEW_CONTESTS else "optimizer"
    order, count = result._by_mean_rank(), len(result.labels)
    labels, table = [shortened(result.labels[e], 24) for e in order], result.ranks[:, order]
    if checks.choice("table", by, ("contest", "optimizer")) == "contest":
        rows, columns, diverged = _contest_names(result), labels, np.isnan(result.loss[:, order])
        shades = np.where(diverged, 0, ((count - table) / max(count - 1, 1)) ** 2)
        texts = np.where(diverged, "×", table.astype(str))
        width = 0.27 * count + 0.066 * max(map(len, rows)) + 0.3
        ax = new_axes(ax, (max(width, 3.3), 0.19 * len(rows) + 0.07 * max(map(len, labels)) + 0.5))
        ax.xaxis.tick_top()
        ax.set_xlabel("rank after tuning")
    else:
        rows, columns = labels, [str(rank) for rank in range(1, count + 1)]
        shares = (table.T[:, :, None] == np.arange(1, count + 1)).mean(axis=1)
        percent = np.where(shares < 0.005, "<1", np.rint(100 * shares).astype(int).astype(str))
        shades, texts = shares / shares.max(), np.where(shares > 0, percent, "")
        ax = new_axes(ax, (max(0.36 * count + 1.2, 3.3), 0.28 * count + 0.9))
        ax.set_xlabel("rank after tuning")
        _cells.title(ax, f"% of {len(table):,} contests")
    ax.pcolormesh(shades, cmap=_RANKS, vmin=0, vmax=1, edgecolors="white", linewidth=0.8)
    for (i, j), text in np.ndenumerate(texts):
        color = "white" if shades[i, j] > 0.55 else INK
        ax.text(j + 0.5, i + 0.52, text, ha="center", va="center", size="small", color=color)
    turn = 90 * (by == "contest")
    ax.set_xticks(np.arange(len(columns)) + 0.5, map(literal, columns), rotation=turn)
    ax.set_yticks(np.arange(len(rows)) + 0.5, map(literal, rows))
    ax.set_ylim(len(rows), 0)
    tidy(ax, grid=False)
    ax.tick_params(length=0)
    return ax
