"""The CUDA C of our kernels. Writing it needs no card."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._devices.base import Elementwise
from nnopt._expression.printers import c_dialect, emit, indent

CHUNK = 4096  # the elements that a block of threads takes at a time
C_TYPES = {"float32": "float", "float64": "double"}
Parameters = Sequence[tuple[str, str]]

# Casts come first, so that an index beyond 2^31 can't overflow.
_LOOP = [
    "const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;",
    "const long long stride = (long long)gridDim.x * blockDim.x;",
    "#pragma unroll 1",  # unrolling it would cost a division, and registers
    "for (long long i = first; i < n; i += stride) {",
]
_FIND_ROW = """\
// A row is one tensor: its first {unit}, its size, and its addresses.
int low = 0, high = rows;
while (high - low > 1) {{
    const int middle = (low + high) / 2;
    if (table[middle * {width}] <= {unit}) low = middle; else high = middle;
}}
const long long* row = table + low * {width};"""
_SIZE = f"const int size = row[1] - start < {CHUNK} ? row[1] - start : {CHUNK};"


def _listed(parameters: Parameters) -> str:
    return ", ".join(f"{kind} {name}" for kind, name in parameters)


def _function(parameters: Parameters, body: Sequence[str]) -> list[str]:
    head = f'extern "C" __global__ void kernel({_listed([*parameters, ("long long", "n")])}) {{'
    return [head, *indent(list(body)), "}", ""]


def _loop(terms: str, body: list[str]) -> list[str]:
    return ["#pragma unroll 1", f"for ({terms}) {{", *indent(body), "}"]


def kernel_text(parameters: Parameters, loop: Sequence[str]) -> str:
    """A kernel that runs `loop` for each i below n, its last parameter."""
    return "\n".join(_function(parameters, [*_LOOP, *indent(loop), "}"]))


class Element(NamedTuple):
    """What happens to one element. `lines` read `g_i` and so on, and set `g` or `part0`."""

    ctype: str
    arrays: Sequence[str]
    changed: Sequence[str]
    shared: Parameters
    lines: Sequence[str]
    totals: Sequence[str] = ()  # "add" or "max", for each part
    kept: Sequence[str] = ()  # what each thread leaves, from total0 and so on
    own: int = 0  # how many of `shared`, the last ones, each tensor has for itself

    @property
    def parameters(self) -> Parameters:
        """Those of `table_text`, but for n."""
        found = [("const long long* __restrict__", "table"), ("int", "rows")]
        found += self.shared[: len(self.shared) - self.own]
        if self.own:
            found.append((f"const {self.ctype}* __restrict__", "uniforms"))
        if self.kept:
            found.append(("double* __restrict__", "kept"))
        return found


def element_of(kernel: Elementwise, ctype: str, apart: bool = False) -> Element:
    """A rule's lines. If `apart`, each tensor has uniforms of its own."""
    arrays, own = ("g", *kernel.written), kernel.uniforms * apart
    shared = [(f"const {ctype}* __restrict__", name) for name in kernel.arrays[len(arrays) :]]
    shared += [(ctype, f"u{i}") for i in range(kernel.uniforms)]
    names = {name: f"{name}_i" for name in arrays} | {"clip": "clip[0]"}
    lines, results = emit(kernel.graph, c_dialect(ctype), names)
    lines = [f"const {ctype} {a}_i = {a};" for a in arrays if a in kernel.graph.inputs] + lines
    if not kernel.totals:
        new = {a: r for a, r in zip(kernel.written, results, strict=True) if r != names[a]}
        lines += [f"{a} = {new[a]};" for a in new]
        return Element(ctype, arrays, [*new], shared, lines, own=own)
    totals = ["add" if total == "sum" else "max" for total in kernel.totals]
    for k, (total, result) in enumerate(zip(totals, results, strict=True)):
        lines.append(f"part{k} = {c_dialect(ctype).ops[total].format(f'part{k}', result)};")
    kept = [f"total{k}" for k in range(len(totals))]
    return Element(ctype, arrays, (), shared, lines, totals, kept, own)


def squares(ctype: str) -> Element:
    """A sum of (scale · g)². In float32, huge and tiny values are scaled and summed apart."""
    scale = [("double", "scale")]
    if ctype == "double":
        lines = ["part0 += (g * scale) * (g * scale);"]
        return Element(ctype, ["g"], (), scale, lines, ["add"], ["total0"])
    lines = [
        "const bool huge = fabsf(g) > 1e12f, tiny = fabsf(g) < 1e-12f;",
        f"const float scaled = g * (huge ? {2.0**-90}f : tiny ? {2.0**90}f : 1.0f);",
        "part0 += huge || tiny ? 0.0f : scaled * scaled;",
        "part1 += huge ? scaled * scaled : 0.0f;",
        "part2 += tiny ? scaled * scaled : 0.0f;",
    ]
    kept = f"(total0 + total1 * {2.0**180} + total2 * {2.0**-180}) * scale * scale"
    return Element(ctype, ["g"], (), scale, lines, ["add"] * 3, [kept])


