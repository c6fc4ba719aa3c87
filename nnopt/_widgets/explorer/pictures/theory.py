"""The theory of an update rule on a quadratic, which is drawn over the hyperparameter map."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.stability import UNSTABLE_ABOVE, linearised
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.ranges import Span

T = TypeVar("T")
_PRODUCTS = np.geomspace(1e-4, 1e4, 41)  # the learning rate times the largest curvature
_PROBES = np.array([[0.5, 0.03, 0.98, 0.21, 0.87, 0.64], [0.5, 0.95, 0.09, 0.17, 0.83, 0.38]])


def curvatures(surface: Surface) -> tuple[float, float] | None:
    """Return the smallest and the largest curvature, or None unless this is a quadratic bowl."""
    low, high = np.transpose(surface.domain)
    hessians = surface.hessian(*(low[:, None] + _PROBES * (high - low)[:, None]))
    size = np.abs(hessians).max()
    if not np.isfinite(size) or np.abs(hessians - hessians[0]).max() > 1e-6 * size:
        return None
    # With a kink, as in x² + |x|, the Hessian is constant but the gradient is not linear.
    points = low + _PROBES.T * (high - low)
    expected = surface.grad(*points[0]) + (points - points[0]) @ hessians[0]
    if np.abs(surface.grad(*points.T) - expected).max() > 1e-6 * size * (high - low).max():
        return None
    least, greatest = np.linalg.eigvalsh(hessians[0])
    return (float(least), float(greatest)) if least > 1e-9 * greatest else None


def draw_theory(draw: Drawing, surface: Surface, opt: Optimizer, axes: Mapping[str, Any]) -> None:
    """Draw the stability boundary and the fastest values, over any two hyperparameters."""
    if opt.schedule or opt.clip_norm or opt.clip_value or not {*axes} <= {*opt._floats}:
        return
    if len(axes) != 2 or (extremes := curvatures(surface)) is None:
        return
    step = linearised(opt, tuple(name for name in axes if name != "lr"), with_decay=True)
    if step is None or step.is_adaptive:  # a preconditioner changes the curvature as it goes
        return
    # If the learning rate is an axis, it is the one that varies along each line of the map.
    along, across = sorted(axes, key=lambda name: name != "lr")
    lines = _valid(opt, across, axes[across], 101)
    grid = _PRODUCTS / extremes[1] if along == "lr" else _valid(opt, along, axes[along], 41)

    def growth(first: Array, second: Array) -> Array:
        """Return the factor by which the error grows or shrinks in each step."""
        both = np.reshape(extremes, (2,) + (1,) * first.ndim)
        factors: Array = step.rate(both, **{along: first, across: second}).max(axis=0)
        return factors

    def as_xy(first: T, second: T) -> tuple[T, T]:
        return (first, second) if next(iter(axes)) == along else (second, first)

    if len(grid) < 2 or len(lines) < 2:
        return
    factors = growth(grid[:, None], lines)
    draw.curve(*as_xy(_boundary(growth, grid, lines, factors), lines), "stability limit", on="map")
    if not step.settles:
        return
    best, best_factors = _lowest(lambda first: growth(first, lines), grid[:, None] + 0 * lines)
    # the second hyperparameter has no best value inside its range
    if (k := int(best_factors.argmin())) in (0, len(lines) - 1):
        is_inside = (best > grid[0]) & (best < grid[-1]) & (best_factors < 1)
        curve = as_xy(np.where(is_inside, best, np.nan), lines)
        draw.curve(*curve, "fastest in theory", on="map", dashed=False)
        return

    def best_on(seconds: Array) -> tuple[Array, Array]:
        return _lowest(lambda first: growth(first, seconds), grid[:, None] + 0 * seconds, 11)

    second = _lowest(lambda s: best_on(s[:, 0])[1][:, None], lines[k - 1 : k + 2, None], 8)[0]
    draw.point(
        *as_xy(float(best_on(second)[0][0]), float(second[0])), "fastest in theory", on="map"
    )


def _valid(opt: Optimizer, name: str, span: Span, count: int) -> Array:
    """Return up to `count` values of the span that the hyperparameter may take, in order."""
    values, setting = span.spaced(count), opt._fields[name]
    values = np.where(values == 0, 1e-300, values)  # at exactly 0, a rule may take another branch
    return np.sort(values[(values >= setting.low) & (values < setting.high)])


def _boundary(
    growth: Callable[[Array, Array], Array], grid: Array, lines: Array, factors: Array
) -> Array:
    """Find by bisection where stability first changes on each line, or NaN if it never does."""
    is_stable = factors <= UNSTABLE_ABOVE
    changes = is_stable[1:] != is_stable[:-1]
    first = changes.argmax(axis=0)
    low, high = grid[first], grid[first + 1]
    for _ in range(36):
        middle = (low + high) / 2
        is_unchanged = (growth(middle, lines) <= UNSTABLE_ABOVE) == is_stable[0]
        low, high = np.where(is_unchanged, middle, low), np.where(is_unchanged, high, middle)
    return np.where(changes.any(axis=0), low, np.nan)


def _lowest(
    function: Callable[[Array], Array], grid: Array, rounds: int = 6
) -> tuple[Array, Array]:
    """Return the minimiser and the minimum of `function` in each column, by refining the grid."""
    columns = np.arange(grid.shape[1])
    for _ in range(rounds):
        values = function(grid)
        k = values.argmin(axis=0)
        best, lowest = grid[k, columns], values[k, columns]
        low, high = (grid[np.clip(k + side, 0, len(grid) - 1), columns] for side in (-1, 1))
        grid = np.linspace(low, high, 13)
    return best, lowest
