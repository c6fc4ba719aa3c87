"""`nnopt.tournament`: tune every entrant anew for every protocol."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.origins import versions
from nnopt._base.words import counted
from nnopt._experiments.runs.eager import scored_steps
from nnopt._experiments.runs.entrants import warn_of_vectors
from nnopt._experiments.runs.goal import Goal, metrics_of
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.sweeps.grid import SEED, START, Axis, check_count
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec
from nnopt._experiments.sweeps.study_file import Order
from nnopt._experiments.sweeps.working import Study
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import Tried, idle_settings, warn_of_idle
from nnopt._experiments.tuning.protocols import ROTATIONS, STARTS, Protocols
from nnopt._experiments.tuning.search import best_trial, field_and_search, medians
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.targets import target_orders, targets_from
from nnopt._experiments.tuning.tune import warn_of_edges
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


class _Entry(NamedTuple):
    """One entrant on one problem, at one rotation and clipping, from all starts."""

    trial: Trial
    trials: Axis
    starts: Array
    wanted: OutcomeSpec
    tuning_seeds: tuple[int, ...]
    seeds: tuple[int, ...]

    def order(self, axis: Axis, seeds: Sequence[int], last: Axis) -> Order:
        seeding: list[Axis] = [{SEED: np.array(seeds)}] if seeds[1:] else []
        return (
            self.trial._replace(seed=seeds[0]),
            [*filter(None, [axis]), *seeding, last],
            self.wanted,
        )

    def tuning(self) -> Order:
        return self.order(self.trials, self.tuning_seeds, {START: self.starts})

    def shaped(self, tuned: Outcome) -> list[Array]:
        """Its losses, evaluations and other metrics, as (trials, seeds, starts, ...)."""
        shape = (
            len(tuned.losses) // len(self.tuning_seeds) // len(self.starts),
            len(self.tuning_seeds),
        )
        parts = tuned.losses, tuned.evaluations, tuned.extras
        return [part.reshape(*shape, len(self.starts), part.shape[1]) for part in parts]

    def choices(self, tuned: Outcome, horizons: Sequence[int], targets: Array) -> Array:
        """(starts, horizons, 2): the trial with the lowest final loss, and the quickest."""
        (loss, spent, _), found = self.shaped(tuned), np.empty((*targets.shape, 2), int)
        for j, k in np.ndindex(targets.shape):
            seen = slice(self.wanted.marks.index(horizons[k]) + 1)
            curves = loss[:, :, j, seen], spent[:, :, j, seen]
            found[j, k] = [
                best_trial(Goal(target=aim), *curves) for aim in (None, targets.item(j, k))
            ]
        return found

    def pairs(self, choices: Array) -> tuple[Array, Array]:
        """Each chosen (trial, start) once, and where the choices lie among those."""
        starts = np.broadcast_to(np.arange(len(choices))[:, None, None], choices.shape)
        codes, places = np.unique(choices * len(choices) + starts, return_inverse=True)
        return np.array(np.divmod(codes, len(choices))), places.reshape(choices.shape)

    def reporting(self, choices: Array) -> Order:
        trials, starts = self.pairs(choices)[0]
        last = {name: values[trials] for name, values in self.trials.items()}
        return self.order({}, self.seeds, last | {START: self.starts[starts]})

    def results(self, tuned: Outcome, fresh: Outcome | None, choices: Array) -> list[Array]:
        """As `shaped`, but laid out as (seeds, starts, horizons, 2, ...)."""
        (trials, starts), places = self.pairs(choices)
        if fresh is None:
            return [
                part[trials, :, starts].swapaxes(0, 1)[:, places] for part in self.shaped(tuned)
            ]
        parts = fresh.losses, fresh.evaluations, fresh.extras
        return [p.reshape(len(self.seeds), len(trials), p.shape[1])[:, places] for p in parts]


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
    field, search = field_and_search(optimizers, over, budget, None, ["clip_norm"] * is_clipped)
    if not all("lr" in search.trials[label] or "lr" in opt._given for label, opt in field.items()):
        raise InputError("Unless lr is tuned, give each entrant with its rate, as in Adam(lr=0.1).")
    if is_clipped and any("clip_norm" in axis for axis in search.trials.values()):
        raise InputError("clip_norm can be tuned, or be a factor of the tournament, but not both.")
    for problem in levels.surfaces:
        warn_of_vectors(problem, field.values())
    n_surfaces, _, n_steps, n_turns, n_clips, n_seeds = levels.shape
    check_count(runs := math.prod(levels.shape) // n_steps * len(field) * search.budget)

    entries: dict[tuple[int, int, int, str], _Entry] = {}
    baselines: dict[tuple[int, int], list[Order]] = {}
    for i, turn in itertools.product(range(n_surfaces), range(n_turns)):
        surface, points = levels.turned(i, turn)
        shared = Trial.of(surface, None, None, levels.steps[-1], levels.noise, 0, None, dtype)
        baselines[i, turn] = target_orders(shared, points, levels.steps)
        # Shorter horizons are read off the longest on the way.
        wanted = OutcomeSpec(_marks(shared, levels.steps, runs), None, 0, metrics_of(surface), True)
        for clip, (label, opt) in itertools.product(range(n_clips), field.items()):
            is_random = levels.noise or surface._is_seeded or isinstance(opt, ForeignOptimizer)
            both = (
                (levels.tuning_seeds or levels.seeds, levels.seeds)
                if is_random
                else [levels.seeds[:1]] * 2
            )
            trial = shared._replace(optimizer=levels.clipped(opt, clip))
            entries[i, turn, clip, label] = _Entry(
                trial, search.trials[label], points, wanted, *both
            )

    study = Study(device, executor, progress, checkpoint, (levels.seeds, tolerance))
    orders = [*(e.tuning() for e in entries.values()), *itertools.chain(*baselines.values())]
    outcomes = iter(study.carry_out(orders, "tuning"))
    tuned = dict(zip(entries, outcomes, strict=False))
    targets = {
        key: targets_from(own, [next(outcomes) for _ in own], levels.steps, tolerance)
        for key, own in baselines.items()
    }
    choices = {k: e.choices(tuned[k], levels.steps, targets[k[:2]]) for k, e in entries.items()}
    anew = {k: e.reporting(choices[k]) for k, e in entries.items() if e.seeds != e.tuning_seeds}
    fresh = dict(zip(anew, study.carry_out([*anew.values()], "fresh seeds"), strict=True))
    results = {k: e.results(tuned[k], fresh.get(k), choices[k]) for k, e in entries.items()}

    seen: dict[str, list[Tried]] = {label: [] for label in field}
    for key, entry in entries.items():
        losses = tuned[key].losses.reshape(search.budget, -1, len(entry.wanted.marks))[..., -1]
        first = entry.trial._replace(seed=entry.tuning_seeds[0])
        seen[key[-1]].append(Tried(first, entry.starts[0].tolist(), losses))
    idle = {label: idle_settings(search.trials[label], seen[label]) for label in field}
    warn_of_idle(idle)

    def workload(i: int, j: int, k: int, turn: int, clip: int) -> Workload:
        keys = [(i, turn, clip, label) for label in field]
        entry, target = entries[keys[0]], float(targets[i, turn][j, k])
        marks = entry.wanted.marks[: entry.wanted.marks.index(levels.steps[k]) + 1]
        loss, spent, extras = (
            np.stack([np.broadcast_to(p[:, j, k], (n_seeds, *p.shape[3:])) for p in parts], 2)
            for parts in zip(*(results[key] for key in keys), strict=True)
        )
        loss, spent = loss[..., : len(marks)], spent[..., : len(marks)]
        names = entry.wanted.metrics[1:] if k == n_steps - 1 else ()
        tried = (entries[key].shaped(tuned[key])[0][:, :, j, len(marks) - 1] for key in keys)
        return Workload(
            np.array(marks),
            loss[:, 0],
            spent[:, 0],
            {name: extras[:, 0, :, n] for n, name in enumerate(names)},
            np.array([medians(Goal().badness(each)) for each in tried]),
            target,
            Goal(target=target).cost(loss[:, 1], spent[:, 1]),
            np.array([choices[key][j, k, 1] for key in keys]),
            lowest_loss(entry.trial.problem),
        )

    places = list(np.ndindex(levels.shape[:-1]))
    workloads = list(itertools.starmap(workload, places))
    loss = np.concatenate([one.loss[..., -1] for one in workloads], dtype=dtype)
    best = [
        [choices[i, turn, clip, label][j, k, 0] for label in field]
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
