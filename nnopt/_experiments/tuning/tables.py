"""The tables of a tournament."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.spread import LEVEL, alike, quartiles
from nnopt._base.table import Table, table_of_rows
from nnopt._base.words import counted
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.ranking import (
    NOT_APART,
    TEST,
    cost_cell,
    score_cell,
    seed_cells,
    setting_cells,
)
from nnopt._experiments.sweeps.grid import place
from nnopt._experiments.tuning import targets
from nnopt._experiments.tuning.descriptions import by_mean_rank, factors_of, workload_names
from nnopt._experiments.tuning.workloads import MOST_RATIO, RESAMPLES, ratios, resampled_scores

if TYPE_CHECKING:
    from nnopt._experiments.tuning.standings import Tournament

FOR_TARGET = " for the target"


def profile_table(result: "Tournament") -> Table:
    """By score, best first."""
    workloads, labels, scores = result._details, result.labels, result.scores
    draws, ends = resampled_scores(workloads), (LEVEL / 2, 1 - LEVEL / 2)
    reached = np.isfinite(ratios(np.array([one.costs for one in workloads]))).sum(axis=0)
    order = sorted(range(len(labels)), key=lambda e: -scores[labels[e]])
    rows = []
    for e in order:
        low, high = np.quantile(draws - draws[:, e : e + 1], ends, axis=0)
        near = [labels[k] for k in order if k != e and low[k] <= 0 <= high[k]]
        own = scores[labels[e]], *np.quantile(draws[:, e], ends), result.ranks[:, e].mean()
        score, least, most, rank = (round(float(value), 2) for value in own)
        rows.append([labels[e], score, least, most, int(reached[e]), rank, ", ".join(near)])
    header = ["optimizer", "score", "from", "to", "targets reached", "mean rank", NOT_APART]
    return Table(
        header,
        rows,
        "The score is the area under the performance profile on "
        f"{counted(len(workloads), 'target')}, from 1 to {MOST_RATIO:g} times the least cost: 1 "
        f"for an entrant that is always the quickest. Its {1 - LEVEL:.0%} interval is from "
        f"{RESAMPLES:,} resamplings of the problems and their seeds. Two can't be told apart if "
        f"the interval of their difference holds 0. The mean rank is by final loss. {targets.TEXT}",
    )


def _settings(result: "Tournament", label: str, trial: int) -> dict[str, Any]:
    return setting_cells(place(result._trials[label], trial))


def _rows(result: "Tournament", index: int) -> list[dict[str, Any]]:
    one, labels = result._details[index], result.labels
    contest = index * len(result._levels.seeds)
    final = np.where(np.isnan(one.loss[..., -1]), np.inf, one.loss[..., -1]).astype(float)
    middle, floor = quartiles(final)[1], -math.inf if one.lowest is None else one.lowest
    # Losses that tie in the ranks must not differ here.
    above = final if one.lowest is None else np.maximum(final - floor, result.tolerance)
    order = np.argsort(middle, kind="stable").tolist()
    scores, rows = {labels[e]: above[:, e] for e in order}, []
    for e in order:
        label = labels[e]
        row = {"optimizer": label} | _settings(result, label, result._chosen[contest, e])
        if result.on_edge[contest, e]:
            row["on edge"] = "yes"
        row["final loss"] = score_cell(Goal(), middle[e])
        if len(final) > 1:
            row |= seed_cells(Goal(), final[:, e])
            row[NOT_APART] = ", ".join(alike(scores, label))
        for name in (name for name in one.metrics if name.startswith("validation")):
            known = one.metrics[name][:, e][np.isfinite(final[:, e])]
            row[name.replace("_", " ")] = float(np.median(known)) if len(known) else None
        row["evaluations to target"] = cost_cell(float(quartiles(one.costs)[1][e]))
        quick = _settings(result, label, one.quickest[e])
        rows.append(row | {name + FOR_TARGET: value for name, value in quick.items()})
    return rows


def workload_table(result: "Tournament", only: Iterable[int] | None = None) -> Table:
    """A row for each workload and entrant."""
    names, rows = workload_names(result), []
    for i in range(len(names)) if only is None else only:
        first = {"problem": names[i], "target": result._details[i].target} if only is None else {}
        rows += [first | row for row in _rows(result, i)]
    caption = (
        "Medians over the seeds. Each entrant is tuned twice on the same trials: for the final "
        "loss, and for the evaluations to the target."
    )
    if len(result._levels.seeds) > 1:
        caption += f" {TEST}"
    return table_of_rows(rows, caption)


def _optimizer_table(result: "Tournament") -> Table:
    won, rows = result._won, []
    shared = won.sum(axis=1, keepdims=True) > 1
    tallies = {"wins": won & ~shared, "shared wins": won & shared}
    tallies |= {"diverged": np.isnan(result.loss), "on edge": result.on_edge}
    for e in by_mean_rank(result):
        ranks = result.ranks[:, e]
        row = {"optimizer": result.labels[e], "mean rank": round(float(ranks.mean()), 2)}
        row["spread"] = round(float(ranks.std()), 2)
        row |= {"best": int(ranks.min()), "worst": int(ranks.max())}
        rows.append(row | {name: int(tally[:, e].sum()) for name, tally in tallies.items()})
    return table_of_rows(rows, result.caption)


def _contest_table(result: "Tournament") -> Table:
    factors, order = factors_of(result), by_mean_rank(result)
    header = [*factors, *(result.labels[e] for e in order)]
    columns = [*factors.values(), *result.ranks.T[order].tolist()]
    return Table(header, zip(*columns, strict=True), result.caption)


def _factor_table(result: "Tournament") -> Table:
    rows = [[name, pairs, n, n / pairs] for name, (pairs, n) in result._pairs().items()]
    return Table(["factor", "pairs of contests", "winner changes", "share"], rows, result.caption)


TABLES: dict[str, Callable[["Tournament"], Table]] = {
    "optimizer": _optimizer_table,
    "contest": _contest_table,
    "factor": _factor_table,
    "profile": profile_table,
    "problem": workload_table,
}
