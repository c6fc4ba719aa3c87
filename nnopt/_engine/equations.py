"""A rule's equations, typeset from its trace, with the author's names for what lies between."""

import sys
import types
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnopt._base.escaping import markdown_text
from nnopt._engine.compiling import traced_program
from nnopt._engine.program import Pass, Program, slot_input
from nnopt._engine.state import ITERATE
from nnopt._engine.tracing import ANY_VECTOR, Operand, safe_copy, trace, usual_operand
from nnopt._expression.branches import Found
from nnopt._expression.expr import Expr
from nnopt._expression.graph import Graph, ancestors
from nnopt._expression.symbols import Symbol
from nnopt._expression.typeset import Math, as_letter, typeset

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class Equation(NamedTuple):
    """One line of a rule. `name` is the variable that it defines."""

    name: str
    latex: str
    text: str


def _trace_with_names(opt: "Optimizer", like: Operand) -> Found:
    """The results, and each value of each local variable, by its name and how many follow it."""
    seen: dict[str, list[Expr]] = {}

    def watch(frame: types.FrameType, event: str, _: Any) -> Any:
        code, caller = frame.f_code, (frame.f_back or frame).f_code
        is_helper = (caller.co_name, caller.co_filename) == ("update", code.co_filename)
        if code.co_name not in ("update", "gradient") and not is_helper:
            return None
        given = code.co_varnames[: code.co_argcount] if is_helper else ()
        values = {name: value for name, value in frame.f_locals.items() if name not in given}
        if event == "call" and code.co_name == "update":  # g and x, if the engine has changed them
            values = {"x'": values.get(code.co_varnames[1]), "g'": values.get(code.co_varnames[2])}
        for name, value in values.items():
            value = value.expr if type(value) is Symbol else value
            if type(value) is Expr and all(value is not old for old in seen.get(name, ())):
                seen.setdefault(name, []).append(value)
        return watch

    def named() -> Found:
        found: Found = {(n, i): v for n, each in seen.items() for i, v in enumerate(each[::-1])}
        seen.clear()
        return found

    def watched(copy: "Optimizer") -> Found:
        sys.settrace(watch)
        try:
            return trace(copy, like, named).found
        finally:
            sys.settrace(None)

    if sys.gettrace() is None:  # in a browser there is no other thread
        found = watched(safe_copy(opt))
    else:  # a thread has one trace function, and this one's belongs to a debugger
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(watched, safe_copy(opt)).result()
    return dict(zip(found, Graph.of(found.values()).call(), strict=True))


def _point_name(opt: "Optimizer") -> str:
    return "y" if "x" in opt._slots else "x"


def letters(opt: "Optimizer", parts: list[Expr]) -> dict[int, Math]:
    """The letter for each input among `parts`."""
    own = {"x": as_letter(_point_name(opt), "t-1"), "g": as_letter("g", "t"), "size": ("n", "n")}
    own |= {key: as_letter(name) for name, key in opt._floats.items()}
    own |= {slot_input(name): as_letter(name, "t-1") for name in opt._slots}
    inputs = (e for e in parts if e.op == "in")
    return {e.serial: Math(*own.get(e.payload) or as_letter(e.payload)) for e in inputs}


def legend(opt: "Optimizer", one: Pass, comment: str) -> str:
    """Comment lines that say what the uniforms of one of the rule's kernels stand for."""
    uniforms = one.host.call()[: one.kernel.uniforms]
    known = letters(opt, ancestors(uniforms))
    lines = [f"A pass that only reads, for {', '.join(one.names)}."] if one.names else []
    lines += ["Computed once a step, on the host, in float64:"]
    lines += [f"  u{i} = {typeset(value, known).text}" for i, value in enumerate(uniforms)]
    return "".join(f"{comment} {line}\n" for line in lines)


def equations(opt: "Optimizer") -> list[Equation]:
    """The step in the order in which it is computed. Empty if the rule can't be traced.

    One that depends on its parameter's shape is written for a matrix with more columns than rows,
    if it takes one.
    """
    operands = [] if opt._needs_f else [usual_operand(opt)]
    if isinstance(own := opt._program(), Program) and own.for_vectors and not opt._needs_f:
        operands = [ANY_VECTOR]
    shapes = [(2,)] if opt._joint else [(3, 4), (2, 2), (2,)]
    operands += [Operand(shape, np.dtype(float)) for shape in shapes]
    for like in operands if opt._has_rule else ():
        if isinstance(program := traced_program(opt, like), Program):
            return [line for line, _ in derivation(opt, program)]
    return []


