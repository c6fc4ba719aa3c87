"""What several seeds say: their median, their middle half, and whether two entrants differ."""

import math

import numpy as np

from nnopt._base.checks import Array

LEVEL = 0.05


def quartiles(values: Array) -> tuple[Array, Array, Array]:
    """Along the first axis. Each is one of the values, so infinity or NaN may stand for failure.

    Of two middle values, the median is the higher.
    """
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)
    rim = round((len(ordered) - 1) / 4)
    return ordered[rim], ordered[len(ordered) // 2], ordered[-1 - rim]


def p_value(a: Array, b: Array) -> float:
    """Of the two-sided paired t-test: on logarithms where all are positive, and on ranks where
    some are infinite."""
    both = np.array([a, b], float)
    both[np.isnan(both)] = np.inf
    if np.isinf(both).any():
        ordered = np.sort(both, None)
        both = (ordered.searchsorted(both) + ordered.searchsorted(both, "right")) / 2
    elif (both > 0).all():
        both = np.log(both)
    gaps = (both[0] - both[1]) / (abs(both).max() or 1)
    if len(gaps) < 2 or abs(gaps).max() < 1e-14:
        return 1.0
    from scipy.special import stdtr  # Student's distribution; it loads faster than scipy.stats

    with np.errstate(divide="ignore"):
        t = gaps.mean() / gaps.std(ddof=1) * math.sqrt(len(gaps))
    return float(2 * stdtr(len(gaps) - 1, -abs(t)))


def alike(scores: dict[str, Array], label: str) -> list[str]:
    """The other entrants from which its scores, one for each seed, can't be told apart."""
    return [k for k, own in scores.items() if k != label and p_value(own, scores[label]) >= LEVEL]
