"""An MLP or a PyTorch module as the loss of a problem."""

import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._devices.base import Device
from nnopt._devices.cpu import CPU
from nnopt._problems import data as tables
from nnopt._problems.layout import Layout
from nnopt._problems.losses import Loss, Torch, one_number
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData
from nnopt._problems.networks.passes import Layers, Passes
from nnopt._problems.networks.quick_tanh import quick_tanh
from nnopt._problems.ready_made import Measure, Source

_CHUNK = 4096  # samples that a module scores at once


def _flat(layers: Layers, dtype: Any) -> Array:
    return np.concatenate([leaf for layer in layers for leaf in layer], None, dtype=dtype)


class NetworkLoss(Loss):
    """On inputs and encoded targets."""

    how = "its gradient comes from backpropagation"

    def __init__(self, net: MLP, layout: Layout, data: Any) -> None:
        self.net, self.layout, self.objective = net, layout, LossOnData(net, data[0], data[1], CPU)

    def on(self, data: Any) -> Self:
        return type(self)(self.net, self.layout, data)

    def _layers(self, x: Array) -> Layers:
        parts = self.layout.parts(x.astype(self.net.dtype, copy=False))
        return list(zip(parts[::2], parts[1::2], strict=True))

    def _on(self, rows: Array | None) -> LossOnData:
        whole = self.objective
        return whole if rows is None else whole.of_batch(whole.batch(rows))

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return float(self._on(rows).value(self._layers(x)))

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        batch = None if rows is None else self.objective.batch(rows)
        loss, layers = self.objective.gradient(self._layers(x), batch)
        return loss, _flat(layers, x.dtype)

    def hvp(self, x: Array, v: Array, rows: Array | None = None) -> Array:
        """Exact, where differences would straddle the kinks of ReLU."""
        return _flat(self._on(rows).hessian_at(self._layers(x))(self._layers(v)), x.dtype)

    def scores(self, x: Array) -> dict[str, float]:
        classes = self.net.classes is not None
        found = self.objective.score(self._layers(x), classes)
        return dict(zip(("loss", "accuracy")[: 1 + classes], map(float, found), strict=False))


@dataclass(eq=False)
class OfNetwork(Source):
    net: MLP

    def loss(self, layout: Layout, data: Any) -> Loss:
        return NetworkLoss(self.net, layout, data)

    @property
    def width(self) -> int:
        return sum(self.net.sizes[1:])

    def measure(self, device: Device, layout: Layout, compiled: bool) -> Measure:
        net = self.net
        is_quick = (
            compiled and device is CPU and (net.activation, net.dtype.name) == ("tanh", "float32")
        )
        passes = Passes(device.xp, net.activation, net.loss_name, is_quick and quick_tanh())

        def measure(x: Any, batch: Any, also: str) -> tuple[Any, Any]:
            pairs = zip(layout.slices, layout.shapes, strict=True)
            parts = [x[:, part].reshape(len(x), *shape) for part, shape in pairs]
            layers = list(zip(parts[::2], parts[1::2], strict=True))
            inputs, target = (device.xp.ascontiguousarray(part.swapaxes(-1, -2)) for part in batch)
            values, count = passes.forward(layers, inputs), target.shape[-1]
            if also != "gradient":
                right = passes.hits(values[-1], target) / count if also else 0
                return passes.loss(values[-1], target)[0] / count, right
            values[0] = batch[0].swapaxes(-1, -2)  # the product with it is quickest this way round
            loss, grads = passes.backward(layers, values, target)
            flat = [leaf.reshape(len(x), -1) for layer in grads for leaf in layer]
            return loss, device.xp.concatenate(flat, axis=1)

        return measure


def module_data(torch: Any, like: Any, X: Any, y: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    """Tensors beside the module's parameters."""

    def tensor(name: str, part: Any) -> Any:
        try:
            part = (
                part
                if torch.is_tensor(part)
                else torch.tensor(np.asarray(tables.plain(name, part)))
            )
        except (TypeError, ValueError):
            raise InputTypeError(f"{name} must hold numbers, in rows of equal length.") from None
        if not part.isfinite().all():
            raise InputError(f"{name} has a missing or infinite value.")
        return part.to(like.device, like.dtype if part.is_floating_point() else None)

    inputs, targets = map(tensor, names, (X, y))
    tables.require_equal_lengths(names, inputs, targets)
    return inputs, targets


class _ModuleLoss(Torch):
    """A problem has no state, so batch norm always uses the statistics of the rows that it gets."""

    function: "OfModule"

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return self.scores(x)["loss"] if rows is None else super().value(x, rows, key)

    def scores(self, x: Array) -> dict[str, float]:
        torch, params, (X, y) = sys.modules["torch"], self.params(x), self.data
        found: dict[str, float] = {}
        with self.setting(0), torch.no_grad():
            for inputs, targets in zip(
                *(t.tensor_split(-(-len(X) // _CHUNK)) for t in (X, y)), strict=True
            ):
                out = self.function.outputs(params, inputs, training=False)
                part = {"loss": one_number(self.function.criterion(out, targets))}
                if (
                    torch.is_tensor(out)
                    and out.ndim == y.ndim + 1 == 2
                    and not y.is_floating_point()
                ):
                    part["accuracy"] = float((out.argmax(1) == targets).double().mean())
                found = {n: found.get(n, 0) + v * len(inputs) / len(X) for n, v in part.items()}
        return found


@dataclass(eq=False)
class OfModule(Source):
    module: Any
    criterion: Any

    def loss(self, layout: Layout, data: Any) -> Loss:
        return _ModuleLoss(self, layout).on(data)

    def outputs(self, params: Any, inputs: Any, training: bool) -> Any:
        torch, module = sys.modules["torch"], self.module
        if not hasattr(module, "modules"):
            return module()  # it was not supplied with the file, and says so
        modes = {part: part.training for part in module.modules()}
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        try:
            for part, mode in modes.items():
                part.training = mode and (training or hasattr(part, "running_mean"))
            return torch.func.functional_call(module, (params, buffers), (inputs,))
        finally:
            for part, mode in modes.items():
                part.training = mode

    def __call__(self, params: Any, batch: Any) -> Any:
        return self.criterion(self.outputs(params, batch[0], training=True), batch[1])
