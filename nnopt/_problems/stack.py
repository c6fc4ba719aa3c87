"""A ready-made problem's loss for a stack of runs: each row of x is one run's parameters."""

from collections.abc import Collection
from typing import Any

import numpy as np

from nnopt._devices.base import Device
from nnopt._problems.problem import Problem, Source

_HELD = 1 << 19  # activations at once, in a pass over all the data on the CPU


def stack_width(problem: Problem) -> int:
    """How many values a run holds for each sample. It is 0 if its runs can't be stacked."""
    return problem._source.width if isinstance(problem._source, Source) else 0


class Stack:
    """With the data on `device`. Call it inside `with device`."""

    def __init__(self, problem: Problem, device: Device, compiled: bool) -> None:
        self._measure = problem._source.stacked(device, problem._layout, compiled)
        self._dtype = problem._layout.dtype
        self._data = {
            prefix: data and tuple(device.put(part.reshape(len(part), -1)) for part in data)
            for prefix, data in (("", problem._data), ("validation_", problem._validation))
        }
        self._width, self._held = stack_width(problem), _HELD << 7 * (device.name != "cpu")

    def batch(self, rows: Any) -> Any:
        """`rows` is None for all the data, a vector for all runs, or has a row for each run."""
        return self._data[""] if rows is None else tuple(part[rows] for part in self._data[""])

    def gradient(self, x: Any, batch: Any) -> tuple[Any, Any]:
        """Each run's loss and gradient."""
        loss, g = self._measure(x.astype(self._dtype, copy=False), batch, "gradient")
        return loss, g.astype(x.dtype, order="C", copy=False)

    def scores(self, x: Any, names: Collection[str]) -> dict[str, Any]:
        """Those of `Problem._scores`, and perhaps more, for each run."""
        x, found = x.astype(self._dtype, copy=False), {}
        for prefix, data in self._data.items():
            also = "accuracy" * (prefix + "accuracy" in names)
            if not (also or prefix + "loss" in names):
                continue
            # The cut into samples is the same for any number of runs, and so is the rounding.
            count, rows = len(data[0]) if data else 1, max(1, (_HELD >> 3) // self._width)
            runs, loss, right = max(1, self._held // (min(rows, count) * self._width)), [], []
            for some in (x[i : i + runs] for i in range(0, len(x), runs)):
                sums: Any = 0, 0
                for low in range(0, count, rows):
                    part = data and tuple(column[low : low + rows] for column in data)
                    pairs = zip(sums, self._measure(some, part, also), strict=True)
                    sums = [a + b * (min(rows, count - low) / count) for a, b in pairs]
                loss.append(sums[0])
                right.append(sums[1])
            found[prefix + "loss"] = np.concatenate(loss)
            found |= {prefix + also: np.concatenate(right)} if also else {}
        return found
