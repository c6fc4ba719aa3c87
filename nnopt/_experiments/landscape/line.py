"""The loss along the straight line between two sets of parameters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._experiments.landscape.evaluation import evaluating
from nnopt._experiments.recording.loss_functions import LossFunction, checked_function
from nnopt._experiments.recording.models import Carried
from nnopt._experiments.tracks import labelled, tracks_of


@dataclass(frozen=True, eq=False, repr=False)
class LossLine:
    """The result of `loss_line`. `loss[i]` is the loss at (1 − t[i]) start + t[i] end.

    `labels` names the two ends, and `distance` is the length of the line between them.
    """

    t: Array
    loss: Array
    labels: tuple[str, str]
    distance: float

    @property
    def barrier(self) -> float:
        """How far the loss between the ends rises above the straight line joining their losses."""
        between = (self.t >= 0) & (self.t <= 1)
        t, loss = self.t[between], self.loss[between]
        with np.errstate(all="ignore"):
            return float(np.max(loss - ((1 - t) * loss[0] + t * loss[-1])))

    def __repr__(self) -> str:
        ends = f"{self.labels[0]!r} to {self.labels[1]!r}"
        return f"<LossLine from {ends}: distance {self.distance:.3g}, barrier {self.barrier:.3g}>"


def loss_line(
    loss_fn: LossFunction,
    start: Any,
    end: Any,
    *,
    resolution: int = 41,
    margin: float = 0.25,
    progress: bool = True,
) -> LossLine:
    """The loss at `resolution` points from `start` (t = 0) to `end` (t = 1).

    Each end is a network, a parameter tree, or a history or recorder, whose last snapshot counts.
    The line goes on at the same spacing for `margin` beyond both.
    """
    loss_fn = checked_function(loss_fn)
    gaps = checks.whole("resolution", resolution, 2) - 1
    beyond = round(checks.number("margin", margin, 0, 100) * gaps)
    require_memory(50 * (gaps + 2 * beyond), "The line")
    first, second = tracks_of({"The start's parameters": start, "The end's parameters": end})
    counts = len(first.vectors), len(second.vectors)
    carried = Carried.joined([first.carried, second.carried], counts)
    a, b = first.vectors[-1], second.vectors[-1]
    for name, vector in (("start", a), ("end", b)):
        if not np.isfinite(vector).all():
            raise InputError(f"The {name}'s parameters are not all finite.")

    t = np.arange(-beyond, gaps + beyond + 1) / gaps
    live, progress = first.live + second.live, checks.flag("progress", progress)
    with evaluating(loss_fn, first.layout, carried, live, len(t), progress) as loss_at:
        here, there = loss_at.place(a), loss_at.place(b)
        loss, shares = np.empty(len(t)), np.zeros(sum(counts))
        for i, share in enumerate(t.tolist()):
            shares[[counts[0] - 1, -1]] = np.clip([1 - share, share], 0, 1)
            loss[i] = loss_at((1 - share) * here + share * there, shares)
    named = all(getattr(thing, "label", None) for thing in (start, end))
    one, other = labelled([start, end]) if named else ("start", "end")
    moves = (a[part].astype(np.float64) - b[part] for part in first.layout.slices)
    return LossLine(t, loss, (one, other), math.hypot(*map(np.linalg.norm, moves)))
