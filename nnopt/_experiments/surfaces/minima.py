"""Find the local minima of a surface: the pits of a grid, each then polished."""

from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array, Box, Point
from nnopt._experiments.surfaces.forms import Form, Traced

_COMPASS = np.array([(i, j) for i in (0, -1, 1) for j in (0, -1, 1)], float)
_SHARES = np.array([1, 0.5, 0.2, 0.05])[:, None]


class Minimum(NamedTuple):
    """A local minimum."""

    x: float
    y: float
    loss: float


def _loss(form: Form, points: Array) -> Array:
    loss = form.derivative(0, points[..., 0], points[..., 1])[..., 0]
    return np.where(np.isnan(loss), np.inf, loss)


def _newton(form: Form, points: Array) -> Array:
    gx, gy = form.derivative(1, *points.T).T
    a, b, _, d = form.derivative(2, *points.T).T
    step = -np.stack([d * gx - b * gy, a * gy - b * gx], -1) / (a * d - b * b)[:, None]
    return np.where(np.isfinite(step) & ((a > 0) & (a * d > b * b))[:, None], step, 0.0)


def polished(form: Form, points: Array, reach: float, growth: float = 1) -> list[Minimum]:
    """The minima that descents from `points` settle in, first trying moves of size `reach`.

    Newton's steps follow curved valleys, and a shrinking compass finds kinks. With `growth`,
    the compass widens while it gains, and so may travel far.
    """
    points = np.array(points, float).reshape(-1, 2)
    size = np.full(len(points), reach)
    with np.errstate(all="ignore"):
        for _ in range(70):
            active = np.flatnonzero(size > reach * 1e-9)
            if not len(active):
                break
            here = points[active]
            moves = size[active, None, None] * _COMPASS, _SHARES * _newton(form, here)[:, None]
            trials = here[:, None] + np.concatenate(moves, axis=1)
            best = _loss(form, trials).argmin(axis=1)
            points[active] = trials[np.arange(len(active)), best]
            size[active] *= np.select([best == 0, best < len(_COMPASS)], [1 / 8, growth], 1)
        last = _newton(form, points)  # comparing losses only finds the first eight digits
        close = np.abs(last).max(axis=1, initial=0) < reach * 1e-4
        points = np.round(points + last * close[:, None], 13) + 0.0
        loss = _loss(form, points)
    settled = (size < reach * 1e-4) & np.isfinite(loss)
    return [Minimum(*row) for row in np.column_stack([points, loss])[settled].tolist()]


def best_first(minima: list[Minimum]) -> tuple[Minimum, ...]:
    """In order of loss. Those that tie to rounding keep their order."""
    return tuple(sorted(minima, key=lambda minimum: float(f"{round(minimum.loss, 12):.10g}")))


def find_minima(form: Form, domain: Box) -> tuple[Minimum, ...]:
    """The minima inside `domain` that a grid resolves, best first."""
    side, most = (161, 200) if isinstance(form, Traced) else (61, 12)
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, side) for ends in domain)), axis=-1)
    with np.errstate(all="ignore"):
        loss = _loss(form, grid)
    around = np.lib.stride_tricks.sliding_window_view(loss, (3, 3))
    inner = loss[1:-1, 1:-1]
    pits = (inner == around.min(axis=(2, 3))) & (inner < around.max(axis=(2, 3)))
    lowest = np.argsort(inner[pits], kind="stable")[:most]
    cell = max(high - low for low, high in domain) / side
    found: list[Minimum] = []
    for new in best_first(polished(form, grid[1:-1, 1:-1][pits][lowest], cell)):
        inside = all(low <= u <= high for u, (low, high) in zip(new[:2], domain, strict=True))
        if inside and all(abs(new.x - old.x) + abs(new.y - old.y) > cell / 2 for old in found):
            found.append(new)
    return tuple(found)


def within_reach(form: Form, start: Point) -> list[Point]:
    """The minimum below `start`, even far off, and the best that lie in or near the usual frame."""
    below = [m for m in polished(form, np.array(start), 0.05, 2) if max(map(abs, m[:2])) < 1e3]
    near = [m for m in polished(form, 2.7 * _COMPASS[1:], 0.05, 2) if max(map(abs, m[:2])) < 5]
    best = min((m.loss for m in below + near), default=0)
    return [m[:2] for m in below + [m for m in near if m.loss <= best + 1e-9 * (1 + abs(best))]]
