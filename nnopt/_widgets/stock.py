"""The stock widget that a lesson asks for with a range, a list or a flag."""

import inspect
from collections.abc import Mapping
from typing import Any

import ipywidgets

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._widgets.dial import Dial
from nnopt._widgets.fields import BORROWED
from nnopt._widgets.ranges import span, stops_over

NO_VALUE: Any = inspect.Parameter.empty


def control_for(name: str, given: Any, value: Any) -> Any:
    """The stock widget for an entry of `sliders`, at `value` if that is within its reach."""
    if isinstance(given, ipywidgets.DOMWidget) and given.has_trait("value"):
        return given.add_class(BORROWED)
    if isinstance(given, bool):
        return ipywidgets.Checkbox(value=given, indent=False)
    if isinstance(given, range | list | Mapping) and not given:
        raise InputError(f"The slider {name!r} has no values to offer.")
    if isinstance(given, range):
        reach = {"min": min(given), "max": max(given), "step": abs(given.step)}
        return ipywidgets.IntSlider(given[0] if value is NO_VALUE else value, **reach)
    if isinstance(given, list | Mapping):
        pairs = given.items() if isinstance(given, Mapping) else [(one, one) for one in given]
        options = [(str(label), option) for label, option in pairs]
        index = next((i for i, (_, option) in enumerate(options) if option == value), 0)
        return ipywidgets.Dropdown(options=options, index=index)
    ends = span(f"The slider {name!r}", given)
    value = ends.low if value is NO_VALUE else checks.number(name, value)
    stops, value = stops_over(ends), min(max(value, ends.low), ends.high)
    if name in ("steps", "seed"):
        return Dial(sorted({round(stop) for stop in stops}), round(value))
    return Dial(stops, value)
