"""Run a lesson's `annotate`, and put what it drew on the still picture."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._widgets.drawing import Drawing
from nnopt._widgets.scene import Scene
from nnopt.plot._figure import legend, literal, tidy
from nnopt.plot._palette import INK
from nnopt.plot._races import losses, trajectories
from nnopt.plot._scales import loss_axis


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


def _draw_notes(ax: Axes, drawing: Drawing, on: str, shift: float = 0.0) -> None:
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    for note in (note for note in drawing._lines if note["on"] == on):
        look: dict[str, Any] = {
            "color": note["color"] or INK,
            "lw": 1,
            "label": literal(note["label"]),
            "zorder": 7,
        }
        look["ls"] = "--" if note["dashed"] else "-"
        if "x" not in note:
            ax.axhline(note["y"][0] - shift, **look)
        elif "y" not in note:
            ax.axvline(note["x"][0], **look)
        else:
            dot = {"marker": "o", "ls": "", "mfc": "white"} if note["kind"] == "point" else {}
            ax.plot(note["x"], (note["y"] - shift).clip(-1e30, 1e30), **dict(look, **dot))
    ax.set(**limits)


def draw_still(
    figure: Figure, scene: Scene, runs: list[Run], drawing: Drawing, panel: str | None
) -> None:
    """The paths beside the losses, or beside the lesson's own panel if that is open."""
    if not runs:
        trajectories(scene.surface, ax=figure.add_subplot())
        return
    left, right = figure.subplots(1, 2)
    trajectories(runs, ax=left, frame=scene.frame, legend=False)
    _draw_notes(left, drawing, "surface")
    if panel in drawing._panels:
        own = drawing._panels[panel]
        right.set_yscale("log" if own["log"] else "linear")
        for line in own["series"]:
            look = {"color": line["color"], "ls": (0, line["dash"]) if line["dash"] else "-"}
            y = line["y"].clip(1e-30 if own["log"] else -1e30, 1e30)
            right.plot(line["x"], y, lw=1.4, label=literal(line["label"]), **look)
        right.set(xlabel="step", ylabel=literal(own["title"]), xlim=(0, scene.steps))
        tidy(right)
        _draw_notes(right, drawing, own["title"])
    else:
        losses(runs, ax=right, legend=False)
        _draw_notes(right, drawing, "loss", loss_axis(runs, scene.surface).shift)
    # One legend serves both pictures.
    entries = dict(zip(*reversed(left.get_legend_handles_labels()), strict=True))
    entries |= dict(zip(*reversed(right.get_legend_handles_labels()), strict=True))
    legend(right, handles=list(entries.values()))
