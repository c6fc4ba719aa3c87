"""A chart in one line, and a figure under sliders."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from nnopt._base import checks
from nnopt._base.errors import InputTypeError

if TYPE_CHECKING:
    from nnopt._widgets.live_figure import LiveFigure


def chart(
    series: Mapping[str, Any],
    x: Any = None,
    *,
    theory: Mapping[str, Any] | None = None,
    xlabel: str = "step",
    ylabel: str = "",
    log: str = "",
    ax: Any = None,
) -> None:
    """Draw each of `series` against `x`, or against its index, and `theory` dashed on top.

    A number in `theory` is a level line. `log` is "", "x", "y" or "xy". A series that is named
    after an optimizer has that optimizer's colour.
    """
    import numpy as np

    from nnopt.plot._curve import Curve, draw_curve
    from nnopt.plot._figure import literal, new_axes, tidy
    from nnopt.plot._legends import legend
    from nnopt.plot._palette import INK, Style, styles_for

    if not isinstance(series, Mapping) or not isinstance(theory, Mapping | None):
        raise InputTypeError("Give a chart its series and its theory as dicts: {label: values}.")
    checks.choice("log", log, ("", "x", "y", "xy"))
    ax = new_axes(ax, (8, 3.4))

    def curve(label: str, values: Any, style: Style) -> Curve:
        y = np.asarray(values, float)
        return Curve(np.arange(len(y)) if x is None else x, y, style, str(label))

    for (label, values), style in zip(series.items(), styles_for(map(str, series)), strict=True):
        draw_curve(ax, curve(label, values, style._replace(dash=())), linewidth=3, alpha=0.7)
    for i, (label, values) in enumerate((theory or {}).items()):
        dashed = Style(INK, ((3.7, 1.6), (1, 1.65), (6.4, 1.6, 1, 1.6))[i % 3], "")
        if np.ndim(values):
            draw_curve(ax, curve(label, values, dashed), linewidth=1)
        else:
            ax.axhline(values, linewidth=1, label=literal(label), **dashed.line())
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.set(**{f"{axis}scale": "log" for axis in log})
    tidy(ax)
    legend(ax)


def live(draw: Callable[..., object], sliders: Mapping[str, Any]) -> "LiveFigure":
    """A figure that `draw(ax, **values)` draws again whenever a slider is let go.

    `sliders` are as for `nnopt.explore`, and start at the defaults of `draw`. The result has
    `sliders`, the widgets by name, and `error`, the error that it shows.
    """
    from nnopt._widgets.live_figure import LiveFigure

    return LiveFigure(draw, sliders)
