"""Runs on a network or a linear model, side by side: each is a row, or lane, of every array."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.memory import require_memory
from nnopt._base.progress import Tick
from nnopt._devices.base import Device
from nnopt._devices.choose import device as find_device
from nnopt._devices.threads import in_parallel, one_blas_thread, thread_count
from nnopt._engine.program import setting_values
from nnopt._engine.stacked import StackedRule, StackedState
from nnopt._engine.tracing import stand_in
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._experiments.noise import noise_rows
from nnopt._experiments.runs.eager import watched_steps
from nnopt._experiments.sweeps.grid import NOISE, SEED, START, Axis, length
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec
from nnopt._experiments.trial import Trial
from nnopt._problems.batches import shuffled
from nnopt._problems.stack import Stack, stack_width

_CACHE = 6 << 20  # bytes for one core's lanes; more would only wait for the memory
_WORTH_A_THREAD = 1 << 18  # bytes of lanes


def lane_bytes(trial: Trial) -> int:
    """What one run holds during a step."""
    problem = trial.problem
    values = (4 + len(trial.optimizer._slots)) * problem.size
    values += 3 * stack_width(problem) * problem._batches.size
    return values * problem._layout.dtype.itemsize


def _first_state(
    trial: Trial, rule: StackedRule, settings: Mapping[str, Array], x: Array
) -> dict[str, Array]:
    """Like x for an array slot, and with a column for each leaf for a scalar one."""
    opt, program, twin = trial.optimizer, rule.program, stand_in(trial.optimizer, {})
    layout = trial.problem._layout
    first = {name: np.zeros_like(x) for name in program.arrays}
    first |= {name: np.zeros((len(x), len(rule.ends) - 1)) for name in program.scalars}
    shapes = [(layout.size,)] if opt._joint else [s for s in layout.shapes if math.prod(s)]
    for i, point in enumerate(x):
        vars(twin).update({name: float(values[i]) for name, values in settings.items()})
        for j, (low, high) in enumerate(itertools.pairwise(rule.ends)):
            given = first_values(twin, point[low:high].reshape(shapes[j]).copy())
            for name in given.keys() & program.arrays:
                first[name][i, low:high] = np.ravel(given[name])
            for name in given.keys() & program.scalars:
                first[name][i, j] = given[name]
    return first


class Stacked(NamedTuple):
    """Runs that share a traced rule, a schedule and all the settings that are no floats."""

    trial: Trial
    wanted: OutcomeSpec
    values: Axis
    rule: StackedRule
    how: str  # "numpy", "numba", or the name of a card

    @property
    def runs(self) -> int:
        """How many there are."""
        return length(self.values)

    def part(self, lanes: Any) -> "Stacked":
        """Some of the runs."""
        return self._replace(values={name: each[lanes] for name, each in self.values.items()})

    def work(self, tick: Tick, threaded: bool = True) -> Outcome:
        """Take all their steps, for as many at once as the cache or the card holds."""
        device = find_device("cpu" if self.how in ("numpy", "numba") else self.how)
        on_cpu, size = device.name == "cpu", lane_bytes(self.trial)
        threads = thread_count() if threaded and on_cpu else 1
        threads = max(1, min(threads, self.runs, self.runs * size // _WORTH_A_THREAD))
        with device:
            stack = Stack(self.trial.problem, device, self.how != "numpy")
            most = max(1, int(_CACHE if on_cpu else device._free_memory() / 3) // size)
        require_memory(size * threads, f"A run on {self.trial.problem.name}")
        count = min(self.runs, threads * -(-self.runs // (most * threads)))
        outcome = Outcome.blank(self.runs, self.wanted, self.trial.dtype)
        lock, stopped = threading.Lock(), threading.Event()

        def walk(lanes: Array) -> None:
            try:
                with lock:  # a user's `init` and schedule are never called from two threads at once
                    steps = _Walk(self.part(lanes), stack, device)
                with device, np.errstate(all="ignore"):
                    for _ in itertools.takewhile(lambda _: not stopped.is_set(), steps.taken()):
                        tick(len(lanes) / (self.trial.steps + 1))
                outcome.put(lanes, steps.outcome)
            except BaseException:
                stopped.set()
                raise

        jobs = [(lanes,) for lanes in np.array_split(np.arange(self.runs), count)]
        with one_blas_thread(on_cpu and self.runs > 1):
            if threads > 1:
                in_parallel(walk, jobs, stopped.set)
            else:
                for job in jobs:
                    walk(*job)
        return outcome


class _Walk:
    """The lanes of one thread or card. None reads another's numbers, so NaN stays in its lane."""

    def __init__(self, task: Stacked, stack: Stack, device: Device) -> None:
        trial, self.wanted, values, rule, how = task
        opt, problem, count = trial.optimizer, trial.problem, task.runs
        self.trial, self.stack, self.device, self.calls = trial, stack, device, rule.calls
        seeds, self.which = np.unique(values.get(SEED, [trial.seed] * count), return_inverse=True)
        self.seeds = seeds.tolist()
        self.noise = values.get(NOISE, np.full(count, trial.noise))[:, None]
        x = values[START]
        if not x.shape[1]:
            own = (trial._replace(seed=seed, start=None).beginning().x for seed in self.seeds)
            x = np.array(list(own))[self.which]
        with np.errstate(all="ignore"):
            x = np.array(x, trial.dtype, order="C")
            swept = {name: each for name, each in values.items() if name in opt._floats}
            first = _first_state(trial, rule, swept, x)
        settings: dict[str, Any] = {key: np.float64(v) for key, v in setting_values(opt).items()}
        settings |= {opt._floats[name]: each[:, None].astype(float) for name, each in swept.items()}
        self.lr = settings["lr"]
        self.factors = trial._replace(optimizer=opt.replace(lr=1)).rates(trial.beginning())
        if rule.program.is_elementwise and not starts_by_itself(opt):  # the leaves are all alike
            rule = rule._replace(ends=(0, problem.size))
            first |= {name: first[name][:, :1] for name in rule.program.scalars}
        with device:
            self.state = StackedState(rule, device, x, first, settings, how != "numpy")
            self.box = trial.box and [
                device.put(end) for end in np.transpose(trial.box).astype(x.dtype)
            ]
        self.outcome = Outcome.blank(count, self.wanted, trial.dtype)

    def _batches(self) -> Iterator[Any]:
        batches = self.trial.problem._batches
        if batches.per_epoch == 1:
            yield from itertools.repeat(self.stack.batch(None))
        for epoch in itertools.count():
            orders = np.array([shuffled(seed, epoch, batches.count) for seed in self.seeds])
            orders = self.device.put(orders[self.which] if self.seeds[1:] else orders[0])
            for low in range(0, batches.count, batches.size):
                yield self.stack.batch(orders[..., low : low + batches.size])

    def _noises(self) -> Iterator[Any]:
        size, x = self.trial.problem.size, self.state.x
        if not self.noise.any():
            yield from itertools.repeat(None)
        for first in itertools.count(0, block := 1 + 8192 // size):
            draws: Any = [noise_rows(1, seed, first, first + block, size) for seed in self.seeds]
            yield from (
                self.device.put((self.noise * rows[self.which]).astype(x.dtype))
                for rows in np.stack(draws, 1)
            )

    def _boxed(self, x: Any) -> Any:
        return np.minimum(np.maximum(x, self.box[0]), self.box[1]) if self.box else x

    def _objective(self, batch: Any, noise: Any) -> Callable[[Any], tuple[Any, Any]]:
        def f(x: Any) -> tuple[Any, Any]:
            loss, g = self.stack.gradient(x, batch)
            return loss, g if noise is None else g + noise

        return f

    def _are_finite(self, loss: Any, x: Any, g: Any, alive: Any) -> Any:
        # One product clears nearly every step. A card would have to wait for its answer.
        if self.device.name == "cpu" and np.isfinite((loss + np.vecdot(x, g))[alive]).all():
            return True
        return np.isfinite(loss) & np.isfinite(x).all(axis=1) & np.isfinite(g).all(axis=1)

    def taken(self) -> Iterator[None]:
        """Yields after each step. At the end, `outcome` is filled in."""
        state, wanted, last, xp = self.state, self.wanted, self.trial.steps, self.device.xp
        scored = {*wanted.marks, *(watched_steps(self.trial) if wanted.target is not None else ())}
        alive, lived = xp.ones(len(state.x), bool), xp.zeros(len(state.x), np.int32)
        seen, points = {}, []
        for step, batch, noise in zip(
            range(last + 1), self._batches(), self._noises(), strict=False
        ):
            loss, g = (f := self._objective(batch, noise))(state.x)
            alive &= self._are_finite(loss, state.x, g, alive)
            if step in scored:
                point = state.solution if state.solution is state.x else self._boxed(state.solution)
                names = wanted.metrics if step == last else wanted.metrics[:1]
                is_known = point is state.x and self.trial.problem._data is None
                scores = {"loss": loss} if is_known else self.stack.scores(point, names)
                seen[step] = scores[names[0]]
                alive &= np.isfinite(seen[step])
                if step in wanted.marks:
                    points.append(point[:, : wanted.width].copy())
            lived += alive
            if step < last:
                state.step(step + 1, self.lr * self.factors[step], loss, g, f)
                if self.box:
                    state.x[...] = self._boxed(state.x)
            yield
        losses, ends = (self.device.get(xp.stack(each, 1)) for each in ([*seen.values()], points))
        extras = [self.device.get(scores[name]) for name in wanted.metrics[1:]]
        spent = np.array(wanted.marks) * (1 + self.calls)
        self.outcome.fill(
            wanted,
            np.array([*seen]),
            losses,
            ends,
            self.device.get(lived),
            spent,
            np.reshape(extras, (len(extras), len(state.x))).T,
        )
