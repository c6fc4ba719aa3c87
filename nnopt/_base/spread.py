"""What several seeds or problems say: their spread, and which optimizers differ significantly."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from nnopt._base.checks import Array

LEVEL = 0.05
_DRAWS = 1 << 14


def quartiles(values: Array) -> tuple[Array, Array, Array]:
    """Along the first axis. Each is one of the values, so infinity or NaN may stand for failure.

    Of two middle values, the median is the higher.
    """
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)
    rim = round((len(ordered) - 1) / 4)
    return ordered[rim], ordered[len(ordered) // 2], ordered[-1 - rim]


def mean_and_error(values: Array) -> tuple[float, float]:
    """The mean of finite values, and its standard error."""
    size = float(np.abs(values).max()) or 1.0  # so that no square overflows or vanishes
    scaled = np.asarray(values, float) / size
    if (scaled == scaled[0]).all():
        return float(values[0]), 0.0
    return size * float(scaled.mean()), size * float(scaled.std(ddof=1)) / math.sqrt(len(scaled))


def paired_t(a: Array, b: Array) -> Array:
    """The p-value of the two-sided paired t-test, for each row of `a` against that of `b`.

    It takes logarithms where all the values are positive, and ranks where some are infinite.
    """
    from scipy.special import stdtr  # Student's distribution; it loads faster than scipy.stats

    count, both = a.shape[1], np.hstack([a, b]).astype(float)
    if count < 2:
        return np.ones(len(a))
    both[np.isnan(both)] = np.inf
    failed = np.isinf(both).any(axis=1)
    is_positive = (both > 0).all(axis=1) & ~failed
    both[is_positive] = np.log(both[is_positive])
    for i in np.flatnonzero(failed):
        ordered = np.sort(both[i])
        both[i] = (ordered.searchsorted(both[i]) + ordered.searchsorted(both[i], "right")) / 2
    both /= np.maximum(np.abs(both).max(axis=1, keepdims=True), np.finfo(float).tiny)
    gaps = both[:, :count] - both[:, count:]
    # Ranks and accuracies move in whole units, so their gaps can be equal by luck. The spread is
    # taken to be at least half a unit, unless the seeds change nothing at all.
    spacing = np.diff(np.sort(both), axis=1)
    unit = np.where(spacing > 0, spacing, 2).min(axis=1)
    varies = (a != a[:, :1]).any(axis=1) | (b != b[:, :1]).any(axis=1) | failed
    spread = np.maximum(gaps.std(axis=1, ddof=1), np.where(varies, unit / 2, 0))
    with np.errstate(all="ignore"):
        p = 2 * stdtr(count - 1, -np.abs(gaps.mean(axis=1)) / spread * math.sqrt(count))
    return np.where(np.abs(gaps).max(axis=1) < 1e-14, 1.0, p)


def sign_flips(a: Array, b: Array) -> Array:
    """The same for the paired permutation test, which assumes nothing about the distribution.

    It tries every way to swap the pairs, or a fixed sample of those if there are too many.
    """
    count = a.shape[1]
    if 2**count <= _DRAWS:
        signs = np.array(list(itertools.product((1.0, -1.0), repeat=count)))
    else:
        signs = np.random.default_rng(0).choice((1.0, -1.0), (_DRAWS, count))
        signs[0] = 1
    return np.array([(abs(signs @ gaps) >= abs(gaps.sum()) - 1e-12).mean() for gaps in a - b])


def _holm(p: Array) -> Array:
    """Which of the p-values are significant, with a chance of `LEVEL` of any false finding."""
    order = np.argsort(p, kind="stable")
    passes = np.logical_and.accumulate(p[order] * np.arange(len(p), 0, -1) < LEVEL)
    return np.asarray(passes[np.argsort(order)])


def differing(scores: Array, test: Callable[[Array, Array], Array] = paired_t) -> Array:
    """From a row of samples for each optimizer: a matrix that says whether each two differ.

    Holm's method corrects for all these comparisons together.
    """
    first, second = np.triu_indices(len(scores), 1)
    found = np.zeros((len(scores), len(scores)), bool)
    found[first, second] = found[second, first] = _holm(test(scores[first], scores[second]))
    return found


def bounded_interval(values: Array) -> tuple[float, float]:
    """A 95% confidence interval for the mean of values from 0 to 1, however few they are.

    It is Gaffke's: the Bayesian bootstrap, with one more value that is the worst for each end.
    """
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), _DRAWS)
    seen = weights[:, 1:] @ values
    low, high = np.quantile(seen, LEVEL / 2), np.quantile(seen + weights[:, 0], 1 - LEVEL / 2)
    return float(low), min(float(high), 1.0)
