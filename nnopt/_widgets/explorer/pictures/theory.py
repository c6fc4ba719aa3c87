"""What theory says of descent and momentum on a quadratic, to draw on the measured map."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from nnopt._engine.facts import stability_limit
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import SGD, Momentum, Nesterov
from nnopt._engine.variants import share
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.ranges import Span

T = TypeVar("T")
_PROBES = np.array([[0.5, 0.03, 0.98, 0.21, 0.87, 0.64], [0.5, 0.95, 0.09, 0.17, 0.83, 0.38]])


def curvatures(surface: Surface) -> tuple[float, float] | None:
    """The least and the greatest, if the surface is a quadratic bowl."""
    low, high = np.transpose(surface.domain)
    hessians = surface.hessian(*(low[:, None] + _PROBES * (high - low)[:, None]))
    size = np.abs(hessians).max()
    if not np.isfinite(size) or np.abs(hessians - hessians[0]).max() > 1e-6 * size:
        return None
    # Kinks, as in x² + |x|, leave the Hessian the same everywhere and the gradient not linear.
    points = low + _PROBES.T * (high - low)
    expected = surface.grad(*points[0]) + (points - points[0]) @ hessians[0]
    if np.abs(surface.grad(*points.T) - expected).max() > 1e-6 * size * (high - low).max():
        return None
    least, greatest = np.linalg.eigvalsh(hessians[0])
    return (float(least), float(greatest)) if least > 1e-9 * greatest else None


def draw_theory(draw: Drawing, surface: Surface, opt: Optimizer, axes: Mapping[str, Span]) -> None:
    """The stability boundary and the best setting, where the textbook results hold."""
    second = "weight_decay" if type(opt) is SGD else "momentum"
    altered = opt.schedule or opt.clip_norm or opt.clip_value or opt.rescale_grad != 1
    decayed = opt.decay != "coupled" and (opt.weight_decay or second == "weight_decay")
    if type(opt) not in (SGD, Momentum, Nesterov) or altered or decayed:
        return
    if set(axes) != {"lr", second} or (found := curvatures(surface)) is None:
        return

    def both(rate: T, other: T) -> tuple[T, T]:
        return (rate, other) if next(iter(axes)) == "lr" else (other, rate)

    values = axes[second].spaced(101)
    if type(opt) is SGD:
        draw.curve(*both(2 / (found[1] + values), values), "stability limit", on="map")
        best_rates = both(2 / (sum(found) + 2 * values), values)
        draw.curve(*best_rates, "fastest in theory", on="map", dashed=False)
        return
    least, greatest = (curvature + opt.weight_decay for curvature in found)
    if type(opt) is Nesterov:
        root = math.sqrt(3 * greatest / least + 1)
        rate, momentum = 4 / (3 * greatest + least), (root - 2) / (root + 2)
    else:
        slow, fast = math.sqrt(least), math.sqrt(greatest)
        rate, momentum = 4 / (fast + slow) ** 2, ((fast - slow) / (fast + slow)) ** 2
        rate /= share(opt.replace(momentum=momentum), t=2)
    values = values[values < 1]
    betas = np.maximum(values, 1e-300).tolist()  # at exactly 0, dampening would be off
    limits = np.array([stability_limit(opt.replace(momentum=beta)) for beta in betas])
    draw.curve(*both(limits / greatest, values), "stability limit", on="map")
    draw.point(*both(rate, momentum), "fastest in theory", on="map")
