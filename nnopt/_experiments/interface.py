"""What figures, views and reports may know of a result, beyond what its users do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnopt._base.checks import Array
from nnopt._experiments.recording.history import History
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._experiments.sweeps.grid import Axis
from nnopt._experiments.tuning.protocols import Protocols
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.tune import TunedRace
from nnopt._experiments.tuning.workloads import Workload
from nnopt._problems.networks.mlp import MLP


def points_of(run: Run) -> Array:
    """Its path, with flat rows."""
    return run._points


def looked_at(run: Run) -> Mapping[int, Array]:
    """By step, the points at which the rule evaluated `f`."""
    return run._looked


def parent_of(run: Run) -> Run | None:
    """The run that it was forked from."""
    return run._parent


def was_reset(run: Run) -> bool:
    """Whether it is a fork that began with fresh state."""
    return bool(run.forked_at) and run._born == run.forked_at


def goal_of(race: Race) -> Goal:
    return race._goal


def seeds_of(race: Race) -> list[int]:
    """Empty unless there are several."""
    return race._seeds


def tuned_settings(race: TunedRace, label: str) -> list[str]:
    return race._tuned_settings(label)


def scores_by_seed(race: TunedRace) -> Mapping[str, Array]:
    """By label, each trial's score on each seed of the tuning. Empty without seeds."""
    return race._by_seed


def architecture_of(history: History) -> MLP:
    """Its network, without parameters."""
    return history._blank


def recorded_every(history: History) -> int | None:
    """What `train` was given as `record_every`."""
    return history._marks.get("record_every")


class Setup(NamedTuple):
    """How a tournament was held."""

    protocols: Protocols
    trials: Mapping[str, Axis]  # by label, the settings that were tried
    versions: str


def setup_of(result: Tournament) -> Setup:
    return Setup(result._levels, result._trials, result._versions)


def workloads_of(result: Tournament) -> Sequence[Workload]:
    """The curves, target and costs of each protocol, over its seeds."""
    return result._details
