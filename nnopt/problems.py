"""Ready-made problems of any size. For those of two variables, see `nnopt.surfaces`."""

from nnopt._problems.standard import least_squares, logistic, network, quadratic, rosenbrock

__all__ = ["least_squares", "logistic", "network", "quadratic", "rosenbrock"]
