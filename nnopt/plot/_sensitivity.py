"""The final loss against one setting."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.spread import quartiles
from nnopt._base.words import distinct, shortened
from nnopt._experiments.runs.entrants import labels_for
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.sweeps.grid import varies
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.tuning.tune import TunedRace
from nnopt._experiments.tuning.tuner import best_first
from nnopt.plot import _cells, _legends
from nnopt.plot._curve import Curve, draw_curve
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import INK, Style, styles
from nnopt.plot._paths import styles_of


class Response(NamedTuple):
    """One optimizer's result at each value of a setting."""

    label: str
    style: Style
    values: Array
    loss: Array  # a row for each value, with infinity for divergence
    joined: bool  # not if other settings change from one value to the next


def best_at_each(curve: Response) -> Response:
    """On a grid, the best of whatever else was tuned at each value. Scattered trials stay."""
    if curve.joined or curve.values.dtype.kind not in "if":
        return curve
    values, places = np.unique(curve.values, return_inverse=True)
    if len(values) == len(places):
        return curve
    middles = quartiles(curve.loss.T)[1]
    rows = [min(np.flatnonzero(places == i), key=middles.item) for i in range(len(values))]
    return curve._replace(values=values, loss=curve.loss[rows], joined=True)


def shortfall_text(goal: Goal) -> str:
    """For a metric that should be high, what is drawn so that lower is better: 1 less its value."""
    if goal.metric.endswith("accuracy"):
        return f"final {goal.words.replace('accuracy', 'error rate')}"
    return f"1 − final {goal.words}"


def _of_tuning(race: TunedRace, setting: str) -> tuple[list[Response], str, Array]:
    goal, settings = race._goal, race._chosen
    checks.choice("tuned setting", setting, sorted({n for each in settings.values() for n in each}))
    floor = _cells.floor_of(race.problem) if goal.metric == "loss" and goal.target is None else 0.0
    words, first = _cells.above_minimum(goal.text, floor), goal.curve(race[0])[:1] - floor
    if goal.target is not None:
        words, first = "evaluations to the target", race[0].evaluations[-1:]
    elif goal.sign < 0:
        words, first = shortfall_text(goal), np.ones(1)
    found = []
    for (label, tried), style in zip(race.trials.items(), styles_of(race), strict=True):
        if setting in settings[label]:
            values = race._by_seed.get(label, [*tried.values()][-1][:, None])
            values = 1 - values if goal.sign < 0 and goal.target is None else values - floor
            values = np.where(np.isnan(values), np.inf, values)
            others = any(varies(tried[name]) for name in settings[label] if name != setting)
            found.append(best_at_each(Response(label, style, tried[setting], values, not others)))
    return found, words, first


def _of_sweeps(result: Any, setting: str) -> tuple[list[Response], str, Array]:
    sweeps = [result] if isinstance(result, Sweep) else result
    if not isinstance(sweeps, Mapping | list | tuple) or not sweeps:
        raise InputTypeError(
            "Give what nnopt.tune returns, a sweep, or a list or dict of sweeps, "
            f"not {type(result).__name__}."
        )
    if not isinstance(sweeps, Mapping):
        swept = {name for sweep in sweeps for name in _cells.as_sweep(sweep).over}
        labels = labels_for([s.optimizer for s in sweeps], swept)
        if len({s.problem.name for s in sweeps}) > 1:
            own = (labels_for([s.optimizer], swept)[0] for s in sweeps)
            labels = [
                f"{k} on {shortened(s.problem.name, 24)}" for k, s in zip(own, sweeps, strict=True)
            ]
        sweeps = dict(zip(distinct(labels), sweeps, strict=True))
    curves, looks = [], styles([_cells.as_sweep(one).optimizer.name for one in sweeps.values()])
    for (label, sweep), style in zip(sweeps.items(), looks, strict=True):
        checks.choice("swept setting", setting, sweep.over)
        loss, words = _cells.outcome(sweep, "loss")
        loss = _cells.pooled(sweep, loss, [setting], {})
        curves.append(Response(str(label), style, sweep.over[setting], loss, True))
    if len({_cells.outcome(sweep, "loss")[1] for sweep in sweeps.values()}) > 1:
        words = "final loss above each problem's minimum"
    return curves, words, np.concatenate([_cells.first_values(one) for one in sweeps.values()])


