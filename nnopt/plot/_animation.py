"""A race as a GIF or an MP4."""

import io
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np
from matplotlib.animation import FFMpegWriter
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from nnopt._base import checks
from nnopt._base.atomic import as_file, replacing
from nnopt._base.errors import FileError, InputError, MissingPackageError
from nnopt._base.memory import require_memory
from nnopt._experiments.runs.run import Run
from nnopt._problems.plane import surface_of
from nnopt.plot._losses import losses
from nnopt.plot._palette import INK
from nnopt.plot._paths import frame_for
from nnopt.plot._pictures import draw_picture
from nnopt.plot._relief import draw_relief
from nnopt.plot._scales import Runs, as_runs

_SIZE = (10.5, 4)  # inches


def _frames(runs: list[Run], view: str, steps: Sequence[int], dpi: int) -> Iterator[Image.Image]:
    """The contours are drawn once, and only what moves is drawn for each frame."""
    figure = Figure(figsize=_SIZE, dpi=dpi, layout="constrained", facecolor="white")
    canvas: Any = FigureCanvasAgg(figure)
    left = figure.add_subplot(1, 2, 1, projection="3d" if view == "3d" else None)
    right = losses(runs, ax=figure.add_subplot(1, 2, 2))
    if view == "3d":
        surface = surface_of(runs[0].problem, "A relief")
        paths = draw_relief(left, surface, runs, frame_for(surface, runs, None))
    else:
        paths = draw_picture(left, runs[0].problem, runs)
    cursor = right.axvline(0, color=INK, lw=0.8)
    counter = right.text(0, 1.02, f"step {steps[-1]:,}", transform=right.transAxes)
    moving = [*sorted(paths.moving, key=lambda artist: artist.zorder), cursor, counter]
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in steps:
        paths.show(step)
        cursor.set_xdata([step, step])
        counter.set_text(f"step {step:,}")
        canvas.restore_region(background)
        for artist in moving:
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _gif(frames: Iterator[Image.Image], fps: float) -> bytes:
    """All frames share one palette. `PillowWriter` gives each its own, which flickers and swells.

    The legend puts every colour in the first frame.
    """
    first = next(frames)
    palette = first.quantize(255)  # Pillow needs a spare index to skip pixels that stay the same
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
    race: Runs,
    path: str | os.PathLike[str],
    *,
    view: str = "2d",
    seconds: float = 6,
    fps: float = 20,
    dpi: int = 100,
) -> Path:
    """Write the race, beside its losses, to a `.gif`, or with ffmpeg to an `.mp4`.

    `view` is "2d" or "3d".
    """
    runs, file = as_runs(race), as_file(path)
    view = checks.choice("view", view, ("2d", "3d"))
    fps, dpi = checks.number("fps", fps, 1, 60), checks.whole("dpi", dpi, 20, 400)
    count = max(round(checks.number("seconds", seconds, 0.1, 600) * fps), 2)
    steps = np.linspace(0, max(run.steps for run in runs), count).round().astype(int).tolist()
    kind = file.suffix.lower()
    if kind not in (".gif", ".mp4"):
        raise InputError(f"The file's name must end in .gif or .mp4, not be {file.name!r}.")
    if kind == ".mp4" and not FFMpegWriter.isAvailable():
        raise MissingPackageError("An MP4 needs the ffmpeg program. Install it, or write a .gif.")
    if kind == ".gif":
        require_memory(3 * count * _SIZE[0] * _SIZE[1] * dpi**2, f"A GIF of {count:,} pictures")
    frames = _frames(runs, view, steps, dpi)
    with replacing(file) as stream:
        stream.write(_gif(frames, fps) if kind == ".gif" else _mp4(frames, fps, dpi))
    return file
