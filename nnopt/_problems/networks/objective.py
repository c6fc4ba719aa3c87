"""A network's loss on some data, as a function of its parameters."""

import copy
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._devices.base import Device
from nnopt._problems.layout import named_leaves, tree_of
from nnopt._problems.networks.passes import Layers, Passes

_RESIDENT_BYTES = 1 << 28  # larger data stays on the host, and goes over a batch at a time
_CHUNK_VALUES = 1 << 23  # activations held at once in a pass over all the data


def layers_of(params: Any) -> Layers:
    return [
        (params[f"layer{i}"]["weight"], params[f"layer{i}"]["bias"])
        for i in range(1, len(params) + 1)
    ]


def params_of(layers: Layers) -> dict[str, dict[str, Any]]:
    return {f"layer{i}": {"weight": w, "bias": b} for i, (w, b) in enumerate(layers, 1)}


def checked_layers(params: Any, sizes: tuple[int, ...]) -> Layers:
    """The layers of a tree that may be anything."""
    found = named_leaves(tree_of(params))
    shapes = params_of([((m, n), (m,)) for n, m in pairwise(sizes)])
    for layer, leaves in shapes.items():
        for key, shape in leaves.items():
            have = getattr(found.get(f"{layer}.{key}"), "shape", None)
            if have is None or tuple(have) != shape:
                fault = "have none" if have is None else f"have one of shape {tuple(have)}"
                raise InputError(
                    f"The network needs a '{layer}.{key}' of shape {shape}; the parameters {fault}."
                )
    if len(found) != 2 * len(shapes):
        raise InputError(f"The parameters have more layers than the network's {len(shapes)}.")
    return [(found[f"{layer}.weight"], found[f"{layer}.bias"]) for layer in shapes]


def chunk_rows(sizes: tuple[int, ...]) -> int:
    return max(1, _CHUNK_VALUES // sum(sizes))


class LossOnData:
    """Passes over one data set. A batch is (inputs, targets), with a column for each sample."""

    def __init__(self, net: Any, x: Array, target: Array, device: Device) -> None:
        self.sizes: tuple[int, ...] = net.sizes
        self.dtype = x.dtype
        self.device = device
        self.passes = Passes(device.xp, net.activation, net.loss_name)
        self.count = len(x)
        self.chunk = chunk_rows(net.sizes)
        self.resident = device.xp is np or x.nbytes + target.nbytes <= _RESIDENT_BYTES
        self._x, self._target = (device.put(a) if self.resident else a for a in (x, target))
        self.whole = None
        if self.resident and self.count <= self.chunk:
            with device:
                self.whole = self._x.T, device.xp.ascontiguousarray(self._target.T)

    def __call__(self, params: Any) -> float:
        with self.device, np.errstate(all="ignore"):
            return float(self.value(self.placed(params)))

    def grad(self, params: Any) -> dict[str, dict[str, Any]]:
        with self.device, np.errstate(all="ignore"):
            return params_of(self.gradient(self.placed(params))[1])

    def hvp(self, params: Any, v: Any) -> dict[str, dict[str, Any]]:
        with self.device, np.errstate(all="ignore"):
            return params_of(self.hessian_at(self.placed(params))(self.placed(v)))

    def of_batch(self, batch: tuple[Any, Any]) -> "LossOnData":
        twin = copy.copy(self)
        twin.whole, twin.count = batch, batch[0].shape[1]
        return twin

    def __repr__(self) -> str:
        loss = self.passes.loss_name.replace("_", " ")
        return f"<{loss} of MLP({list(self.sizes)}) on {self.count:,} samples>"

    def placed(self, params: Any) -> Layers:
        def place(leaf: Any) -> Any:
            return self.device.put(leaf).astype(self.dtype, copy=False)

        return [(place(w), place(b)) for w, b in checked_layers(params, self.sizes)]

    def batch(self, rows: Any) -> tuple[Any, Any]:
        x, target = self._x[rows], self._target[rows]
        if not self.resident:
            x, target = self.device.put((x, target))
        return x.T, target.T

    def chunks(self) -> Iterator[tuple[Any, Any]]:
        if self.whole is not None:
            yield self.whole
            return
        for start in range(0, self.count, self.chunk):
            yield self.batch(slice(start, start + self.chunk))

    def value(self, layers: Layers) -> Any:
        return self.score(layers, classes=False)[0]

    def score(self, layers: Layers, classes: bool) -> tuple[Any, Any]:
        """The mean loss and, for classes, the share that is right."""
        passes, total, right = self.passes, 0.0, 0
        for x, target in self.chunks():
            out = passes.forward(layers, x)[-1]
            total = total + passes.loss(out, target)[0]
            if classes:
                right = right + passes.hits(out, target)
        return total / self.count, right / self.count

    def gradient(
        self, layers: Layers, batch: Any = None, out: Layers | None = None
    ) -> tuple[Any, Layers]:
        passes = self.passes
        if batch := batch or self.whole:
            return passes.backward(layers, passes.forward(layers, batch[0]), batch[1], out)
        grads = self._mean(lambda values, t: passes.backward(layers, values, t)[1], layers)
        for (weight, bias), new in zip(out or (), grads, strict=False):
            weight[...], bias[...] = new
        return self.value(layers), out or grads

    def _mean(self, compute: Callable[[list[Any], Any], Layers], layers: Layers) -> Layers:
        sums: Layers = [(0, 0)] * len(layers)
        for x, target in self.chunks():
            share = x.shape[1] / self.count
            parts = zip(sums, compute(self.passes.forward(layers, x), target), strict=True)
            sums = [(w + share * dw, b + share * db) for (w, b), (dw, db) in parts]
        return sums

    def hessian_at(self, layers: Layers) -> Callable[[Layers], Layers]:
        """The function that multiplies by the Hessian at `layers`."""
        curvature = self.passes.curvature
        if self.whole is None:
            return lambda v: self._mean(lambda values, t: curvature(layers, values, t, v), layers)
        values, target = self.passes.forward(layers, self.whole[0]), self.whole[1]
        return lambda along: curvature(layers, values, target, along)


class Objective:
    """`loss_fn(params)` is the mean loss, and `loss_fn.grad(params)` its gradient."""

    def __init__(self, loss: LossOnData) -> None:
        self._loss = loss

    def __call__(self, params: Any) -> float:
        return self._loss(params)

    def grad(self, params: Any) -> dict[str, dict[str, Any]]:
        """The gradient, as a tree on the device that holds the data."""
        return self._loss.grad(params)

    def hvp(self, params: Any, v: Any) -> dict[str, dict[str, Any]]:
        """The Hessian times the tree `v`."""
        return self._loss.hvp(params, v)

    def __repr__(self) -> str:
        return repr(self._loss)