def draw_responses(
    ax: Axes, curves: Sequence[Response], setting: str, words: str, first: Array
) -> list[Line2D]:
    """`first` are values that no sound run ends far above. It gives the legend's entries."""
    middles = np.concatenate([quartiles(curve.loss.T)[1] for curve in curves])
    low, high, log = _cells.outcome_range(middles, first)
    margin = (high / low) ** 0.04 if log else 0.04 * (high - low)
    bottom, top = (low / margin, high * margin) if log else (low - margin, high + margin)
    # A curve leaves the axes steeply, and does not run along their edge.
    below, beyond = (bottom / margin**8, top * margin**8) if log else (low, top + 8 * margin)
    ax.set(yscale="log" if log else "linear", ylim=(bottom, top), ylabel=literal(words))
    ax.set(
        xscale="log" if _cells.is_geometric(curves[0].values) else "linear",
        xlabel=literal(_cells.in_words(setting)),
    )
    handles, crossed = [], False
    for curve in curves:
        style, order = curve.style, np.argsort(curve.values, kind="stable")
        x, loss = curve.values[order], curve.loss[order]
        lower, middle, upper = quartiles(loss.T)
        band = (lower, upper) if loss.shape[1] > 1 and curve.joined else None
        drawn = Curve(x, middle, style, curve.label, band).clipped(below, beyond)
        shown, look = drawn.y, {"marker": style.marker, **style.line()}
        if curve.joined:
            draw_curve(ax, drawn)
        else:
            look["linestyle"] = ""
            draw_curve(ax, drawn, markersize=2.5, **look)
        if np.isfinite(middle).any():
            best = best_first(middle)[0]
            mark: dict[str, Any] = look | {
                "ms": 7,
                "mec": "white",
                "mew": 0.7,
                "zorder": 5,
                "clip_on": False,
            }
            if not bottom <= shown[best] <= top:  # its best is off the scale
                arrow = r"$\uparrow$" if shown[best] > top else r"$\downarrow$"
                mark |= {"marker": arrow, "ms": 11, "mec": style.color}
            ax.plot(x[best], np.clip(shown[best], bottom, top), **mark)
        failed = np.isinf(middle)
        if failed.any():
            first = x[failed & ~np.r_[False, failed[:-1]]] if curve.joined else x[failed]
            ax.plot(first, [top] * len(first), "x", ms=5, color=style.color, clip_on=False)
            crossed = True
        handles.append(Line2D([], [], ms=4.5, lw=1.3, label=literal(curve.label), **look))
    if crossed:
        failure = "not reached" if "target" in words else "diverged"
        handles.append(Line2D([], [], marker="x", ms=5, color=INK, ls="", label=failure))
    tidy(ax)
    return handles


def sensitivity(
    result: Any, setting: str = "lr", *, ax: Axes | None = None, legend: bool = True
) -> Axes:
    """The final loss, or what was tuned for, against one setting, from `nnopt.tune` or sweeps.

    A large marker shows each best, or an arrow if that is off the scale, and a cross at the top
    where divergence begins. Where there are several runs for a value, the line is their median and
    the band their middle half.
    """
    read = _of_tuning if isinstance(result, TunedRace) else _of_sweeps
    curves, words, first = read(result, setting)
    if curves[0].values.dtype.kind not in "if":
        raise InputError(f"{setting} is not a number, so it makes no axis.")
    ax = new_axes(ax, _cells.SIZE)
    handles = draw_responses(ax, curves, setting, words, first)
    if isinstance(result, TunedRace):
        runs: Any = result
    else:
        runs = [result] if isinstance(result, Sweep) else result
        runs = runs.values() if isinstance(runs, Mapping) else runs
    shared = (
        {shortened(one.problem.name, 32) for one in runs},
        {f"{one.steps:,} steps" for one in runs},
    )
    _cells.title(ax, ", ".join(texts.pop() for texts in shared if len(texts) == 1))
    if legend:
        _legends.legend_below(ax, handles)
    return ax
