"""Small pieces of labels and messages."""

import itertools
from collections.abc import Container, Iterable, Iterator

_NUMERALS = "0123456789."


def counted(count: int, noun: str) -> str:
    """As in "1 start" and "4,096 starts"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int = 48) -> str:
    """`text`, cut so that a long formula does not crowd out what stands beside it."""
    if len(text) <= most:
        return text
    kept = text[: most - 1]
    is_in_number = text[most - 1] in _NUMERALS  # "1…" for 1000 would mislead
    return ((is_in_number and kept.rstrip(_NUMERALS)) or kept) + "…"


def _numbered(name: str, mark: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{mark}{count}" for count in itertools.count(2))


def unused(name: str, taken: Container[str], mark: str = " #") -> str:
    """`name`, or if that is taken, `name` with the first free number from 2."""
    return next(own for own in _numbered(name, mark) if own not in taken)


def distinct(labels: Iterable[str]) -> list[str]:
    """The labels, with a number after each repeat."""
    taken: dict[str, None] = {}
    untried: dict[str, Iterator[str]] = {}
    for label in labels:
        names = untried.setdefault(label, _numbered(label, " #"))
        taken[next(own for own in names if own not in taken)] = None
    return list(taken)


def short_number(value: float, digits: int = 3) -> str:
    """A number in few characters."""
    if isinstance(value, int):
        return f"{value:,}"
    plain, _, power = f"{value:.{digits}g}".partition("e")
    if power and 0 < int(power) < 5:
        return short_number(round(value))
    return (f"{plain}e{int(power)}" if power else plain).replace("-", "−")


def plain_name(name: str) -> str:
    """A parameter's name without what `torch.compile` and DataParallel put in it."""
    return name.replace("_orig_mod.", "").removeprefix("module.")
