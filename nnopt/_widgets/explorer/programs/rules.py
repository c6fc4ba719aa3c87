"""Describe an optimizer for the page: its controls, and code for each branch that they reach."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnopt._base.errors import Error
from nnopt._engine.constructors import init_may_use_settings
from nnopt._engine.conventions import conventions_of
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program, setting_values
from nnopt._engine.settings import Setting
from nnopt._experiments.compiled.planar import first_graph, may_read_box, planar_program, widths
from nnopt._experiments.config import Bounds
from nnopt._expression.graph import Graph
from nnopt._problems.problem import Problem
from nnopt._widgets.explorer.programs.printing import Code, RotatableSurface, rule_code
from nnopt._widgets.explorer.programs.step_panel import explanation
from nnopt._widgets.ranges import setting_title, stops

_COMMON = ("weight_decay", "clip_norm")
_NO_CONTROL = ("convention", "schedule", "check_finite")
_MAX_BRANCHES = 16


def _is_common(setting: Setting) -> bool:
    return setting.group == "rule" or setting.name in _COMMON


def fields(opt: Optimizer) -> list[dict[str, Any]]:
    """Describe the hyperparameters that have a control in the Settings drawer.

    The learning rate has no stops here, because the page makes those itself.
    """
    listed = [f for f in opt._fields.values() if f.name not in _NO_CONTROL and f.kind != "other"]
    if len(conventions := conventions_of(type(opt))) > 1:
        listed.append(Setting("convention", conventions[0], "choice", choices=conventions))
    descriptions = []
    for setting in listed:
        numeric = setting.kind in ("float", "int")
        value = getattr(opt, setting.name)
        title = setting_title(setting.name) if numeric else setting.name.replace("_", " ")
        descriptions.append(
            setting._asdict()
            | {"default": None, "title": title}
            | {"everyday": _is_common(setting) or setting.name == "convention"}
            | {"stops": stops(setting, value) if numeric and setting.name != "lr" else None}
        )
    return descriptions


def _branches(
    opt: Optimizer,
    program: Program,
    adjustable: Collection[str],
    traced: Callable[[Optimizer], Program | str],
) -> Iterator[tuple[Optimizer, Program]]:
    """Yield `opt` with other values that change its step's branch, such as a decay above 0.

    Common and `adjustable` hyperparameters are tried in every combination, and the rest one at a
    time. Each optimizer comes with its program.
    """
    known, waiting = [program], [(opt, program)]
    for variant, variant_program in waiting:
        values = setting_values(variant)
        for name, key in opt._floats.items():
            setting = opt._fields[name]
            combines = _is_common(setting) or name in adjustable
            if key not in variant_program.guards.inputs or not (combines or variant is opt):
                continue
            offered = stops(setting, values[key])
            for value in (offered[0], offered[len(offered) // 2], offered[-1]):
                if any(other.fits(values | {key: value}) for other in known):
                    continue
                try:
                    branch = variant.replace(**{name: value})
                    branch_program = traced(branch)
                except Error:
                    continue
                if isinstance(branch_program, Program):
                    known.append(branch_program)
                    if combines:
                        waiting.append((branch, branch_program))
                    yield branch, branch_program


class PrintedRule(NamedTuple):
    """A rule for the page. `runs` says whether the page can compute its steps."""

    part: dict[str, Any]
    code: list[Code]
    runs: bool


@dataclass(frozen=True)
class Branch:
    """One branch of a rule, with all that its printed code depends on."""

    optimizer: Optimizer = field(compare=False)  # any optimizer that takes this branch
    constants: tuple[type, str]  # from `constants_of`
    program: Program
    first: Graph | None  # the initial state, which a user's `init` may take from a global
    size: int
    box: Bounds | None
    dtype: str
    surface: RotatableSurface | None


def constants_of(opt: Optimizer) -> tuple[type, str]:
    """Return the class, and the hyperparameters that are constants in the printed code."""
    inputs = (*opt._floats, "schedule")
    return type(opt), repr([value for name, value in opt.settings.items() if name not in inputs])


def printed_branch(branch: Branch) -> tuple[dict[str, Any], Code]:
    """Return a branch's description for the page, and its code."""
    opt, program, first = branch.optimizer, branch.program, branch.first
    size, dtype = branch.size, branch.dtype
    loss = branch.surface if program.needs_loss else None
    description, graph = explanation(opt, program, size, dtype, loss.graph if loss else None)
    floats = tuple(opt._floats.values())
    code = rule_code(program, floats, first, graph, size, branch.box, dtype, loss)
    part = {
        "code": code.name,
        "runs": bool(first) and not may_read_box(opt, branch.box),
        "slots": program.slots,
        "arrays": program.arrays,
        "widths": widths(program),
        "scalars": program.scalars,
    }
    return part | description, code


def rule_for(
    opt: Optimizer,
    problem: Problem,
    box: Bounds | None,
    dtype: str,
    surface: RotatableSurface | None,
    adjustable: Collection[str] | None,
    print_branch: Callable[[Branch], tuple[dict[str, Any], Code]],
) -> PrintedRule:
    """Print the branches of an optimizer's rule that its controls can reach.

    Only the current branch is printed if `adjustable` is None, or if a custom `__init__` may derive
    any value from the hyperparameters. `print_branch` is `printed_branch`, with the view's cache.
    """
    traced = functools.partial(planar_program, problem, dtype=dtype)
    program = traced(opt)
    if not isinstance(program, Program):
        return PrintedRule({"branches": [], "remark": f"No equations, since {program}."}, [], False)
    is_fixed = adjustable is None or init_may_use_settings(type(opt))
    others = () if is_fixed else _branches(opt, program, adjustable or (), traced)
    reachable = itertools.chain([(opt, program)], others)
    constants, size = constants_of(opt), problem.size
    branches, code = [], []
    for variant, variant_program in itertools.islice(reachable, _MAX_BRANCHES):
        first = first_graph(variant, variant_program, size, dtype)
        description, source = print_branch(
            Branch(variant, constants, variant_program, first, size, box, dtype, surface)
        )
        branches.append(description)
        code.append(source)
    part = {"floats": list(opt._floats), "branches": branches, "remark": ""}
    return PrintedRule(part, code, bool(branches[0]["runs"]))
