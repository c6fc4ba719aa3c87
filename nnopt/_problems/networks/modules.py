"""A PyTorch module as the loss of a problem."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._base.seeding import seeded
from nnopt._devices.base import Device
from nnopt._problems.batches import MOST_SCORED, Reader
from nnopt._problems.hessians import Product, by_autograd
from nnopt._problems.layout import Layout
from nnopt._problems.losses import Loss, Torch, one_number, torch_seeded
from nnopt._problems.networks.own_metrics import measured
from nnopt._problems.networks.torch_data import beside, chunks
from nnopt._problems.ready_made import Measure, Source

_IGNORED = -100  # the label that PyTorch's losses leave out


def built(make: Callable[[], Any], seed: int) -> Any:
    """The model that `make()` gives after `torch.manual_seed(seed)`, and likewise for NumPy."""
    with seeded(seed), torch_seeded(seed):
        return make()


def is_module(thing: Any) -> bool:
    """Whether it is a PyTorch module, and not the class of one."""
    return hasattr(thing, "named_parameters") and not isinstance(thing, type)


@contextmanager
def _in_mode(module: Any, is_training: Callable[[Any], bool]) -> Iterator[None]:
    """A layer that the user has put in eval mode stays so."""
    modes = {layer: layer.training for layer in module.modules()}
    try:
        for layer, mode in modes.items():
            layer.training = mode and is_training(layer)
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def _predictions(out: Any, target: Any, classes_second: bool) -> Any:
    """A label for each of the target's, or None if the outputs are not scores of classes."""
    torch = sys.modules["torch"]
    if not (torch.is_tensor(out) and torch.is_tensor(target)) or target.is_floating_point():
        return None
    for axis in (1, -1) if classes_second else (-1, 1):
        if out.ndim > 1 and out.shape[axis] > 1:
            labels = out.argmax(axis)
            if labels.shape in (target.shape, (target.numel(),)):
                return labels.reshape(target.shape)
    return None


def _joined(parts: tuple[Any, ...]) -> Any:
    """The outputs or the targets of all the chunks."""

    def join(*leaves: Any) -> Any:
        if len({leaf.shape[1:] for leaf in leaves}) > 1:
            raise InputError(
                "A metric gets the outputs for all the samples as one tensor, but the batches "
                "differ in shape. Pad all the samples to one length."
            )
        return sys.modules["torch"].cat(leaves)

    return nest.map_leaves(join, *parts)


class _Buffers:
    """Batch norm's running statistics in one run. They move once for each step."""

    def __init__(self, module: Any) -> None:
        self.now = self.after = dict(module.named_buffers())
        self.key: int | None = None  # of the step that leads to `after`

    def copied(self) -> dict[str, Any]:
        return {name: buffer.clone() for name, buffer in self.now.items()}


class _ModuleLoss(Torch):
    """The training loss uses the statistics of the rows that it gets, and so has no state.

    Held-out data are scored in eval mode, with the running statistics of the steps so far.
    """

    def __init__(self, source: "OfModule", module: Any, layout: Layout, data: Any) -> None:
        self.source, self.module, self.layout, self.data = source, module, layout, data
        self._buffers, self._is_held_out, self._is_in_run = _Buffers(module), False, False
        self._moved: dict[str, Any] = {}  # the buffers after the latest call

    def function(self, params: Any, batch: Any) -> Any:
        like = next(iter(params.values()))
        inputs, targets = nest.map_leaves(lambda part: beside(like, part), batch)
        return self.source.criterion(self._outputs(params, inputs), targets)

    def _outputs(self, params: Any, inputs: Any) -> Any:
        self._moved = self._buffers.copied()
        call = sys.modules["torch"].func.functional_call
        return call(self.module, (params, self._moved), (inputs,))

    def held_out(self, data: Any) -> Self:
        twin = self.on(data)
        twin._is_held_out = True
        return twin

    def for_run(self, seed: int, earlier: Loss | None) -> Self:
        if isinstance(earlier, _ModuleLoss):
            twin = type(self)(self.source, earlier.module, self.layout, self.data)
            twin._buffers = copy.copy(earlier._buffers)
        else:
            twin = type(self)(self.source, self.source.module_for(seed), self.layout, self.data)
        twin._is_in_run = True
        return twin

    @contextmanager
    def setting(self, key: int) -> Iterator[None]:
        """A Dataset may augment its samples at random, with any of the global generators."""
        others = seeded(key) if isinstance(self.data, Reader) else nullcontext()
        with others, super().setting(key), self.source.threads():
            yield

    def gradient(self, x: Array, rows: Array | None = None, key: int = 0) -> tuple[Any, Array]:
        buffers = self._buffers
        is_new_step = self._is_in_run and key != buffers.key
        if is_new_step:
            buffers.now = buffers.after
        found = super().gradient(x, rows, key)
        if is_new_step:
            buffers.after, buffers.key = self._moved, key
        return found

    def value(self, x: Array, rows: Array | None = None, key: int = 0) -> float:
        return self.scores(x)["loss"] if rows is None else super().value(x, rows, key)

    def hessian_at(self, layout: Layout, x: Array, rows: Array | None) -> Product:
        """Of the loss as `scores` has it: with no dropout, and the statistics of these rows."""

        def loss(flat: Any) -> Any:
            with self.setting(0), _in_mode(self.module, lambda one: hasattr(one, "running_mean")):
                return self.call(self.function, layout.tree(flat), rows)

        with self.source.threads():
            times = by_autograd(loss, layout, x)

        def threaded(v: Array) -> Any:
            with self.source.threads():
                return times(v)

        return threaded

    def _scored_chunks(self, params: Any) -> Iterator[tuple[Any, Any]]:
        like, most = next(iter(params.values())), None if self._is_held_out else MOST_SCORED
        for inputs, targets in chunks(self.data, like, self.source.batch_size, most):
            yield self._outputs(params, inputs), targets

    def scores(self, x: Array) -> dict[str, float]:
        torch, source = sys.modules["torch"], self.source
        totals: dict[str, float] = {}
        count, kept = 0, []

        def is_training(layer: Any) -> bool:
            return hasattr(layer, "running_mean") and not self._is_held_out

        with self.setting(0), torch.no_grad(), _in_mode(self.module, is_training):
            for out, targets in self._scored_chunks(self.params(x)):
                part = {"loss": one_number(source.criterion(out, targets))}
                weight = len(nest.flatten(targets)[0][1])
                if (labels := _predictions(out, targets, source.classes_second)) is not None:
                    weight = int((targets != _IGNORED).sum())
                    part["accuracy"] = int((labels == targets).sum()) / max(weight, 1)
                if weight:
                    totals = {n: totals.get(n, 0) + weight * value for n, value in part.items()}
                count += weight
                if source.metrics:
                    kept.append((out, targets))
                    size = sum(getattr(leaf, "nbytes", 0) for _, leaf in nest.flatten(out))
                    require_memory(size * len(kept), "The outputs that the metrics get")
            own = measured(source.metrics, *map(_joined, zip(*kept, strict=True))) if kept else {}
        if not count:
            raise InputError(f"Every label is {_IGNORED}, so there is nothing to score.")
        return {name: total / count for name, total in totals.items()} | own


