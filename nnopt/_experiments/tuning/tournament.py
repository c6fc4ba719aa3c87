"""`nnopt.tournament`: tune every entrant anew for every protocol."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._base.words import counted
from nnopt._experiments.runs.entrants import entrants, warn_of_vectors
from nnopt._experiments.sweeps.grid import SEED, START, Axis, check_count
from nnopt._experiments.sweeps.tasks import Wanted
from nnopt._experiments.sweeps.working import carry_out
from nnopt._experiments.trial import Trial
from nnopt._experiments.tuning.idle import Tried, idle_settings, warn_of_idle
from nnopt._experiments.tuning.protocols import ROTATIONS, STARTS, Protocols
from nnopt._experiments.tuning.search import Search, best_first
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.tune import warn_of_edges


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
    budget: int | None = None,
    over: Any = None,
    tolerance: float = 1e-8,
    dtype: Any = np.float64,
    device: Any = "auto",
    executor: Any = None,
    progress: bool = True,
) -> Tournament:
    """Rank `optimizers` under every combination of surface, start, horizon, rotation and seed.

    `starts` lists points, or is how many to take: the surface's own, then others spread over its
    domain. `clip_norms` adds levels of clipping. `seeds` lists seeds or counts them; under noise
    or batches there are five. A Problem has by default just its own start, and is not rotated.
    For each protocol every entrant is tuned as by `tune`, on its median loss over
    the seeds. Final losses within `tolerance` of each other tie.
    """
    levels = Protocols.of(surfaces, starts, steps, rotations, clip_norms, seeds, noise)
    optimizers = list(optimizers) if isinstance(optimizers, Iterator) else optimizers
    dtype = min(checks.float_dtype(dtype), *(one._layout.dtype for one in levels.surfaces))
    field = entrants(optimizers)
    tolerance, search = checks.number("tolerance", tolerance, 0), Search.of(over, budget, field)
    if "lr" not in search.space and not all("lr" in opt._given for opt in field.values()):
        raise InputError("Unless lr is tuned, give each entrant with its rate, as in Adam(lr=0.1).")
    if "clip_norm" in search.space and levels.clip_norms != (None,):
        raise InputError("clip_norm can be tuned, or be a factor of the tournament, but not both.")
    varied = [*search.space, *["clip_norm"] * (levels.clip_norms != (None,))]
    field = entrants(optimizers, varied=varied)
    search = search.for_labels(field)
    for problem in levels.surfaces:
        warn_of_vectors(problem, field.values())
    n_surfaces, n_starts, n_steps, n_turns, n_clips, n_seeds = levels.shape
    check_count(math.prod(levels.shape) // n_steps * len(field) * search.budget)

    # Shorter horizons are read off the longest on the way.
    wanted = Wanted(levels.steps)
    seeding: list[Axis] = [{SEED: np.array(levels.seeds)}] if n_seeds > 1 else []
    places, sweeps = [], []
    for i, turn in itertools.product(range(n_surfaces), range(n_turns)):
        surface, points = levels.turned(i, turn)
        for clip, (e, label) in itertools.product(range(n_clips), enumerate(field)):
            opt = levels.clipped(field[label], clip)
            terms = Trial(
                surface, opt, levels.steps[-1], levels.noise, levels.seeds[0], None, dtype
            )
            places.append((i, turn, clip, e, label))
            sweeps.append((terms, [search.trials[label], *seeding, {START: points}], wanted))
    outcomes = carry_out(sweeps, device, executor, progress)

    seen: dict[str, list[Tried]] = {label: [] for label in field}
    for (*_, label), (terms, axes, _), outcome in zip(places, sweeps, outcomes, strict=True):
        losses = outcome.losses.reshape(search.budget, -1)
        seen[label].append(Tried(terms, axes[-1][START][0].tolist(), losses))
    idle = {label: idle_settings(search.trials[label], seen[label]) for label in field}
    warn_of_idle(idle)

    shape = (*levels.shape, len(field))
    loss, chosen, on_edge = np.empty(shape, dtype), np.empty(shape, int), np.empty(shape, bool)
    for (i, turn, clip, e, label), outcome in zip(places, outcomes, strict=True):
        tried = outcome.losses.reshape(search.budget, n_seeds, n_starts, n_steps)
        with np.errstate(all="ignore"):
            score = np.median(np.where(np.isnan(tried), np.inf, tried), axis=1)
        for j, k in np.ndindex(n_starts, n_steps):
            best, at = int(best_first(score[:, j, k])[0]), (i, j, k, turn, clip, slice(None), e)
            loss[at], chosen[at] = tried[best, :, j, k], best
            on_edge[at] = bool(search.edges(label, field[label], best, idle[label]))

    loss, chosen, on_edge = (part.reshape(-1, len(field)) for part in (loss, chosen, on_edge))
    counts = zip(field, on_edge.sum(axis=0).tolist(), strict=True)
    warn_of_edges({k: f"in {n} of {counted(len(loss), 'contest')}" for k, n in counts if n})
    return Tournament(field, tolerance, loss, on_edge, levels, search.trials, chosen, search.text)
