"""Figures in matplotlib. Each takes `ax=` or `fig=`, and leaves global settings alone."""

from nnopt.plot._boundary import boundary
from nnopt.plot._planes import loss_line, loss_plane
from nnopt.plot._training import layers, sharpness, training

__all__ = ["boundary", "layers", "loss_line", "loss_plane", "sharpness", "training"]
