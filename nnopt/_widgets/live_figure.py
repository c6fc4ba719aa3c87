"""A matplotlib figure under controls, for questions that are not about a surface."""

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.errors import InputTypeError
from nnopt._widgets.stock import Controls
from nnopt._widgets.view import View
from nnopt.plot._figure import png


class LiveFigure(View):
    """What `nnopt.course.live` gives."""

    _controls = Controls({})  # for `close`, which runs even if `__init__` refused its arguments

    def __init__(self, draw: Callable[..., object], sliders: Mapping[str, Any]) -> None:
        if not callable(draw) or not isinstance(sliders, Mapping):
            raise InputTypeError('Write live(draw, {"k": (1, 100)}), with a function draw(ax, k).')
        arguments = dict(list(inspect.signature(draw).parameters.items())[1:])
        self._draw, self._controls = draw, Controls(sliders)
        super().__init__("figure")
        try:
            for name in sliders:
                default = arguments[checks.choice("slider", name, arguments)].default
                self._controls.make(name, default)
            self._redraw()
        except BaseException:
            self.close()
            raise
        self.sliders = types.MappingProxyType(self._controls)
        self._verbs["slider"] = self._controls.enter
        self._lent = self._controls.lent()
        self._controls.watch(self._guarded(lambda _: self._redraw()), self._refresh)

    def _still(self) -> Figure:
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        self._draw(figure.add_subplot(), **{name: c.value for name, c in self._controls.items()})
        return figure

    def _redraw(self) -> None:
        self._picture = png(self._still(), dpi=110)

    def _parts(self) -> Mapping[str, Any]:
        sliders = self._controls.part(lambda name: name.replace("_", " "))
        return {"picture": {"png": self._picture}, "sliders": sliders}

    def _summary(self) -> str:
        return f"Figure with controls for {', '.join(self._controls)}"

    def close(self) -> None:
        """Remove the view from the page and free all that it holds."""
        super().close()
        self._controls.release()
