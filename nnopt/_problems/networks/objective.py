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


class Objective:
    """`loss_fn(params)` is the mean loss, and `loss_fn.grad(params)` its gradient."""

    def __init__(self, net: Any, x: Array, target: Array, device: Device) -> None:
        self._sizes: tuple[int, ...] = net.sizes
        self._dtype = x.dtype
        self._device = device
        self._passes = Passes(device.xp, net.activation, net.loss_name)
        self._count = len(x)
        self._chunk = chunk_rows(net.sizes)
        self._resident = device.xp is np or x.nbytes + target.nbytes <= _RESIDENT_BYTES
        self._x, self._target = (device.put(a) if self._resident else a for a in (x, target))
        self._whole = None
        if self._resident and self._count <= self._chunk:
            with device:
                self._whole = self._x.T, device.xp.ascontiguousarray(self._target.T)

    def __call__(self, params: Any) -> float:
        with self._device, np.errstate(all="ignore"):
            return float(self._value(self._placed(params)))

    def grad(self, params: Any) -> dict[str, dict[str, Any]]:
        """The gradient, as a tree on the device that holds the data."""
        with self._device, np.errstate(all="ignore"):
            return params_of(self._gradient(self._placed(params))[1])

    def hvp(self, params: Any, v: Any) -> dict[str, dict[str, Any]]:
        """The Hessian times the tree `v`."""
        with self._device, np.errstate(all="ignore"):
            return params_of(self._hessian(self._placed(params))(self._placed(v)))

    def _of_batch(self, batch: tuple[Any, Any]) -> "Objective":
        twin = copy.copy(self)
        twin._whole, twin._count = batch, batch[0].shape[1]
        return twin

    def __repr__(self) -> str:
        loss = self._passes.loss_name.replace("_", " ")
        return f"<{loss} of MLP({list(self._sizes)}) on {self._count:,} samples>"

    def _placed(self, params: Any) -> Layers:
        def place(leaf: Any) -> Any:
            return self._device.put(leaf).astype(self._dtype, copy=False)

        return [(place(w), place(b)) for w, b in checked_layers(params, self._sizes)]

    def _batch(self, rows: Any) -> tuple[Any, Any]:
        x, target = self._x[rows], self._target[rows]
        if not self._resident:
            x, target = self._device.put((x, target))
        return x.T, target.T

    def _chunks(self) -> Iterator[tuple[Any, Any]]:
        if self._whole is not None:
            yield self._whole
            return
        for start in range(0, self._count, self._chunk):
            yield self._batch(slice(start, start + self._chunk))

    def _value(self, layers: Layers) -> Any:
        return self._score(layers, classes=False)[0]

    def _score(self, layers: Layers, classes: bool) -> tuple[Any, Any]:
        """The mean loss and, for classes, the share that is right."""
        passes, total, right = self._passes, 0.0, 0
        for x, target in self._chunks():
            out = passes.forward(layers, x)[-1]
            total = total + passes.loss(out, target)[0]
            if classes:
                right = right + passes.hits(out, target)
        return total / self._count, right / self._count

    def _gradient(
        self, layers: Layers, batch: Any = None, out: Layers | None = None
    ) -> tuple[Any, Layers]:
        passes = self._passes
        if batch := batch or self._whole:
            return passes.backward(layers, passes.forward(layers, batch[0]), batch[1], out)
        grads = self._mean(lambda values, t: passes.backward(layers, values, t)[1], layers)
        for (weight, bias), new in zip(out or (), grads, strict=False):
            weight[...], bias[...] = new
        return self._value(layers), out or grads

    def _mean(self, compute: Callable[[list[Any], Any], Layers], layers: Layers) -> Layers:
        sums: Layers = [(0, 0)] * len(layers)
        for x, target in self._chunks():
            share = x.shape[1] / self._count
            parts = zip(sums, compute(self._passes.forward(layers, x), target), strict=True)
            sums = [(w + share * dw, b + share * db) for (w, b), (dw, db) in parts]
        return sums

    def _hessian(self, layers: Layers) -> Callable[[Layers], Layers]:
        """The function that multiplies by the Hessian at `layers`."""
        curvature = self._passes.curvature
        if self._whole is None:
            return lambda v: self._mean(lambda values, t: curvature(layers, values, t, v), layers)
        values, target = self._passes.forward(layers, self._whole[0]), self._whole[1]
        return lambda along: curvature(layers, values, target, along)
