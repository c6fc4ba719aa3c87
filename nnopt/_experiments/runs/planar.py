"""A traced step applied to a point of the plane: both coordinates in one graph."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.program import Program, slot_input
from nnopt._experiments.trial import Bounds
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.symbols import Expr

_BOX = (("box_left", "box_right"), ("box_bottom", "box_top"))


def box_values(box: Bounds | None) -> dict[str, float]:
    """The values of a boxed step's inputs."""
    return dict(zip((*_BOX[0], *_BOX[1]), (*box[0], *box[-1]), strict=True)) if box else {}


def in_plane(points: Array) -> Array:
    """Points of one variable, along a last axis, as points on the line y = 0."""
    return points if points.shape[-1] == 2 else np.concatenate([points, np.zeros_like(points)], -1)


def carried(program: Program) -> tuple[str, ...]:
    """The inputs that `planar_step` gives anew, in order: the point, array slots, scalar slots."""
    arrays = (f"{axis}{slot_input(name)}" for name in program.arrays for axis in "xy")
    return ("x", "y", *arrays, *map(slot_input, program.scalars))


def _clip_factor(gx: Any, gy: Any) -> Any:
    limit = symbol("p_clip_norm") / abs(symbol("p_rescale_grad"))
    larger = np.maximum(abs(gx), abs(gy))  # dividing by it first keeps the squares finite
    norm = larger * np.sqrt((gx / larger) ** 2 + (gy / larger) ** 2)
    return np.where(norm > limit, limit / norm, 1)


def along_both_axes(graph: Graph, arrays: Collection[str], size: int) -> list[list[Expr]]:
    """The outputs of a rule's graph along x, and along y. `arrays` are the slots that differ."""
    clip = (
        _clip_factor(symbol("gx"), symbol("gy") if size == 2 else 0.0)
        if "clip" in graph.inputs
        else 1
    )
    return [
        graph.call(
            {slot_input(name): symbol(axis + slot_input(name)) for name in arrays}
            | {"x": symbol(axis), "g": symbol("g" + axis), "clip": clip}
        )
        for axis in "xy"
    ]


@functools.lru_cache(maxsize=512)
def planar_step(program: Program, boxed: bool, size: int) -> Graph:
    """The new `carried` values, from the old ones, gx, gy, t, lr and the settings.

    If the problem's `size` is 1, all stays as it is along y.
    """
    sides = along_both_axes(program.graph, program.arrays, size)
    for new, (low, high) in zip(sides, _BOX, strict=True) if boxed else ():
        new[0] = np.clip(new[0], symbol(low), symbol(high))  # type: ignore[call-overload]
    arrays = 1 + len(program.arrays)
    if size == 1:
        sides[1] = [symbol(name) for name in carried(program)[1 : 2 * arrays : 2]]
    return Graph.of([side[i] for i in range(arrays) for side in sides] + sides[0][arrays:])
