"""The seeds on which results are reported, and those on which settings are chosen."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError
from nnopt._experiments.noise import MAX_SEED

_MOST = 1 << 26
REPORTED_SEEDS, _FOR_TUNING = 5, 3


def listed_seeds(name: str, given: Any, first: int = 0) -> tuple[int, ...]:
    """From a list, or from how many there are, counting from `first`."""
    if isinstance(given, numbers.Real):
        given = range(first, first + checks.whole(name, given, 1, _MOST))
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputTypeError(f"{name} must be a count or a list of seeds, not {given!r:.60}.")
    seeds = tuple(checks.whole("seed", seed, 0, MAX_SEED) for seed in given)
    if not seeds:
        raise InputError(f"{name} is empty.")
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{name} holds a value twice, which would count a run twice.")
    return seeds


def fresh_seeds(given: Any, reported: Sequence[int]) -> tuple[int, ...]:
    """To tune on: unless they are listed, those that follow the reported ones."""
    count = min(_FOR_TUNING, len(reported))
    return listed_seeds("tuning_seeds", count if given is None else given, max(reported) + 1)


def seeds_text(seeds: Sequence[int]) -> str:
    """As in "seed 3", "seeds 0 to 4" and "seeds 1, 7"."""
    if len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"


def chosen_text(chosen_on: Sequence[int], reported: Sequence[int]) -> str:
    """For a caption: how tuning used the seeds."""
    text = f"{'by the median ' if chosen_on[1:] else ''}on {seeds_text(chosen_on)}"
    return f"{text}, which the results share" if {*chosen_on} & {*reported} else text
