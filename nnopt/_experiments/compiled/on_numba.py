"""Lanes in one compiled kernel, on all cores.

What lets it vectorise: steps outside, a lane loop of fixed length inside, and a block's whole
state in one array at constant offsets.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.jit import jit
from nnopt._devices.threads import in_parallel, thread_count
from nnopt._experiments.compiled.loop import LaneLoop, first_rows, must_be_finite
from nnopt._experiments.compiled.on_numpy import Lanes
from nnopt._experiments.noise import GOLDEN, MIXERS
from nnopt._expression.printers import NUMBA, NUMBA64, emit, indent

BLOCK = 128
_WORTH_A_THREAD = 1 << 17  # steps, over all lanes
_ARGUMENTS = "real[][], float64[][], int64[][], const real[][], const float64[][], int64, real"
_CHOICES = ("where", "max", "min")

# `noise.normals`, for one seed and step.
_NORMALS = [
    "@inline",
    "def mix(z):",
    *(f"    z = (z ^ (z >> np.uint64({s}))) * np.uint64({factor})" for s, factor in MIXERS),
    "    return z ^ (z >> np.uint64(31))",
    "@inline",
    "def normals(seed, step):",
    f"    golden = np.uint64({GOLDEN})",
    "    bits = mix(mix(np.uint64(seed) + golden) + np.uint64(step + 1) * golden)",
    "    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) * 2.0**-32))",
    "    angle = (bits & np.uint64(0xFFFFFFFF)) * (2 * np.pi * 2.0**-32)",
    "    return radius * np.cos(angle), radius * np.sin(angle)",
]

# Division is the slowest arithmetic. With one correction, a product with the divisor's inverse
# rounds as the quotient does (Brisebarre, Muller and Raina, 2004), unless the remainder underflows.
_QUOTIENT = [
    "@inline",
    "def quotient(a, b):",
    "    inverse = real(1) / b",
    "    rough = a * inverse",
    "    return fma(fma(-rough, b, a), inverse, rough)",
]
_DIALECT = NUMBA._replace(ops={**NUMBA.ops, "quotient": "quotient({0}, {1})"})


@functools.lru_cache(maxsize=256)
def _with_quotients(loop: LaneLoop) -> tuple[LaneLoop, list[int]]:
    """With `quotient` for divisions such as a bias correction, and the columns of their divisors.

    It gives NaN for an infinite numerator, so it serves only where that is divergence anyway.
    """
    nodes, columns = list(loop.narrow.nodes), []
    finite = must_be_finite(loop.narrow, loop.narrow.outputs[: loop.rows.index("poison")])
    uniforms = [("in", name) for name in loop.uniforms]
    for i, (op, *operands) in enumerate(nodes):
        if op == "div" and operands[0] in finite and nodes[operands[1]] in uniforms:
            nodes[i] = ("quotient", *operands)
            columns.append(uniforms.index(nodes[operands[1]]))
    return loop._replace(narrow=loop.narrow._replace(nodes=tuple(nodes))), columns


def source(loop: LaneLoop) -> str:
    """The kernel's text."""
    lane = [f"{name} = state[{j * BLOCK} + i]" for j, name in enumerate(loop.rows)]
    lane += [f"{name} = wide[{j * BLOCK} + i]" for j, name in enumerate(loop.wide_rows)]
    if loop.seeded:
        lane.append("nx, ny = normals(seeds[block, i], taken + k)")
    lines, results = emit(loop.wide, NUMBA64, prefix="h")
    lane += lines
    lane += [f"{name} = real({value})" for name, value in zip(loop.derived, results, strict=False)]
    lane += [f"wide[{j * BLOCK} + i] = {v}" for j, v in enumerate(results[len(loop.derived) :])]
    lines, results = emit(loop.narrow, _DIALECT)
    lane += lines
    for j, (value, node) in enumerate(zip(results, loop.narrow.outputs, strict=True)):
        # LLVM would turn "the old value or a new one" into a masked store, which on AMD's cores
        # doubles the time of the whole kernel. It can't know that `one` is 1.
        factor = " * one" if loop.narrow.nodes[node][0] in _CHOICES else ""
        lane.append(f"state[{j * BLOCK} + i] = {value}{factor}")

    step = [f"{name} = uniforms[k, {j}]" for j, name in enumerate(loop.uniforms)]
    step += [f"{name} = shared[k, {j}]" for j, name in enumerate(loop.shared)]
    step += [f"for i in range({BLOCK}):", *indent(lane)]
    block = ["state, wide = states[block], wides[block]", "for k in range(len(uniforms)):"]
    body = ["for block in range(len(states)):", *indent([*block, *indent(step)])]
    head = "def kernel(states, wides, seeds, uniforms, shared, taken, one):"
    return "\n".join([*_NORMALS, *_QUOTIENT, head, *indent(body), ""])


@functools.lru_cache(maxsize=256)
def _kernel(loop: LaneLoop, dtype: np.dtype[Any]) -> Callable[..., None]:
    # With sines, it rounds differently from other back ends in any case.
    liberties = "contract arcp" if "far" in loop.rows else ""
    return jit(source(loop), _ARGUMENTS, dtype.name, liberties)


def _padded(rows: Array) -> Array:
    """(rows, lanes) as (rows, blocks, BLOCK). Copies of the last lane fill the last block."""
    count, lanes = rows.shape
    blocks = -(-lanes // BLOCK)
    if lanes % BLOCK:
        rows = rows[:, np.minimum(np.arange(blocks * BLOCK), lanes - 1)]
    return rows.reshape(count, blocks, BLOCK)


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Empty, from the start of a cache line. Vectors that straddle two lines cost a tenth more."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class CompiledLanes(Lanes):
    """`where` says whether to use threads."""

    most = 1 << 14  # so few that their memory is used again, and costs no page faults
    first_stretch = 1 << 24

    def __init__(self, loop: LaneLoop, first: Array, wide: Array, seeds: Array, where: Any) -> None:
        self.loop, self.count, self.threaded = loop, len(seeds), where
        points = _padded(first)
        state = _aligned((points.shape[1], len(loop.rows), BLOCK), first.dtype)
        self.rows = first_rows(loop, points, state.swapaxes(0, 1))
        others = (_padded(rows).swapaxes(0, 1).copy() for rows in (wide, seeds[None]))
        self.arrays = [array.reshape(len(state), -1) for array in (state, *others)]

    def advance(self, taken: int, uniforms: Array, shared: Array) -> None:
        blocks = len(self.arrays[0])
        parts = min(8 * thread_count(), blocks * BLOCK * len(uniforms) // _WORTH_A_THREAD)
        size = -(-blocks // parts) if self.threaded and parts else blocks
        jobs = [
            (*(array[low : low + size] for array in self.arrays), uniforms, shared, taken, 1.0)
            for low in range(0, blocks, size)
        ]
        quick, columns = _with_quotients(self.loop)
        divisors = abs(uniforms[:, columns])
        is_quick = "far" not in self.loop.rows and ((divisors > 1e-9) & (divisors < 1e9)).all()
        in_parallel(_kernel(quick if is_quick else self.loop, uniforms.dtype), jobs)

    def read(self, names: Sequence[str]) -> Array:
        first = self.loop.rows.index(names[0])
        return self.rows[first : first + len(names)].reshape(len(names), -1)[:, : self.count]
