"""The paths of runs on a plane or over a relief, up to any step."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from nnopt._base import checks
from nnopt._base.checks import Array, Box
from nnopt._experiments.compiled.planar import in_plane
from nnopt._experiments.runs.run import Run
from nnopt._problems.problem import Problem
from nnopt._problems.reading import as_problem
from nnopt._problems.surfaces.surface import Surface
from nnopt.plot._figure import literal
from nnopt.plot._levels import clip_path, frame_around, inside, kept_steps
from nnopt.plot._palette import INK, Style, star_size, styles
from nnopt.plot._scales import as_runs, caption, is_lost

MOST_POINTS = 20_000  # of one line; more would only swell a PDF
_MOST_EXITS = 3
_field: ContextVar[Sequence[tuple[int, Style]]] = ContextVar("field", default=())


def problem_and_runs(race: Any) -> tuple[Problem, list[Run]]:
    """The problem, and the runs if there are any."""
    if isinstance(race, str) or callable(race) or hasattr(race, "free_symbols"):
        return as_problem(race), []
    runs = as_runs(race)
    return runs[0].problem, runs


def frame_for(surface: Surface, runs: Sequence[Run], frame: Box | None) -> Box:
    """The user's, or else the domain with every start in it."""
    if frame is not None:
        return checks.box("frame", frame)
    return frame_around(surface.domain, [in_plane(run._points[0]).tolist() for run in runs])


def styles_of(runs: Sequence[Run]) -> list[Style]:
    """The style of each run."""
    kept = dict(_field.get())
    if all(id(run) in kept for run in runs):
        return [kept[id(run)] for run in runs]
    return styles([run.optimizer.name for run in runs])


@contextlib.contextmanager
def styled_together(runs: Sequence[Run], given: Sequence[Style] = ()) -> Iterator[None]:
    """Meanwhile each of `runs` has the `given` style, or the one that it has among them all."""
    looks = given or styles([run.optimizer.name for run in runs])
    token = _field.set([*zip(map(id, runs), looks, strict=True)])
    try:
        yield
    finally:
        _field.reset(token)


def handles(runs: Sequence[Run]) -> list[Line2D]:
    """Legend entries that show each run's line and marker."""
    return [
        Line2D([], [], marker=style.marker, ms=5, label=literal(caption(run)), **style.line())
        for run, style in zip(runs, styles_of(runs), strict=True)
    ]


def _subdivided(points: Array, frame: Box) -> Array:
    """With points between those far apart, so that the line can follow a relief."""
    if len(points) < 2:
        return points
    lengths = np.nan_to_num(np.hypot(*np.diff(points, axis=0).T)) / np.ptp(frame, axis=1).max()
    pieces = np.clip(np.ceil(100 * lengths), 1, max(2, 5 * MOST_POINTS // len(points))).astype(int)
    owner = np.repeat(np.arange(len(pieces)), pieces)
    share = ((np.arange(len(owner)) - (np.cumsum(pieces) - pieces)[owner]) / pieces[owner])[:, None]
    between = np.where(
        share > 0, points[owner] + share * np.diff(points, axis=0)[owner], points[owner]
    )
    return np.concatenate([between, points[-1:]])


def first_own_step(run: Run, runs: Sequence[Run]) -> int:
    """A fork shares its first rows with its parent, which draws them if it is among `runs`."""
    at = run.forked_at or 0
    elders = [one for one in runs if (one.forked_at or 0) < at]
    if run.problem.size > 2:
        parent = run._parent
        return at if parent and any(one.loss is parent.loss for one in elders) else 0
    return (
        at if any(np.array_equal(one.path[: at + 1], run.path[: at + 1]) for one in elders) else 0
    )


class Paths:
    """Draws the minima and starts at once, and the runs up to the step given to `show`.

    `tracks` has each run's steps and its points in the picture, by default its path. `minima` are
    (x, y, loss). On 3-D axes, `height(x, y)` lifts every point onto the relief.
    """

    def __init__(
        self,
        ax: Any,
        minima: Sequence[tuple[float, float, float]],
        runs: Sequence[Run],
        frame: Box,
        height: Callable[[Array, Array], Array] | None = None,
        tracks: Sequence[tuple[Array, Array]] = (),
    ) -> None:
        self._ax, self._runs, self._frame, self._height = ax, runs, frame, height
        self._tracks = tracks or [(run.path_steps, run._points) for run in runs]
        self.moving: list[Line2D] = []
        self._drawn = []
        edge = {"mec": "white", "mew": 0.7, "ls": "", "clip_on": False}
        for size, kin in itertools.groupby(minima, lambda m: star_size(m[2], minima[0][2])):
            self._marks(
                [m[:2] for m in kin],
                marker="*",
                ms=(12 if len(minima) > 12 else 15) * size,
                color=INK,
                **edge,
            )
        for run, style in zip(runs, styles_of(runs), strict=True):
            line = self._line(lw=1.5, zorder=4, label=literal(caption(run)), **style.line())
            head = self._line(marker=style.marker, ms=7, color=style.color, zorder=6, **edge)
            exits = [
                self._line(ms=9, color=style.color, zorder=5, **edge) for _ in range(_MOST_EXITS)
            ]
            self._drawn.append((line, head, exits))
            self.moving += [line, *exits, head]
        starts = sorted({tuple(points[0].tolist()) for _, points in self._tracks})
        self.moving.append(self._marks(starts, marker="o", ms=7, mfc="white", mec=INK, ls=""))

    def _line(self, **look: Any) -> Any:
        empty: list[list[float]] = [[]] * (3 if self._height else 2)
        return self._ax.plot(*empty, scalex=False, scaley=False, in_layout=False, **look)[0]

    def _marks(self, points: Any, **look: Any) -> Any:
        marks, places = self._line(zorder=5, **look), np.reshape(points, (-1, 2))
        self._place(marks, places[inside(places, self._frame)])
        return marks

    def _place(self, line: Any, points: Array) -> None:
        x, y = np.asarray(points, dtype=float).T
        if self._height:
            line.set_data_3d(x, y, self._height(x, y))
        else:
            line.set_data(x, y)

    def show(self, step: int | None = None) -> None:
        """Draw each run up to `step`, or to its end."""
        for run, (steps, points), (line, head, exits) in zip(
            self._runs, self._tracks, self._drawn, strict=True
        ):
            last = len(steps) if step is None else int(np.searchsorted(steps, step, "right"))
            rows = kept_steps(last - 1, MOST_POINTS)
            path = points[rows[steps[rows] >= first_own_step(run, self._runs)]].astype(float)
            if is_lost(run):  # swinging across the frame from far outside, it would paint it over
                path = path[: np.flatnonzero(inside(path, self._frame)).max(initial=0) + 2]
            seen, leaving = clip_path(path, self._frame)
            self._place(line, _subdivided(seen, self._frame) if self._height else seen)
            self._place(head, path[-1:][inside(path[-1:], self._frame)])
            for i, mark in enumerate(exits):
                self._place(mark, leaving[i : i + 1, :2])
                if i < len(leaving):
                    turn = Affine2D().rotate_deg(leaving[i, 2])
                    dart = [(0.6, 0), (-1, 0.7), (-0.6, 0), (-1, -0.7), (0.6, 0)]
                    mark.set_marker("x" if self._height else MarkerStyle(turn.transform(dart)))
                    mark.set_markeredgecolor(mark.get_color() if self._height else "white")
