"""Small data sets that need no download. Each is `X, y`, with a row for each sample."""

from nnopt._problems.networks.datasets import circles, cubic, digits, moons, spirals, split

__all__ = ["circles", "cubic", "digits", "moons", "spirals", "split"]