@dataclass(eq=False)
class OfModule(Source):
    """`module` is one fixed start, or a function that builds a module under each seed."""

    module: Any
    criterion: Any
    metrics: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    batch_size: int = 1
    activations: int = 0  # for each sample, if it is known that `vmap` can batch its runs
    on_gpu = False
    is_expensive = True

    @property
    def classes_second(self) -> bool:
        """Whether the outputs are (samples, classes, ...), as PyTorch's own losses take them."""
        return str(getattr(self.criterion, "__module__", "")).startswith("torch.nn.")

    @contextmanager
    def threads(self) -> Iterator[None]:
        """The suite's models are so small that several threads would mostly wait."""
        torch = sys.modules["torch"]
        before = torch.get_num_threads()
        if not self.activations or before == 1:
            yield
            return
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def module_for(self, seed: int) -> Any:
        """With that seed's buffers and frozen parameters."""
        return self.module if is_module(self.module) else built(self.module, seed)

    def loss(self, layout: Layout, data: Any) -> Loss:
        return _ModuleLoss(self, self.module_for(0), layout, None).on(data)

    @property
    def width(self) -> int:
        return self.activations

    def measure(self, device: Device, layout: Layout, compiled: bool) -> Measure:
        torch, template, local = sys.modules["torch"], self.module_for(0), threading.local()

        def one_run(parts: Any, inputs: Any, targets: Any) -> tuple[Any, Any]:
            if not hasattr(local, "module"):  # a call puts its parameters into the module
                local.module = copy.deepcopy(template)
            params = dict(zip(layout.names, parts, strict=True))
            out = torch.func.functional_call(local.module, params, (inputs,))
            right = (out.argmax(-1).reshape(targets.shape) == targets).float().mean()
            return self.criterion(out, targets), right

        def measure(x: Any, batch: Any, also: str) -> tuple[Any, Any]:
            flat, axis = torch.from_numpy(x), 0 if batch[0].ndim == 3 else None
            parts = [
                flat[:, columns].unflatten(1, shape).requires_grad_(also == "gradient")
                for columns, shape in zip(layout.slices, layout.shapes, strict=True)
            ]
            with torch.enable_grad():
                all_runs = torch.func.vmap(one_run, (0, axis, axis))
                loss, right = all_runs(parts, *map(torch.from_numpy, batch))
                if also != "gradient":
                    return loss.numpy(), right.numpy()
                slopes = torch.autograd.grad(loss.sum(), parts)
            return loss.detach().numpy(), torch.cat([g.flatten(1) for g in slopes], 1).numpy()

        return measure


@dataclass(eq=False)
class Rebuilt(Source):
    """The start for each seed: the parameters of the model that `make` builds under it."""

    make: Callable[[], Any]

    def __call__(self, seed: int) -> Any:
        return trained_parameters(built(self.make, seed))


def trained_parameters(model: Any) -> Any:
    """Of an MLP or a module."""
    if not is_module(model):
        return model.params
    found = {name: leaf for name, leaf in model.named_parameters() if leaf.requires_grad}
    if not found:
        raise InputError("The module has no parameters that require a gradient.")
    return found
