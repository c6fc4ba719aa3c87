"""Find the local minima of a surface: first on a grid, and then precisely by local search."""

import itertools
from typing import NamedTuple

import numpy as np

from nnopt._base.checks import Array, Box, Point
from nnopt._problems.loss_2d import Loss2D, TracedLoss2D

# The moves of a compass search: no move, and then one in each of eight directions.
_COMPASS = np.array([(i, j) for i in (0, -1, 1) for j in (0, -1, 1)], float)
_NEWTON_FRACTIONS = np.array([1, 0.5, 0.2, 0.05])[:, None]
_ZOOM = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4


class Minimum(NamedTuple):
    """A local minimum of a surface, as a named tuple.

    Attributes
    ----------
    x, y : float
        The position of the minimum.
    loss : float
        The loss at that position.
    """

    x: float
    y: float
    loss: float


def _loss(surface: Loss2D, points: Array) -> Array:
    """Return the loss at each point, with infinity in place of NaN."""
    loss = surface.derivative(0, points[..., 0], points[..., 1])[..., 0]
    return np.where(np.isnan(loss), np.inf, loss)


def _clipped(points: Array, box: Box | None) -> Array:
    """Clip the points to the box, if there is one."""
    return points if box is None else np.clip(points, *np.transpose(box))


def _newton(surface: Loss2D, points: Array) -> Array:
    """Return the Newton step at each point, or 0 where the Hessian is not positive definite."""
    if not len(points):  # a large graph takes as long for no points as for a few
        return np.empty((0, 2))
    gx, gy = surface.derivative(1, *points.T).T
    a, b, _, d = surface.derivative(2, *points.T).T
    step = -np.stack([d * gx - b * gy, a * gy - b * gx], -1) / (a * d - b * b)[:, None]
    return np.where(np.isfinite(step) & ((a > 0) & (a * d > b * b))[:, None], step, 0.0)


def refine_minima(
    surface: Loss2D, points: Array, step_size: float, growth: float = 1, box: Box | None = None
) -> list[Minimum]:
    """Descend from each of the `points`, and return the minima at which the descents converge.

    Each iteration tries Newton steps, which follow curved valleys, and a compass search, which
    finds kinks. The compass search begins with steps of `step_size`. They shrink when they fail,
    and are multiplied by `growth` when they succeed, so a `growth` above 1 can travel far.
    """
    points = np.array(points, float).reshape(-1, 2)
    size = np.full(len(points), step_size)
    with np.errstate(all="ignore"):
        newton = _newton(surface, points)
        for _ in range(70):
            active = np.flatnonzero(size > step_size * 1e-9)
            if not len(active):
                break
            here = points[active]
            moves = size[active, None, None] * _COMPASS, _NEWTON_FRACTIONS * newton[active, None]
            candidates = _clipped(here[:, None] + np.concatenate(moves, axis=1), box)
            best = _loss(surface, candidates).argmin(axis=1)
            points[active] = candidates[np.arange(len(active)), best]
            size[active] *= np.select([best == 0, best < len(_COMPASS)], [1 / 8, growth], 1)
            moved = active[(points[active] != here).any(axis=1)]
            newton[moved] = _newton(surface, points[moved])
        # Comparing losses locates a minimum to only eight digits, so end with a Newton step.
        close = np.abs(newton).max(axis=1, initial=0) < step_size * 1e-4
        points = _clipped(np.round(points + newton * close[:, None], 13), box) + 0.0
        loss = _loss(surface, points)
    converged = (size < step_size * 1e-4) & np.isfinite(loss)
    return [Minimum(*row) for row in np.column_stack([points, loss])[converged].tolist()]


def best_first(minima: list[Minimum]) -> tuple[Minimum, ...]:
    """Sort minima by their loss. Those that are equal up to rounding keep their order."""
    return tuple(sorted(minima, key=lambda minimum: float(f"{round(minimum.loss, 12):.10g}")))


def _lowest_around(
    surface: Loss2D, points: Array, radii: Array, box: Box | None
) -> tuple[Array, Array]:
    """Return the lowest point on a circle around each point, and its loss minus the centre's loss.

    A difference that rounding could explain is returned as 0. The search refines two opposite
    angles, because even a very narrow valley crosses the circle twice.
    """

    def on_circle(angles: Array) -> Array:
        directions = np.stack([np.cos(angles), np.sin(angles)], -1)
        return np.asarray(points[:, None, None] + radii[:, None, None, None] * directions)

    def lowest(angles: Array) -> Array:
        candidates = on_circle(angles)
        loss = np.full(angles.shape, np.inf)
        allowed = (candidates == _clipped(candidates, box)).all(axis=-1)
        loss[allowed] = _loss(surface, candidates[allowed])
        return np.take_along_axis(angles, loss.argmin(axis=-1)[..., None], -1)

    spacing = np.pi / 16
    best = lowest(spacing * np.arange(32.0) + np.zeros((len(points), 1, 1)))
    best = lowest(best + np.array([[0], [np.pi]]) + spacing * _ZOOM * 4)
    for _ in range(24 if isinstance(surface, TracedLoss2D) else 12):
        best, spacing = lowest(best + spacing * _ZOOM), spacing / 4
    ends, here = _clipped(on_circle(best)[:, :, 0], box), _loss(surface, points)
    loss = _loss(surface, ends)
    rise = loss.min(axis=1) - here
    # Where the loss is near 0, the rounding error is estimated from the side of the valley.
    wall = np.nan_to_num(
        _loss(surface, _clipped(on_circle(best + np.pi / 2)[:, 0, 0], box)), posinf=0
    )
    rise[abs(rise) <= 1e-14 * np.maximum(abs(here), abs(wall))] = 0
    return ends[np.arange(len(points)), loss.argmin(axis=1)], rise


