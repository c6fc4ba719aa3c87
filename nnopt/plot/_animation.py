"""A race or a training as a GIF or an MP4."""

import io
import itertools
import os
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.animation import FFMpegWriter
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from nnopt._base import checks
from nnopt._base.atomic import as_file, replacing
from nnopt._base.errors import FileError, InputError, MissingPackageError
from nnopt._base.memory import require_memory
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._experiments.tracks import Recorded, recorder_of, recordings
from nnopt._problems.plane import surface_of
from nnopt.plot._entries import entries
from nnopt.plot._figure import quantized
from nnopt.plot._legends import legend_columns
from nnopt.plot._losses import losses
from nnopt.plot._palette import INK
from nnopt.plot._paths import Paths, frame_for
from nnopt.plot._pictures import draw_picture
from nnopt.plot._relief import draw_relief
from nnopt.plot._scales import as_runs
from nnopt.plot._training import draw_quantity, handle

_SIZE = (10.5, 5)  # inches
_FONT_SIZE = 16  # points; it can be read from the back of a room


def _draw_race(figure: Figure, runs: list[Run], view: str) -> tuple[list[Axes], Paths]:
    """The chart of the losses, and the paths beside it."""
    left = figure.add_subplot(1, 2, 1, projection="3d" if view == "3d" else None)
    chart = losses(runs, ax=figure.add_subplot(1, 2, 2), legend=False)
    _key(figure, chart.get_legend_handles_labels()[0])
    if view == "3d":
        surface = surface_of(runs[0].problem, "A relief")
        paths = draw_relief(left, surface, runs, frame_for(surface, runs, None))
    else:
        paths = draw_picture(left, runs[0].problem, runs)
    left.set_title(textwrap.fill(left.get_title("left"), 32), fontsize="medium", loc="left")
    return [chart], paths


def _draw_training(figure: Figure, histories: dict[str, Recorded]) -> list[Axes]:
    """The charts of the loss and of one more score. A history holds no data to draw a plane of."""
    drawn = entries(histories)
    known = dict.fromkeys(name for entry in drawn for name in entry.curves())
    liked = "loss", "validation_accuracy", "accuracy", "validation_loss"
    names = [name for name in liked if name in known] or list(known)
    if not names:
        raise InputError("There is no curve to animate. Pass loss= to the recorder's record.")
    charts = list(figure.subplots(1, len(names[:2]), squeeze=False)[0])
    for chart, name in zip(charts, names, strict=False):
        draw_quantity(chart, drawn, name)
    _key(figure, [handle(entry.title, entry.style) for entry in drawn])
    return charts


def _key(figure: Figure, handles: Sequence[Artist]) -> None:
    columns = legend_columns([str(one.get_label()) for one in handles], 85)
    look: dict[str, Any] = {"frameon": False, "fontsize": "small", "ncols": columns}
    figure.legend(handles=handles, loc="outside lower center", **look)


def _frames(
    figure: Figure, charts: list[Axes], paths: Paths | None, steps: Sequence[int]
) -> Iterator[Image.Image]:
    """The figure is drawn once with its curves and once without. A frame takes the first up to the
    cursor, and then only what moves is drawn."""
    canvas: Any = FigureCanvasAgg(figure)
    cursors = [chart.axvline(0, color=INK, lw=0.8) for chart in charts]
    counter = charts[-1].set_title(f"step {steps[-1]:,}", fontsize="medium", loc="left")
    moving: list[Artist] = sorted(paths.moving if paths else (), key=lambda one: one.zorder)
    moving += cursors
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    figure.set_layout_engine("none")
    whole = np.array(canvas.buffer_rgba())
    counter.set_text("")
    for chart in charts:
        for artist in (*chart.lines, *chart.collections):
            artist.set_animated(True)
    canvas.draw()
    bare, pixels = np.array(canvas.buffer_rgba()), np.asarray(canvas.buffer_rgba())
    margin = figure.dpi / 20  # a marker on the edge of a chart reaches beyond it
    for step in steps:
        pixels[:] = bare
        for chart, cursor in zip(charts, cursors, strict=True):
            cursor.set_xdata([step, step])
            left, bottom, _, top = chart.bbox.extents
            right = chart.transData.transform((step, 1))[0] + (margin if step == steps[-1] else 0)
            rows = slice(round(len(pixels) - top - margin), round(len(pixels) - bottom + margin))
            past = rows, slice(round(left - margin), round(right))
            pixels[past] = whole[past]
        if paths:
            paths.show(step)
        counter.set_text(f"step {step:,}")
        for artist in (*moving, counter):
            figure.draw_artist(artist)
        yield Image.fromarray(pixels).convert("RGB")


