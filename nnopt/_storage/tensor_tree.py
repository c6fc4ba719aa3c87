"""tensor-tree's parameter and optimizer files: one line `([shape], [values])` for each leaf."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnopt._base.atomic import write_text
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError, InputError, InputTypeError
from nnopt._base.nest import Path, flatten, map_with_paths, path_text
from nnopt._devices.base import host_array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import Memory
from nnopt._storage import foreign, text

_LIBRARY = "tensor-tree"
_SLOTS = {"SGD": "", "Momentum": "b", "Adagrad": "s", "RMSprop": "v", "Adam": "mv"}
_LINE = re.compile(r"\(\s*\[([0-9,\s]*)\]\s*,\s*\[([^][]*)\]\s*\)")


def _lines(arrays: Iterable[Array]) -> str:
    # repr gives every digit; the library's own writer keeps only six.
    return "".join(f"({list(a.shape)}, {a.astype(float).ravel().tolist()})\n" for a in arrays)


def _items(listed: str) -> list[str]:
    return [item.strip() for item in listed.split(",")] if listed.strip() else []


def _tensor(source: Any, line: int, content: str) -> Array:
    match = _LINE.fullmatch(content)
    if not match or not all(map(str.isdigit, _items(match[1]))):
        raise text.line_error(source, line, f"expected ([shape], [values]), not {content[:40]!r}.")
    shape, words = tuple(map(int, _items(match[1]))), _items(match[2])
    if len(words) != math.prod(shape):
        fault = "too few" if len(words) < math.prod(shape) else "too many"
        problem = f"{fault} numbers; the shape {shape} needs {math.prod(shape)}, not {len(words)}."
        raise text.line_error(source, line, problem + text.comma_hint(match[2]))
    return text.numbers(words, source, line).reshape(shape)


def _tensors(
    source: Any, lines: Sequence[tuple[int, str]], wanted: Sequence[tuple[Path, Any]]
) -> list[Array]:
    """One tensor for each (path, shape)."""
    tensors = [_tensor(source, *line) for line in lines]
    if len(lines) != len(wanted):
        line = lines[min(len(wanted), len(lines) - 1)][0] if lines else 1
        fault = "too few" if len(lines) < len(wanted) else "too many"
        problem = f"{fault} tensors; the file has {len(lines)}, and {len(wanted)} are needed."
        raise text.line_error(source, line, problem)
    for (line, _), (path, shape), tensor in zip(lines, wanted, tensors, strict=True):
        if shape != tensor.shape:
            problem = f"the shape is {tensor.shape}, but {path_text(path)} has {shape}."
            raise text.line_error(source, line, problem)
    return tensors


def save_parameters(target: Any, tree: Any) -> None:
    """Write the leaves of a tree, depth first."""
    if isinstance(tree, Optimizer):
        raise InputTypeError('Write an optimizer with opt.save(path, format="tensor-tree").')
    filled = [(path, leaf) for path, leaf in flatten(tree) if leaf is not None]
    write_text(target, _lines(host_array(leaf, path_text(path)) for path, leaf in filled))


def load_parameters(source: Any, like: Any) -> Any:
    """A tree laid out as `like`, or without it a list."""
    lines = text.content_lines(source)
    if like is None:
        return [_tensor(source, *line) for line in lines]
    leaves = foreign.blank_leaves(like)
    tensors = _tensors(source, lines, [(path, leaf.shape) for path, leaf in leaves.items()])
    by_path = {p: t.astype(leaves[p].dtype) for p, t in zip(leaves, tensors, strict=True)}
    return map_with_paths(lambda path, _: by_path.get(path), like)


def _slots_of(opt: Optimizer) -> str:
    rule = foreign.rule_in(opt, _LIBRARY)
    if rule == "RMSprop" and opt.settings["momentum"]:
        raise FormatError("tensor-tree's RMSprop has no momentum.")
    return _SLOTS[rule]


def save(opt: Optimizer, target: Any) -> None:
    """Write the state as tensor-tree would."""
    names = _slots_of(opt)
    leaves = foreign.exported(opt, _LIBRARY, names).values()
    head = ""
    if names == "mv":
        if len({leaf.t for leaf in leaves}) > 1:
            raise InputError("tensor-tree has one clock, but these leaves' step counts differ.")
        head = f"{sum(leaf.t for leaf in leaves)}\n"  # its clock ticks once for each leaf
    write_text(target, head + _lines(leaf.slots[name] for name in names for leaf in leaves))


def load(opt: Optimizer, source: Any, params: Any, steps: int | None) -> Memory:
    """The memory that an optimizer file describes for `params`."""
    names = _slots_of(opt)
    leaves, outline = foreign.needed_leaves(params, _LIBRARY)
    lines = text.content_lines(source)
    t, counted = 0, names == "mv"
    if counted:
        line, time = lines.pop(0) if lines else (1, "")
        if not re.fullmatch(r"\+?[0-9]{1,18}(\.0*)?", time):
            raise text.line_error(source, line, f"expected Adam's step count, not {time[:40]!r}.")
        t, rest = divmod(int(time.partition(".")[0]), max(1, len(leaves)))
        if rest and steps is None:
            problem = f"{time} ticks are no whole number of steps for {len(leaves)} leaves."
            raise text.line_error(source, line, f"{problem} Give the count with steps=.")
        counted = not rest
    wanted = [(path, leaf.shape) for _ in names for path, leaf in leaves.items()]
    tensors = iter(_tensors(source, lines, wanted))
    for name in names:
        for leaf in leaves.values():
            leaf.t, leaf.slots[name] = t, np.asarray(next(tensors), leaf.dtype)
    return foreign.imported(opt, _LIBRARY, leaves, outline, steps, counted)
