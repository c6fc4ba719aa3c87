"""Compute a thing again only when what it is made from has changed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Remembers, under each name, the last result and what it was made from."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[tuple[object, ...], Any]] = {}

    def get(self, name: Hashable, sources: tuple[object, ...], make: Callable[[], T]) -> T:
        """The result of `make()`, called only if `sources` are not those of last time."""
        if name not in self._held or self._held[name][0] != sources:
            self._held[name] = (sources, make())
        result: T = self._held[name][1]
        return result

    def keep(self, is_wanted: Callable[[Any], bool]) -> None:
        """Forget the results whose names are no longer wanted."""
        self._held = {name: held for name, held in self._held.items() if is_wanted(name)}
