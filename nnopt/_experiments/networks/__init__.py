"""Small real networks: train them, record any training loop, and map the loss around it."""

from nnopt._experiments.networks.curvature import sharpness
from nnopt._experiments.networks.history import History
from nnopt._experiments.networks.line import LossLine, loss_line
from nnopt._experiments.networks.mlp import MLP
from nnopt._experiments.networks.plane import LossPlane, loss_plane
from nnopt._experiments.networks.recorder import Recorder
from nnopt._experiments.networks.training import train

__all__ = [
    "MLP",
    "History",
    "LossLine",
    "LossPlane",
    "Recorder",
    "loss_line",
    "loss_plane",
    "sharpness",
    "train",
]
