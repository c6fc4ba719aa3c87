"""A chart in one line, and a figure under sliders."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from nnopt._base import checks
from nnopt._base.errors import InputTypeError

if TYPE_CHECKING:
    from nnopt.course._live import LiveFigure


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

    from nnopt.plot._figure import literal, new_axes, tidy
    from nnopt.plot._legends import legend
    from nnopt.plot._palette import INK, styles_for

    if not isinstance(series, Mapping) or not isinstance(theory, Mapping | None):
        raise InputTypeError("Give a chart its series and its theory as dicts: {label: values}.")
    checks.choice("log", log, ("", "x", "y", "xy"))
    ax = new_axes(ax, (8, 3.4))
    for (label, values), style in zip(series.items(), styles_for(map(str, series)), strict=True):
        across = np.arange(len(values)) if x is None else x
        ax.plot(across, values, color=style.color, lw=3, alpha=0.7, label=literal(label))
    for i, (label, values) in enumerate((theory or {}).items()):
        look = {"color": INK, "lw": 1, "ls": ("--", ":", "-.")[i % 3], "label": literal(label)}
        if np.ndim(values):
            ax.plot(np.arange(len(values)) if x is None else x, values, **look)
        else:
            ax.axhline(values, **look)
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.set(**{f"{axis}scale": "log" for axis in log})
    tidy(ax)
    legend(ax)


def live(draw: Callable[..., object], sliders: Mapping[str, Any]) -> "LiveFigure":
    """A figure that `draw(ax, **values)` draws again whenever a slider is let go.

    `sliders` are as for `nnopt.explore`, and start at the defaults of `draw`. The result has
    `sliders`, the widgets by name, and `error`, the error that it shows.
    """
    from nnopt.course._live import LiveFigure

    return LiveFigure(draw, sliders)
