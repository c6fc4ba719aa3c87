"""A small multilayer perceptron whose parameters are a plain tree."""

import copy
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.memory import require_memory
from nnopt._base.seeding import present_seed
from nnopt._devices import choose
from nnopt._devices.base import Device
from nnopt._problems import data
from nnopt._problems.networks.objective import (
    LossOnData,
    Objective,
    checked_layers,
    chunk_rows,
    params_of,
)
from nnopt._problems.networks.passes import Passes


def _is_one_hot(y: Any, outputs: int) -> bool:
    if not (isinstance(y, np.ndarray) and outputs > 1 and y.shape[1:] == (outputs,)):
        return False
    return y.dtype.kind in "iufb" and bool((np.sort(y) == np.eye(outputs)[-1]).all())


class MLP:
    """Fully connected layers of the given sizes, from the inputs to the outputs.

    `params` is `{"layer1": {"weight": ..., "bias": ...}, ...}`. As in `torch.nn.Linear`, a weight
    has the shape (outputs, inputs), and all values start uniform within ±1/√inputs. By default
    `seed` is 0, but in a function that builds a problem's model it is the seed of the run.

    `loss` is "cross_entropy", for labels (one output tells two classes apart), or "squared_error":
    half the squared distance to the target, averaged over samples. Squared error with several
    outputs and one label for each sample compares with one-hot rows.

    `classes` holds the label of each output once the network has been trained on labels.
    """

    def __init__(
        self,
        sizes: Iterable[int],
        *,
        activation: str = "tanh",
        loss: str = "cross_entropy",
        seed: int | None = None,
        dtype: Any = np.float64,
    ) -> None:
        if isinstance(sizes, str) or not isinstance(sizes, Iterable):
            raise InputTypeError(f"sizes must be a list such as [64, 32, 10], not {sizes!r}.")
        self.sizes = tuple(checks.whole("A layer's size", size, 1) for size in sizes)
        if len(self.sizes) < 2:
            raise InputError("sizes needs at least two entries: the inputs and the outputs.")
        self.activation = checks.choice("activation", activation, ("tanh", "relu"))
        self.loss_name = checks.choice("loss", loss, ("cross_entropy", "squared_error"))
        self.dtype = checks.float_dtype(dtype)
        self.classes: Array | None = None
        self._columns: tuple[str, ...] | None = None
        self._flat_targets = self.sizes[-1] == 1

        count = sum((n + 1) * m for n, m in pairwise(self.sizes))
        require_memory(12 * count, f"A network of {count:,} parameters")
        random = np.random.default_rng(
            checks.whole("seed", present_seed() if seed is None else seed)
        )

        def draw(inputs: int, *shape: int) -> Array:
            bound = inputs**-0.5
            return random.uniform(-bound, bound, shape).astype(self.dtype, copy=False)

        self.params = params_of([(draw(n, m, n), draw(n, m)) for n, m in pairwise(self.sizes)])

    def __repr__(self) -> str:
        narrow = ", dtype='float32'" if self.dtype == np.float32 else ""
        kinds = f"activation={self.activation!r}, loss={self.loss_name!r}"
        return f"MLP({list(self.sizes)}, {kinds}{narrow})"

    def copy(self) -> "MLP":
        """An independent network with the same parameters and classes."""
        layers = checked_layers(self.params, self.sizes)
        return self._with(params_of([(weight.copy(), bias.copy()) for weight, bias in layers]))

    def outputs(self, X: Any) -> Array:
        """The last layer's values (logits, for cross-entropy), with a row for each sample."""
        x, rows = self._inputs("X", X), chunk_rows(self.sizes)
        layers = checked_layers(self.params, self.sizes)
        with (device := self._device()), np.errstate(all="ignore"):
            passes = Passes(device.xp, self.activation, self.loss_name)
            parts = [
                device.get(passes.forward(layers, device.put(x[i : i + rows]).T)[-1]).T
                for i in range(0, len(x), rows)
            ]
        return np.concatenate(parts)

    def predict(self, X: Any) -> Array:
        """A label for each sample, of the kind that it was trained on; or its fitted values."""
        out = self.outputs(X)
        if self.classes is None and self.loss_name == "squared_error":
            return out[:, 0] if self._flat_targets else out
        index: Array = Passes(np, self.activation, self.loss_name).choices(out.T)
        return index if self.classes is None else self.classes[index]

    def accuracy(self, X: Any, y: Any) -> float:
        """The share of samples whose label is predicted rightly."""
        x, target, classes = self._encode(X, y)
        if classes is None:
            raise InputError("Accuracy needs labels, and this network fits numbers. Use its loss.")
        objective = LossOnData(self, x, target, self._device())
        with objective.device, np.errstate(all="ignore"):
            return float(objective.score(objective.placed(self.params), classes=True)[1])

    def loss(self, X: Any, y: Any) -> float:
        """The mean loss."""
        return self.loss_fn(X, y)(self.params)

    def grad(self, X: Any, y: Any) -> dict[str, dict[str, Any]]:
        """The mean loss's gradient, in the shape of `params`."""
        return self.loss_fn(X, y).grad(self.params)

    def loss_fn(self, X: Any, y: Any, *, device: str | Device | None = None) -> Objective:
        """The loss on this data as a function of a parameter tree, with a `grad` method.

        It is what `loss_plane`, `loss_line` and `sharpness` take. It computes on `device`, or
        else where the network's parameters are.
        """
        if _is_one_hot(y, self.sizes[-1]):  # as a problem's batches are
            x, target = self._inputs("X", X), y.astype(self.dtype)
            data.require_equal_lengths(("X", "y"), x, target)
        else:
            x, target, _ = self._encode(X, y)
        where = self._device() if device is None else choose.device(device)
        return Objective(LossOnData(self, x, target, where))

    def _with(self, params: Any) -> "MLP":
        twin = copy.copy(self)
        twin.params = params
        return twin

    def _remember_data(
        self, classes: Array | None, columns: tuple[str, ...] | None, flat_targets: bool
    ) -> None:
        """So that it takes and predicts data in the form that it was trained on."""
        self.classes, self._columns, self._flat_targets = classes, columns, flat_targets

    def _device(self) -> Device:
        return choose.device_of(checked_layers(self.params, self.sizes)[0][0])

    def _inputs(self, name: str, X: Any) -> Array:
        x = data.numeric_table(name, X, self.dtype)
        x = data.by_name(name, x, data.column_names(X), self._columns)
        if x.shape[1] != self.sizes[0]:
            hint = f" For one sample, pass [{name}]." if x.shape == (self.sizes[0], 1) else ""
            raise InputError(
                f"The network takes {self.sizes[0]} inputs, but each row of {name} has "
                f"{x.shape[1]}.{hint}"
            )
        return x

    def _encode(
        self, X: Any, y: Any, names: tuple[str, str] = ("X", "y")
    ) -> tuple[Array, Array, Array | None]:
        """The inputs, the targets, and the classes that the targets stand for."""
        x, outputs = self._inputs(names[0], X), self.sizes[-1]
        numeric = self.classes is None and (outputs == 1 or not data.is_flat(y))
        if self.loss_name == "squared_error" and numeric:
            target = data.numeric_table(names[1], y, self.dtype)
            data.require_equal_lengths(names, x, target)
            if target.shape[1] != outputs:
                raise InputError(
                    f"The network has {outputs} outputs, but each row of {names[1]} has "
                    f"{target.shape[1]}."
                )
            return x, target, None
        labels = data.label_array(names[1], y)
        data.require_equal_lengths(names, x, labels)
        classes = self._classes_in(names[1], labels) if self.classes is None else self.classes
        index = data.encoded(names[1], labels, classes)
        require_memory(len(x) * outputs * (self.dtype.itemsize + 1), f"Encoding {names[1]}")
        hot = index[:, None] == (np.arange(outputs) if outputs > 1 else 1)
        return x, hot.astype(self.dtype), classes

    def _classes_in(self, name: str, labels: Array) -> Array:
        found, room = data.classes_in(name, labels)[0], max(self.sizes[-1], 2)
        if len(found) == room:
            return found
        if found.dtype.kind in "iufb" and np.isin(found, np.arange(room)).all():
            # Class numbers, of which this sample happens to lack some.
            every = np.arange(room)
            fits = (every.astype(found.dtype) == every).all()
            return every.astype(found.dtype) if fits else every
        advice = f"Make its last size {len(found)}." if len(found) > 1 else "It needs them all."
        if data.has_fractions(found):
            advice = 'To fit numbers, give it loss="squared_error" and an output for each column.'
        raise InputError(
            f"The network tells {room} classes apart, but the number of different labels in "
            f"{name} is {len(found):,}. {advice}"
        )
