"""A traced rule's kernels on PyTorch's tensors, with the state in PyTorch's dict."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from nnopt._base.errors import DeviceError, InputError, NonFiniteError
from nnopt._devices.base import Device, Elementwise
from nnopt._devices.choose import device
from nnopt._devices.cpu import CPU
from nnopt._devices.torch_ops import TORCH_OPS
from nnopt._devices.views import hand_back, overlapping
from nnopt._engine import norms
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, slot_input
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


def flat(tensor: Any, home: Device) -> Any:
    """As `home` takes it: a view, if the tensor is contiguous. Call it with autograd off."""
    if home is CPU:
        return tensor.numpy().ravel()
    tensor = tensor.contiguous().view(-1)
    return tensor if home is TORCH_OPS else home.put(tensor)


def _sum_of_squares(grads: Sequence[Any], exact: bool) -> float:
    """Half precision is widened one tensor at a time."""
    together: dict[Device, list[Any]] = {}
    total = 0.0
    for g in grads:
        home = CPU if g.is_cpu else home_of(g.device)
        if home is not TORCH_OPS and g.dtype is wide_type(g):
            together.setdefault(home, []).append(flat(g, home))
        elif not g.is_meta:
            total += torch.linalg.vector_norm(g, dtype=wide_type(g)).item() ** 2
    size = norms.norm(together) if exact else norms.sum_squares(together)
    return total + (size * size if exact else size)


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


class _Leaf(NamedTuple):
    """A parameter as the kernels see it, for as long as its memory and its state's stay put."""

    addresses: list[int]
    kind: tuple[Any, ...]  # its home, its kernels' type, and whether they can write to it directly
    arrays: list[Any]  # x, unless that must be copied, and the slots


