"""A row of controls for each entrant."""

from collections.abc import Mapping, Sequence

import ipywidgets

from nnopt._base.words import short_number
from nnopt._experiments.runs.run import Run
from nnopt._widgets.dial import Dial, Marked
from nnopt._widgets.explorer.controls.wiring import Wiring, button, on_value, toggle_class
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.fields import box, close_all, named
from nnopt._widgets.ranges import rate_span, stops_over
from nnopt.plot._palette import Style
from nnopt.plot._scales import blew_up

# The markers of markers.js, in a 16 by 16 box.
_SHAPES = {
    "o": "M3.4 8a4.6 4.6 0 1 0 9.2 0a4.6 4.6 0 1 0-9.2 0",
    "s": "M4 4h8v8H4z",
    "^": "M8 2.5l5.6 9.7H2.4z",
    "D": "M8 2l6 6-6 6-6-6z",
    "v": "M8 13.5l5.6-9.7H2.4z",
    "P": "M6 2.3h4V6h3.7v4H10v3.7H6V10H2.3V6H6z",
    "X": "M5.4 2.5L8 5l2.6-2.5 3 3L11 8l2.5 2.6-3 3L8 11l-2.6 2.5-3-3L5 8 2.5 5.4z",
    "<": "M2.5 8l9.7-5.6v11.2z",
    ">": "M13.5 8L3.8 2.4v11.2z",
}


def swatch_html(style: Style) -> str:
    """A run's marker in its colour."""
    shape = f'<path d="{_SHAPES[style.marker]}" fill="{style.color}"/>'
    return f'<span class="nnopt-swatch"><svg viewBox="0 0 16 16">{shape}</svg></span>'


def _result_html(run: Run | None) -> str:
    if run is None:
        return ""
    if run.diverged_at is not None:
        return f'<span class="nnopt-diverged">diverged at <br>step {run.diverged_at:,}</span>'
    if blew_up(run):
        return (
            f'<span class="nnopt-diverged">blew up to <br>{short_number(run.final_loss, 2)}</span>'
        )
    return short_number(run.final_loss, 3 if 1e-4 <= abs(run.final_loss) < 1e5 else 2)


class _Row:
    def __init__(self, wiring: Wiring, key: int, rate: float) -> None:
        self.on = ipywidgets.Checkbox(indent=False)
        self.swatch = ipywidgets.HTML()
        self.name = button(wiring, "", lambda scene: scene.select(key))
        self.rate = Marked(Dial(stops_over(rate_span(rate)), rate, bounded=False))
        self.result = ipywidgets.HTML().add_class("nnopt-result")
        self.widget = box("row", self.on, self.swatch, self.name, self.rate.widget, self.result)
        self._label: str | None = None
        on_value(wiring, self.on, lambda scene, on: scene.switch(key, on))
        on_value(wiring, self.rate.slider, lambda scene, lr: scene.set(key, lr=lr).select(key))

    def show(self, entrant: Entrant, style: Style, selected: bool) -> None:
        slider, rate = self.rate.slider, entrant.optimizer.lr
        self.on.value = entrant.on
        self.swatch.value = swatch_html(style)
        toggle_class(self.widget, "selected", selected)
        toggle_class(self.widget, "off", not entrant.on)
        if slider.value != rate:
            # The rate came from elsewhere, so the slider must have room on both sides of it.
            if 10 * slider.min <= rate <= slider.max / 10:
                slider.value = rate
            else:
                slider.restop(stops_over(rate_span(rate)), rate)
        if entrant.label != self._label:
            self._label = self.name.description = entrant.label
            named(self.on, f"Show {entrant.label}")
            named(self.name, f"Select {entrant.label}")
            named(slider, f"Learning rate of {entrant.label}")


class Rows:
    """On or off, colour, name, learning rate and final loss."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._rows: dict[int, _Row] = {}
        captions = "<span>learning rate</span><span>final loss</span>"
        self._captions = ipywidgets.HTML(captions).add_class("nnopt-captions")
        self.widget = box("rows", self._captions)

    def show(self, scene: Scene) -> None:
        """Set the controls from the scene."""
        old, self._rows = self._rows, {}
        for entrant in scene.listed:
            row = old.pop(entrant.key, None) or _Row(
                self._wiring, entrant.key, entrant.optimizer.lr
            )
            selected = entrant.key == scene.selected and len(scene.listed) > 1
            row.show(entrant, scene.styles[entrant.key], selected)
            self._rows[entrant.key] = row
        self.widget.children = (self._captions, *(row.widget for row in self._rows.values()))
        close_all(*(row.widget for row in old.values()))

    def show_results(
        self,
        scene: Scene,
        runs: Mapping[int, Run],
        marks: Mapping[str, Sequence[tuple[float, str]]],
    ) -> None:
        """Show how each run ended, and a lesson's marks."""
        # A row may have gone while the picture was on its way.
        for entrant in (entrant for entrant in scene.listed if entrant.key in self._rows):
            row = self._rows[entrant.key]
            row.result.value = _result_html(runs.get(entrant.key))
            row.rate.show([*marks.get("lr", ()), *marks.get(f"{entrant.label}.lr", ())])
