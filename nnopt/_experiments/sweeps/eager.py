"""A sweep's runs in the eager loop: one at a time, or as a batch with a row for each run."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.memory import require_memory
from nnopt._base.progress import Tick
from nnopt._devices.base import Device
from nnopt._devices.choose import device as find_device
from nnopt._devices.on_numpy import ON_NUMPY
from nnopt._devices.threads import in_parallel, one_blas_thread, thread_count
from nnopt._experiments.loop import Loop
from nnopt._experiments.runs.eager import loop_of, scored_steps
from nnopt._experiments.runs.run import run_of
from nnopt._experiments.sweeps.batch_steppers import Rules, batch_stepper
from nnopt._experiments.sweeps.grid import NOISE, SEED, START, Axis, cell, length, place
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec
from nnopt._experiments.trial import Trial
from nnopt._problems.ready_made import BatchedLoss, batch_width

_CACHE = 6 << 20  # bytes for one core's runs; more would only wait for the memory
_WORTH_A_THREAD = 1 << 18  # bytes of runs


def run_bytes(trial: Trial) -> int:
    """What one run holds during a step."""
    problem = trial.problem
    values = (4 + len(trial.optimizer._slots)) * problem.size
    values += 3 * batch_width(problem) * problem._batches.size
    return values * problem._layout.dtype.itemsize


def ends_of(
    trial: Trial,
    loop: Loop,
    wanted: OutcomeSpec,
    goes_on: Callable[[], bool] = lambda: True,
) -> Outcome:
    """Take the steps, and keep what is `wanted` of each run."""
    last, device, runs = trial.steps, loop.device, loop.x.shape[:-1]
    scored = set(wanted.marks)
    if wanted.target is not None:  # look wherever a single run does
        scored.update(scored_steps(trial, 0))
    seen, points, spent = {}, [], []
    scores: Mapping[str, Any] = {}
    for step in loop.points(0, last):
        values = []
        if step in scored:
            point, names = loop.point(), wanted.metrics if step == last else wanted.metrics[:1]
            is_known = point is loop.x and trial.problem._data is None
            scores = {"loss": loop.value} if is_known else dict(loop.scores(point, names))
            seen[step] = scores[names[0]]
            values.append(seen[step])
            if step in wanted.marks:
                points.append(point[..., : wanted.width].copy())
                spent.append(loop.evaluations)
        if not (loop.check(step, *values) and goes_on()):
            break

    def on_host(rows: list[Any], count: int, *shape: int) -> Array:
        """As (runs, count, *shape), with NaN for the rows that were never reached."""
        table = np.full((count, math.prod(runs), *shape), np.nan)
        if rows:
            table[: len(rows)] = device.get(device.xp.stack(rows)).reshape(
                len(rows), *table.shape[1:]
            )
        return table.swapaxes(0, 1)

    outcome = Outcome.blank(math.prod(runs), wanted, trial.dtype)
    ended = np.inf if loop.diverged_at is None else device.get(loop.diverged_at)
    extras = [scores[name] for name in wanted.metrics[1:]] if step == last else []
    outcome.fill(
        wanted,
        np.array(sorted(scored)),
        on_host([*seen.values()], len(scored)),
        on_host(points, len(wanted.marks), wanted.width),
        np.minimum(np.resize(ended, math.prod(runs)), last + 1),
        np.array([*spent, *[loop.evaluations + 1] * (len(wanted.marks) - len(spent))]),
        on_host(extras, len(wanted.metrics) - 1),
    )
    return outcome


def ends_of_one(trial: Trial, wanted: OutcomeSpec) -> Outcome:
    """For a single run."""
    trial = trial.fitted()
    with np.errstate(all="ignore"):
        loop = loop_of(trial, trial.beginning())
        return ends_of(trial, loop, wanted)


class OneByOne(NamedTuple):
    """Runs that `nnopt.run` takes in turn: a few, or those that can't be traced."""

    trial: Trial
    wanted: OutcomeSpec
    values: Axis
    alone: bool = False  # whether the rule may keep state that threads would share

    @property
    def runs(self) -> int:
        """How many there are."""
        return length(self.values)

    def part(self, lanes: Any) -> "OneByOne":
        """Some of the runs."""
        return self._replace(values={name: each[lanes] for name, each in self.values.items()})

    def work(self, tick: Tick, threaded: bool = True) -> Outcome:
        """Take all their steps."""
        outcome = Outcome.blank(self.runs, self.wanted, self.trial.dtype)
        for i in range(self.runs):
            trial = cell(self.trial, place(self.values, i))
            outcome.put(np.array([i]), self._ends(trial))
            tick(1)
        return outcome

    def _ends(self, trial: Trial) -> Outcome:
        if not trial.problem._fused_form():
            return ends_of_one(trial, self.wanted)
        run, marks = run_of(trial), [*self.wanted.marks]
        lived = np.array([trial.steps + 1 if run.diverged_at is None else run.diverged_at])
        points, spent = run._points[marks, : self.wanted.width], run.evaluations[marks]
        outcome = Outcome.blank(1, self.wanted, trial.dtype)
        outcome.fill(self.wanted, run.loss_steps, run.loss, points, lived, spent, np.empty(0))
        return outcome


