"""Ready-made problems of any size. For those of two variables, see `nnopt.surfaces`."""

from nnopt._problems.standard import least_squares, logistic, network, quadratic, rosenbrock
from nnopt._problems.suite import suite

__all__ = ["least_squares", "logistic", "network", "quadratic", "rosenbrock", "suite"]