def _device_function(one: Element) -> list[str]:
    own = [(f"{one.ctype}&" if a in one.changed else one.ctype, a) for a in one.arrays]
    parts = [(f"{one.ctype}&", f"part{k}") for k in range(len(one.totals))]
    head = f"__device__ __forceinline__ void element({_listed([*own, *one.shared, *parts])}) {{"
    return [head, *indent(list(one.lines)), "}"]


def _call(one: Element, place: str) -> str:
    given = [*map(place.format, one.arrays), *(name for _, name in one.shared)]
    return f"element({', '.join(given + [f'part{k}' for k in range(len(one.totals))])});"


def table_text(one: Element) -> str:
    """One launch for any number of tensors.

    A step has n chunks in all. A sum has n blocks, each within one tensor, so that the totals can
    be each tensor's own. A thread adds up its few elements of a chunk in their own type, and the
    chunks in float64, which is slow on most cards. It keeps its own totals, so the order is fixed.
    """
    real, count = one.ctype, 4 if one.ctype == "float" else 2
    firsts = ["0.0f" if total == "add" else "logf(0.0f)" for total in one.totals]
    addresses = [f"row[{i + 2}]" for i in range(len(one.arrays))]
    packed = [f"Pack {a}_pack = ((const Pack*){a})[i];" for a in one.arrays]
    packed += ["#pragma unroll", f"for (int j = 0; j < {count}; j++) {_call(one, '{}_pack.at[j]')}"]
    packed += [f"((Pack*){a})[i] = {a}_pack;" for a in one.changed]
    width = len(addresses) + 2
    row = _FIND_ROW.format(width=width, unit="block" if one.kept else "chunk").splitlines()
    for k, (kind, name) in enumerate(one.shared[len(one.shared) - one.own :]):
        row.append(f"const {kind} {name} = uniforms[low * {one.own} + {k}];")
    chunk = [
        _SIZE,
        *(
            f"{real}* {a} = ({real}*){at} + start;"
            for a, at in zip(one.arrays, addresses, strict=True)
        ),
        *(f"{real} part{k} = {first};" for k, first in enumerate(firsts)),
        "// Each thread takes 16 bytes at a time if the addresses allow it, and then what is left.",
        f"const int packs = ({' | '.join(addresses)}) & 15 ? 0 : size / {count};",
        *_loop("int i = threadIdx.x; i < packs; i += blockDim.x", packed),
        *_loop(
            f"int i = {count} * packs + threadIdx.x; i < size; i += blockDim.x",
            [_call(one, "{}[i]")],
        ),
    ]
    for k, total in enumerate(one.totals):
        chunk.append(
            f"total{k} = {c_dialect('double').ops[total].format(f'total{k}', f'part{k}')};"
        )
    if one.kept:
        starts = f"long long start = (block - row[0]) * {CHUNK}; start < row[1]; start += stride"
        body = [
            "const long long block = blockIdx.x;",
            *row,
            f"const long long stride = ((low + 1 < rows ? row[{width}] : n) - row[0]) * {CHUNK};",
            *(f"double total{k} = {first};" for k, first in enumerate(firsts)),
            *_loop(starts, chunk),
        ]
        for k, value in enumerate(one.kept):
            body.append(f"kept[({k} * n + block) * blockDim.x + threadIdx.x] = {value};")
    else:
        chunk = [*row, f"const long long start = (chunk - row[0]) * {CHUNK};", *chunk]
        body = _loop("long long chunk = blockIdx.x; chunk < n; chunk += gridDim.x", chunk)
    pack = f"struct alignas(16) Pack {{ {real} at[{count}]; }};"
    return "\n".join([*_device_function(one), pack, *_function(one.parameters, body)])


def rows_text(one: Element) -> tuple[str, Parameters]:
    """For rows of `width` elements, each of whose `parts` has its uniforms in `table`."""
    parameters = [(f"{one.ctype}* __restrict__", name) for name in one.arrays]
    parameters += [
        (f"const {one.ctype}* __restrict__", "table"),
        ("const int* __restrict__", "part"),
    ]
    parameters += [("long long", "width"), ("long long", "parts")]
    loop = ["const long long row = i / width, at = row * parts + part[i - row * width];"]
    for k, (kind, name) in enumerate(one.shared):
        loop.append(f"const {kind} {name} = table[at * {len(one.shared)} + {k}];")
    text = kernel_text(parameters, [*loop, _call(one, "{}[i]")])
    return "\n".join([*_device_function(one), text]), parameters


def step_source(kernel: Elementwise, dtype: np.dtype[Any], apart: bool = False) -> str:
    """What a step compiles."""
    return table_text(element_of(kernel, C_TYPES[dtype.name], apart))
