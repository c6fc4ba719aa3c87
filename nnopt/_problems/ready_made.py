"""The loss of a ready-made problem. One formula serves a single run, and a batch of runs."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.base import Device
from nnopt._devices.cpu import CPU
from nnopt._problems.layout import Layout, to_host
from nnopt._problems.losses import Loss

if TYPE_CHECKING:
    from nnopt._problems.problem import Problem

_HELD = 1 << 19  # activations at once, in a pass over all the data on the CPU

Measure = Callable[[Any, Any, str], tuple[Any, Any]]
"""From flat parameters and a batch of tables: the loss, and the "gradient" or the "accuracy" if the
last argument names one. The parameters and the tables may have a first axis for the runs."""


class Source:
    """What a ready-made problem has in place of a user's function."""

    has_metrics = False  # whether its scores hold more than the loss
    on_gpu = True  # whether its `measure` can run there
    is_expensive = False  # whether scoring all the data may outweigh the training

    @property
    def width(self) -> int:
        """How many values a run holds for each sample, or 0 if its runs can't be batched."""
        return 0

    def measure(self, device: Device, layout: Layout, compiled: bool) -> Measure:
        """Its formula. If `compiled`, there is work enough to wait for Numba."""
        raise NotImplementedError

    def loss(self, layout: Layout, data: Any) -> Loss:
        """For a single run."""
        return ReadyLoss(self, layout, data)

    def threads(self) -> AbstractContextManager[None]:
        """Inside, the library that it uses has the number of threads that suits it."""
        return nullcontext()

    def lowest(self, data: Any) -> float | None:
        """The least loss that there is, if that is known."""
        return None


def _tables(data: Any, device: Device) -> Any:
    return data and tuple(device.put(part.reshape(len(part), -1)) for part in data)


def _batch(tables: Any, rows: Any) -> Any:
    return tables if rows is None else tuple(part[rows] for part in tables)


class ReadyLoss(Loss):
    """For a single run."""

    how = "its gradient is given"

    def __init__(self, source: Source, layout: Layout, data: Any) -> None:
        self.source, self.layout, self.data = source, layout, _tables(data, CPU)
        self.measure = source.measure(CPU, layout, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadyLoss, (self.source, self.layout, self.data)

    def on(self, data: Any) -> Self:
        return type(self)(self.source, self.layout, data)

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return float(self.measure(x.astype(float, copy=False), _batch(self.data, rows), "")[0])

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        loss, g = self.measure(x.astype(float, copy=False), _batch(self.data, rows), "gradient")
        return loss, g.astype(x.dtype, copy=False)

    def scores(self, x: Array) -> dict[str, float]:
        if not self.source.has_metrics:
            return {"loss": self.value(x)}
        loss, right = self.measure(x.astype(float, copy=False), self.data, "accuracy")
        return {"loss": float(loss), "accuracy": float(right)}


def batch_width(problem: "Problem") -> int:
    """How many values a run holds for each sample. It is 0 if its runs can't be batched."""
    return problem._source.width if isinstance(problem._source, Source) else 0


def can_use_gpu(problem: "Problem") -> bool:
    """For batched runs. A user's metrics take NumPy's arrays."""
    return bool(problem._source.on_gpu and not getattr(problem._source, "metrics", None))


class BatchedLoss:
    """For many runs: each row of x is one run's parameters. Call it inside `with device`."""

    def __init__(self, problem: "Problem", device: Device, compiled: bool) -> None:
        self._measure = problem._source.measure(device, problem._layout, compiled)
        self._dtype, self._width = problem._layout.dtype, batch_width(problem)
        self._problem, self._data = problem, {"": _tables(problem._data, device)}
        self._data |= {f"{key}_": _tables(data, device) for key, data in problem._held_out.items()}
        own = getattr(problem._source, "metrics", ())
        self._own = {prefix + name for prefix in self._data for name in own}
        self._held = _HELD if device is CPU else 128 * _HELD

    def gradient(self, x: Any, rows: Any = None, key: int = 0) -> tuple[Any, Any]:
        """`rows` is None for all the data, a vector for all runs, or has a row for each run."""
        batch = _batch(self._data[""], rows)
        loss, g = self._measure(x.astype(self._dtype, copy=False), batch, "gradient")
        return loss, g.astype(x.dtype, order="C", copy=False)

    def scores(self, x: Any, names: Collection[str]) -> dict[str, Any]:
        """Those of `Problem._scores`, and perhaps more, for each run."""
        x, found = x.astype(self._dtype, copy=False), {}
        for prefix, data in self._data.items():
            also = "accuracy" if prefix + "accuracy" in names else ""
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
        if own := [name for name in names if name not in found or name in self._own]:
            each = [self._problem._scores(row, own) for row in to_host(x)]  # a user's metrics
            found |= {name: np.array([scores[name] for scores in each]) for name in own}
        return found
