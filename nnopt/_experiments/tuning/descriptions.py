"""What captions, tables and figures say of a tournament's protocols, and its order of entrants."""

from typing import TYPE_CHECKING, Any

import numpy as np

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
    protocol = captions.sentence(
        "On each problem"
        if brief
        else ", ".join(dict.fromkeys(c.surface for c in result.contests)),
        [clause for i, clause in enumerate(levels.clauses()) if not (brief and i == 1)]
        + captions.conditions(None, result.loss.dtype)
        + captions.arithmetic(levels.surfaces[0], result.optimizers, varied),
    )
    score = "median final loss over the seeds" if len(levels.seeds) > 1 else "final loss"
    if levels.tuning_seeds:
        score = f"median final loss on {seeds_text(levels.tuning_seeds)}"
    reported = f" Reported on {seeds_text(levels.seeds)}." * bool(levels.tuning_seeds)
    return (
        f"{protocol} Tuned for the {score} of each protocol with {result._search}.{reported} "
        f"Losses within {result.tolerance:g} tie."
    )


def factors_of(result: "Tournament") -> dict[str, list[Any]]:
    """The columns that tell the contests apart."""
    columns = dict(zip(Contest._fields, map(list, zip(*result.contests, strict=True)), strict=True))
    columns["start"] = [captions.point_text(point) for point in columns["start"]]
    varying = {name: column for name, column in columns.items() if len(set(column)) > 1}
    return varying or {"surface": columns["surface"]}


def workload_names(result: "Tournament") -> list[str]:
    forms = {
        "steps": "{} steps",
        "rotation": "{:g}°",
        "clip_norm": "clip {}",
        "start": "from {}",
    }
    columns = {"surface": [one.surface for one in result.contests]} | factors_of(result)
    parts = [[*map(forms.get(k, "{}").format, v)] for k, v in columns.items() if k != "seed"]
    names = [", ".join(row).replace("clip None", "no clip") for row in zip(*parts, strict=True)]
    return names[:: len(result._levels.seeds)]


def by_mean_rank(result: "Tournament") -> list[int]:
    order: list[int] = np.argsort(result.ranks.mean(axis=0), kind="stable").tolist()
    return order
