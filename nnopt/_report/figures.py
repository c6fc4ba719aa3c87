"""The figures of a report. An entrant has one style in them all."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.mathtext import math_to_image
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from nnopt._base.table import Table
from nnopt._base.words import short_number, shortened
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.tuning.standings import Tournament
from nnopt.plot import _cells, profile
from nnopt.plot._figure import literal, tidy, use_truetype
from nnopt.plot._losses import Progress, band_text, draw_progress
from nnopt.plot._palette import INK, MUTED, Style, styles
from nnopt.plot._sensitivity import Response, draw_responses


def rendered(figure: Figure, format: str) -> bytes:
    """With no date in it, so that equal results give equal files."""
    file = io.BytesIO()
    use_truetype(figure)
    figure.savefig(
        file, format=format, metadata={"Date" if format == "svg" else "CreationDate": None}
    )
    figure.set_layout_engine("none")  # the next format keeps this layout
    return file.getvalue()


def equation(latex: str) -> bytes:
    """As SVG."""
    file = io.BytesIO()
    math_to_image(
        f"${latex}$".replace("frac{", "dfrac{"),
        file,
        FontProperties(size=14, math_fontfamily="cm"),
        format="svg",
    )
    return file.getvalue()


def _styles(result: Tournament) -> dict[str, Style]:
    names = [opt.name for opt in result.optimizers.values()]
    return dict(zip(result.labels, styles(names), strict=True))


def _scores(ax: Axes, result: Tournament, table: Table) -> None:
    looks = _styles(result)
    for row, (label, score, low, high, *_) in enumerate(table.rows):
        ax.plot([low, high], [row, row], color=looks[label].color, lw=2, solid_capstyle="butt")
        ax.plot(score, row, looks[label].marker, color=looks[label].color, ms=8, mec="white")
    labels = [literal(shortened(row[0], 26)) for row in table.rows]
    ax.set_yticks(range(len(labels)), labels)
    ax.set(
        xlim=(-0.03, 1.03), ylim=(len(labels) - 0.5, -0.5), xlabel="score, with its 95% interval"
    )
    tidy(ax)


def ranking(result: Tournament, table: Table) -> Figure:
    """The scores, beside the profile that they sum up."""
    figure = Figure((10, max(3.4, 0.3 * len(table.rows) + 1)), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    _scores(left, result, table)
    profile(result, ax=right)
    return figure


def _plain_ticks(axis: Axis) -> None:
    """On a short log axis, numbers between the powers of ten too."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        axis.set_minor_locator(NullLocator())
        if high < 300 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else "all"))
            axis.set_major_formatter(FuncFormatter(lambda value, _: short_number(float(value))))


def workload(result: Tournament, index: int) -> Figure:
    """The curves of the tuned entrants, and their sensitivity to the rate."""
    one, looks = result._details[index], _styles(result)
    figure = Figure((10, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    lost = np.isnan(one.loss[..., -1]).mean(axis=0) >= 0.5
    curves = [
        Progress(label, style, one.evaluations[:, e], one.loss[:, e], lost[e])
        for e, (label, style) in enumerate(looks.items())
    ]
    known = one.lowest is not None
    draw_progress(
        left,
        curves,
        "evaluations",
        Goal(target=one.target),
        lambda: one.lowest,
        True,
        known and one.lowest != 0,
    )
    first = np.median(one.loss[:, 0, 0]) - (one.lowest or 0.0)
    if left.get_ylim()[0] < 2 * first < left.get_ylim()[1] and first > 0:  # past an early leap
        left.set_ylim(top=2 * first)
    _cells.title(left, band_text(len(one.loss)) or "one run each")

    floor, responses = one.lowest or 0.0, []
    for e, (label, axis) in enumerate(result._trials.items()):
        if "lr" in axis:  # the best of whatever else was tuned at each rate
            rates, places = np.unique(axis["lr"], return_inverse=True)
            best = np.array([one.tried[e][places == i].min() for i in range(len(rates))])
            is_grid = len(axis) == 1 or len(rates) < len(places)
            responses.append(Response(label, looks[label], rates, best[:, None] - floor, is_grid))
    crossed = False
    if responses:
        words = "final loss above the minimum" if floor else "final loss"
        draw_responses(right, responses, "lr", words, (one.loss[:, 0, 0] - floor) / 5)
        _cells.title(
            right,
            "on the seeds of the tuning" if result._levels.tuning_seeds else "all trials",
        )
        crossed = any(np.isinf(each.loss).any() for each in responses)
    for axis in (left.yaxis, right.xaxis, right.yaxis):
        _plain_ticks(axis)
    right.set_visible(bool(responses))
    handles = [
        Line2D(
            [], [], marker=style.marker, ms=4.5, label=literal(shortened(label, 26)), **style.line()
        )
        for label, style in looks.items()
    ]
    handles.append(Line2D([], [], color=MUTED, lw=0.9, ls=(0, (2, 2)), label="target"))
    handles += [Line2D([], [], marker="x", ms=5, color=INK, ls="", label="diverged")] * crossed
    figure.legend(
        handles=handles, loc="outside right upper", frameon=False, fontsize="small", handlelength=3
    )
    return figure
