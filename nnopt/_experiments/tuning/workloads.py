"""Each protocol of a tournament over its seeds, and the performance profile of them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.spread import quartiles

MOST_RATIO = 4.0  # AlgoPerf's
RESAMPLES = 2000


class Workload(NamedTuple):
    """A protocol but for its seed. Arrays are laid out as (seeds, entrants, steps)."""

    steps: Array  # at which the loss was looked at
    loss: Array  # as tuned for the final loss
    evaluations: Array
    metrics: dict[str, Array]  # at the end, if that is the longest horizon
    tried: Array  # (entrants, trials): the median final loss on the seeds of the tuning
    target: float
    costs: Array  # the evaluations to the target, or infinity, as tuned for those
    quickest: Array  # each entrant's trial for that
    lowest: float | None  # loss that there is, if that is known


def ratios(costs: Array) -> Array:
    """From (..., seeds, entrants): each entrant's median cost over the least of them."""
    medians = np.maximum(quartiles(np.moveaxis(costs, -2, 0))[1], 1)
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(medians), np.inf, medians / medians.min(axis=-1, keepdims=True))


def points(costs: Array) -> Array:
    """What each workload adds to the area under a profile, from a ratio of 1 to `MOST_RATIO`."""
    return np.asarray(np.clip((MOST_RATIO - ratios(costs)) / (MOST_RATIO - 1), 0, 1))


def resampled_scores(workloads: Sequence[Workload]) -> Array:
    """(resamples, entrants): the bootstrap, which draws workloads, and then seeds within each."""
    costs, random = np.array([one.costs for one in workloads]), np.random.default_rng(0)
    count, seeds, _ = costs.shape
    return np.array(
        [
            points(
                costs[
                    random.integers(count, size=(count, 1)),
                    random.integers(seeds, size=(count, seeds)),
                ]
            ).mean(axis=0)
            for _ in range(RESAMPLES)
        ]
    )
