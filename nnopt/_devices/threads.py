"""A thread pool for kernels that release the GIL.

Numba's own `prange` aborts when two threads call it, or kills a forked child, depending on the
threading layer. A plain pool does neither, provided that a child gets a pool of its own.
"""

import contextlib
import functools
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from nnopt._base.errors import InputError
from nnopt._base.interrupts import Uninterrupted

T = TypeVar("T")


@functools.cache
def thread_count() -> int:
    """NNOPT_THREADS, or else the cores that this process may really use."""
    if given := os.environ.get("NNOPT_THREADS"):
        if not given.isdecimal() or int(given) < 1:
            raise InputError(f"NNOPT_THREADS must be a whole number from 1, not {given!r}.")
        return int(given)
    from joblib import cpu_count  # it knows of a container's quota, such as Binder's

    return int(cpu_count())


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="nnopt")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextlib.contextmanager
def one_blas_thread(wanted: bool) -> Iterator[None]:
    """Inside, matrix products leave the cores to our own threads, or to an executor's."""
    with _blas().limit(limits=1, user_api="blas") if wanted else contextlib.nullcontext():
        yield


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def in_parallel(
    function: Callable[..., T], jobs: Sequence[Sequence[Any]], stop: Callable[[], Any] = bool
) -> list[T]:
    """`function(*job)` for each job, in order. The calling thread takes its share.

    `stop` is called if it is interrupted while it waits for the others.
    """
    results: list[Any] = [None] * len(jobs)
    waiting = iter(range(len(jobs)))  # shared: whoever is free takes the next job

    def work() -> None:
        for i in waiting:
            results[i] = function(*jobs[i])

    helpers = []
    try:
        for _ in range(min(thread_count(), len(jobs)) - 1):
            helpers.append(_pool().submit(work))
    except RuntimeError:  # the interpreter is shutting down, or has no threads to give
        pass
    try:
        work()
    finally:
        deque(waiting, maxlen=0)  # after an error or an interrupt, begin no further job
        helpers = [helper for helper in helpers if not helper.cancel()]
        try:
            wait(helpers)
        except BaseException:
            stop()
            raise
    for helper in helpers:
        helper.result()
    return results


def resumable(
    kernel: Callable[..., Any], jobs: Sequence[Sequence[Any]], threaded: bool
) -> Callable[[], Any]:
    """A function that does those of the jobs that are not done yet, however it was interrupted.

    Python runs signal handlers only between its own instructions. Here there is none between
    taking a job and doing it, since `kernel` is compiled, and can't fail.
    """
    left = itertools.starmap(kernel, jobs)
    if not threaded:
        return functools.partial(list, left)
    done: list[Any] = []
    shares = [(map(done.append, left), 0) for _ in range(min(thread_count(), len(jobs)))]

    def finish() -> None:
        with Uninterrupted():
            in_parallel(deque, shares)
        while len(done) < len(jobs):  # a thread of an interrupted call is still at its last
            time.sleep(1e-4)

    return finish
