"""A progress bar that only slow work ever makes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

DELAY = 1.0  # seconds


@contextmanager
def ticker(
    shown: bool, total: int, unit: str, label: str = "", note: Callable[[], str] = str
) -> Iterator[Callable[[], None]]:
    """A function to call after each of `total` pieces. `note()` is shown beside the bar."""
    bar: Any = None
    done, due = 0, time.perf_counter() + DELAY

    def tick() -> None:
        nonlocal bar, done
        done += 1
        if bar is not None:
            bar.set_postfix_str(note(), refresh=False)
            bar.update()
        elif shown and time.perf_counter() >= due:
            from tqdm.auto import tqdm

            bar = tqdm(total=total, initial=done, desc=label, unit=unit, leave=False)

    try:
        yield tick
    finally:
        if bar is not None:
            bar.close()