def _lines(opt: "Optimizer", program: Program, found: Found) -> list[tuple[str, str, Expr]]:
    """The name, the subscript and the value of each equation.

    A variable's last value gets one, and an earlier value does if it is used more than once.
    """
    outputs = {name: found[i] for i, name in enumerate((_point_name(opt), *opt._slots))}
    kept = [name for name in program.slots if name != ITERATE or not program.solution]
    kept = [
        name
        for name in kept
        if (outputs[name].op, outputs[name].payload) != ("in", slot_input(name))
    ]
    lines = [(name, "t", outputs[name]) for name in (*kept, _point_name(opt))]
    needed = ancestors(value for *_, value in lines)
    uses = Counter(arg.serial for part in needed for arg in part.args)
    unnamed = {e.serial for e in needed if e.args} - {value.serial for *_, value in lines}
    local: dict[str, list[Expr]] = {}
    keys = [key for key in found if isinstance(key, tuple)]
    for name, later in sorted(keys, key=lambda key: key[1] > 0 or key[0] in outputs):
        value = found[name, later]
        if value.serial in unnamed and (uses[value.serial] > 1 or not (later or name in outputs)):
            unnamed.remove(value.serial)
            local.setdefault(f"{name}'" if name in ("g", *outputs) else name, []).append(value)
    for name, values in local.items():
        values.sort(key=lambda value: value.serial)
        lines += [(name, str(i) * (len(values) > 1), value) for i, value in enumerate(values, 1)]
    return lines


def derivation(
    opt: "Optimizer", program: Program, dtype: Any = np.float64
) -> list[tuple[Equation, Expr]]:
    """Each equation of one of its programs, with the expression that gives its value."""
    like = ANY_VECTOR if program.for_vectors else usual_operand(opt)
    if program.shape is not None:
        like = Operand(program.shape, np.dtype(dtype))
    lines = _lines(opt, program, _trace_with_names(opt, like))
    known = letters(opt, ancestors(value for *_, value in lines))
    used = {arg.serial for part in ancestors(v for *_, v in lines) for arg in part.args}
    last = [(_point_name(opt), "t")]
    lines.sort(key=lambda line: (line[:2] in last and line[2].serial not in used, line[2].serial))
    found = []
    for name, lowered, value in lines:
        left = Math(*as_letter(name, "t") if lowered == "t" else as_letter(name + lowered))
        if name.endswith("'"):
            latex, text = as_letter(name[:-1] + lowered)
            left = Math(rf"\tilde{{{latex}}}", text[0] + "\u0303" + text[1:])
        right = typeset(value, known)
        if value.args:
            known[value.serial] = left
        latex, text = f"{left.latex} = {right.latex}", f"{left.text} = {right.text}"
        found.append((Equation(name + lowered.strip("t"), latex, text), value))
    return found


def markdown(opt: "Optimizer") -> str:
    """What a notebook shows: the optimizer's purpose, equations and settings."""
    purpose = (vars(type(opt)).get("__doc__") or "").strip().partition("\n")[0]
    parts = [f"**{markdown_text(opt.name)}**. {markdown_text(purpose)}".strip()]
    if lines := [line.latex.replace(" = ", " &= ", 1) for line in equations(opt)]:
        parts.append("$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$")
    else:
        parts.append(markdown_text(f"It runs on whole arrays, because {opt.execution.reason}."))
    shown = {}
    for name, value in opt.settings.items():
        field = opt._fields[name]
        if field.group == "rule" or value != field.default or (name == "weight_decay" and value):
            letter = as_letter(name)[1] if field.kind == "float" else name
            heading = name if letter == name else f"{name} ({letter})"
            shown[heading] = f"{value:g}" if isinstance(value, float) else str(value)
    rows = [map(markdown_text, shown), ["---"] * len(shown), map(markdown_text, shown.values())]
    return "\n\n".join([*parts, "\n".join(f"| {' | '.join(row)} |" for row in rows)])
