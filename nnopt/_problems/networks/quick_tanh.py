"""tanh in float32 as a kernel. NumPy's own would take a quarter of a stack's whole step."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from nnopt._base.checks import Array
from nnopt._devices.base import Elementwise
from nnopt._devices.cpu import CPU
from nnopt._expression.graph import Graph, symbol

_DEPTH = 13  # of Lambert's continued fraction; up to 9, it is then within 6 units in the last place


@functools.cache
def quick_tanh() -> Callable[[Array], Array]:
    """It works in place, on a contiguous array."""
    above, below = Polynomial([1]), Polynomial([2 * _DEPTH - 1])
    for k in reversed(range(1, _DEPTH)):
        above, below = below, (2 * k - 1) * below + Polynomial([0, 1]) * above

    given: Any = symbol("x")
    x = np.clip(given, -9.0, 9.0)
    top, bottom = (
        functools.reduce(
            lambda total, c: total * (x * x) + c, (p.coef[::-1] / below.coef[0]).tolist()
        )
        for p in (above, below)
    )
    kernel = Elementwise(Graph.of([np.clip(x * top / bottom, -1.0, 1.0)]), ("x",), 0)
    launch = CPU._compile_rows(kernel, np.dtype(np.float32), (0, 1 << 62))
    no_uniforms = np.empty((1, 1, 0), np.float32)

    def tanh(z: Array) -> Array:
        launch([z.reshape(1, -1)] * 2, no_uniforms)
        return z

    return tanh
