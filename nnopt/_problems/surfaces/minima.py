"""Find the local minima of a surface: the pits of a grid, each then polished."""

import itertools
from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array, Box, Point
from nnopt._problems.forms import Form, Traced

_COMPASS = np.array([(i, j) for i in (0, -1, 1) for j in (0, -1, 1)], float)
_SHARES = np.array([1, 0.5, 0.2, 0.05])[:, None]
_ZOOM = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4


class Minimum(NamedTuple):
    """A local minimum."""

    x: float
    y: float
    loss: float


def _loss(form: Form, points: Array) -> Array:
    loss = form.derivative(0, points[..., 0], points[..., 1])[..., 0]
    return np.where(np.isnan(loss), np.inf, loss)


def _inside(points: Array, box: Box | None) -> Array:
    return points if box is None else np.clip(points, *np.transpose(box))


def _newton(form: Form, points: Array) -> Array:
    gx, gy = form.derivative(1, *points.T).T
    a, b, _, d = form.derivative(2, *points.T).T
    step = -np.stack([d * gx - b * gy, a * gy - b * gx], -1) / (a * d - b * b)[:, None]
    return np.where(np.isfinite(step) & ((a > 0) & (a * d > b * b))[:, None], step, 0.0)


def polished(
    form: Form, points: Array, reach: float, growth: float = 1, box: Box | None = None
) -> list[Minimum]:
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
            trials = _inside(here[:, None] + np.concatenate(moves, axis=1), box)
            best = _loss(form, trials).argmin(axis=1)
            points[active] = trials[np.arange(len(active)), best]
            size[active] *= np.select([best == 0, best < len(_COMPASS)], [1 / 8, growth], 1)
        last = _newton(form, points)  # comparing losses only finds the first eight digits
        close = np.abs(last).max(axis=1, initial=0) < reach * 1e-4
        points = _inside(np.round(points + last * close[:, None], 13), box) + 0.0
        loss = _loss(form, points)
    settled = (size < reach * 1e-4) & np.isfinite(loss)
    return [Minimum(*row) for row in np.column_stack([points, loss])[settled].tolist()]


def best_first(minima: list[Minimum]) -> tuple[Minimum, ...]:
    """In order of loss. Those that tie to rounding keep their order."""
    return tuple(sorted(minima, key=lambda minimum: float(f"{round(minimum.loss, 12):.10g}")))


def _lowest_around(form: Form, points: Array, radii: Array, box: Box | None) -> tuple[Array, Array]:
    """The lowest point on a circle around each point, and its loss less that of the centre.

    A difference that rounding could make is 0. A valley, however narrow, crosses the circle twice.
    """

    def on_circle(angles: Array) -> Array:
        ways = np.stack([np.cos(angles), np.sin(angles)], -1)
        return np.asarray(points[:, None, None] + radii[:, None, None, None] * ways)

    def lowest(angles: Array) -> Array:
        trials = on_circle(angles)
        loss = np.full(angles.shape, np.inf)
        allowed = (trials == _inside(trials, box)).all(axis=-1)
        loss[allowed] = _loss(form, trials[allowed])
        return np.take_along_axis(angles, loss.argmin(axis=-1)[..., None], -1)

    turn = np.pi / 16
    best = lowest(turn * np.arange(32.0) + np.zeros((len(points), 1, 1)))
    best = lowest(best + np.array([[0], [np.pi]]) + turn * _ZOOM * 4)
    for _ in range(24 if isinstance(form, Traced) else 12):
        best, turn = lowest(best + turn * _ZOOM), turn / 4
    ends, here = _inside(on_circle(best)[:, :, 0], box), _loss(form, points)
    loss = _loss(form, ends)
    rise = loss.min(axis=1) - here
    # Near a loss of 0, rounding is judged by the height of the valley's wall.
    wall = np.nan_to_num(_loss(form, _inside(on_circle(best + np.pi / 2)[:, 0, 0], box)), posinf=0)
    rise[abs(rise) <= 1e-14 * np.maximum(abs(here), abs(wall))] = 0
    return ends[np.arange(len(points)), loss.argmin(axis=1)], rise


def _has_way_down(form: Form, points: Array, cell: float, box: Box | None = None) -> Array:
    """Whether the nearest circle that differs from its centre dips below it."""
    rise = np.zeros(len(points))
    for radius in (cell / 200, cell / 4):
        if (level := rise == 0).any():
            rise[level] = _lowest_around(form, points[level], np.full(level.sum(), radius), box)[1]
    return np.asarray(rise < 0)


