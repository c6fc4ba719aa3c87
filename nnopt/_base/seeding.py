"""Make code that draws from the global random generators repeat itself."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_lock = threading.RLock()
_key = ContextVar("key", default=0)


def step_key(seed: int, step: int) -> int:
    """One number for a run's seed and one of its steps."""
    return (seed * 10_000_019 + step) % 2**63


def present_seed() -> int:
    """The key of `seeded`, or 0 outside it."""
    return _key.get()


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Inside, `random` and `np.random` follow `key`. Afterwards they are as they were."""
    with _lock:
        states = random.getstate(), np.random.get_state()
        token = _key.set(key)
        try:
            random.seed(key)
            np.random.seed(key % 2**32)
            yield
        finally:
            _key.reset(token)
            random.setstate(states[0])
            np.random.set_state(states[1])
