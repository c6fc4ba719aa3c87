"""Work through the tasks of sweeps, here or on an executor, under one progress bar."""

import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._base.memory import require_memory
from nnopt._devices.pickling import dumps
from nnopt._experiments.sweeps.grid import Axis, Terms, check_count, length
from nnopt._experiments.sweeps.lanes.on_numba import BLOCK
from nnopt._experiments.sweeps.planning import plan
from nnopt._experiments.sweeps.tasks import OneByOne, Outcome, Task, Together, Wanted

_BAR_DELAY = 1.0  # seconds
_IN_FLIGHT = 512
# The steps, over all runs, in one job of an executor. Ctrl-C can't stop a job that has begun.
_JOB_STEPS = {"one by one": 1 << 13, "numpy": 1 << 19, "numba": 1 << 24, "cuda": 1 << 31}

Job = tuple[Outcome, Array, Task]  # where the results go, the rows there, and the work


def _work_on(task: Task | bytes) -> Outcome:
    """What an executor runs. Its workers are the parallelism, so each uses one thread."""
    ready: Task = pickle.loads(task) if isinstance(task, bytes) else task
    return ready.work(lambda _: None, threaded=False)


def _pieces(job: Job) -> Iterator[Job]:
    outcome, cells, task = job
    steps = task.wanted.marks[-1]
    if isinstance(task, OneByOne):
        size = max(1, _JOB_STEPS["one by one"] // (steps + 1))
    else:
        size = BLOCK * max(1, _JOB_STEPS[task.how.partition(":")[0]] // (steps + 1) // BLOCK)
    if isinstance(task, Together) and task.factor:  # numbers travel where functions may not
        task = task._replace(factor=np.fromiter(map(task.factor, range(steps)), float).item)
    for low in range(0, task.runs, size):
        yield outcome, cells[low : low + size], task.part(slice(low, low + size))


class Workforce:
    """Where `total` runs are made. Use it in a `with` block."""

    def __init__(self, total: int, device: Any, executor: Any, progress: bool) -> None:
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor()
        if not (executor is None or hasattr(executor, "submit")) or isinstance(executor, type):
            raise InputTypeError(
                "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), "
                f"not {executor!r}."
            )
        auto = isinstance(device, str) and device == "auto"
        self._device = "cpu" if auto and executor is not None else device
        self._executor, self._shown = executor, checks.flag("progress", progress)
        self._total, self._done, self._began = total, 0.0, time.perf_counter()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def _tick(self, runs: float) -> None:
        self._done += runs
        done = min(round(self._done), self._total)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif self._shown and time.perf_counter() - self._began > _BAR_DELAY:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._total, initial=done, unit="run", leave=False)

    def outcomes(self, sweeps: Sequence[tuple[Terms, Sequence[Axis], Wanted]]) -> list[Outcome]:
        """For each sweep, its runs in flat order."""
        counts = [
            int(np.prod([length(axis) for axis in axes], dtype=object)) for _, axes, _ in sweeps
        ]
        for count in counts:
            check_count(count)
        sized = [
            (count, len(wanted.marks), terms.dtype)
            for count, (terms, _, wanted) in zip(counts, sweeps, strict=True)
        ]
        # A result and a task's share of it exist at the same time.
        need = sum(
            (runs + min(runs, 1 << 16)) * (dtype.itemsize * (3 * marks + 1) + 8)
            for runs, marks, dtype in sized
        )
        require_memory(need, f"The result of {sum(counts):,} runs")
        outcomes = [Outcome.blank(*size) for size in sized]
        jobs = (
            (outcome, cells, task)
            for outcome, sweep in zip(outcomes, sweeps, strict=True)
            for cells, task in plan(*sweep, self._device)
        )
        if self._executor is None:
            for outcome, cells, task in jobs:
                outcome.put(cells, task.work(self._tick))
        else:
            self._farm_out(piece for job in jobs for piece in _pieces(job))
        return outcomes

    def _farm_out(self, jobs: Iterable[Job]) -> None:
        waiting: dict[Future[Outcome], tuple[Outcome, Array]] = {}

        def collect(until: int) -> None:
            while len(waiting) > until:
                for future in wait(waiting, 0.1, FIRST_COMPLETED).done:
                    outcome, cells = waiting.pop(future)
                    outcome.put(cells, future.result())
                    self._tick(len(cells))

        local = isinstance(self._executor, ThreadPoolExecutor)
        try:
            for outcome, cells, task in jobs:
                future = self._executor.submit(_work_on, task if local else dumps(task))
                waiting[future] = outcome, cells
                collect(_IN_FLIGHT)
            collect(0)
        finally:
            for future in waiting:
                future.cancel()
