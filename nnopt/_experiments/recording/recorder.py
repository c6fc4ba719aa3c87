"""Record any training loop."""

import bisect
import math
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, LimitError
from nnopt._base.interrupts import Uninterrupted
from nnopt._base.memory import require_memory, size_text
from nnopt._devices.base import is_tensor
from nnopt._experiments.recording import curvature
from nnopt._experiments.recording.measures import Measures, Moment
from nnopt._experiments.recording.models import layout_of, whole_tree
from nnopt._experiments.recording.restoring import at_risk
from nnopt._experiments.recording.sizes import matched, root_mean_squares, scalar, state_slots
from nnopt._problems.layout import Layout, tree_of

OWN_SIZES = ("parameter", "gradient", "update")


def is_recorded(step: int, every: int | None = None) -> bool:
    """By default every step up to 32, then 16 in each doubling: the cost stays small however long
    training lasts, and the choice does not depend on where it stops."""
    return step % (every or 1 << max(0, step.bit_length() - 5)) == 0


def checked_label(label: Any) -> str | None:
    if label is not None and not isinstance(label, str):
        raise InputTypeError(f"label must be text, not {label!r:.60}.")
    return label


class Snapshots(Sequence[Any]):
    """Parameter trees, each made when it is asked for and the caller's to change."""

    def __init__(self, layout: Layout, vectors: list[Array]) -> None:
        self._layout, self._vectors = layout, vectors

    def __len__(self) -> int:
        return len(self._vectors)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Snapshots": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Snapshots(self._layout, self._vectors[index])
        return self._layout.tree(self._layout.place(self._vectors[index].copy()))

    def __repr__(self) -> str:
        return f"<{len(self)} snapshots of {self._layout.size:,} parameters>"