def _has_lower_neighbour(
    surface: Loss2D, points: Array, cell: float, box: Box | None = None
) -> Array:
    """Return whether each point has a lower point nearby, and so is not a minimum.

    A small circle is checked first, and a larger one if the loss is flat on the small one.
    """
    rise = np.zeros(len(points))
    for radius in (cell / 200, cell / 4):
        if (is_flat := rise == 0).any():
            rise[is_flat] = _lowest_around(
                surface, points[is_flat], np.full(is_flat.sum(), radius), box
            )[1]
    return np.asarray(rise < 0)


def _minima_from(
    surface: Loss2D, starts: Array, cell: float, box: Box | None = None
) -> list[Minimum]:
    """Return the minima that descents from the `starts` reach. `cell` is the spacing of the grid.

    A compass search stops where the loss rises in all eight directions, which can also happen on a
    saddle or in a valley with a kink. From such points, a slower search on circles continues.
    """
    minima = refine_minima(surface, starts, cell, box=box)
    points = np.reshape(minima, (-1, 3))[:, :2]
    stuck = _has_lower_neighbour(surface, points, cell, box)
    points, radii = points[stuck], np.full(stuck.sum(), cell / 4)
    for _ in range(60 if isinstance(surface, TracedLoss2D) else 15):
        if not len(active := np.flatnonzero(radii > cell * 1e-7)):
            break
        lowest, rise = _lowest_around(surface, points[active], radii[active], box)
        points[active[rise < 0]] = lowest[rise < 0]
        radii[active] *= np.where(rise < 0, 2, 1 / 8)
    later = refine_minima(surface, points, cell / 4, box=box)
    still = _has_lower_neighbour(surface, np.reshape(later, (-1, 3))[:, :2], cell, box)
    return [*itertools.compress(minima, ~stuck), *itertools.compress(later, ~still)]


def find_minima(surface: Loss2D, domain: Box, bounded: bool) -> tuple[Minimum, ...]:
    """Return the minima in `domain` that a grid search can resolve, lowest first.

    If `bounded`, the domain is part of the problem. Points on its edge then count too, if they are
    lower than all the minima inside.
    """
    side, max_starts = (161, 200) if isinstance(surface, TracedLoss2D) else (61, 12)
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, side) for ends in domain)), axis=-1)
    cell = max(high - low for low, high in domain) / side

    def lowest(is_lowest: Array) -> Array:
        points: Array = grid[is_lowest][np.argsort(loss[is_lowest], kind="stable")[:max_starts]]
        return points

    with np.errstate(all="ignore"):
        loss = _loss(surface, grid)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(loss, 1, "edge"), (3, 3))
        is_lowest = (loss == around.min(axis=(2, 3))) & (loss < around.max(axis=(2, 3)))
        inner = np.pad(np.ones((side - 2, side - 2), bool), 1)
        true_minima = _minima_from(surface, lowest(is_lowest & inner), cell)
        true_minima = [m for m in true_minima if (_clipped(np.array(m[:2]), domain) == m[:2]).all()]
        # On the edge, the loss must also rise along the edge, and not only towards the inside.
        rises = (around[..., 1, :].max(axis=2) > loss) & (around[..., 1].max(axis=2) > loss)
        on_edge = _minima_from(surface, lowest(is_lowest & rises & ~inner), cell, domain)
        falls_outside = _has_lower_neighbour(surface, np.reshape(on_edge, (-1, 3))[:, :2], cell)
    true_minima += itertools.compress(on_edge, ~falls_outside)
    floor = min((m.loss for m in true_minima), default=np.inf) if bounded else -np.inf
    distinct: list[Minimum] = []
    for new in best_first(
        true_minima + [m for m in itertools.compress(on_edge, falls_outside) if m.loss < floor]
    ):
        if all(abs(new.x - old.x) + abs(new.y - old.y) > cell / 2 for old in distinct):
            distinct.append(new)
    return tuple(distinct)


def _is_real_minimum(surface: Loss2D, minimum: Minimum) -> bool:
    """Return whether a minimum is real, and not just a distant place where the gradient vanishes.

    In the second case the loss does not rise on all sides of the point.
    """
    point = np.array(minimum[:2])
    if abs(point).max() < 1e3:
        return True
    with np.errstate(all="ignore"):
        around = _loss(surface, point + 0.1 * _COMPASS[1:] * np.maximum(abs(point), 1))
    return bool(
        abs(point).max() < 1e15 and (around > minimum.loss + 1e-9 * abs(minimum.loss)).all()
    )


def nearby_minima(surface: Loss2D, start: Point) -> list[Point]:
    """Return the minimum that `start` leads to, and the lowest ones near the default domain."""
    below = [
        m for m in refine_minima(surface, np.array(start), 0.05, 2) if _is_real_minimum(surface, m)
    ]
    others = 2.7 * _COMPASS[1:] if isinstance(surface, TracedLoss2D) else np.empty((0, 2))
    near = [m for m in refine_minima(surface, others, 0.05, 2) if max(map(abs, m[:2])) < 5]
    best = min((m.loss for m in below + near), default=0)
    return [m[:2] for m in below + [m for m in near if m.loss <= best + 1e-9 * (1 + abs(best))]]
