"""What captions, tables and figures say of a tournament's protocols, and its order of entrants."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.words import counted
from nnopt._experiments import captions
from nnopt._experiments.seeds import seeds_text
from nnopt._experiments.tuning.protocols import Contest

if TYPE_CHECKING:
    from nnopt._experiments.tuning.standings import Tournament


def protocol_text(result: "Tournament", brief: bool = False) -> str:
    """If `brief`, without the problems' names and batches."""
    levels = result._levels
    varied = {name for axis in result._trials.values() for name in axis}
    varied |= {"clip_norm"} if any(limit is not None for limit in levels.clip_norms) else set()
    subject, clauses = "On each problem", [levels.steps_text()]
    if not brief:
        subject = ", ".join(dict.fromkeys(contest.problem for contest in result.contests))
        clauses.append(levels.data_text())
    if any(levels.rotations):
        clauses.append(f"rotated by {', '.join(f'{angle:g}°' for angle in levels.rotations)}")
    if any(levels.clip_norms):
        limits = (f"{limit:g}" if limit else "none" for limit in levels.clip_norms)
        clauses.append(f"clipping to norm: {', '.join(limits)}")
    noise = f"noise {levels.noise:g}, {counted(len(levels.seeds), 'seed')}" if levels.noise else ""
    setups = {
        label: captions.Setup(opt, clauses, noise, None, result.loss.dtype)
        for label, opt in result.optimizers.items()
    }
    score = "median final loss over the seeds" if len(levels.seeds) > 1 else "final loss"
    reported = ""
    if levels.tuning_seeds:
        score = f"median final loss on {seeds_text(levels.tuning_seeds)}"
        reported = f" Reported on {seeds_text(levels.seeds)}."
    return (
        f"{captions.caption(subject, levels.surfaces[0], setups, varied)} Tuned for the {score} of "
        f"each protocol with {result._search}.{reported} Losses within {result.tolerance:g} tie."
    )


def factors_of(result: "Tournament") -> dict[str, list[Any]]:
    """The columns that tell the contests apart."""
    columns = dict(zip(Contest._fields, map(list, zip(*result.contests, strict=True)), strict=True))
    columns["start"] = [captions.point_text(point) for point in columns["start"]]
    varying = {name: column for name, column in columns.items() if len(set(column)) > 1}
    return varying or {"problem": columns["problem"]}


def workload_names(result: "Tournament") -> list[str]:
    forms = {
        "steps": "{} steps",
        "rotation": "{:g}°",
        "clip_norm": "clip {}",
        "start": "from {}",
    }
    columns = {"problem": [one.problem for one in result.contests]} | factors_of(result)
    parts = [[*map(forms.get(k, "{}").format, v)] for k, v in columns.items() if k != "seed"]
    names = [", ".join(row).replace("clip None", "no clip") for row in zip(*parts, strict=True)]
    return names[:: len(result._levels.seeds)]


def by_mean_rank(result: "Tournament") -> list[int]:
    order: list[int] = np.argsort(result.ranks.mean(axis=0), kind="stable").tolist()
    return order
