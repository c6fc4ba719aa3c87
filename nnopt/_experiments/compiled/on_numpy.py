"""Lanes as NumPy arrays: for small sweeps, which end before a compiler would."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._experiments.compiled.loop import LaneLoop, first_rows
from nnopt._experiments.noise import normals
from nnopt._expression.printers import evaluator


class Lanes:
    """Runs that take their steps side by side. The other back ends follow this interface."""

    most = 1 << 12
    """How many lanes to take at once."""
    first_stretch = 1 << 19
    """How many steps, over all lanes, to take before the clock has been looked at."""

    def __init__(self, loop: LaneLoop, first: Array, wide: Array, seeds: Array, where: Any) -> None:
        self.loop, self.seeds = loop, seeds
        self.real: Any = first.dtype.type
        rows = first_rows(loop, first, np.empty((len(loop.rows), len(seeds)), first.dtype))
        self.values: dict[str, Any] = dict(zip(loop.rows, rows, strict=True))
        self.values.update(zip(loop.wide_rows, wide, strict=True))

    def advance(self, taken: int, uniforms: Array, shared: Array) -> None:
        """Take one step for each row of the tables, after `taken` earlier steps."""
        loop, values, real = self.loop, self.values, self.real
        narrow, wide = evaluator(loop.narrow, real), evaluator(loop.wide, np.float64)
        columns, count = loop.shared, len(loop.derived)
        for k in range(len(uniforms)):
            values.update(zip(loop.uniforms, uniforms[k], strict=False))
            values.update(zip(columns, shared[k], strict=False))
            if loop.seeded:
                values["nx"], values["ny"] = normals(self.seeds, taken + k).T
            results = wide(values)
            for name, value in zip(loop.derived, results, strict=False):
                values[name] = value.astype(real, copy=False)
            values.update(zip(loop.wide_rows, results[count:], strict=False))
            values.update(zip(loop.rows, narrow(values), strict=False))

    def read(self, names: Sequence[str]) -> Array:
        """Some neighbouring rows as they are now, one below the other."""
        return np.array([np.broadcast_to(self.values[name], len(self.seeds)) for name in names])
