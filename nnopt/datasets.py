"""Small data sets that need no download. Each is `X, y`, with a row for each sample."""

from nnopt._problems.networks.datasets import (
    breast_cancer,
    circles,
    cubic,
    digits,
    mnist1d,
    moons,
    spirals,
    split,
)

__all__ = ["breast_cancer", "circles", "cubic", "digits", "mnist1d", "moons", "spirals", "split"]
