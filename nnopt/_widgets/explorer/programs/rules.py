"""An optimizer as the page knows it: its controls, and a program for each branch within reach."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from nnopt._base.errors import Error
from nnopt._engine.constructors import derives_from_settings
from nnopt._engine.conventions import conventions_of
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values
from nnopt._engine.settings import Setting
from nnopt._experiments.compiled.planar import first_graph, planar_program, sees_box, widths
from nnopt._experiments.trial import Bounds
from nnopt._problems.problem import Problem
from nnopt._widgets.explorer.programs.explaining import explanation
from nnopt._widgets.explorer.programs.printing import Code, Ground, rule_code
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


def _branches(
    opt: Optimizer,
    program: Program,
    moved: Collection[str],
    traced: Callable[[Optimizer], Program | str],
) -> Iterator[tuple[Optimizer, Program]]:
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
                    found = traced(branch)
                except Error:
                    continue
                if isinstance(found, Program):
                    known.append(found)
                    waiting += [(branch, found)] * combines
                    yield branch, found


class PrintedRule(NamedTuple):
    """`part` is what the page gets, and `runs` says whether it can take the steps itself."""

    part: dict[str, Any]
    code: list[Code]
    runs: bool


def rule_for(
    opt: Optimizer,
    problem: Problem,
    box: Bounds | None,
    dtype: str,
    surface: Ground | None,
    moved: Collection[str] | None,
) -> PrintedRule:
    """Only the branch that it takes now is printed if `moved` is None, or if a constructor of its
    own may derive anything from the settings.
    """
    traced, size = functools.partial(planar_program, problem, dtype=dtype), problem.size
    program = traced(opt)
    if not isinstance(program, Program):
        return PrintedRule({"branches": [], "remark": f"No equations, since {program}."}, [], False)
    is_fixed = moved is None or derives_from_settings(type(opt))
    others = () if is_fixed else _branches(opt, program, moved or (), traced)
    branches, code = [], []
    for one, its in itertools.islice(itertools.chain([(opt, program)], others), _MOST_BRANCHES):
        seen, floats = surface if its.looks else None, tuple(opt._floats.values())
        told, graph = explanation(one, its, size, dtype, seen and seen.graph)
        first = first_graph(one, its, size, dtype)
        code.append(rule_code(its, floats, first, graph, size, box, dtype, seen))
        slots = {"arrays": its.arrays, "widths": widths(its), "scalars": its.scalars}
        runs = bool(first) and not sees_box(one, box)
        branches.append({"code": code[-1].name, "runs": runs, "slots": its.slots} | slots | told)
    part = {"floats": list(opt._floats), "branches": branches, "remark": ""}
    return PrintedRule(part, code, bool(branches[0]["runs"]))
