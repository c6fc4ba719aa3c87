"""A rule's equations, typeset from its trace, with the author's names for what lies between."""

import sys
import types
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from nnopt._base.escaping import markdown_text
from nnopt._engine.program import Program, slot_input
from nnopt._engine.tracing import trace
from nnopt._expression.graph import ancestors
from nnopt._expression.symbols import Expr, as_expr
from nnopt._expression.typeset import Math, as_letter, typeset

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class Equation(NamedTuple):
    """One line of a rule. `name` is the variable that it defines."""

    name: str
    latex: str
    text: str


def _trace_with_names(opt: "Optimizer") -> tuple[list[Expr], dict[str, Any]]:
    """The results of a trace, and the local variables of `update` as it returns."""
    names: dict[str, Any] = {}

    def watch(frame: types.FrameType, event: str, _: Any) -> None:
        if frame.f_code.co_name == "update" and event in ("call", "return"):
            values = dict(frame.f_locals)
            if event == "call":  # g and x, if the engine has changed them
                x, g = frame.f_code.co_varnames[1:3]
                values = {"x'": values.get(x), "g'": values.get(g)}
            names.update(values)

    # A thread has one profile function, and this one's may belong to a profiler.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(watch,)) as thread:
        results = thread.submit(trace, opt).result().results
    return [as_expr(result) for result in results], names


def letters(opt: "Optimizer", parts: list[Expr]) -> dict[int, Math]:
    """The letter for each input among `parts`."""
    own = {"x": as_letter("x", "t-1"), "g": as_letter("g", "t")}
    own |= {key: as_letter(name) for name, key in opt._floats.items()}
    own |= {slot_input(name): as_letter(name, "t-1") for name in opt._slots}
    inputs = (e for e in parts if e.op == "in")
    return {e.serial: Math(*own.get(e.payload) or as_letter(e.payload)) for e in inputs}


def legend(opt: "Optimizer", program: Program, comment: str) -> str:
    """Comment lines that say what the uniforms of the rule's kernel stand for."""
    uniforms = program.host.call()[: program.kernel.uniforms]
    known = letters(opt, ancestors(uniforms))
    lines = ["Computed once a step, on the host, in float64:"]
    lines += [f"  u{i} = {typeset(value, known).text}" for i, value in enumerate(uniforms)]
    return "".join(f"{comment} {line}\n" for line in lines)


def equations(opt: "Optimizer") -> list[Equation]:
    """The step in the order in which it is computed. Empty if the rule can't be traced."""
    return [line for line, _ in derivation(opt)]


def derivation(opt: "Optimizer") -> list[tuple[Equation, Expr]]:
    """Each equation, with the expression that gives its value."""
    program = opt._program()
    if not isinstance(program, Program):
        return []
    results, local = _trace_with_names(opt)
    outputs = dict(zip(("x", *opt._slots), results, strict=True))
    lines = {name: outputs[name] for name in (*program.slots, "x")}
    needed = ancestors(lines.values())
    unnamed = {e.serial for e in needed if e.args} - {e.serial for e in lines.values()}
    for name, value in local.items():
        if isinstance(value, Expr) and value.serial in unnamed and name not in outputs:
            unnamed.remove(value.serial)
            lines[name + "'" if name == "g" else name] = value

    known = letters(opt, needed)
    found = []
    for name, value in sorted(lines.items(), key=lambda line: (line[0] == "x", line[1].serial)):
        left = Math(*as_letter(name, "t" if name in outputs else ""))
        if name.endswith("'"):
            left = Math(rf"\tilde{{{name[0]}}}", name[0] + "\u0303")
        right = typeset(value, known)
        if value.args:
            known[value.serial] = left
        line = Equation(name, f"{left.latex} = {right.latex}", f"{left.text} = {right.text}")
        found.append((line, value))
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
