"""A slider for real numbers that keeps them exact."""

from collections.abc import Sequence
from typing import Any

import ipywidgets

from nnopt._base import checks
from nnopt._base.words import short_number


class Dial(ipywidgets.SelectionSlider):  # type: ignore[misc]
    """It stops at round values, and moves a stop to any other value that it is given.

    A FloatSlider won't do: under ipywidgets 8 the page rounds its value to the nearest step and
    sends that back, which would change a rate of 0.003 to 0.00302 behind the user's back.
    """

    _stops: Sequence[float] = ()  # none while the base class sets the first value

    def __init__(self, stops: Sequence[float], value: float) -> None:
        super().__init__(options=[(short_number(stop, 4), stop) for stop in stops])
        self._stops = list(stops)
        self.value = value

    @property
    def min(self) -> float:
        """The value at the left end."""
        return self._stops[0]

    @property
    def max(self) -> float:
        """The value at the right end."""
        return self._stops[-1]

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Where a user shows it on Colab, that page sends an index such as 66.99999999999999."""
        rounded = {"index": round(sync_data["index"])} if "index" in sync_data else {}
        super().set_state(sync_data | rounded)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "value" and self._stops and value not in self._options_values:
            whole = isinstance(self._stops[0], int)
            self._move_a_stop((checks.whole if whole else checks.number)("value", value))
        else:
            super().__setattr__(name, value)

    def _move_a_stop(self, value: float) -> None:
        stops, offered = self._stops, list(self._stops)
        # Their number stays the same: a page that is told of more clamps to the old end first.
        place = min(range(len(stops)), key=lambda i: abs(stops[i] - value))
        if stops[0] < value < stops[-1] and len(stops) > 2:
            place = min(max(place, 1), len(stops) - 2)
        offered[place] = value
        labels = [short_number(stop, 4 if stop in stops else 3) for stop in offered]
        with self.hold_sync():
            # Otherwise new options move a slider to its first stop, in sight of its observers.
            self._initializing_traits_ = True
            self.options = list(zip(labels, offered, strict=True))
            self._initializing_traits_ = False
            self.value = value
