"""The drawer that forks the selected entrant at the cursor."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from nnopt._widgets.explorer.controls.wiring import Wiring, button
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.fields import box, field, text_html


class Forks:
    def __init__(self, wiring: Wiring, kinds: Mapping[str, Any], cursor: Callable[[], int]) -> None:
        options = [("the same optimizer", ""), *((name, name) for name in kinds)]
        swap, wipe = ipywidgets.Dropdown(options=options), ipywidgets.Checkbox(indent=False)
        self._hint = ipywidgets.HTML().add_class("nnopt-hint")

        def fork(scene: Scene) -> Scene:
            if scene.selected is None:
                return scene
            return scene.fork(scene.selected, cursor(), kinds.get(swap.value), wipe.value)

        go = button(wiring, "Fork at the cursor", fork)
        fields = field("go on with", swap, "Go on with"), field("wipe the state", wipe)
        self.widget = box("drawer", go, *fields, self._hint)

    def show(self, scene: Scene) -> None:
        hint = "Switch an optimizer on to fork it."
        if scene.chosen:
            hint = f"{scene.chosen.label} gets a second future, in a new row that you can change."
        self._hint.value = text_html(hint)
