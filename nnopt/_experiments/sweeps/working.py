"""Work through the tasks of sweeps, here or on an executor, under one progress bar."""

import functools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputTypeError
from nnopt._base.memory import require_memory
from nnopt._base.progress import Tick, ticker
from nnopt._devices import choose
from nnopt._devices.pickling import dumps
from nnopt._experiments.compiled.on_numba import BLOCK
from nnopt._experiments.sweeps.eager import Batched, OneByOne, run_bytes
from nnopt._experiments.sweeps.grid import check_count, length
from nnopt._experiments.sweeps.outcome import Outcome
from nnopt._experiments.sweeps.planning import plan
from nnopt._experiments.sweeps.study_file import Order, StudyFile
from nnopt._experiments.sweeps.tasks import SideBySide, Task

_IN_FLIGHT = 512
# The steps, over all runs, in one job of an executor. Ctrl-C can't stop a job that has begun.
_JOB_STEPS = {"one by one": 1 << 13, "numpy": 1 << 19, "numba": 1 << 24, "cuda": 1 << 31}
_STACK_STEP = 1 << 7  # bytes of a stack, which take about as long as one of Numba's steps
_EAGER_STEP = 1 << 14  # the same for a step taken by itself

Job = tuple[Callable[[Array, Outcome], None], Array, Task]  # who takes the results, for which cells


def _work_on(task: Task | bytes) -> Outcome:
    """What an executor runs. Its workers are the parallelism, so each uses one thread."""
    ready: Task = pickle.loads(task) if isinstance(task, bytes) else task
    return ready.work(lambda _: None, threaded=False)


def _pieces(job: Job) -> Iterator[Job]:
    keep, cells, task = job
    steps = task.wanted.marks[-1]
    if isinstance(task, OneByOne):
        size = _JOB_STEPS["one by one"] // (1 + run_bytes(task.trial) // _EAGER_STEP) // (steps + 1)
    elif isinstance(task, Batched):
        budget = _JOB_STEPS["cuda" if "cuda" in task.how else "numba"] * _STACK_STEP
        size = -(-task.runs // -(-task.runs * run_bytes(task.trial) * (steps + 1) // budget))
    else:
        size = BLOCK * max(1, _JOB_STEPS[task.how.partition(":")[0]] // (steps + 1) // BLOCK)
    if isinstance(task, SideBySide) and task.factor:  # numbers travel where functions may not
        task = task._replace(factor=np.fromiter(map(task.factor, range(steps)), float).item)
    for low in range(0, task.runs, size := max(1, size)):
        yield keep, cells[low : low + size], task.part(slice(low, low + size))


def _farm_out(executor: Any, jobs: Iterable[Job], tick: Tick) -> None:
    waiting: dict[Future[Outcome], tuple[Any, Array]] = {}

    def collect(until: int) -> None:
        while len(waiting) > until:
            for future in wait(waiting, 0.1, FIRST_COMPLETED).done:
                keep, cells = waiting.pop(future)
                keep(cells, future.result())
                tick(len(cells))

    local = isinstance(executor, ThreadPoolExecutor)
    try:
        for keep, cells, task in jobs:
            if local and isinstance(task, OneByOne) and task.alone:
                keep(cells, task.work(tick))
                continue
            waiting[executor.submit(_work_on, task if local else dumps(task))] = keep, cells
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
        * (dtype.itemsize * ((wanted.width + 1 + wanted.counts) * len(wanted.marks) + 1) + 8)
        for runs, wanted, dtype in sizes
    )
    require_memory(need, f"The result of {total:,} runs")
    return [Outcome.blank(*size) for size in sizes]


class Study:
    """Where sweeps are worked on, and the file for their results. `terms` are as for that."""

    def __init__(
        self, device: Any, executor: Any, progress: bool, checkpoint: Any = None, terms: Any = None
    ) -> None:
        self._executor = _checked_executor(executor)
        self._progress = checks.flag("progress", progress)
        self._device = choose.name_of(device) if executor is None else choose.name_for(device, None)
        # A card that is named must be there. Other processes start CUDA themselves, after a fork.
        if self._device != "auto" and isinstance(self._executor, ThreadPoolExecutor | None):
            choose.device(self._device)
        self._checkpoint, self._terms = checkpoint, terms
        self._file: StudyFile | None = None

    def _keep(self, outcome: Outcome, done: Array, cells: Array, part: Outcome) -> None:
        outcome.put(cells, part)
        done[cells] = True  # last, so that an interrupt leaves no run half kept
        if self._file:
            self._file.write(only_if_due=True)

    def _jobs(self, order: Order, outcome: Outcome, done: Array) -> Iterator[Job]:
        keep = functools.partial(self._keep, outcome, done)
        for cells, task in () if done.all() else plan(*order, self._device):
            if not self._file:
                yield from _pieces((keep, cells, task)) if self._executor else [(keep, cells, task)]
            elif (left := ~done[cells]).any():
                yield from _pieces((keep, cells[left], task.part(left)))

    def carry_out(self, orders: Sequence[Order], label: str = "") -> list[Outcome]:
        """For each sweep, its runs in flat order."""
        outcomes = _blank_outcomes(orders)
        if self._checkpoint is not None and not self._file:
            self._file = StudyFile(self._checkpoint, orders, self._terms)
        kept = [
            self._file.attach(order, blank)
            if self._file
            else (blank, np.zeros(len(blank.losses), bool))
            for order, blank in zip(orders, outcomes, strict=True)
        ]
        masks = {id(done): done for _, done in kept}.values()  # equal sweeps share one
        with ticker(self._progress, sum(map(len, masks)), "run", label) as tick:
            if earlier := sum(int(done.sum()) for done in masks):
                tick(earlier)
            jobs = (
                j for order, own in zip(orders, kept, strict=True) for j in self._jobs(order, *own)
            )
            try:
                if self._executor is None:
                    for keep, cells, task in jobs:
                        keep(cells, task.work(tick))
                else:
                    _farm_out(self._executor, jobs, tick)
            finally:
                if self._file:
                    self._file.write()
        return [outcome for outcome, _ in kept]
