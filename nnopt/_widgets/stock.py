"""A lesson's controls: stock widgets in the kernel, which the view's page draws in its own way.

So a program can set, observe and link them, and nothing rests on how the host would draw them.
"""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
import numpy as np
import traitlets

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._widgets.dial import Dial
from nnopt._widgets.ranges import span, stops_over

NO_VALUE: Any = inspect.Parameter.empty
_MOST_STOPS = 1000
_SLIDERS = (ipywidgets.IntSlider, ipywidgets.FloatSlider, ipywidgets.FloatLogSlider)


def control_for(name: str, given: object, value: Any) -> ipywidgets.DOMWidget:
    """The stock widget for an entry of `sliders`, at `value` if that is within its reach."""
    if isinstance(given, ipywidgets.DOMWidget) and given.has_trait("value"):
        return given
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


def close_widget(widget: ipywidgets.Widget) -> None:
    """Close a widget with its layout and style, which ipywidgets would otherwise keep for ever."""
    for part in (getattr(widget, "layout", None), getattr(widget, "style", None), widget):
        if isinstance(part, ipywidgets.Widget):
            part.close()


def _stops(slider: ipywidgets.DOMWidget) -> list[float]:
    if isinstance(slider, Dial):
        return list(slider._stops)
    step = slider.step or (slider.max - slider.min) / 100 or 1
    step *= -(-(slider.max - slider.min) // (step * _MOST_STOPS)) or 1
    places = np.union1d(np.arange(slider.min, slider.max - step / 1000, step), slider.max)
    if isinstance(slider, ipywidgets.IntSlider):
        return [int(place) for place in places]
    if isinstance(slider, ipywidgets.FloatLogSlider):
        return [float(f"{slider.base**place:.4g}") for place in places]
    return [float(f"{place:.12g}") for place in places.round(14)]


def described(control: ipywidgets.DOMWidget) -> dict[str, Any]:
    """What `controls/lesson.js` draws. Any other kind of widget is drawn by the host."""
    if isinstance(control, (Dial, *_SLIDERS)):
        stops = _stops(control)
        whole = isinstance(stops[0], int)
        return {"kind": "slider", "value": control.value, "stops": stops, "whole": whole}
    if type(control) in (ipywidgets.Dropdown, ipywidgets.SelectionSlider):
        values = control._options_values
        plain = all(isinstance(value, numbers.Real) for value in values)
        kind = "menu" if isinstance(control, ipywidgets.Dropdown) else "steps"
        found = {"kind": kind, "value": control.index, "labels": control._options_labels}
        return found | {"numbers": [float(value) for value in values] if plain else None}
    if type(control) is ipywidgets.Checkbox:
        return {"kind": "check", "value": control.value}
    return {"kind": "widget", "value": None, "id": control.model_id}


class Controls(dict[str, ipywidgets.DOMWidget]):
    """The stock widgets by name. Those that the user lent outlive the view."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self._observers: list[tuple[ipywidgets.DOMWidget, Callable[..., None]]] = []
        self._moved: Callable[[str], object] = str

    def make(self, name: str, value: object) -> ipywidgets.DOMWidget:
        """Add the control for `name`, and return it."""
        self[name] = control_for(name, self._given[name], value)
        return self[name]

    def watch(self, moved: Callable[[str], object], restyled: Callable[[], object]) -> None:
        """Call `moved(name)` for each new value, and `restyled()` when a control is altered."""
        self._moved = moved
        for name, control in self.items():

            def observer(change: Mapping[str, Any], name: str = name) -> None:
                if change["name"] == "value":
                    moved(name)
                elif change["name"] in ("min", "max", "step", "options", "description", "disabled"):
                    restyled()

            control.observe(observer, traitlets.All)
            self._observers.append((control, observer))

    def enter(self, name: str, value: Any) -> None:
        """Take the value that the page sends: for a menu, that is the index."""
        about = described(self[name])
        if about["value"] == value:  # a drag that came back still sets all that it is about
            self._moved(name)
        setattr(self[name], "index" if "labels" in about else "value", value)

    def part(self, title: Callable[[str], str]) -> list[dict[str, Any]]:
        """What the page needs to draw them."""
        return [
            {"name": name, "title": getattr(self[name], "description", "") or title(name)}
            | {"titled": bool(getattr(self[name], "description", ""))}
            | {"disabled": getattr(self[name], "disabled", False), **described(self[name])}
            for name in self._given
        ]

    def lent(self) -> list[str]:
        """Those that the host draws, as one widget's state refers to another."""
        drawn = (described(control).get("id") for control in self.values())
        return [f"IPY_MODEL_{model}" for model in drawn if model]

    def release(self) -> None:
        """Stop listening, and close those that were made here."""
        for control, observer in self._observers:
            control.unobserve(observer, traitlets.All)
        self._observers, self._moved = [], str
        for name, control in self.items():
            if control is not self._given[name]:
                close_widget(control)
