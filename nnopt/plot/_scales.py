"""What figures and widgets read off runs: how each ended, and axes that ignore runaways."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._base.words import short_number
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._problems.plane import lowest_loss
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface
from nnopt.plot._figure import tidy
from nnopt.plot._levels import frame_around, inside

_RUNAWAY = 1e3  # times the loss at the start
_RUNAWAY_VALUE = 100  # times the largest first value of any other quantity
_DECADES = 18  # the most that a log axis spans

Runs = Race | Run | Sequence[Run]


def as_runs(race: object) -> list[Run]:
    """The runs of a race, of a list of runs, or of one run."""
    if isinstance(race, Run):
        return [race]
    if not isinstance(race, Race | list | tuple) or not all(isinstance(r, Run) for r in race):
        raise InputTypeError(
            f"Give a race, a run or a list of runs, not {type(race).__name__}. "
            "nnopt.compare and nnopt.run make them."
        )
    return list(race if isinstance(race, Race) else Race(race))


def blew_up(run: Run) -> bool:
    """Whether it ends far uphill and out of any domain, although every number is finite."""
    if run.diverged_at is not None or calm_rows(run) == len(run.loss):
        return False
    if not isinstance(run.problem, Surface):
        return True
    return not inside(run.path[-1], frame_around(run.problem.domain, [run.start]))


def is_lost(run: Run) -> bool:
    """Whether it diverged or blew up."""
    return run.diverged_at is not None or blew_up(run)


def caption(run: Run) -> str:
    """The run's entry in a legend."""
    if run.diverged_at is None:
        return f"{run.label} (blew up)" if blew_up(run) else run.label
    return f"{run.label} (diverged at step {run.diverged_at:,})"


def _calm_part(loss: Array) -> Array:
    with np.errstate(all="ignore"):
        calm = np.abs(loss) <= _RUNAWAY * (abs(loss[0]) or 1.0)
    return loss if calm[-1] or loss[-1] < 0 else loss[: max(int(np.argmin(calm)), 1) + 1]


def calm_rows(run: Run) -> int:
    """How many rows come before a run runs away for good."""
    return len(_calm_part(run.loss))


def above_text(words: str, floor: float, what: str = "minimum") -> str:
    """The title of an axis from which `floor` was taken off. It says how much that is."""
    return f"{words} above the {what} ({short_number(float(floor), 4)})"


class LossAxis(NamedTuple):
    """An axis that shows `loss - shift` from `low` to `high`."""

    log: bool
    shift: float
    low: float
    high: float

    @property
    def title(self) -> str:
        """What the axis shows."""
        return "loss above the minimum" if self.shift else "loss"


def loss_axis(runs: Sequence[Run], problem: Problem, log: bool | None = None) -> LossAxis:
    """`axis_for` the runs' losses."""
    return axis_for([run.loss for run in runs], lambda: lowest_loss(problem), log)


def axis_for(
    curves: Sequence[Array], lowest: Callable[[], float | None], log: bool | None = None
) -> LossAxis:
    """Logarithmic where the losses range widely, and fitted to the curves that did not run away."""
    parts = [_calm_part(curve) for curve in curves]
    fitted = [
        part for part, curve in zip(parts, curves, strict=True) if len(part) == len(curve)
    ] or parts
    losses: Array = np.concatenate([np.empty(0), *fitted])
    losses = losses[np.abs(losses) < 1e300].astype(float)
    if losses.size == 0:
        return LossAxis(False, 0.0, 0.0, 1.0)
    shift = 0.0
    if log is not False and losses.min() < 0:
        best = lowest()
        if best is not None and losses.min() >= best - 1e-6 * abs(best):
            shift = best
        elif log:
            shift = losses.min()
    above = losses - shift
    # A log axis can't show zero, so only the losses above it count toward a wide range.
    least = above[above > 0].min(initial=np.inf)
    wanted = above.max() > 20 * least if log is None else log
    if wanted and above.max() > 0 and (shift or above.min() >= 0):
        high = float(above.max())
        # Below the rounding error of the minimum itself there is nothing to see.
        low = max(least, high / 10**_DECADES, min(1e-14 * abs(shift), high))
        margin = max((high / low) ** 0.05, 2.0 if high / low < 1.001 else 1.0)
        return LossAxis(True, float(shift), low / margin, high * margin)
    low, high = float(losses.min()), float(losses.max())
    size = max(abs(low), abs(high))
    margin = 0.06 * (high - low) if high - low > 1e-12 * size else 0.5 * size or 1.0
    return LossAxis(False, 0.0, low - margin, high + margin)


def spans_decades(values: Array) -> bool:
    """Whether a slot is never negative, and ranges so widely that a log axis suits it."""
    positive = values[values > 0]
    if (values < 0).any() or positive.size == 0:
        return False
    return bool(positive.max() / 1e3 > positive.min())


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
    ceiling = max([_RUNAWAY_VALUE * float(np.abs(c[:2]).min()) for c in finite] + calm) or np.inf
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


def fit_axes(ax: Axes, columns: list[Array], log: bool = True) -> None:
    log, limits = value_range(columns, log)
    if limits:
        ax.set_ylim(limits)
        if log and limits[1] > 5 * limits[0]:
            ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    tidy(ax)