class Recorder:
    """Loss, snapshots of the parameters, and each layer's sizes, from any training loop.

    Snapshots take at most `memory` bytes and number at most `max_snapshots`. When either runs
    out, every other one is dropped and later ones are kept half as often, so they stay evenly
    spread. The first and the latest always stay. Losses and sizes are never thinned.

    `measure` is as for `run`. It is taken at every `measure_every`-th record, and by default at a
    few dozen in all, which lie ever further apart. "sharpness" needs `loss_fn`, as the function
    `sharpness` takes it.
    """

    def __init__(
        self,
        *,
        memory: float = 100e6,
        max_snapshots: int = 256,
        label: str | None = None,
        measure: Any = None,
        measure_every: int | None = None,
        loss_fn: Callable[..., Any] | None = None,
    ) -> None:
        self._measures, self._loss_fn = Measures.of(measure, measure_every), loss_fn
        if loss_fn is None and any(one.needs_hessian for one in self._measures.chosen.values()):
            raise InputError(
                "To measure the sharpness, pass loss_fn=, a function of the parameters."
            )
        self.memory = checks.number("memory", memory, 0)
        self.max_snapshots = checks.whole("max_snapshots", max_snapshots, 2)
        self.label = checked_label(label)
        self._layout: Layout | None = None
        self._steps = array("q")
        self._loss = array("d")
        self._metrics: dict[str, array[float]] = {}
        self._sizes: dict[str, array[float]] = {}  # a row of layers for each record, flattened
        self._kept: dict[int, Array] = {}  # by record number
        self._stride = 1
        self._live: list[weakref.ref[Any]] = []

    def record(
        self,
        params: Any,
        *,
        loss: Any = None,
        optimizer: Any = None,
        grads: Any = None,
        step: int | None = None,
        **metrics: Any,
    ) -> None:
        """Note where training stands. Call it after a step, before the gradients are cleared.

        `params` is a tree, an MLP or a PyTorch module, whose tensors bring their own gradients.
        `optimizer` is nnopt's or torch.optim's. `step` defaults to one more than the last, from 0.
        Other keywords are numbers to keep, such as `accuracy=`. The update is the change since
        the previous record.
        """
        count, every = len(self), self._measures.every
        is_due = count % (every or 1 << max(0, count.bit_length() - 3)) == 0  # 4 in each doubling
        measures = self._measures if is_due else Measures()
        self._add(
            params, loss, optimizer, grads, step, metrics, measures=measures, loss_fn=self._loss_fn
        )

    def _add(
        self,
        params: Any,
        loss: Any,
        optimizer: Any,
        grads: Any,
        step: int | None,
        metrics: dict[str, Any],
        update: list[Any] | None = None,
        slots: dict[str, list[Any]] | None = None,
        measures: Measures | None = None,
        loss_fn: Any = None,
    ) -> None:
        tree = (
            tree_of(params)
            if self._layout and not (self._layout.buffers or self._layout.fixed)
            else whole_tree(params)
        )
        if self._layout and self._layout.buffers and isinstance(tree, dict):
            buffers = {*self._layout.buffers, *self._layout.fixed}
            if not buffers & tree.keys():  # the parameters alone, after the module
                tree = tree | {k: v for k, v in self.snapshots[-1].items() if k in buffers}
        layout = self._layout or layout_of(params, tree)
        leaves, room = layout.leaves(tree), self._room(layout)
        last = self._steps[-1] if self._steps else -1
        step = last + 1 if step is None else checks.whole("step", step)
        if step <= last:
            raise InputError(f"step must grow from record to record, but {step} follows {last}.")
        numbers = {name: [scalar(name, value)] for name, value in metrics.items()}
        loss = scalar("loss", loss)

        if grads is None:
            grads = [leaf.grad if is_tensor(leaf) and leaf.is_leaf else None for leaf in leaves]
        else:
            grads = matched(layout, tree_of(grads), "The gradient")
        if slots is None:
            slots = {} if optimizer is None else state_slots(optimizer, layout, leaves)
        require_memory(layout.size * layout.dtype.itemsize, "A snapshot")
        vector = layout.pack(leaves)
        with np.errstate(all="ignore"):
            if update is None and self._kept:
                before = self._kept[len(self) - 1]
                update = [vector[part] - before[part] for part in layout.slices]
            groups = {
                "parameter": [vector[part] for part in layout.slices],
                "gradient": grads,
                "update": update or [],
                **{f"{s} (state)" if s in OWN_SIZES else s: slots[s] for s in slots},
            }
            groups = {name: g for name, g in groups.items() if any(a is not None for a in g)}
            flat = iter(root_mean_squares([a for group in groups.values() for a in group]))
        sizes = {name: [next(flat) for _ in leaves] for name in groups}
        if measures and measures.chosen:
            measures.check(layout, metrics)

            def sharpness() -> float:
                return curvature.in_training(loss_fn, params, layout, vector, optimizer)

            moment = Moment(
                layout, leaves, grads, update or [], sharpness, lambda: (params, optimizer)
            )
            numbers |= {name: [value] for name, value in measures.take(moment).items()}

        with Uninterrupted():
            self._layout = layout
            self.label = self.label or _name(optimizer)
            self._watch(params, leaves)
            _append(self._metrics, numbers, len(self), 1)
            _append(self._sizes, sizes, len(self), len(leaves))
            self._keep(vector, room)
            self._loss.append(loss)
            self._steps.append(step)

    def _room(self, layout: Layout) -> int:
        each = layout.size * layout.dtype.itemsize
        if self.memory < 2 * each:
            raise LimitError(
                f"The first and the latest snapshot of {layout.size:,} parameters need "
                f"{size_text(2 * each)}, more than the budget. Pass memory={2 * each} or more."
            )
        return min(self.max_snapshots, int(self.memory // each))

    def _keep(self, vector: Array, room: int) -> None:
        number = len(self)
        if (number - 1) % self._stride:
            self._kept.pop(number - 1, None)
        while len(self._kept) >= room:
            self._stride *= 2
            self._kept = {n: kept for n, kept in self._kept.items() if n % self._stride == 0}
        self._kept[number] = vector

    def _watch(self, params: Any, leaves: list[Any]) -> None:
        """Remember the user's arrays, so that a loss function that writes to them can be undone."""
        self._live = list(map(weakref.ref, at_risk(params, leaves)))

    def __len__(self) -> int:
        return len(self._steps)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_live": [], "_measures": Measures(), "_loss_fn": None}

    def __repr__(self) -> str:
        name = f" {self.label!r}" if self.label else ""
        kept = f"{len(self._kept)} snapshots in {size_text(self.nbytes)}"
        return f"<Recorder{name}: {len(self):,} records, {kept}>"

    def _copy(self) -> "Recorder":
        """One that can go on alone. Snapshots are never written to, so they are shared."""
        twin = Recorder()
        vars(twin).update(vars(self))
        twin._steps, twin._loss, twin._kept = self._steps[:], self._loss[:], dict(self._kept)
        twin._metrics = {name: column[:] for name, column in self._metrics.items()}
        twin._sizes = {name: column[:] for name, column in self._sizes.items()}
        return twin

    def _before(self, step: int) -> "Recorder":
        """A copy with the records before `step`, for another future to add to."""
        twin, count = self._copy(), bisect.bisect_left(self._steps, step)
        del twin._steps[count:]
        for column in (twin._loss, *twin._metrics.values()):
            del column[count:]
        for column in twin._sizes.values():
            del column[count * len(column) // len(self) :]
        twin._kept = {number: kept for number, kept in self._kept.items() if number < count}
        return twin

    def _track(self) -> tuple[Layout, list[Array]]:
        """The snapshots as vectors."""
        if self._layout is None:
            raise InputError("The recorder is empty. Call its record method in the training loop.")
        return self._layout, list(self._kept.values())

    @property
    def steps(self) -> Array:
        """The step of each record."""
        return np.array(self._steps)

    @property
    def loss(self) -> Array:
        """The loss given with each record, NaN where there was none."""
        return np.array(self._loss)

    @property
    def metrics(self) -> dict[str, Array]:
        """The other numbers given with each record, by name."""
        return {name: np.array(column) for name, column in self._metrics.items()}

    @property
    def sizes(self) -> dict[str, dict[str, Array]]:
        """`sizes[quantity][layer]`: a root mean square for each record, NaN where unknown.

        The quantities are "parameter", "gradient", "update" and the optimizer's state slots.
        """
        names = self._layout.names if self._layout else ()
        hidden = self._layout.buffers if self._layout else ()
        order = [name for name in OWN_SIZES if name in self._sizes] + list(self._sizes)
        return {
            name: {
                layer: column
                for layer, column in zip(
                    names, np.array(self._sizes[name]).reshape(len(self), -1).T, strict=True
                )
                if layer not in hidden
            }
            for name in dict.fromkeys(order)
        }

    @property
    def snapshots(self) -> Sequence[Any]:
        """The kept parameter trees, as the kind of array that was recorded."""
        return Snapshots(self._layout, list(self._kept.values())) if self._layout else ()

    @property
    def snapshot_steps(self) -> Array:
        """The step of each snapshot."""
        return np.array([self._steps[number] for number in self._kept], dtype=np.int64)

    @property
    def nbytes(self) -> int:
        """The memory that the snapshots take."""
        return sum(vector.nbytes for vector in self._kept.values())


def _name(optimizer: Any) -> str | None:
    return None if optimizer is None else getattr(optimizer, "name", type(optimizer).__name__)


def _append(
    columns: dict[str, "array[float]"], rows: dict[str, list[float]], count: int, width: int
) -> None:
    """Add a row to every column. NaN fills in for one that starts late or is left out."""
    for name in rows:
        if name not in columns:
            columns[name] = array("d", [math.nan]) * (count * width)
    for name, column in columns.items():
        column.extend(rows.get(name) or [math.nan] * width)