def _gif(frames: Iterator[Image.Image], fps: float) -> bytes:
    """All frames share one palette. `PillowWriter` gives each its own, which flickers and swells.

    The legend puts every colour in the first frame.
    """
    first = next(frames)
    palette = quantized(first, 255)  # Pillow needs a spare index to skip pixels that stay the same
    indexed = [
        frame.quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in itertools.chain([first], frames)
    ]
    # Pillow matches colours to 6 bits, which would leave the white paper a little grey.
    colors = np.reshape(palette.getpalette() or [], (-1, 3))
    colors[np.asarray(indexed[0])[0, 0]] = 255
    for frame in indexed:
        frame.putpalette(colors.ravel().tolist())
    durations = [1000 / fps] * (len(indexed) - 1) + [1500]  # linger on the result
    data = io.BytesIO()
    indexed[0].save(
        data, "gif", save_all=True, append_images=indexed[1:], duration=durations, loop=0
    )
    return data.getvalue()


def _mp4(frames: Iterator[Image.Image], fps: float, dpi: int) -> bytes:
    """A writer redraws its whole figure for each frame, so it gets one that holds only an image."""
    first = next(frames)
    # H.264 needs even sides.
    width, height = (side + side % 2 for side in first.size)
    screen = Figure(figsize=(width / dpi, height / dpi), dpi=dpi)
    image = screen.figimage(np.asarray(first), origin="upper")
    writer = FFMpegWriter(fps, codec="h264")  # type: ignore[arg-type]
    with tempfile.TemporaryDirectory() as folder:
        film = Path(folder, "race.mp4")
        try:
            with writer.saving(screen, film, dpi):
                for frame in itertools.chain([first], frames):
                    image.set_data(np.asarray(frame))
                    writer.grab_frame(facecolor="white")
        except CalledProcessError as error:
            raise FileError(f"ffmpeg could not make the film: {error.stderr.strip()}") from error
        return film.read_bytes()


def animate(
    race: Any,
    path: str | os.PathLike[str],
    *,
    view: str = "2d",
    seconds: float = 6,
    fps: float = 20,
    dpi: int = 100,
) -> Path:
    """Write the race, beside its losses, to a `.gif`, or with ffmpeg to an `.mp4`.

    `view` is "2d" or "3d". Of histories or recorders, it shows the loss and the accuracy.
    """
    file, view = as_file(path), checks.choice("view", view, ("2d", "3d"))
    members = race if isinstance(race, Race | list | tuple) else [race]
    runs = as_runs(race) if all(isinstance(one, Run) for one in members) else []
    histories = {} if runs else recordings(race)
    if histories and view == "3d":
        raise InputError('view="3d" needs a race on a surface. Histories have only their curves.')
    ends = [run.steps for run in runs] or [recorder_of(h).steps[-1] for h in histories.values()]
    fps, dpi = checks.number("fps", fps, 1, 60), checks.whole("dpi", dpi, 20, 400)
    count = max(round(checks.number("seconds", seconds, 0.1, 600) * fps), 2)
    steps = np.linspace(0, max(ends), count).round().astype(int).tolist()
    kind = file.suffix.lower()
    if kind not in (".gif", ".mp4"):
        raise InputError(f"The file's name must end in .gif or .mp4, not be {file.name!r}.")
    if kind == ".mp4" and not FFMpegWriter.isAvailable():
        raise MissingPackageError("An MP4 needs the ffmpeg program. Install it, or write a .gif.")
    if kind == ".gif":
        require_memory(3 * count * _SIZE[0] * _SIZE[1] * dpi**2, f"A GIF of {count:,} pictures")
    with rc_context({"font.size": _FONT_SIZE}), replacing(file) as stream:
        figure = Figure(figsize=_SIZE, dpi=dpi, facecolor="white")
        figure.set_layout_engine("constrained", h_pad=0.12, w_pad=0.08)
        if runs:
            frames = _frames(figure, *_draw_race(figure, runs, view), steps)
        else:
            frames = _frames(figure, _draw_training(figure, histories), None, steps)
        stream.write(_gif(frames, fps) if kind == ".gif" else _mp4(frames, fps, dpi))
    return file
