"""`nnopt.tournament`: tune every entrant anew for every protocol."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.version import versions
from nnopt._base.words import counted
from nnopt._experiments.runs.eager import scored_steps
from nnopt._experiments.runs.entrants import warn_of_vectors
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.sweeps.grid import START, check_count
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import idle_settings, warn_of_idle
from nnopt._experiments.tuning.protocols import ROTATIONS, STARTS, Protocols
from nnopt._experiments.tuning.search import field_and_search
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.targets import baselines, targets_from
from nnopt._experiments.tuning.tune import warn_of_edges
from nnopt._experiments.tuning.tuner import Tried, Tuning, try_all
from nnopt._experiments.tuning.workloads import Workload
from nnopt._problems.plane import lowest_loss

_MOST_LOOKS = 1 << 23  # at the loss, over all runs


def _marks(trial: Trial, horizons: Sequence[int], runs: int) -> tuple[int, ...]:
    """A profile compares ratios, so the looks at the loss are a like share apart."""
    count, last = min(100, _MOST_LOOKS // runs), max(horizons[-1], 1)
    marks = [0, *horizons, *np.geomspace(last / 50, last, count * 2 // 5)]
    if isinstance(scored_steps(trial, 0), range):  # then a look is cheap
        marks += [*np.geomspace(1, last, count // 2), *np.linspace(0, last, count)]
    return tuple(sorted({min(round(mark), horizons[-1]) for mark in marks}))


class _Chosen(NamedTuple):
    """One optimizer on one problem, at one rotation and clipping, from all starts."""

    tried: Tried
    best: Array  # (starts, horizons, 2): the configuration that ends lowest, and the quickest

    @classmethod
    def of(cls, tried: Tried, horizons: Sequence[int], targets: Array) -> "_Chosen":
        best = np.empty((*targets.shape, 2), int)
        for j, k in np.ndindex(targets.shape):
            goals = Goal(), Goal(target=targets.item(j, k))
            best[j, k] = [tried.best(goal, j, horizons[k]) for goal in goals]
        return cls(tried, best)

    def _pairs(self) -> tuple[Array, Array, Array]:
        """Each chosen configuration and its start once, and where `best` lies among those."""
        count = len(self.best)
        codes = self.best * count + np.arange(count)[:, None, None]
        distinct, places = np.unique(codes, return_inverse=True)
        return distinct // count, distinct % count, places.reshape(codes.shape)

    def on_fresh_seeds(self, seeds: tuple[int, ...]) -> Tuning:
        tuning, (chosen, starts, _) = self.tried.tuning, self._pairs()
        paired = {name: values[chosen] for name, values in tuning.configurations.items()}
        paired[START] = tuning.starts[START][starts]
        return Tuning(tuning.trial._replace(seed=seeds[0]), {}, seeds, paired, tuning.wanted)

    def results(self, fresh: Tried | None) -> list[Array]:
        """The losses, evaluations and other metrics, as (seeds, starts, horizons, 2, ...)."""
        tried, (chosen, starts, places) = fresh or self.tried, self._pairs()
        parts = tried.losses, tried.evaluations, tried.extras
        if fresh:
            return [part[0][:, places] for part in parts]
        return [part[chosen, :, starts].swapaxes(0, 1)[:, places] for part in parts]


def tournament(
    surfaces: Any,
    optimizers: Any = None,
    *,
    starts: Any = STARTS,
    steps: Any = (100, 500),
    rotations: Any = ROTATIONS,
    clip_norms: Any = None,
    noise: float = 0.0,
    seeds: Any = None,
    tuning_seeds: Any = None,
    budget: int | None = None,
    over: Any = None,
    tolerance: float = 1e-8,
    dtype: Any = np.float64,
    device: Any = "auto",
    executor: Any = None,
    progress: bool = True,
    checkpoint: Any = None,
) -> Tournament:
    """Rank `optimizers` under every combination of surface, start, horizon, rotation and seed.

    `starts` lists points, or is how many to take: the surface's own, then others spread over its
    domain. `clip_norms` adds levels of clipping. `seeds` lists seeds or counts them; under noise
    or batches there are five. A Problem has by default just its own start, and is not rotated.
    For each protocol every entrant is tuned as by `tune`, for its median over `tuning_seeds`: on
    surfaces those are by default `seeds` themselves, and on problems three others. Final losses
    within `tolerance` of each other tie. `checkpoint` is as for `sweep`.
    """
    levels = Protocols.of(
        surfaces, starts, steps, rotations, clip_norms, seeds, noise, tuning_seeds
    )
    widest = max(one._layout.dtype for one in levels.surfaces)
    dtype, tolerance = (
        min(checks.float_dtype(dtype), widest),
        checks.number("tolerance", tolerance, 0),
    )
    is_clipped = levels.clip_norms != (None,)
    field, search = field_and_search(
        optimizers, over, budget, None, ["clip_norm"] if is_clipped else []
    )
    if not all("lr" in search.trials[label] or "lr" in opt._given for label, opt in field.items()):
        raise InputError("Unless lr is tuned, give each entrant with its rate, as in Adam(lr=0.1).")
    if is_clipped and any("clip_norm" in axis for axis in search.trials.values()):
        raise InputError("clip_norm can be tuned, or be a factor of the tournament, but not both.")
    for problem in levels.surfaces:
        warn_of_vectors(problem, field.values())
    n_surfaces, _, n_steps, n_turns, n_clips, n_seeds = levels.shape
    check_count(runs := math.prod(levels.shape) // n_steps * len(field) * search.budget)

    tunings: dict[tuple[int, int, int, str], Tuning] = {}
    reported, for_targets = {}, {}
    for i, turn in itertools.product(range(n_surfaces), range(n_turns)):
        problem, points = levels.turned(i, turn)
        shared = Trial.of(problem, None, None, levels.steps[-1], levels.noise, 0, None, dtype)
        for_targets[i, turn] = baselines(shared, {START: points}, levels.steps)
        # Shorter horizons are read off the longest on the way.
        wanted = OutcomeSpec(_marks(shared, levels.steps, runs), None, 0, problem._metrics, True)
        for clip, (label, opt) in itertools.product(range(n_clips), field.items()):
            key = i, turn, clip, label
            chosen_on = reported[key] = levels.seeds[:1]
            if levels.noise or problem._is_seeded or isinstance(opt, ForeignOptimizer):
                chosen_on, reported[key] = levels.tuning_seeds or levels.seeds, levels.seeds
            trial = shared._replace(optimizer=levels.clipped(opt, clip), seed=chosen_on[0])
            tunings[key] = Tuning(trial, search.trials[label], chosen_on, {START: points}, wanted)

    study = Study(device, executor, progress, checkpoint, (levels.seeds, tolerance))
    everything = [*tunings.values(), *itertools.chain(*for_targets.values())]
    found = iter(try_all(study, everything, "tuning"))
    tried = {key: next(found) for key in tunings}
    targets = {
        key: targets_from([next(found) for _ in own], levels.steps, tolerance)
        for key, own in for_targets.items()
    }
    choices = {key: _Chosen.of(one, levels.steps, targets[key[:2]]) for key, one in tried.items()}
    anew = {
        key: one.on_fresh_seeds(reported[key])
        for key, one in choices.items()
        if reported[key] != tunings[key].seeds
    }
    fresh = dict(zip(anew, try_all(study, [*anew.values()], "fresh seeds"), strict=True))
    results = {key: one.results(fresh.get(key)) for key, one in choices.items()}
    idle = {
        label: idle_settings([one for key, one in tried.items() if key[-1] == label])
        for label in field
    }
    warn_of_idle(idle)

    def workload(i: int, j: int, k: int, turn: int, clip: int) -> Workload:
        keys = [(i, turn, clip, label) for label in field]
        entry, target = tunings[keys[0]], float(targets[i, turn][j, k])
        marks = entry.wanted.marks[: entry.wanted.marks.index(levels.steps[k]) + 1]
        loss, spent, extras = (
            np.stack([np.broadcast_to(p[:, j, k], (n_seeds, *p.shape[3:])) for p in parts], 2)
            for parts in zip(*(results[key] for key in keys), strict=True)
        )
        loss, spent = loss[..., : len(marks)], spent[..., : len(marks)]
        names = entry.wanted.metrics[1:] if k == n_steps - 1 else ()
        return Workload(
            np.array(marks),
            loss[:, 0],
            spent[:, 0],
            {name: extras[:, 0, :, n] for n, name in enumerate(names)},
            np.array([tried[key].scores(Goal(), j, levels.steps[k]) for key in keys]),
            target,
            Goal(target=target).cost(loss[:, 1], spent[:, 1]),
            np.array([choices[key].best[j, k, 1] for key in keys]),
            lowest_loss(entry.trial.problem),
        )

    places = list(np.ndindex(levels.shape[:-1]))
    workloads = list(itertools.starmap(workload, places))
    loss = np.concatenate([one.loss[..., -1] for one in workloads], dtype=dtype)
    best = [
        [choices[i, turn, clip, label].best[j, k, 0] for label in field]
        for i, j, k, turn, clip in places
    ]
    edges = [
        [
            bool(search.edges(label, field[label], trial, idle[label]))
            for label, trial in zip(field, row, strict=True)
        ]
        for row in best
    ]
    chosen, on_edge = (np.repeat(rows, n_seeds, axis=0) for rows in (best, edges))
    counts = zip(field, on_edge.sum(axis=0).tolist(), strict=True)
    warn_of_edges({k: f"in {n} of {counted(len(loss), 'contest')}" for k, n in counts if n})
    return Tournament(
        field,
        tolerance,
        loss,
        on_edge,
        levels,
        search.trials,
        chosen,
        search.text,
        workloads,
        versions(),
    )
