"""Make code that draws from the global random generators repeat itself."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


def step_key(seed: int, step: int) -> int:
    """One number for a run's seed and one of its steps."""
    return (seed * 10_000_019 + step) % 2**63


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Inside, `random` and `np.random` follow `key`. Afterwards they are as they were."""
    with _lock:
        states = random.getstate(), np.random.get_state()
        try:
            random.seed(key)
            np.random.seed(key % 2**32)
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
