"""A traced rule's kernels on PyTorch's tensors, with the state in PyTorch's dict."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from nnopt._base.errors import DeviceError, InputError, NonFiniteError
from nnopt._devices.base import Device, Elementwise
from nnopt._devices.choose import device
from nnopt._devices.cpu import CPU
from nnopt._devices.cuda import Cuda
from nnopt._devices.torch_ops import TORCH_OPS
from nnopt._devices.views import hand_back, overlapping, tensor_view
from nnopt._engine import norms
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, slot_input
from nnopt._engine.stepping import prepare_apart
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._expression.printers import evaluator
from nnopt._problems.layout import to_host


class Part(NamedTuple):
    """The parameters of one group that have gradients."""

    rule: Optimizer
    params: list[Any]
    grads: list[Any]


def wide_type(tensor: Any) -> Any:
    """That of its arithmetic and its state."""
    return torch.float64 if tensor.dtype is torch.float64 else torch.float32


@functools.cache
def home_of(place: Any) -> Device:
    """What runs the kernels for a torch.device."""
    try:
        return device(str(place)) if place.type in ("cpu", "cuda") else TORCH_OPS
    except DeviceError:  # a card, and no CuPy
        return TORCH_OPS


def flat(tensor: Any, home: Device, waited: set[Device] | None = None) -> Any:
    """As `home` takes it: a view, if the tensor is contiguous. Call it with autograd off."""
    if home is CPU:
        return tensor.numpy().ravel()
    tensor = tensor.contiguous().view(-1)
    return tensor if home is TORCH_OPS else tensor_view(tensor, "A tensor", waited)


def _sum_of_squares(grads: Sequence[Any], exact: bool) -> float:
    """Half precision is widened one tensor at a time."""
    together: dict[Device, list[Any]] = {}
    waited: set[Device] = set()
    others: dict[Any, list[Any]] = {}
    for g in grads:
        home = CPU if g.is_cpu else home_of(g.device)
        if home is not TORCH_OPS and g.dtype is wide_type(g):
            together.setdefault(home, []).append(
                flat(g, home, waited if g.is_contiguous() else None)
            )
        elif not g.is_meta:
            own = torch.linalg.vector_norm(g, dtype=wide_type(g))
            others.setdefault((own.device, own.dtype), []).append(own)
    total = sum(norm**2 for some in others.values() for norm in torch.stack(some).tolist())
    size = norms.norm(together) if exact else norms.sum_squares(together)
    return float(total) + (size * size if exact else size)


def clip_factor(rule: Optimizer, parts: Sequence[Part], name_of: Callable[[Any], str]) -> float:
    """Check the gradients if asked to, and give the factor for `clip_norm` on them all."""
    if not (rule.check_finite or rule.clip_norm):
        return 1.0
    sums = (p.rule.rescale_grad**2 * _sum_of_squares(p.grads, bool(rule.clip_norm)) for p in parts)
    size = math.sqrt(sum(sums))
    if rule.check_finite and not math.isfinite(size):
        for p, g in (pair for part in parts for pair in zip(*part[1:], strict=True)):
            if count := g.numel() - int(g.isfinite().sum()):
                raise NonFiniteError(
                    f"{name_of(p)} has {count:,} NaN or infinite value(s) in its gradient, so "
                    "nothing was updated. Try a lower rate; check_finite=False turns this check "
                    "off."
                )
    return rule.clip_norm / size if 0 < rule.clip_norm < size else 1.0


class _Kind(NamedTuple):
    """What a parameter's kernels depend on."""

    home: Device
    dtype: str
    is_direct: bool  # whether they can write to it, and need no copy


class _Known(NamedTuple):
    """A group that has been checked, for as long as its memory and its state's stay put."""

    marks: list[list[Any]]
    held: list[Any]  # so that no other tensor can come to lie at those addresses
    kinds: list[_Kind]
    table: Any  # as `_compile_table` takes it, but for the gradients' addresses


class _Batch(NamedTuple):
    """Parameters that share their uniforms."""

    program: Program
    inputs: dict[str, float]
    kind: _Kind
    members: list[tuple[Any, Any, dict[str, Any]]]  # parameter, gradient, state
    table: Any


