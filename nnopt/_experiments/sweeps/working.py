"""Work through the tasks of sweeps, here or on an executor, under one progress bar."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._base.memory import require_memory
from nnopt._base.progress import Tick, ticker
from nnopt._devices.pickling import dumps
from nnopt._experiments.sweeps.grid import Axis, check_count, length
from nnopt._experiments.sweeps.lanes.on_numba import BLOCK
from nnopt._experiments.sweeps.planning import plan
from nnopt._experiments.sweeps.tasks import OneByOne, Outcome, Task, Together, Wanted
from nnopt._experiments.trial import Trial

_IN_FLIGHT = 512
# The steps, over all runs, in one job of an executor. Ctrl-C can't stop a job that has begun.
_JOB_STEPS = {"one by one": 1 << 13, "numpy": 1 << 19, "numba": 1 << 24, "cuda": 1 << 31}

Order = tuple[Trial, Sequence[Axis], Wanted]  # one sweep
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


def _farm_out(executor: Any, jobs: Iterable[Job], tick: Tick) -> None:
    waiting: dict[Future[Outcome], tuple[Outcome, Array]] = {}

    def collect(until: int) -> None:
        while len(waiting) > until:
            for future in wait(waiting, 0.1, FIRST_COMPLETED).done:
                outcome, cells = waiting.pop(future)
                outcome.put(cells, future.result())
                tick(len(cells))

    local = isinstance(executor, ThreadPoolExecutor)
    try:
        for outcome, cells, task in jobs:
            if local and isinstance(task, OneByOne) and task.alone:
                outcome.put(cells, task.work(tick))
                continue
            waiting[executor.submit(_work_on, task if local else dumps(task))] = outcome, cells
            collect(_IN_FLIGHT)
        collect(0)
    finally:
        for future in waiting:
            future.cancel()


def _checked_executor(executor: Any) -> Any:
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor()
    if not (executor is None or hasattr(executor, "submit")) or isinstance(executor, type):
        raise InputTypeError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), "
            f"not {executor!r}."
        )
    return executor


def _blank_outcomes(orders: Sequence[Order]) -> list[Outcome]:
    sizes = [(math.prod(map(length, axes)), wanted, trial.dtype) for trial, axes, wanted in orders]
    total = sum(runs for runs, _, _ in sizes)
    check_count(total)
    # A result and a task's share of it exist at the same time.
    need = sum(
        (runs + min(runs, 1 << 16))
        * (dtype.itemsize * ((wanted.width + 1) * len(wanted.marks) + 1) + 8)
        for runs, wanted, dtype in sizes
    )
    require_memory(need, f"The result of {total:,} runs")
    return [Outcome.blank(*size) for size in sizes]


def carry_out(orders: Sequence[Order], device: Any, executor: Any, progress: bool) -> list[Outcome]:
    """For each sweep, its runs in flat order."""
    executor, progress = _checked_executor(executor), checks.flag("progress", progress)
    if executor is not None and isinstance(device, str) and device == "auto":
        device = "cpu"
    outcomes = _blank_outcomes(orders)
    jobs = (
        (outcome, cells, task)
        for outcome, order in zip(outcomes, orders, strict=True)
        for cells, task in plan(*order, device)
    )
    with ticker(progress, sum(len(outcome.losses) for outcome in outcomes), "run") as tick:
        if executor is None:
            for outcome, cells, task in jobs:
                outcome.put(cells, task.work(tick))
        else:
            _farm_out(executor, (piece for job in jobs for piece in _pieces(job)), tick)
    return outcomes
