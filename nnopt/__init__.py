"""See, teach and compare neural-network optimizers.

The names in `__all__`, here and in the public submodules, are the whole public interface.
"""

import importlib
from typing import TYPE_CHECKING

from nnopt._base import delegation as _delegation
from nnopt._base import errors as _errors
from nnopt._base.version import __version__

# Each name loads on first use, so that importing nnopt costs next to nothing.
_HOMES = {
    "_base.errors": "Error DeviceError FormatError FormulaError LimitError MissingCodeError "
    "NonFiniteError RuleError",
    "_base.table": "Table",
    "_devices.choose": "device",
    "_engine.optimizer": "Optimizer",
    "_engine.settings": "Range",
    "_engine.rules": "SGD Momentum Nesterov Adagrad RMSprop Adadelta Adam AdamW AMSGrad Adamax "
    "NAdam RAdam AdaBelief AdEMAMix Lion LAMB Adafactor Muon Shampoo SOAP ScheduleFreeSGD "
    "ScheduleFreeAdamW Polyak Prodigy Backtracking Newton LBFGS Lookahead SAM",
    "_engine.solution": "solution",
    "_problems.problem": "Problem",
    "_problems.surfaces.surface": "Surface",
    "_experiments.runs.run": "Run run",
    "_experiments.runs.race": "Race compare",
    "_experiments.sweeps.result": "Sweep",
    "_experiments.sweeps.sweep": "sweep",
    "_experiments.tuning.tune": "TunedRace tune",
    "_experiments.tuning.standings": "Tournament",
    "_experiments.tuning.tournament": "tournament",
    "_problems.networks.mlp": "MLP",
    "_experiments.recording.history": "History",
    "_experiments.recording.recorder": "Recorder",
    "_experiments.landscape.line": "LossLine loss_line",
    "_experiments.landscape.plane": "LossPlane loss_plane",
    "_experiments.landscape.curvature": "sharpness",
    "_experiments.training.train": "train",
    "_experiments.checkup": "check",
    "_interop.torch_entrant": "from_torch",
    "_interop.optax_entrant": "from_optax",
    "_interop.to_torch": "to_torch",
    "_interop.to_optax": "to_optax",
    "_storage.files": "load save",
    "_widgets.explorer.view": "Explorer explore",
    "_widgets.explorer.training": "explore_training",
}
_delegation.HOMES.update(
    state_dict="nnopt._storage.optimizers",
    load_state_dict="nnopt._storage.optimizers",
    save_optimizer="nnopt._storage.optimizers",
    load_optimizer="nnopt._storage.optimizers",
    first_rate="nnopt._experiments.runs.rate_search",
    own_target="nnopt._experiments.tuning.targets",
    write_report="nnopt._report.page",
)
_MODULES = ("course", "datasets", "plot", "problems", "schedules", "surfaces", "tree")

__all__ = [
    "LAMB",
    "LBFGS",
    "MLP",
    "SAM",
    "SGD",
    "SOAP",
    "AMSGrad",
    "AdEMAMix",
    "AdaBelief",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Backtracking",
    "DeviceError",
    "Error",
    "Explorer",
    "FormatError",
    "FormulaError",
    "History",
    "LimitError",
    "Lion",
    "Lookahead",
    "LossLine",
    "LossPlane",
    "MissingCodeError",
    "Momentum",
    "Muon",
    "NAdam",
    "Nesterov",
    "Newton",
    "NonFiniteError",
    "Optimizer",
    "Polyak",
    "Problem",
    "Prodigy",
    "RAdam",
    "RMSprop",
    "Race",
    "Range",
    "Recorder",
    "RuleError",
    "Run",
    "ScheduleFreeAdamW",
    "ScheduleFreeSGD",
    "Shampoo",
    "Surface",
    "Sweep",
    "Table",
    "Tournament",
    "TunedRace",
    "__version__",
    "check",
    "compare",
    "course",
    "datasets",
    "device",
    "explore",
    "explore_training",
    "from_optax",
    "from_torch",
    "load",
    "loss_line",
    "loss_plane",
    "plot",
    "problems",
    "run",
    "save",
    "schedules",
    "sharpness",
    "solution",
    "surfaces",
    "sweep",
    "to_optax",
    "to_torch",
    "tournament",
    "train",
    "tree",
    "tune",
]

if TYPE_CHECKING:
    from nnopt import course, datasets, plot, problems, schedules, surfaces, tree
    from nnopt._base.errors import (
        DeviceError,
        Error,
        FormatError,
        FormulaError,
        LimitError,
        MissingCodeError,
        NonFiniteError,
        RuleError,
    )
    from nnopt._base.table import Table
    from nnopt._devices.choose import device
    from nnopt._engine.optimizer import Optimizer
    from nnopt._engine.rules import (
        LAMB,
        LBFGS,
        SAM,
        SGD,
        SOAP,
        AdaBelief,
        Adadelta,
        Adafactor,
        Adagrad,
        Adam,
        Adamax,
        AdamW,
        AdEMAMix,
        AMSGrad,
        Backtracking,
        Lion,
        Lookahead,
        Momentum,
        Muon,
        NAdam,
        Nesterov,
        Newton,
        Polyak,
        Prodigy,
        RAdam,
        RMSprop,
        ScheduleFreeAdamW,
        ScheduleFreeSGD,
        Shampoo,
    )
    from nnopt._engine.settings import Range
    from nnopt._engine.solution import solution
    from nnopt._experiments.checkup import check
    from nnopt._experiments.landscape.curvature import sharpness
    from nnopt._experiments.landscape.line import LossLine, loss_line
    from nnopt._experiments.landscape.plane import LossPlane, loss_plane
    from nnopt._experiments.recording.history import History
    from nnopt._experiments.recording.recorder import Recorder
    from nnopt._experiments.runs.race import Race, compare
    from nnopt._experiments.runs.run import Run, run
    from nnopt._experiments.sweeps.result import Sweep
    from nnopt._experiments.sweeps.sweep import sweep
    from nnopt._experiments.training.train import train
    from nnopt._experiments.tuning.standings import Tournament
    from nnopt._experiments.tuning.tournament import tournament
    from nnopt._experiments.tuning.tune import TunedRace, tune
    from nnopt._interop.optax_entrant import from_optax
    from nnopt._interop.to_optax import to_optax
    from nnopt._interop.to_torch import to_torch
    from nnopt._interop.torch_entrant import from_torch
    from nnopt._problems.networks.mlp import MLP
    from nnopt._problems.problem import Problem
    from nnopt._problems.surfaces.surface import Surface
    from nnopt._storage.files import load, save
    from nnopt._widgets.explorer.training import explore_training
    from nnopt._widgets.explorer.view import Explorer, explore
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"nnopt.{name}")
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"nnopt.{home}"), name)
                return globals()[name]
        raise _errors.UnknownNameError(
            f"nnopt has no {name!r}. {_errors.suggestion(name, __all__)}"
        )

    def __dir__() -> list[str]:
        return __all__