def _settled(form: Form, pits: Array, cell: float, box: Box | None = None) -> list[Minimum]:
    """The minima below `pits`.

    A compass stops wherever its eight ways all rise, as they may on a saddle or in a creased
    valley. From there the descent goes on by circles, which is slower.
    """
    found = polished(form, pits, cell, box=box)
    points = np.reshape(found, (-1, 3))[:, :2]
    stuck = _has_way_down(form, points, cell, box)
    points, radii = points[stuck], np.full(stuck.sum(), cell / 4)
    for _ in range(60 if isinstance(form, Traced) else 15):
        if not len(active := np.flatnonzero(radii > cell * 1e-7)):
            break
        lowest, rise = _lowest_around(form, points[active], radii[active], box)
        points[active[rise < 0]] = lowest[rise < 0]
        radii[active] *= np.where(rise < 0, 2, 1 / 8)
    later = polished(form, points, cell / 4, box=box)
    still = _has_way_down(form, np.reshape(later, (-1, 3))[:, :2], cell, box)
    return [*itertools.compress(found, ~stuck), *itertools.compress(later, ~still)]


def is_on_edge(minimum: Minimum, domain: Box) -> bool:
    """Whether it lies on the domain's boundary."""
    return any(u in ends for u, ends in zip(minimum, domain, strict=False))


def find_minima(form: Form, domain: Box, bounded: bool) -> tuple[Minimum, ...]:
    """The minima in `domain` that a grid resolves, best first.

    If `bounded`, the domain is part of the problem, and its edge may hold lower ones than those.
    """
    side, most = (161, 200) if isinstance(form, Traced) else (61, 12)
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, side) for ends in domain)), axis=-1)
    cell = max(high - low for low, high in domain) / side

    def lowest(pits: Array) -> Array:
        points: Array = grid[pits][np.argsort(loss[pits], kind="stable")[:most]]
        return points

    with np.errstate(all="ignore"):
        loss = _loss(form, grid)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(loss, 1, "edge"), (3, 3))
        pits = (loss == around.min(axis=(2, 3))) & (loss < around.max(axis=(2, 3)))
        inner = np.pad(np.ones((side - 2, side - 2), bool), 1)
        free = _settled(form, lowest(pits & inner), cell)
        free = [m for m in free if (_inside(np.array(m[:2]), domain) == m[:2]).all()]
        # A pit on the edge must rise along the edge, and not only away from it.
        rises = (around[..., 1, :].max(axis=2) > loss) & (around[..., 1].max(axis=2) > loss)
        held = _settled(form, lowest(pits & rises & ~inner), cell, domain)
        leaves = _has_way_down(form, np.reshape(held, (-1, 3))[:, :2], cell)
    free += itertools.compress(held, ~leaves)
    floor = min((m.loss for m in free), default=np.inf) if bounded else -np.inf
    found: list[Minimum] = []
    for new in best_first(free + [m for m in itertools.compress(held, leaves) if m.loss < floor]):
        if all(abs(new.x - old.x) + abs(new.y - old.y) > cell / 2 for old in found):
            found.append(new)
    return tuple(found)


def _is_no_asymptote(form: Form, minimum: Minimum) -> bool:
    """Far out, a descent also ends where a slope has merely faded. There the loss stays level."""
    point = np.array(minimum[:2])
    if abs(point).max() < 1e3:
        return True
    with np.errstate(all="ignore"):
        around = _loss(form, point + 0.1 * _COMPASS[1:] * np.maximum(abs(point), 1))
    return bool(
        abs(point).max() < 1e15 and (around > minimum.loss + 1e-9 * abs(minimum.loss)).all()
    )


def within_reach(form: Form, start: Point) -> list[Point]:
    """The minimum below `start`, even far off, and the best that lie in or near the usual frame."""
    below = [m for m in polished(form, np.array(start), 0.05, 2) if _is_no_asymptote(form, m)]
    others = 2.7 * _COMPASS[1:] if isinstance(form, Traced) else np.empty((0, 2))
    near = [m for m in polished(form, others, 0.05, 2) if max(map(abs, m[:2])) < 5]
    best = min((m.loss for m in below + near), default=0)
    return [m[:2] for m in below + [m for m in near if m.loss <= best + 1e-9 * (1 + abs(best))]]
