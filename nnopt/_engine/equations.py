"""A rule's equations, typeset from its trace, with the author's names for what lies between."""

import sys
import types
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

    profiler = sys.getprofile()
    sys.setprofile(watch if profiler is None else profiler)
    try:
        return [as_expr(result) for result in trace(opt).results], names
    finally:
        sys.setprofile(profiler)


def _letters(opt: "Optimizer", parts: list[Expr]) -> dict[int, Math]:
    """The letter for each input among `parts`."""
    letters = {"x": as_letter("x", "t-1"), "g": as_letter("g", "t")}
    letters |= {key: as_letter(name) for name, key in opt._floats.items()}
    letters |= {slot_input(name): as_letter(name, "t-1") for name in opt._slots}
    return {e.serial: Math(*letters[e.payload]) for e in parts if e.payload in letters}


def legend(opt: "Optimizer", program: Program, comment: str) -> str:
    """Comment lines that say what the uniforms of the rule's kernel stand for."""
    uniforms = program.host.call()[: program.kernel.uniforms]
    letters = _letters(opt, ancestors(uniforms))
    lines = ["Computed once a step, on the host, in float64:"]
    lines += [f"  u{i} = {typeset(value, letters).text}" for i, value in enumerate(uniforms)]
    return "".join(f"{comment} {line}\n" for line in lines)


def equations(opt: "Optimizer") -> list[Equation]:
    """The step in the order in which it is computed. Empty if the rule can't be traced."""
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

    known = _letters(opt, needed)
    found = []
    for name, value in sorted(lines.items(), key=lambda line: (line[0] == "x", line[1].serial)):
        left = Math(*as_letter(name, "t" if name in outputs else ""))
        if name.endswith("'"):
            left = Math(rf"\tilde{{{name[0]}}}", name[0] + "\u0303")
        right = typeset(value, known)
        if value.args:
            known[value.serial] = left
        found.append(Equation(name, f"{left.latex} = {right.latex}", f"{left.text} = {right.text}"))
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
