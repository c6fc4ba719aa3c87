"""A tournament's performance profile."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from nnopt._base.errors import InputTypeError
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.workloads import MOST_RATIO, ratios
from nnopt.plot import _legends
from nnopt.plot._figure import literal, new_axes, tidy
from nnopt.plot._palette import styles


def profile(tournament: Tournament, *, ax: Axes | None = None, legend: bool = True) -> Axes:
    """The share of problems on which an optimizer reaches the target within τ times the least cost.

    The legend gives each one's score, which is the mean height of its line.
    """
    if not isinstance(tournament, Tournament):
        raise InputTypeError(
            f"Give what nnopt.tournament returns, not {type(tournament).__name__}."
        )
    found, scores = (
        ratios(np.array([one.costs for one in tournament._details])),
        tournament.scores,
    )
    ax, handles = new_axes(ax, (6.8, 3.6)), {}
    looks = styles([opt.name for opt in tournament.optimizers.values()])
    for e, ((label, score), style) in enumerate(zip(scores.items(), looks, strict=True)):
        place = 1 + (MOST_RATIO - 1) * (np.arange(3) + (e + 1) / (len(looks) + 1)) / 3
        tau = np.unique(np.r_[1, place, found[:, e].clip(max=MOST_RATIO), MOST_RATIO])
        (handles[label],) = ax.step(
            tau,
            (found[:, e, None] <= tau).mean(axis=0),
            where="post",
            lw=1.5,
            marker=style.marker,
            ms=4.5,
            markevery=tau.searchsorted(place).tolist(),
            label=literal(f"{label} ({score:.2f})"),
            **style.line(),
        )
    ax.set(
        xlim=(1, MOST_RATIO), ylim=(-0.03, 1.03), ylabel=f"share of {len(found):,} targets reached"
    )
    ax.set_xlabel("τ: evaluations, as a multiple of the quickest optimizer's")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(ax)
    if legend:
        order = sorted(scores, key=lambda label: -scores[label])
        _legends.legend(ax, handles=[handles[label] for label in order], title="optimizer (score)")
    return ax
