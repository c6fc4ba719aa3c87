"""A start and a domain for a surface that was given none."""

import math

from nnopt._base import checks
from nnopt._base.checks import Box, Point
from nnopt._problems.forms import Form
from nnopt._problems.surfaces.minima import within_reach

DOMAIN: Box = ((-3.0, 3.0), (-3.0, 3.0))
# As shares of the domain. None lies on an axis or a diagonal.
_STARTS = ((0.125, 0.8), (0.875, 0.8), (0.875, 0.25), (0.125, 0.25), (0.6, 0.55))


def starts_to_try(domain: Box) -> list[Point]:
    """The best first."""
    (left, right), (bottom, top) = domain
    points = [(left + u * (right - left), bottom + v * (top - bottom)) for u, v in _STARTS]
    return [(float(f"{x:.12g}"), float(f"{y:.12g}")) for x, y in points]


def widened(form: Form, start: Point, roomy: bool = False) -> Box:
    """`DOMAIN`, grown to take in the start and the minima that descents from it reach.

    If `roomy`, it also has room for a path that overshoots a distant one.
    """
    points = [start, *within_reach(form, start)]
    if roomy and (reach := max(math.dist(start, point) for point in points)) > 12:
        points += [(x + way * reach / 6, y + way * reach / 6) for x, y in points for way in (-1, 1)]
    x, y = (
        (min(low, math.floor(min(us) * 1.2)), max(high, math.ceil(max(us) * 1.2)))
        for us, (low, high) in zip(zip(*points, strict=True), DOMAIN, strict=True)
    )
    return checks.box("domain", (x, y))
