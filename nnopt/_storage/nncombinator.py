"""nncombinator's state files: bare numbers, as text or as big-endian floats.

It has one optimizer for each array, so a tree is its leaves' states one after another.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnopt._base.archive import name_of
from nnopt._base.atomic import replacing
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError, InputTypeError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import LeafState, Memory
from nnopt._storage import foreign, text

_LIBRARY = "nncombinator"
# The slots in file order. Adam's are followed by the next step's powers of its betas.
_SLOTS = {"SGD": "", "Momentum": "b", "Adagrad": "s", "RMSprop": "vb", "Adam": "mv", "AdamW": "mv"}
_BLOCK = 1 << 16


def _powers(opt: Optimizer, dtype: Any) -> Iterator[Array]:
    """Blocks of the rows (β₁, β₂)^(t+1) for t = 0, 1, ..., rounded as repeated products are.

    They end once underflow has brought both to a standstill.
    """
    betas = np.array([opt.settings["beta1"], opt.settings["beta2"]], dtype)
    last = np.ones(2, dtype)
    while True:
        with np.errstate(under="ignore"):
            block = np.cumprod(np.vstack([last, np.tile(betas, (_BLOCK, 1))]), axis=0)[1:]
        yield block
        if (block[-1] == block[-2]).all():
            return
        last = block[-1]


def _powers_after(opt: Optimizer, dtype: Any, t: int) -> Array:
    for block in _powers(opt, dtype):
        row: Array = block[min(t, _BLOCK - 1)]
        if (t := t - _BLOCK) < 0:
            break
    return row


def _count(opt: Optimizer, saved: Array, name: str) -> tuple[int, bool]:
    """The step count that these powers stand for, and whether they can tell it."""
    tiny = np.finfo(saved.dtype).tiny
    for i, block in enumerate(_powers(opt, saved.dtype)):
        with np.errstate(all="ignore"):
            gaps = (abs(block - saved) / np.maximum(saved, tiny)).max(axis=1)
        best = int(gaps.argmin())
        if gaps[best] < 2e-5 and (best < _BLOCK - 1 or not gaps[best]):
            return i * _BLOCK + best, bool(saved.max() > tiny)
        if not (block[-1] * 1.001 >= saved).all() or i > 2000:
            break
    raise FormatError(
        f"{name} holds {saved[0]!s} and {saved[1]!s}, which are no powers of beta1="
        f"{opt.settings['beta1']} and beta2={opt.settings['beta2']}. Give the optimizer the betas "
        "that it was trained with."
    )


def _spelt(value: Any) -> str:
    return "NaN" if np.isnan(value) else np.format_float_positional(value, unique=True, trim="-")


def save(opt: Optimizer, target: Any, binary: bool) -> None:
    """Write the state as nncombinator would."""
    rule = foreign.rule_in(opt, _LIBRARY)
    rows = []
    for leaf in foreign.exported(opt, _LIBRARY, _SLOTS[rule]).values():
        slots = [leaf.slots[name].ravel() for name in _SLOTS[rule]]
        rows += [-slots[0]] if rule == "Momentum" else slots  # it keeps the step, not its negative
        if rule.startswith("Adam"):
            rows += list(_powers_after(opt, leaf.dtype, leaf.t).reshape(2, 1))
    with replacing(target) as file:
        for row in rows:
            if binary:
                file.write(row.astype(row.dtype.newbyteorder(">")).tobytes())
            else:
                file.write(("\n" + "".join(f"{_spelt(value)} " for value in row)).encode())


def _binary_parts(source: Any, sizes: list[tuple[int, Any]], what: str) -> Iterator[Array]:
    data = text.read_all(source, growth=2)
    if isinstance(data, str):
        raise InputTypeError('The file is open for text. Open it with mode "rb".')
    if len(data) != (wanted := sum(count * dtype.itemsize for count, dtype in sizes)):
        raise FormatError(
            f"{name_of(source)} has {len(data):,} bytes, but {what} needs {wanted:,}."
        )
    at = 0
    for count, dtype in sizes:
        yield np.frombuffer(data, dtype.newbyteorder(">"), count, at).astype(dtype)
        at += count * dtype.itemsize


def _text_parts(source: Any, sizes: list[tuple[int, Any]], what: str) -> Iterator[Array]:
    wanted = sum(count for count, _ in sizes)
    rows, found, line = [np.empty(0)], 0, 1
    for line, content in text.content_lines(source):
        rows.append(text.numbers(content.split(), source, line))
        found += len(rows[-1])
        if found > wanted:
            raise text.line_error(source, line, f"too many numbers; {what} needs {wanted:,}.")
    if found < wanted:
        problem = f"too few numbers; the file ends after {found:,}, and {what} needs {wanted:,}."
        raise text.line_error(source, line, problem)
    values, at = np.concatenate(rows), 0
    for count, dtype in sizes:
        with np.errstate(over="ignore"):
            part = values[at : at + count].astype(dtype)
        yield part
        at += count


def load(opt: Optimizer, source: Any, params: Any, steps: int | None, binary: bool) -> Memory:
    """The memory that a state file describes for `params`."""
    rule = foreign.rule_in(opt, _LIBRARY)
    leaves, outline = foreign.needed_leaves(params, _LIBRARY)
    counted = adam = rule.startswith("Adam")

    def length(leaf: LeafState) -> int:
        return len(_SLOTS[rule]) * math.prod(leaf.shape)

    sizes = [(length(leaf) + 2 * adam, leaf.dtype) for leaf in leaves.values()]
    what = f"{rule}'s state for these parameters"
    parts = list((_binary_parts if binary else _text_parts)(source, sizes, what))
    counts: dict[bytes, tuple[int, bool]] = {}
    for leaf, part in zip(leaves.values(), parts, strict=True):
        slots = part[: length(leaf)].reshape(len(_SLOTS[rule]), *leaf.shape)
        slots = -slots if rule == "Momentum" else slots
        leaf.slots = {name: slots[i, ...] for i, name in enumerate(_SLOTS[rule])}
        if adam:
            if (key := part[-2:].tobytes()) not in counts:
                counts[key] = _count(opt, part[-2:], name_of(source))
            leaf.t, usable = counts[key]
            counted &= usable
    return foreign.imported(opt, _LIBRARY, leaves, outline, steps, counted)
