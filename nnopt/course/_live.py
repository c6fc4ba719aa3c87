"""A matplotlib figure under stock controls, for questions that are not about a surface."""

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.errors import InputTypeError
from nnopt._widgets.fields import text_html, with_still
from nnopt._widgets.stock import control_for
from nnopt.plot._figure import png

# No script listens here, so a number must not look as if it could be typed over.
_INERT = (
    '<style>.nnopt-figure [class*="nnopt-dial-"] .widget-readout {pointer-events: none}</style>'
)


class LiveFigure(ipywidgets.VBox):  # type: ignore[misc]
    """What `nnopt.course.live` gives."""

    def __init__(self, draw: Callable[..., object], sliders: Mapping[str, Any]) -> None:
        if not callable(draw) or not isinstance(sliders, Mapping):
            raise InputTypeError('Write live(draw, {"k": (1, 100)}), with a function draw(ax, k).')
        arguments = dict(list(inspect.signature(draw).parameters.items())[1:])
        controls = {
            name: control_for(
                name, given, arguments[checks.choice("slider", name, arguments)].default
            )
            for name, given in sliders.items()
        }
        self._draw, self.sliders, self.error = draw, types.MappingProxyType(controls), ""
        picture = self._picture()
        self._image = ipywidgets.Image(value=picture, layout={"width": "800px"})
        self._message = ipywidgets.HTML()
        for name, control in controls.items():
            control.description = control.description or name.replace("_", " ")
            control.style.description_width, control.layout.width = "130px", "460px"
            if control.has_trait("continuous_update"):
                control.continuous_update = False  # drawing is too slow to follow a drag
            if isinstance(control, ipywidgets.Checkbox):
                control.indent = True
            control.observe(self._redraw, "value")
        super().__init__([*controls.values(), self._message, self._image, ipywidgets.HTML(_INERT)])
        self.add_class("nnopt-figure")

    def _picture(self) -> bytes:
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        self._draw(figure.add_subplot(), **{name: c.value for name, c in self.sliders.items()})
        return png(figure, dpi=110)

    def _redraw(self, _: Any) -> None:
        self.error = self._message.value = ""
        try:
            self._image.value = self._picture()
        except Exception as error:
            # Jupyter shows a callback's error only in its log.
            self.error = f"{type(error).__name__}: {error}"
            alert = '<div role="alert" class="nnopt-error" style="color: #d55e00">'
            self._message.value = f"{alert}{text_html(self.error)}</div>"
            raise

    def __repr__(self) -> str:
        return f"Figure with controls for {', '.join(self.sliders)}"

    def _ipython_display_(self, **_: Any) -> None:
        from IPython.display import display

        display(with_still(self, repr(self), bytes(self._image.value)), raw=True)
