"""A slider for real numbers that keeps them exact."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets
import numpy as np

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._base.words import short_number
from nnopt._widgets.fields import box, text_html

_serial = itertools.count()


def typed_number(name: str, text: str) -> float:
    """A number as people type it, or as a readout shows it."""
    plain = text.strip().replace("−", "-")
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", plain):
        plain = plain.replace(",", "")
    try:
        return float(plain)
    except ValueError:
        hint = " Write decimals with a point." * ("," in text)
        raise InputError(f"{name} must be a number, not {text.strip()!r}.{hint}") from None


class Dial(ipywidgets.SelectionSlider):  # type: ignore[misc]
    """It stops at round values, and moves a stop to any other value that it is given.

    A FloatSlider won't do: under ipywidgets 8 the page rounds its value to the nearest step and
    sends that back, which would change a rate of 0.003 to 0.00302 behind the user's back.
    """

    def __init__(
        self, stops: Sequence[float], value: float | None = None, bounded: bool = True, **look: Any
    ) -> None:
        """A number that is typed into a `bounded` one must lie between its ends."""
        self.tag = f"nnopt-dial-{next(_serial)}"  # the class by which `typing.js` names it
        options = [(short_number(stop, 4), stop) for stop in stops]
        super().__init__(options=options, _dom_classes=[self.tag], **look)
        self._stops, self._bounded = list(stops), bounded
        if value is not None:
            self.value = value

    @property
    def min(self) -> float:
        """The value at the left end."""
        return self._stops[0]

    @property
    def max(self) -> float:
        """The value at the right end."""
        return self._stops[-1]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "value" and hasattr(self, "_stops") and value not in self._options_values:
            whole = isinstance(self._stops[0], int)
            self.restop(self._stops, (checks.whole if whole else checks.number)("value", value))
        else:
            super().__setattr__(name, value)

    def enter(self, text: str) -> None:
        """Take what was typed into the readout."""
        ends = (self.min, self.max) if self._bounded else ()
        self.value = checks.number("The value", typed_number("The value", text), *ends)

    def restop(self, stops: Sequence[float], value: float) -> None:
        """Take other stops and a value, as one change."""
        self._stops, offered = list(stops), list(stops)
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


def _share(slider: Any, value: float) -> float:
    if isinstance(slider, ipywidgets.SelectionSlider):
        stops = slider._options_values
        return float(np.interp(value, stops, np.linspace(0, 1, len(stops)), -1, 2))
    if not hasattr(slider, "min") or slider.max == slider.min:
        return math.nan
    if isinstance(slider, ipywidgets.FloatLogSlider):
        value = math.log(value, slider.base) if value > 0 else math.nan
    return float((value - slider.min) / (slider.max - slider.min))


class Marked:
    """`widget` is `slider` with room for labelled ticks."""

    def __init__(self, slider: Any) -> None:
        self.slider = slider
        self._ticks = ipywidgets.HTML().add_class("nnopt-marks")
        self.widget = box("marked", slider, self._ticks)

    def show(self, marks: Iterable[tuple[float, str]]) -> None:
        """Each mark is a value and a label. One beyond the slider's ends is left out."""
        places = [(_share(self.slider, value), label) for value, label in marks]
        self._ticks.value = "".join(
            f'<span class="nnopt-mark" style="left:{share:.2%}">{text_html(label)}</span>'
            for share, label in places
            if 0 <= share <= 1
        )
