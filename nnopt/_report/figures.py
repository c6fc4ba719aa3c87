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

from nnopt._base.cells import cell_text, is_bold
from nnopt._base.spread import quartiles
from nnopt._base.table import Table
from nnopt._base.words import counted, short_number, shortened
from nnopt._experiments.runs.ranking import cost_cell
from nnopt._experiments.sweeps.grid import place
from nnopt._experiments.tuning.descriptions import workload_names
from nnopt._experiments.tuning.standings import Tournament
from nnopt.plot import _cells, _legends, profile, scores
from nnopt.plot._figure import figure_of, literal, use_truetype
from nnopt.plot._losses import Progress, band_text, draw_progress
from nnopt.plot._palette import MUTED, Style, styles
from nnopt.plot._scores import label_rows, note_at_right
from nnopt.plot._sensitivity import Response, best_at_each, draw_responses, shortfall_text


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


def _panel(rows: int = 0) -> Axes:
    """It suits a column of a paper, half an A4 page, and a phone."""
    return Figure((4.0, max(3.5, 0.42 * rows + 1.3)), layout="constrained").add_subplot()


def ranking(result: Tournament, table: Table) -> Figure:
    """The scores with their intervals, and the table's numbers."""
    looks, columns, ax = _styles(result), table.columns(), _panel(len(table.rows))
    for row, label in enumerate(columns["optimizer"]):
        score, low, high = (columns[name][row] for name in ("score", "from", "to"))
        text = cell_text(score)
        if low is not None:
            ax.plot([low, high], [row, row], color=looks[label].color, lw=2, solid_capstyle="butt")
            text += f" ({cell_text(low)} to {cell_text(high)})"
        ax.plot(score, row, looks[label].marker, color=looks[label].color, ms=8, mec="white")
        note_at_right(ax, row - 0.17, text, is_bold(score))
        note_at_right(
            ax, row + 0.17, counted(columns["targets reached"][row], "target"), color=MUTED
        )
    label_rows(ax, columns["optimizer"])
    ax.set(xlim=(-0.07, 1.07), xlabel="score" if low is None else "score, with its 95% interval")
    ax.set_xticks([0, 0.5, 1])
    return figure_of(ax)


def performance_profile(result: Tournament) -> Figure:
    """The curves whose areas are the scores."""
    ax = profile(result, ax=_panel(), legend=False)
    ax.set_xlabel("τ: evaluations, as a multiple of the least")
    _legends.legend_below(ax, ax.get_legend_handles_labels()[0])
    return figure_of(ax)


def _plain_ticks(axis: Axis) -> None:
    """On a short log axis, numbers between the powers of ten too."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        axis.set_minor_locator(NullLocator())
        if high < 300 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else "all"))
            axis.set_major_formatter(FuncFormatter(lambda value, _: short_number(float(value))))


def final_results(result: Tournament, index: int) -> Figure:
    """The numbers of a problem's table."""
    return figure_of(scores(result, index, ax=_panel(len(result.labels))))


def _key(label: str, style: Style, *details: str) -> Line2D:
    text = shortened(label, 22) + (f" ({', '.join(details)})" if details else "")
    return Line2D([], [], marker=style.marker, ms=4.5, label=literal(text), **style.line())


def _numbers(result: Tournament, label: str, trial: int) -> list[str]:
    """The tuned values that are numbers, as the table has them."""
    values = place(result._trials[label], trial).items()
    return [f"{name} {cell_text(v)}" for name, v in values if isinstance(v, int | float)]


def _finished(ax: Axes, title: str, keys: list[Line2D]) -> Figure:
    for axis in (ax.xaxis, ax.yaxis):
        _plain_ticks(axis)
    ax.yaxis.label.set_fontsize("small")
    _cells.title(ax, title)
    _legends.legend_below(ax, keys)
    columns = min(3, _legends.legend_columns([str(key.get_label()) for key in keys], 55, 6))
    figure_of(ax).set_figheight(3.0 + 0.18 * -(-len(keys) // columns))
    return figure_of(ax)


def curves(result: Tournament, index: int, for_target: bool) -> Figure:
    """As tuned for the final result, or for the fewest evaluations to the target."""
    one, looks, ax = result._details[index], _styles(result), _panel()
    spent, values, goal = one.evaluations, one.loss, one.goal
    keys = [_key(label, style) for label, style in looks.items()]
    if for_target:
        assert one.quick_loss is not None and one.quick_evaluations is not None
        spent, values, goal = (
            one.quick_evaluations,
            one.quick_loss,
            goal._replace(target=one.target),
        )
        costs = [cell_text(cost_cell(cost)) for cost in quartiles(one.costs)[1].tolist()]
        for e, (label, style) in enumerate(looks.items()):
            keys[e] = _key(label, style, *_numbers(result, label, one.quickest[e]))
            keys[e].set_label(f"{keys[e].get_label()}: {costs[e]}")
        target = f"target {cell_text(one.target)}"
        keys.append(Line2D([], [], color=MUTED, lw=0.9, ls=(0, (2, 2)), label=target))
    lines = [
        Progress(k, style, spent[:, e], values[:, e]) for e, (k, style) in enumerate(looks.items())
    ]
    log = True if goal.sign > 0 else None
    draw_progress(ax, lines, "evaluations", goal, lambda: one.lowest, log, bool(one.lowest), 2)
    if band := band_text(len(values)):
        ax.set_xlabel(f"gradient evaluations ({band})", size="small")
    return _finished(ax, workload_names(result)[index], keys)


def sensitivity(result: Tournament, index: int) -> Figure | None:
    """The tuned metric at each learning rate, if that was tuned."""
    one, looks, ax = result._details[index], _styles(result), _panel()
    goal, floor, responses, keys = one.goal, one.lowest or 0.0, [], []
    words, first = _cells.above_minimum(goal.text, floor), (one.loss[:, 0, 0] - floor) / 8
    if goal.sign < 0:
        words, first, floor = shortfall_text(goal), np.ones(1), -1
    for e, (label, axis) in enumerate(result._trials.items()):
        if "lr" in axis:
            tried = Response(
                label, looks[label], axis["lr"], one.tried[e][:, None] - floor, len(axis) == 1
            )
            responses.append(best_at_each(tried))
            best = result._chosen[index * len(result._levels.seeds), e]
            keys.append(_key(label, looks[label], *_numbers(result, label, best)))
    if not responses:
        return None
    keys += draw_responses(ax, responses, "lr", words, first)[len(responses) :]
    if result._levels.tuning_seeds:
        ax.set_xlabel("learning rate (on the seeds of the tuning)", size="small")
    return _finished(ax, workload_names(result)[index], keys)