class Batched(NamedTuple):
    """Runs that share their rules, a schedule and all the settings that are no floats."""

    trial: Trial
    wanted: OutcomeSpec
    values: Axis
    rules: Rules
    how: str  # "numpy", "numba", or the name of a card

    @property
    def runs(self) -> int:
        """How many there are."""
        return length(self.values)

    def part(self, runs: Any) -> "Batched":
        """Some of the runs."""
        return self._replace(values={name: each[runs] for name, each in self.values.items()})

    def work(self, tick: Tick, threaded: bool = True) -> Outcome:
        """Take all their steps, for as many at once as the cache or the card holds."""
        device = find_device("cpu" if self.how in ("numpy", "numba") else self.how)
        on_cpu, size = device.name == "cpu", run_bytes(self.trial)
        # Threads take turns in Python, which is most of a step row by row, or of a few modules'.
        is_few = self.trial.problem._is_expensive and self.runs < 16
        gains = on_cpu and not is_few and None not in self.rules
        threads = thread_count() if threaded and gains else 1
        threads = max(1, min(threads, self.runs, self.runs * size // _WORTH_A_THREAD))
        with device:
            loss = BatchedLoss(self.trial.problem, device, self.how != "numpy")
            most = max(1, int(_CACHE if on_cpu else device._free_memory() / 3) // size)
        require_memory(size * threads, f"A run on {self.trial.problem.name}")
        count = min(self.runs, threads * -(-self.runs // (most * threads)))
        outcome = Outcome.blank(self.runs, self.wanted, self.trial.dtype)
        lock, stopped = threading.Lock(), threading.Event()

        def take(runs: Array) -> None:
            def goes_on() -> bool:
                tick(len(runs) / (self.trial.steps + 1))
                return not stopped.is_set()

            try:
                with device, np.errstate(all="ignore"):
                    with lock:  # a user's `init` and schedule are never called from two threads
                        loop = self.part(runs)._loop(loss, device)
                    outcome.put(runs, ends_of(self.trial, loop, self.wanted, goes_on))
            except BaseException:
                stopped.set()
                raise

        jobs = [(runs,) for runs in np.array_split(np.arange(self.runs), count)]
        with one_blas_thread(on_cpu and self.runs > 1), self.trial.problem._source.threads():
            if threads > 1:
                in_parallel(take, jobs, stopped.set)
            else:
                for job in jobs:
                    take(*job)
        return outcome

    def _loop(self, loss: BatchedLoss, device: Device) -> Loop:
        trial, values = self.trial, self.values
        seeds, x = np.resize(values.get(SEED, trial.seed), self.runs).tolist(), values[START]
        if not x.shape[1]:
            own = {s: trial._replace(seed=s, start=None).beginning().x for s in set(seeds)}
            x = np.array([own[seed] for seed in seeds])
        x = np.array(x, trial.dtype, order="C")
        where = ON_NUMPY if self.how == "numpy" else device
        x, stepper, rate = batch_stepper(trial, self.rules, values, x, where)
        return Loop(
            x,
            loss,
            stepper,
            rate,
            trial.problem._batches,
            seeds,
            noise=values[NOISE][:, None] if NOISE in values else trial.noise,
            box=trial.box,
            device=device,
            scores=loss.scores,
        )
