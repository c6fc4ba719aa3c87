"""An optimizer as the page knows it: its controls, and a program for each branch within reach."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from nnopt._base.errors import Error
from nnopt._engine.constructors import has_own_init
from nnopt._engine.conventions import conventions_of
from nnopt._engine.equations import derivation, letters
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values
from nnopt._engine.settings import Setting
from nnopt._experiments.trial import Bounds
from nnopt._expression.graph import Graph, ancestors
from nnopt._widgets.explorer.programs.printing import Code, first_slots, is_scalar, rule_code
from nnopt._widgets.ranges import setting_title, stops

_EVERYDAY = ("weight_decay", "clip_norm")
_NO_CONTROL = ("convention", "schedule", "check_finite")
_MOST_BRANCHES = 16


def _is_everyday(setting: Setting) -> bool:
    return setting.group == "rule" or setting.name in _EVERYDAY


def fields(opt: Optimizer) -> list[dict[str, Any]]:
    """The settings that have a control in the drawer. The page makes a rate's stops itself."""
    listed = [f for f in opt._fields.values() if f.name not in _NO_CONTROL and f.kind != "other"]
    if len(conventions := conventions_of(type(opt))) > 1:
        listed.append(Setting("convention", conventions[0], "choice", choices=conventions))
    found = []
    for field in listed:
        numeric, value = field.kind in ("float", "int"), getattr(opt, field.name)
        title = setting_title(field.name) if numeric else field.name.replace("_", " ")
        found.append(
            field._asdict()
            | {"default": None, "title": title}
            | {"everyday": _is_everyday(field) or field.name == "convention"}
            | {"stops": stops(field, value) if numeric and field.name != "lr" else None}
        )
    return found


def _branches(opt: Optimizer, program: Program, moved: Collection[str]) -> Iterator[Optimizer]:
    """`opt` with other values of the settings that its step branches on, such as a decay above 0.

    Everyday settings and those that are `moved` come in every combination, and the rest singly.
    """
    known, waiting = [program], [(opt, program)]
    for one, its in waiting:
        values = setting_values(one)
        for name, key in opt._floats.items():
            field = opt._fields[name]
            combines = _is_everyday(field) or name in moved
            if key not in its.guards.inputs or not (combines or one is opt):
                continue
            offered = stops(field, values[key])
            for value in (offered[0], offered[len(offered) // 2], offered[-1]):
                if any(other.fits(values | {key: value}) for other in known):
                    continue
                try:
                    branch = one.replace(**{name: value})
                    found = branch._program()
                except Error:
                    continue
                if isinstance(found, Program):
                    known.append(found)
                    waiting += [(branch, found)] * combines
                    yield branch


def _symbols(opt: Optimizer, program: Program) -> tuple[list[dict[str, Any]], Graph]:
    """Every symbol in the equations, the given ones first, and the graph of their values."""
    lines = derivation(opt)
    parts = ancestors(value for _, value in lines)
    inputs, written = [part for part in parts if part.op == "in"], letters(opt, parts)
    found = [{"name": part.payload, "text": written[part.serial].text} for part in inputs]
    found += [line._asdict() for line, _ in lines]
    graph = Graph.of([*inputs, *(value for _, value in lines)])
    kinds = zip(found, is_scalar(graph, program), strict=True)
    return [symbol | {"scalar": scalar} for symbol, scalar in kinds], graph


class Rule(NamedTuple):
    """`part` is what the page gets, and `runs` says whether it can take the steps itself."""

    part: dict[str, Any]
    code: list[Code]
    runs: bool


def rule_for(
    opt: Optimizer, size: int, box: Bounds | None, dtype: str, moved: Collection[str] | None
) -> Rule:
    """Only the branch that it takes now is printed if `moved` is None, or if a constructor of its
    own may derive anything from the settings.
    """
    program = opt._program()
    if not isinstance(program, Program):
        return Rule({"branches": [], "remark": f"No equations, since {program}."}, [], False)
    others = () if moved is None or has_own_init(type(opt)) else _branches(opt, program, moved)
    branches, code = [], []
    for one in itertools.islice(itertools.chain([opt], others), _MOST_BRANCHES):
        its: Any = one._program()
        symbols, graph = _symbols(one, its)
        first = first_slots(one, its)
        code.append(rule_code(its, tuple(opt._floats.values()), first, graph, size, box, dtype))
        slots = {"arrays": its.arrays, "scalars": its.scalars, "slots": its.slots}
        branches.append({"code": code[-1].name, "symbols": symbols, "runs": bool(first), **slots})
    part = {"floats": list(opt._floats), "branches": branches, "remark": ""}
    return Rule(part, code, branches[0]["runs"])
