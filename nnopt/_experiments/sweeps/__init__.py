"""Many runs at once: sweeps, tuning on an equal budget, and tournaments."""

from nnopt._experiments.sweeps.contests import tournament
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.sweeps.standings import Tournament
from nnopt._experiments.sweeps.sweeping import sweep
from nnopt._experiments.sweeps.tuning import TunedRace, tune

__all__ = ["Sweep", "Tournament", "TunedRace", "sweep", "tournament", "tune"]
