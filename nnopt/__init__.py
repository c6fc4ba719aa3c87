"""See, teach and compare neural-network optimizers.

The names in `__all__`, here and in the public submodules, are the whole public interface.
"""

import importlib
from typing import TYPE_CHECKING

from nnopt._base.version import __version__

# Each name loads on first use, so that importing nnopt costs next to nothing.
_HOMES = {
    "_base.errors": "Error",
    "_base.table": "Table",
    "_devices.choose": "device",
    "_engine.optimizer": "Optimizer",
    "_engine.settings": "Range",
    "_engine.rules": "SGD Momentum Nesterov Adagrad RMSprop Adadelta Adam AdamW AMSGrad Adamax "
    "NAdam RAdam AdaBelief Lion Muon",
    "_experiments.surfaces.surface": "Surface",
    "_experiments.runs.run": "Run run",
    "_experiments.runs.race": "Race compare",
    "_experiments.sweeps": "Sweep Tournament sweep tournament tune",
    "_experiments.networks": "History LossLine LossPlane MLP Recorder loss_line loss_plane "
    "sharpness train",
    "_interop.torch_entrant": "from_torch",
    "_interop.optax_entrant": "from_optax",
    "_storage.files": "load save",
    "_widgets.explorer": "Explorer explore",
    "_widgets.training": "explore_training",
}
_MODULES = ("course", "datasets", "plot", "schedules", "surfaces", "tree")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"nnopt.{name}")
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"nnopt.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'nnopt' has no attribute {name!r}")
