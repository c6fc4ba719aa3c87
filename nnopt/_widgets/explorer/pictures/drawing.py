"""What a lesson draws theory with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import is_color_like, to_hex

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._widgets.explorer.layout import PANELS
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt.plot._curve import Curve
from nnopt.plot._levels import kept_steps
from nnopt.plot._palette import DASHES, SPARE, Style, style_at


class Panel(NamedTuple):
    """A chart of a lesson's own."""

    curves: list[Curve]
    log: bool


class Drawing:
    """The `draw` that `annotate(draw, race)` is given. `values` holds the sliders' values.

    `on` is "surface", "loss", "map" or the title of one of the lesson's panels, and `color` is a
    matplotlib colour or a run's label.
    """

    def __init__(self, values: Mapping[str, Any], colors: Mapping[str, str]) -> None:
        self.values = dict(values)
        self._colors = colors
        self._lines: list[dict[str, Any]] = []
        self._panels: dict[str, Panel] = {}
        self._marks: dict[str, list[tuple[float, str]]] = {}
        self._texts: list[str] = []
        self._given: list[Array] = []  # all the numbers, against which a trace is checked

    def _numbers(self, name: str, values: Any) -> Array:
        try:
            array = np.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise InputTypeError(f"{name} must be numbers, not {type(values).__name__}.") from None
        if array.ndim > 1:
            raise InputError(f"{name} must have one axis, and has shape {array.shape}.")
        return np.atleast_1d(array)

    def _kept(self, name: str, values: Any) -> Array:
        self._given.append(self._numbers(name, values))
        return self._given[-1]

    def _add(self, kind: str, label: str, on: str, color: Any, **more: Any) -> None:
        if isinstance(color, str) and color in self._colors:
            color = self._colors[color]
        elif color is not None and not is_color_like(color):
            raise InputError(f"color must be a matplotlib colour or a run's label, not {color!r}.")
        shared = {"kind": kind, "label": str(label), "on": on, "dashed": True}
        self._lines.append(shared | {"color": None if color is None else to_hex(color)} | more)

    def curve(
        self,
        x: Any,
        y: Any,
        label: str = "",
        *,
        on: str = "surface",
        color: Any = None,
        dashed: bool = True,
    ) -> None:
        """A line through the points. NaN leaves a gap."""
        x, y = self._kept("x", x), self._kept("y", y)
        if len(x) != len(y):
            raise InputError(f"A curve has {len(x)} values of x and {len(y)} of y.")
        rows = kept_steps(len(x) - 1, 4000)
        self._add("curve", label, on, color, x=x[rows], y=y[rows], dashed=bool(dashed))

    def point(
        self, x: float, y: float, label: str = "", *, on: str = "surface", color: Any = None
    ) -> None:
        """A marked point. On the map, a click on it takes its settings exactly."""
        self._add("point", label, on, color, x=self._kept("x", x), y=self._kept("y", y))

    def hline(self, y: float, label: str = "", *, on: str = "loss", color: Any = None) -> None:
        """A level line across the picture."""
        self._add("curve", label, on, color, y=self._kept("y", y))

    def vline(self, x: float, label: str = "", *, on: str = "loss", color: Any = None) -> None:
        """An upright line across the picture."""
        self._add("curve", label, on, color, x=self._kept("x", x))

    def mark(self, slider: str, value: float, label: str = "") -> None:
        """A tick on one of the lesson's sliders, or with "lr" on the optimizers' rows."""
        self._marks.setdefault(slider, []).append(
            (float(self._kept("value", value)[0]), str(label))
        )

    def panel(self, title: str, series: Mapping[str, Any], *, log: bool = False) -> None:
        """A chart of the lesson's own. Each series has one value for each step, from 0."""
        if not isinstance(series, Mapping):
            raise InputTypeError("Give a panel its series as a dict: {label: values}.")
        if title in ("surface", *PANELS):
            raise InputError(f"The title {title!r} is taken. Give the panel another.")
        spare = [style_at(i).color for i in SPARE]
        spare = [color for color in spare if color not in self._colors.values()] or spare
        lines: list[Curve] = []
        for i, (label, given) in enumerate(series.items()):
            owners = [run for run in self._colors if str(label).startswith(run)]
            color = self._colors[max(owners, key=len)] if owners else spare[i % len(spare)]
            twins = sum(line.style.color == color for line in lines)
            values = self._kept(f"The series {label!r}", given)
            style = Style(color, DASHES[twins % len(DASHES)], "o")
            lines.append(Curve(np.arange(len(values)), values, style, str(label)).thinned())
        self._panels[str(title)] = Panel(lines, bool(log))

    def text(self, text: str) -> None:
        """A line of plain text above the controls."""
        self._texts.append(str(text))

    def _part(self) -> dict[str, Any]:
        panels = [
            {"title": title, "series": [curve.for_page() for curve in curves], "log": log}
            for title, (curves, log) in self._panels.items()
        ]
        drawn = {"lines": self._lines, "panels": panels}
        return drawn | {"marks": [*self._marks.items()], "texts": self._texts}

    def _check(self, sliders: Sequence[str]) -> None:
        for line in self._lines:
            checks.choice("picture", line["on"], ("surface", "loss", "map", *self._panels))
        for name in self._marks:
            checks.choice("slider", name, sliders)


def annotated(
    annotate: Callable[[Drawing, Race], object] | None,
    scene: Scene,
    runs: Mapping[int, Run],
    values: Mapping[str, Any],
) -> Drawing:
    """What `annotate` draws on these runs."""
    drawing = Drawing(values, {run.label: scene.styles[key].color for key, run in runs.items()})
    if annotate and runs:
        annotate(drawing, Race(runs.values()))
        drawing._check([*values, "lr", *(f"{entrant.label}.lr" for entrant in scene.listed)])
    return drawing