class _Batch(NamedTuple):
    """Leaves that share their uniforms."""

    program: Program
    inputs: dict[str, float]
    kind: tuple[Any, ...]
    members: list[tuple[Any, Any, list[Any], dict[str, Any]]]  # parameter, gradient, arrays, state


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
        self._leaves: dict[tuple[int, Program], _Leaf] = {}
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self.is_on_card = False

    @staticmethod
    def can_join(parts: Sequence[Part], programs: Sequence[Program]) -> bool:
        """A joint rule's sums run over all the groups, which must then take the same ones."""
        sums = {tuple((one.names, one.kernel.totals) for one in p.passes) for p in programs}
        return not parts[0].rule._joint or len(sums) == 1

    def _leaf(self, p: Any, entry: dict[str, Any], keys: list[str]) -> _Leaf:
        home, dtype = home_of(p.device), wide_type(p)
        for key in keys:  # the kernels check nothing
            if entry[key].shape != p.shape:
                raise InputError(
                    f"A parameter has the shape {tuple(p.shape)}, but its {key} has "
                    f"{tuple(entry[key].shape)}."
                )
            entry[key] = entry[key].to(p.device, dtype).contiguous()
        is_direct = p.dtype is dtype and p.is_contiguous()
        self.is_on_card |= p.is_cuda
        tensors = [p, *(entry[key] for key in keys)]
        kind = home, np.dtype(str(dtype).removeprefix("torch.")), is_direct, p.dtype, p.shape
        return _Leaf(
            [t.data_ptr() for t in tensors], kind, [flat(t, home) for t in tensors[not is_direct :]]
        )

    def _batches(
        self, part: Part, program: Program, state: Any, fresh: dict[Any, Any], leader: Any
    ) -> list[_Batch]:
        rule, known = part.rule, self._leaves
        keys, scalars = (
            [self._keys[name] for name in names] for names in (program.arrays, program.scalars)
        )
        wanted, entries = {"step", *keys, *scalars}, [state.get(p, {}) for p in part.params]
        for i in (i for i, entry in enumerate(entries) if not entry.keys() >= wanted):
            p = part.params[i]
            entries[i] = fresh[p] = (
                _first_entry(rule, program, p, self._keys, fresh.get(p)) | entries[i]
            )
        is_apart, batches, changed = not (program.is_elementwise or rule._joint), {}, False  # type: ignore[var-annotated]
        for p, g, entry in zip(part.params, part.grads, entries, strict=True):
            leaf = known.get((id(p), program))
            addresses = [p.data_ptr(), *[entry[key].data_ptr() for key in keys]]
            if (
                leaf is None
                or leaf.addresses != addresses
                or leaf.kind[3:] != (g.dtype, g.shape)
                or p.is_meta
            ):
                leaf = known[id(p), program] = self._leaf(p, entry, keys)
                changed = True
            clock = leader or entry
            kind = leaf.kind[:3] if g.dtype is leaf.kind[3] else (*leaf.kind[:2], False)
            key: Any = (
                kind,
                clock["step"],
                is_apart and id(p),
                *[float(clock[name]) for name in scalars],
            )
            if (batch := batches.get(key)) is None:
                inputs = dict(rule._memory.derived.inputs, lr=rule.lr, t=float(key[1]) + 1)
                inputs.update(zip(map(slot_input, program.scalars), key[3:], strict=True))
                batch = batches[key] = _Batch(program, inputs, kind, [])
            if g.numel():
                batch.members.append((p, g, leaf.arrays[leaf.kind[2] and not kind[2] :], entry))
        if changed:
            direct = [known[id(p), program] for p in part.params]
            direct = [leaf for leaf in direct if leaf.kind[2] and leaf.kind[0] is not TORCH_OPS]
            overlapping(
                [leaf.arrays[0] for leaf in direct],
                [],
                lambda i: f"a parameter of shape {tuple(direct[i].kind[4])}",
            )
        return [batch for batch in batches.values() if batch.members]

    def _kernel(self, kernel: Elementwise, owner: Any, kind: tuple[Any, ...]) -> Any:
        if (key := (owner, *kind[:2])) not in self._compiled:
            build = kind[0]._compile_totals if kernel.totals else kind[0]._compile
            self._compiled[key] = build(kernel, kind[1])
        return self._compiled[key]

    @staticmethod
    def _arguments(batch: _Batch, kernel: Elementwise, clip: float) -> Iterator[list[list[Any]]]:
        """All the leaves at once, or else a widened, contiguous copy of one at a time."""
        home, _, is_direct = batch.kind
        first = batch.members[0][0]
        last = (
            [flat(first.new_full((1,), clip, dtype=wide_type(first)), home)]
            if "clip" in kernel.arrays
            else []
        )
        if is_direct:
            yield [[flat(g, home), *arrays, *last] for _, g, arrays, _ in batch.members]
            return
        for p, g, arrays, _ in batch.members:
            x, g = (
                t.to(wide_type(p), memory_format=torch.contiguous_format, copy=True) for t in (p, g)
            )
            yield [[flat(g, home), flat(x, home), *arrays, *last]]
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
                rows += [
                    reduce(arrays, uniforms) for arrays in self._arguments(batch, kernel, clip)
                ]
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
        for some in [batches] * bool(batches) if is_joint else ([batch] for batch in batches):
            if not some[0].program.is_elementwise:
                self._add_totals(some, clip)
        ready = [
            (b, self._kernel(b.program.kernel, b.program, b.kind), b.program.on_host(b.inputs))
            for b in batches
        ]

        def write() -> None:
            state.update(fresh)
            for batch, launch, values in ready:
                kernel = batch.program.kernel
                for arrays in self._arguments(batch, kernel, clip):
                    launch(arrays, values[: kernel.uniforms])()
                keys = (self._keys[name] for name in batch.program.scalars)
                after = dict(
                    zip(keys, values[kernel.uniforms :], strict=True), step=int(batch.inputs["t"])
                )
                for member in batch.members:
                    member[3].update(after)

        return write
