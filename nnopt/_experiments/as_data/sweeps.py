"""Convert sweeps, tuned races and tournaments to plain data, and back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.codec import Codec, require_shape
from nnopt._base.errors import FormatError
from nnopt._experiments.as_data.runs import race_data, with_repeats
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.sweeps.result import Sweep
from nnopt._experiments.sweeps.study_file import StudyFile
from nnopt._experiments.tuning.experiment_result import ExperimentResult
from nnopt._experiments.tuning.factors import ExperimentGrid
from nnopt._experiments.tuning.tournament_result import Tournament
from nnopt._experiments.tuning.tune import TunedRace
from nnopt._problems.surfaces.minima import Minimum

_SWEEP = (
    *("optimizer", "starts", "steps", "noise", "seed", "box", "tolerance", "record"),
    *("final", "loss", "best_loss", "steps_to_tolerance", "diverged_at", "path", "path_loss"),
)


def _packed(columns: Mapping[str, Array]) -> dict[str, Any]:
    """Convert columns of strings or schedules to lists, because saved arrays hold only numbers."""
    return {name: v.tolist() if v.dtype.kind in "UO" else v for name, v in columns.items()}


def _unpacked(columns: Mapping[str, Any]) -> dict[str, Array]:
    return {name: np.asarray(values) for name, values in columns.items()}


def _sweep_data(sweep: Sweep) -> dict[str, Any]:
    # The minima are saved so that `basin` works without the surface's code.
    extra = {"over": _packed(sweep.over), "minima": np.reshape(sweep.minima, (-1, 3))}
    extra["target"] = sweep.target
    return {"surface": sweep.problem} | {name: getattr(sweep, name) for name in _SWEEP} | extra


def _sweep_from(data: dict[str, Any], _: object) -> Sweep:
    sweep = Sweep(
        data["surface"], **{name: data[name] for name in _SWEEP}, over=_unpacked(data["over"])
    )
    vars(sweep)["minima"] = tuple(Minimum(*row) for row in data["minima"].tolist())
    sweep.target = data.get(
        "target", (sweep.minima[0].loss if sweep.minima else 0) + sweep.tolerance
    )
    shape = (*map(len, sweep.over.values()), *sweep.starts.shape[:-1])
    recorded = len(sweep.record)
    tracked = () if sweep.best_loss is None else (sweep.best_loss, sweep.steps_to_tolerance)
    require_shape("sweep", shape, sweep.loss, sweep.diverged_at, *tracked)
    require_shape("sweep", (*shape, sweep.problem.size), sweep.final)
    require_shape("sweep", (*shape, recorded, sweep.problem.size), sweep.path)
    require_shape("sweep", (*shape, recorded), sweep.path_loss)
    return sweep


def _tuned_data(race: TunedRace) -> dict[str, Any]:
    trials = {label: _packed(columns) for label, columns in race.trials.items()}
    return race_data(race) | {
        "trials": trials,
        "on_edge": race.on_edge,
        "search": race._search,
        "by_seed": race._by_seed,
        "chosen": race._chosen,
    }


def _tuned_from(data: dict[str, Any], _: object) -> TunedRace:
    trials = {label: _unpacked(columns) for label, columns in data["trials"].items()}
    race = TunedRace(data["runs"], trials, data["on_edge"], data["search"])
    if tuple(trials) != race.labels:
        raise FormatError("The trials of the tuned race are not those of its runs.")
    for columns in trials.values():
        require_shape("tuned race", [*columns.values()][-1].shape, *columns.values())
    race._by_seed = data.get("by_seed", {})
    with_repeats(race, data)
    # An older file has no "chosen". Its columns are the hyperparameters, and then the results.
    results = 1 if race._goal.target is None else 2
    race._chosen = data.get("chosen") or {
        label: {name: race[label].optimizer.settings[name] for name in [*columns][:-results]}
        for label, columns in trials.items()
    }
    return race


def _tournament_data(result: Tournament) -> dict[str, Any]:
    data = {name: getattr(result, name) for name in ("optimizers", "loss", "on_edge")}
    return data | {
        "tolerance": result.tie_margin,
        "levels": result._levels._asdict(),
        "trials": {label: _packed(axis) for label, axis in result._trials.items()},
        "chosen": result._chosen,
        "search": result._search,
        "versions": result._versions,
        "workloads": [task._asdict() for task in result._stored_experiments],
    }


def _tournament_from(data: dict[str, Any], _: object) -> Tournament:
    levels, optimizers = ExperimentGrid(**data["levels"]), data["optimizers"]
    trials = {label: _unpacked(data["trials"][label]) for label in optimizers}
    loss, on_edge, chosen = data["loss"], data["on_edge"], data["chosen"]
    shape = math.prod(levels.shape), len(optimizers)
    require_shape("tournament", shape, loss, on_edge, chosen)
    experiments = [
        ExperimentResult(**task | {"goal": Goal(*task.get("goal", ()))})
        for task in data.get("workloads", ())
    ]
    for task in experiments:
        require_shape(
            "tournament",
            (levels.shape[-1], len(optimizers), len(task.steps)),
            task.loss,
            task.evaluations,
        )
        require_shape("tournament", task.loss.shape[:2], task.costs, *task.metrics.values())
    return Tournament(
        optimizers,
        data["tolerance"],
        loss,
        on_edge,
        levels,
        trials,
        chosen,
        data["search"],
        experiments,
        data.get("versions", ""),
    )


CODECS = [
    Codec("sweep", Sweep, _sweep_data, _sweep_from),
    Codec("tuned-race", TunedRace, _tuned_data, _tuned_from),
    Codec("tournament", Tournament, _tournament_data, _tournament_from),
    Codec("study", StudyFile, vars, lambda data, _: data),  # a checkpoint loads as a dict
]
