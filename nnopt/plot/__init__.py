"""Figures in matplotlib. Each takes `ax=` or `fig=`, and leaves global settings alone."""

from nnopt.plot._animation import animate
from nnopt.plot._basins import basins
from nnopt.plot._boundary import boundary
from nnopt.plot._losses import losses
from nnopt.plot._maps import settings_map
from nnopt.plot._multiples import multiples
from nnopt.plot._optimum import optimum
from nnopt.plot._planes import loss_line, loss_plane
from nnopt.plot._profile import profile
from nnopt.plot._races import state, summary, trajectories
from nnopt.plot._rankings import ranks
from nnopt.plot._relief import surface3d
from nnopt.plot._scores import scores
from nnopt.plot._sensitivity import sensitivity
from nnopt.plot._training import layers, metric, sharpness, training

__all__ = [
    "animate",
    "basins",
    "boundary",
    "layers",
    "loss_line",
    "loss_plane",
    "losses",
    "metric",
    "multiples",
    "optimum",
    "profile",
    "ranks",
    "scores",
    "sensitivity",
    "settings_map",
    "sharpness",
    "state",
    "summary",
    "surface3d",
    "training",
    "trajectories",
]
