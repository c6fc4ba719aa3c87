"""The drawer with the selected optimizer's settings, made from its fields."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from nnopt._engine.conventions import conventions_of
from nnopt._engine.settings import Setting
from nnopt._widgets.dial import Dial, typed_number
from nnopt._widgets.explorer.controls.rows import swatch_html
from nnopt._widgets.explorer.controls.wiring import Wiring, button, on_value, set_options
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.fields import box, close_all, field, named, text_html
from nnopt._widgets.ranges import SCHEDULES, setting_title, stops

_EVERYDAY = ("weight_decay", "clip_norm")
_ELSEWHERE = ("convention", "schedule", "check_finite")
_GIVEN = "as given"


class Settings:
    """The rule's settings, weight decay, clipping, convention and schedule; the rest on demand."""

    def __init__(self, wiring: Wiring, removable: bool) -> None:
        self._wiring, self._removable = wiring, removable
        self._built_for: object = None
        self._all = False
        self._setters: list[Callable[[Entrant], None]] = []
        self.widget = box("drawer").add_class("nnopt-settings")

    def show(self, scene: Scene) -> None:
        """Set the controls from the scene, making new ones for another optimizer."""
        entrant = scene.chosen
        needed = entrant and (entrant.key, entrant.label, type(entrant.optimizer), self._all)
        if needed != self._built_for or not self.widget.children:
            old, self._setters, self._built_for = self.widget.children, [], needed
            hint = "Switch an optimizer on to see its settings."
            self.widget.children = (
                self._build(scene, entrant) if entrant else [ipywidgets.HTML(hint)]
            )
            close_all(*old)
        if entrant:
            for setter in self._setters:
                setter(entrant)

    def _build(self, scene: Scene, entrant: Entrant) -> list[Any]:
        key, wiring = entrant.key, self._wiring
        title = swatch_html(scene.styles[key]) + f"<b>{text_html(entrant.label)}</b>"
        controls = [ipywidgets.HTML(title)]
        for name, setting in entrant.optimizer._fields.items():
            everyday = setting.group == "rule" or name in _EVERYDAY
            if name not in _ELSEWHERE and setting.kind != "other" and (everyday or self._all):
                controls.append(self._control(entrant, setting))
        conventions = conventions_of(type(entrant.optimizer))
        if len(conventions) > 1:
            setting = Setting("convention", conventions[0], "choice", choices=conventions)
            controls.append(self._control(entrant, setting))
        controls.append(self._schedule(key))

        def toggle_all(scene: Scene) -> Scene:
            self._all = not self._all
            return scene

        buttons = [button(wiring, "Fewer settings" if self._all else "All settings", toggle_all)]
        if self._removable:
            name = f"Remove {entrant.label}"
            buttons.append(button(wiring, "Remove", lambda scene: scene.remove(key), name))
        return [*controls, box("handles", *buttons)]

    def _control(self, entrant: Entrant, setting: Setting) -> Any:
        key, name = entrant.key, setting.name

        def edit(scene: Scene, value: Any) -> Scene:
            return scene.set(key, **{name: value})

        if setting.kind in ("bool", "choice"):
            control = (
                ipywidgets.Checkbox(indent=False)
                if setting.kind == "bool"
                else ipywidgets.Dropdown(options=setting.choices)
            )
            self._setters.append(lambda e: setattr(control, "value", getattr(e.optimizer, name)))
            on_value(self._wiring, control, edit)
            return field(name.replace("_", " "), control, name)

        slider = Dial(stops(setting, getattr(entrant.optimizer, name)), readout=False)
        exact = ipywidgets.Text(continuous_update=False).add_class("nnopt-exact")
        on_value(self._wiring, slider, edit)
        on_value(self._wiring, exact, lambda scene, text: edit(scene, typed_number(name, text)))

        def set_both(entrant: Entrant) -> None:
            slider.value = value = getattr(entrant.optimizer, name)
            exact.value = f"{value:.6g}"

        self._setters.append(set_both)
        both = field(setting_title(name), slider, name)
        both.children += (named(exact, f"Exact {name}"),)
        return both

    def _schedule(self, key: int) -> Any:
        menu = ipywidgets.Dropdown(options=SCHEDULES)

        def set_menu(entrant: Entrant) -> None:
            name = entrant.schedule or (_GIVEN if entrant.optimizer.schedule else "none")
            set_options(menu, (*SCHEDULES, _GIVEN) if name == _GIVEN else SCHEDULES, name)

        self._setters.append(set_menu)
        on_value(self._wiring, menu, lambda scene, name: scene.with_schedule(key, name))
        return field("schedule", menu)
