"""How a control changes the scene."""

from collections.abc import Callable
from typing import Any, Protocol

import ipywidgets

from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.fields import named


class Wiring(Protocol):
    """`wiring(edit)` is a callback that shows `edit(scene, *arguments)` in place of the scene.

    It does nothing while the controls are themselves being set from the scene.
    """

    def __call__(self, edit: Callable[..., Scene]) -> Callable[..., None]: ...


def on_value(wiring: Wiring, control: Any, edit: Callable[[Scene, Any], Scene]) -> Any:
    """Have each new value of `control` edit the scene. Returns the observer."""
    observer = wiring(lambda scene, change: edit(scene, change["new"]))
    control.observe(observer, "value")
    return observer


def button(wiring: Wiring, text: str, edit: Callable[[Scene], Scene], name: str = "") -> Any:
    """A button that edits the scene."""
    control = named(ipywidgets.Button(description=text), name or text)
    control.on_click(wiring(lambda scene, _: edit(scene)))
    return control


def set_options(control: Any, options: Any, value: Any) -> None:
    """Set a menu, sending nothing when nothing differs."""
    if tuple(options) != tuple(control.options):
        control.options = tuple(options)
    control.value = value


def toggle_class(widget: Any, name: str, on: bool) -> None:
    """Give a widget the class `nnopt-<name>`, or take it away."""
    (widget.add_class if on else widget.remove_class)(f"nnopt-{name}")