def _addresses(tensors: Iterable[Any]) -> list[int]:
    return list(map(torch.Tensor.data_ptr, tensors))


def _by_table(kind: _Kind) -> bool:
    return kind.is_direct and kind.home is not TORCH_OPS


def _clip_array(batch: _Batch, kernel: Elementwise, clip: float) -> list[Any]:
    first = batch.members[0][0]
    if "clip" not in kernel.arrays:
        return []
    return [flat(first.new_full((1,), clip, dtype=wide_type(first)), batch.kind.home)]


def _joint_starts(rule: Optimizer, params: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """What a user's `init` gives for the one vector, parted among the parameters."""
    whole = first_values(rule, np.concatenate([to_host(p) for p in params], None))
    ends = itertools.pairwise(np.cumsum([0, *(p.numel() for p in params)]))
    return {
        p: {name: value[low:high] if np.ndim(value) else value for name, value in whole.items()}
        for p, (low, high) in zip(params, ends, strict=True)
    }


def _first_entry(
    rule: Optimizer, program: Program, p: Any, keys: Mapping[str, str], first: Any
) -> dict[str, Any]:
    if first is None:
        has_init = type(rule).init is not Optimizer.init or rule._solution
        first = first_values(rule, np.array(to_host(p))) if has_init else {}
    entry: dict[str, Any] = {keys[name]: float(first.get(name, 0.0)) for name in program.scalars}
    for name in program.arrays:
        entry[keys[name]] = slot = torch.zeros(p.shape, dtype=wide_type(p), device=p.device)
        if name in first:
            value = torch.as_tensor(np.asarray(first[name]), dtype=slot.dtype)
            slot.copy_(value.reshape(p.shape) if value.numel() == p.numel() else value)
    return {"step": 0} | entry


class Kernels:
    """`keys` are the names of the slots in PyTorch's state."""

    def __init__(self, keys: Mapping[str, str]) -> None:
        self._keys = keys
        self._known: dict[tuple[int, Program], _Known] = {}
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self.is_on_card = False

    @staticmethod
    def can_join(parts: Sequence[Part], programs: Sequence[Program]) -> bool:
        """A joint rule's sums run over all the groups, which must then take the same ones."""
        sums = {tuple((one.names, one.kernel.totals) for one in p.passes) for p in programs}
        return not parts[0].rule._joint or len(sums) == 1

    def _kind(self, p: Any, g: Any, entry: dict[str, Any], keys: list[str]) -> _Kind:
        dtype = wide_type(p)
        for key, tensor in (("gradient", g), *((key, entry[key]) for key in keys)):
            if tensor.shape != p.shape:  # the kernels check nothing
                raise InputError(
                    f"A parameter has the shape {tuple(p.shape)}, but its {key} has "
                    f"{tuple(tensor.shape)}."
                )
        for key in keys:
            entry[key] = entry[key].to(p.device, dtype).contiguous()
        self.is_on_card |= p.is_cuda
        is_direct = p.dtype is g.dtype is dtype and p.is_contiguous() and p.device == g.device
        return _Kind(home_of(p.device), str(dtype).removeprefix("torch."), is_direct)

    def _checked(self, part: Part, program: Program, entries: list[dict[str, Any]]) -> _Known:
        """Maps, not loops: with hundreds of small tensors, this is half of a step's time."""
        keys = [self._keys[name] for name in program.arrays]

        def marks() -> list[list[Any]]:
            columns = part.params, *(map(itemgetter(key), entries) for key in keys)
            forms = list(map(attrgetter("dtype", "shape", "is_cpu"), part.grads))
            return [
                *map(_addresses, columns),
                forms,
                list(map(torch.Tensor.is_contiguous, part.params)),
            ]

        known = self._known.get((id(part.rule), program))
        if known is None or known.marks != marks() or part.params[0].is_meta:
            kinds = [self._kind(*one, keys) for one in zip(*part[1:], entries, strict=True)]
            pairs = zip(part.params, kinds, strict=True)
            direct = [
                (p, kind.home) for p, kind in pairs if kind.is_direct and kind.home is not TORCH_OPS
            ]
            overlapping(
                [flat(*pair) for pair in direct],
                [],
                lambda i: f"a parameter of shape {tuple(direct[i][0].shape)}",
            )
            now, sizes = marks(), [p.numel() for p in part.params]
            table = np.array([sizes, sizes, *now[:-2]], np.int64).T
            held = [t.detach() for t in (*part.params, *(e[key] for e in entries for key in keys))]
            known = self._known[id(part.rule), program] = _Known(now, held, kinds, table)
        return known

    def _batches(
        self, part: Part, program: Program, state: Any, fresh: dict[Any, Any], leader: Any
    ) -> list[_Batch]:
        rule, scalars = part.rule, [self._keys[name] for name in program.scalars]
        wanted = {"step", *scalars, *(self._keys[name] for name in program.arrays)}
        entries = [state.get(p, {}) for p in part.params]
        for i in (i for i, entry in enumerate(entries) if not entry.keys() >= wanted):
            p = part.params[i]
            entries[i] = fresh[p] = (
                _first_entry(rule, program, p, self._keys, fresh.get(p)) | entries[i]
            )
        known, members = (
            self._checked(part, program, entries),
            list(zip(*part[1:], entries, strict=True)),
        )
        known.table[:, 1] = _addresses(part.grads)
        clocks = [leader] * len(entries) if leader else entries
        is_apart = not (program.is_elementwise or rule._joint)
        keys = zip(
            known.kinds,
            map(torch.Tensor.is_contiguous, part.grads),
            range(len(entries)) if is_apart else itertools.repeat(0),
            *(map(itemgetter(name), clocks) for name in ("step", *scalars)),
            strict=False,
        )
        alike: dict[Any, list[int]] = {}
        for i, key in itertools.compress(enumerate(keys), known.table[:, 0].tolist()):
            alike.setdefault(key, []).append(i)
        batches = []
        for (kind, is_contiguous, _, step, *values), rows in alike.items():
            inputs = dict(rule._memory.derived.inputs, lr=rule.lr, t=float(step) + 1)
            inputs.update(zip(map(slot_input, program.scalars), map(float, values), strict=True))
            kind = kind._replace(is_direct=kind.is_direct and is_contiguous)
            batches.append(
                _Batch(program, inputs, kind, [members[i] for i in rows], known.table[rows])
            )
        return batches

    def _kernel(self, kernel: Elementwise, owner: Any, kind: _Kind) -> Any:
        if (key := (owner, kind)) not in self._compiled:
            build: Any = kind.home._compile_table if _by_table(kind) else kind.home._compile
            build = kind.home._compile_totals if kernel.totals else build
            self._compiled[key] = build(kernel, np.dtype(kind.dtype))
        return self._compiled[key]

    def _arguments(
        self, batch: _Batch, kernel: Elementwise, last: list[Any]
    ) -> Iterator[list[list[Any]]]:
        """All the leaves at once, or else a widened, contiguous copy of one at a time."""
        home, keys = batch.kind.home, [self._keys[name] for name in batch.program.arrays]

        def arrays(x: Any, g: Any, entry: dict[str, Any], waited: set[Device]) -> list[Any]:
            return [flat(t, home, waited) for t in (g, x, *(entry[key] for key in keys))] + last

        if batch.kind.is_direct:
            waited: set[Device] = set()
            yield [arrays(*member, waited) for member in batch.members]
            return
        for p, g, entry in batch.members:
            x, g = (
                t.to(p.device, wide_type(p), memory_format=torch.contiguous_format, copy=True)
                for t in (p, g)
            )
            yield [arrays(x, g, entry, set())]
            hand_back((), [x])
            if not kernel.totals:
                p.copy_(x)

    def _add_totals(self, batches: Sequence[_Batch], clip: float) -> None:
        """The passes that only read."""
        size = float(sum(member[0].numel() for batch in batches for member in batch.members))
        for batch in batches:
            batch.inputs["size"] = size
        for i, (_, first, names) in enumerate(batches[0].program.passes):
            rows = []
            for batch in batches:
                host, kernel, _ = batch.program.passes[i]
                reduce, uniforms = (
                    self._kernel(kernel, (batch.program, i), batch.kind),
                    evaluator(host)(batch.inputs),
                )
                given = self._arguments(batch, kernel, _clip_array(batch, kernel, clip))
                rows += [reduce(arrays, uniforms) for arrays in given]
            columns = zip(first.totals, zip(*rows, strict=True), strict=True)
            totals = [
                sum(column) if total == "sum" else float(np.max(column))
                for total, column in columns
            ]
            for batch in batches:
                batch.inputs.update(zip(names, totals, strict=True))

    def prepare(
        self, parts: Sequence[Part], programs: Sequence[Program], state: Any, clip: float
    ) -> Callable[[], None]:
        """Do all that can fail, and give what then writes the step."""
        fresh: dict[Any, Any] = {}
        batches: list[_Batch] = []
        is_joint = parts[0].rule._joint
        if is_joint and starts_by_itself(parts[0].rule):
            new = [p for part in parts for p in part.params if not state.get(p)]
            fresh = _joint_starts(parts[0].rule, new) if new else {}  # until they are made entries
        for part, program in zip(parts, programs, strict=True):
            # One vector has one clock, also if a parameter has missed steps or has come late.
            own = [state[p] for p in part.params if p in state] if is_joint else []
            own = own or ([*state.values()] if is_joint else [])
            leader = max(filter(None, own), key=lambda entry: entry["step"], default=None)
            batches += self._batches(part, program, state, fresh, leader)
        apart: dict[tuple[Program, _Kind], list[_Batch]] = {}
        others = []
        for batch in batches:
            has_own_sums = not (is_joint or batch.program.is_elementwise)
            if has_own_sums and batch.kind.is_direct and isinstance(batch.kind.home, Cuda):
                apart.setdefault((batch.program, batch.kind), []).append(batch)
            else:
                others.append(batch)
        for some in [others] * bool(others) if is_joint else ([batch] for batch in others):
            if not some[0].program.is_elementwise:
                self._add_totals(some, clip)
        ready = [self._writer(batch, clip) for batch in others]
        ready += [self._apart_writer(some, clip) for some in apart.values()]

        def write() -> None:
            state.update(fresh)
            for one in ready:
                one()

        return write

    def _advance(self, batch: _Batch, scalars: Sequence[float]) -> None:
        keys = (self._keys[name] for name in batch.program.scalars)
        after = dict(zip(keys, scalars, strict=True), step=int(batch.inputs["t"]))
        for member in batch.members:
            member[2].update(after)

    def _apart_writer(self, batches: Sequence[_Batch], clip: float) -> Callable[[], None]:
        """For batches of one parameter each, which a card takes together."""
        program, _, (card, dtype, _), members, _ = batches[0]
        assert isinstance(card, Cuda)
        flat(members[0][1], card)  # it then waits for PyTorch's stream
        table, each = np.concatenate([b.table for b in batches]), [b.inputs for b in batches]
        work, scalars = prepare_apart(program, card, np.dtype(dtype), table, each, clip)

        def write() -> None:
            work()
            for batch, own in zip(batches, scalars, strict=True):
                self._advance(batch, own)

        return write

    def _writer(self, batch: _Batch, clip: float) -> Callable[[], None]:
        program, kernel, work = batch.program, batch.program.kernel, None
        launch, values = self._kernel(kernel, program, batch.kind), program.on_host(batch.inputs)
        last, uniforms = _clip_array(batch, kernel, clip), values[: kernel.uniforms]
        if _by_table(batch.kind):
            flat(batch.members[0][1], batch.kind.home)  # a card then waits for PyTorch's stream
            work = launch(batch.table, [*last, *uniforms])

        def write() -> None:
            if work:
                work()
            else:
                for arrays in self._arguments(batch, kernel, last):
                    launch(arrays, uniforms)()
            self._advance(batch, values[kernel.uniforms :])

        return write
