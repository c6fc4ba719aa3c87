"""The best value of a hyperparameter, against the width, the batch size or the horizon."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import short_number
from nnopt._experiments.captions import setting_text
from nnopt._experiments.tuning.standings import Tournament
from nnopt.plot import _cells, _legends
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import DASHES, INK, MARKERS, styles


def _factors(result: Tournament) -> dict[str, list[Any]]:
    """For each workload, the value of everything that varies."""
    levels, contests = result._levels, result.contests[:: len(result._levels.seeds)]
    each = len(contests) // len(levels.surfaces)
    found = {
        name: [v for v in values for _ in range(each)] for name, values in levels.across.items()
    }
    for name in ("problem", "start", "steps", "rotation", "clip_norm")[bool(found) :]:
        found[name] = [getattr(contest, name) for contest in contests]
    return {name: values for name, values in found.items() if len(set(values)) > 1}


def optimum(
    result: Tournament, x: str | None = None, setting: str = "lr", *, ax: Axes | None = None
) -> Axes:
    """The best learning rate of each optimizer against the width, or against another axis.

    A flat line means that the learning rate transfers. A hollow marker lies on the edge of the
    range that was searched, and a missing one means that every trial diverged.

    Parameters
    ----------
    result : Tournament
    x : str, optional
        A keyword of its `across`, or "steps". By default it is the first of those that varies.
    setting : str
        The tuned hyperparameter to draw.
    ax : matplotlib Axes, optional
    """
    if not isinstance(result, Tournament):
        raise InputTypeError(f"Give what nnopt.tournament returns, not {type(result).__name__}.")
    factors, seeds = _factors(result), len(result._levels.seeds)
    axes = [name for name in (*result._levels.across, "steps") if name in factors]
    if not axes:
        raise InputError("This tournament has no axis to draw. Give it across= or several steps.")
    x = axes[0] if x is None else checks.choice("x", x, axes)
    checks.choice(
        "tuned setting", setting, {n: 0 for axis in result._trials.values() for n in axis}
    )
    places = np.array(factors.pop(x))
    others = [
        ", ".join(setting_text(name, values[i]) for name, values in factors.items())
        for i in range(len(places))
    ]
    ax, handles, tried = new_axes(ax, _cells.SIZE), [], []
    looks = styles([opt.name for opt in result.optimizers.values()])
    for e, (label, axis) in enumerate(result._trials.items()):
        if setting not in axis:
            continue
        if axis[setting].dtype.kind not in "if":
            raise InputError(f"{setting} is not a number, so it makes no axis.")
        tried.append(axis[setting])
        failed = [np.isinf(one.tried[e]).all() for one in result._details]
        best = np.where(failed, np.nan, axis[setting][result._chosen[::seeds, e]])
        for k, other in enumerate(dict.fromkeys(others)):
            rows = np.flatnonzero([one == other for one in others])
            rows = rows[np.argsort(places[rows])] if places.dtype.kind in "if" else rows
            style = (
                looks[e]._replace(dash=DASHES[k % 7], marker=MARKERS[k % 9]) if other else looks[e]
            )
            name = literal(f"{label}, {other}" if other else label)
            look: dict[str, Any] = {"marker": style.marker, "ms": 5.5, "lw": 1.4, **style.line()}
            handles += ax.plot(places[rows], best[rows], label=name, **look)
            edge = rows[result.on_edge[::seeds, e][rows]]
            look.update(linestyle="", mfc="white")
            ax.plot(places[edge], best[edge], **look)
    if result.on_edge.any():
        hollow: dict[str, Any] = {"marker": "o", "ls": "", "color": INK, "mfc": "white"}
        handles.append(Line2D([], [], label="on the edge of the range", **hollow))
    if places.dtype.kind in "if":
        ticks = np.unique(places)
        ax.set_xscale("log" if _cells.is_geometric(ticks) else "linear")
        ax.set_xticks(ticks, [short_number(tick) for tick in ticks.tolist()])
        ax.set_xticks([], minor=True)
    if _cells.is_geometric(np.concatenate(tried)):
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        spare = max(10 * low / high, 1) ** 0.5  # a decade at least, or one step would look large
        ax.set_ylim(low / spare, high * spare)
    ax.set(xlabel=literal(x.replace("_", " ")), ylabel=literal(f"best {_cells.in_words(setting)}"))
    tidy(ax)
    _cells.title(ax, f"Tuned for the {result._details[0].goal.text}")
    _legends.legend_below(ax, handles)
    return ax
