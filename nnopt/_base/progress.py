"""A progress bar that only slow work ever makes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

DELAY = 1.0  # seconds

Tick = Callable[..., None]
"""Call it after each piece of work, or with how many pieces, or parts of one, were just done."""


@contextmanager
def ticker(
    shown: bool, total: int, unit: str, label: str = "", note: Callable[[], str] = str
) -> Iterator[Tick]:
    """A bar for `total` pieces of work. `note()` is shown beside it."""
    bar: Any = None
    done, due = 0.0, time.perf_counter() + DELAY
    lock = threading.Lock()

    def tick(pieces: float = 1) -> None:
        nonlocal bar, done
        with lock:
            done += pieces
            if bar is not None:
                bar.set_postfix_str(note(), refresh=False)
                bar.update(min(round(done), total) - bar.n)
            elif shown and time.perf_counter() >= due:
                from tqdm.auto import tqdm

                # tqdm's monitor is a thread, which a browser can't start, and this bar needs none.
                kind = type("Bar", (tqdm,), {"monitor_interval": 0})
                bar = kind(total=total, initial=round(done), desc=label, unit=unit, leave=False)

    try:
        yield tick
    finally:
        if bar is not None:
            bar.close()
