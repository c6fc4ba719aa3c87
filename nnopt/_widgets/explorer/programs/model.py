"""Describe a scene as the plain data that `explorer/scene.js` edits, with the code to run it."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from nnopt._engine.program import Program
from nnopt._experiments.compiled.planar import planar_program
from nnopt._problems.loss_2d import TracedLoss2D
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.programs.outlines import typeset_lines
from nnopt._widgets.explorer.programs.printing import (
    Code,
    RotatableSurface,
    named_schedule_code,
    rotatable_surface,
    schedule_code,
    surface_code,
)
from nnopt._widgets.explorer.programs.rules import (
    PrintedRule,
    constants_of,
    fields,
    printed_branch,
    rule_for,
)
from nnopt._widgets.explorer.scene.member import RaceMember
from nnopt._widgets.explorer.scene.runner import is_reset
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo
from nnopt._widgets.packing import pack
from nnopt._widgets.ranges import SCHEDULES
from nnopt.plot._palette import BASINS, COLORS, MARKERS, SPARE

_COPIED_FIELDS = ("key", "label", "place", "on", "listed", "parent", "at", "is_fixed")
_PYTHON_ONLY = PrintedRule({"branches": [], "remark": ""}, [], False)


class Model(NamedTuple):
    """A scene for the page. `in_page` has the keys of the members that the page can compute."""

    scene: dict[str, Any]
    parts: dict[str, Any]
    in_page: set[int]


def _for_page(values: dict[str, Any]) -> dict[str, Any]:
    """Convert run options for the page.

    Its points are always pairs. A seed becomes text, since JavaScript's integers end at 2⁵³.
    """
    for name in values.keys() & {"start", "framed"}:
        if values[name]:
            values[name] = (*values[name], 0.0)[:2]
    if values.get("box"):
        values["box"] = values["box"][0], values["box"][-1]
    if "seed" in values:
        values["seed"] = str(values["seed"])
    return values


class ModelBuilder:
    """Builds a scene's `Model`, and traces and prints again only what an edit has changed."""

    def __init__(self) -> None:
        self._memo = Memo()
        # An edit that moves a rule to another branch leaves most of its branches as they were.
        self._print_branch = functools.lru_cache(maxsize=128)(printed_branch)

    def _loss_2d(self, scene: Scene) -> TracedLoss2D | None:
        form = self._memo.get(("form", None), (scene.base,), lambda: scene.base._fused_loss_2d())
        return form if isinstance(form, TracedLoss2D) else None

    def _rotated_surface(self, scene: Scene) -> RotatableSurface | None:
        form = self._loss_2d(scene)
        return rotatable_surface(form.graph, tuple(form.values)) if form else None

    def _rule(
        self, scene: Scene, member: RaceMember, adjustable: Collection[str] | None
    ) -> tuple[PrintedRule, bytes]:
        """Return a member's printed rule, and its packed part."""
        opt, memo = member.optimizer, self._memo
        if not scene.is_drawable:
            return _PYTHON_ONLY, pack(_PYTHON_ONLY.part)
        base = scene.base
        options = scene.run_options(member)
        box, dtype = options["box"], options["dtype"]
        program = memo.get(
            ("program", member.key),
            (opt, base, dtype),
            lambda: planar_program(base, opt.replace(), dtype),
        )
        surface = (
            self._rotated_surface(scene)
            if isinstance(program, Program) and program.needs_loss
            else None
        )
        # The guards belong to the cache key: with a custom __init__, they hold exact values.
        traced = (program.graph, program.guards) if isinstance(program, Program) else program
        sources = (base.size, constants_of(opt), traced, box, dtype, surface, adjustable)

        def make() -> tuple[PrintedRule, bytes]:
            rule = rule_for(
                opt.replace(), base, box, dtype, surface, adjustable, self._print_branch
            )
            return rule, pack(rule.part)

        return memo.get(("rule", member.key), sources, make)

    def _factor(self, member: RaceMember, steps: int) -> Code | Sequence[float] | int | None:
        """Return the schedule's factor: code, a table, 1 for no schedule, or None if unknown."""
        schedule = member.optimizer.schedule
        if member.schedule or not schedule:
            return named_schedule_code(member.schedule or "none") or 1
        sources = (schedule, steps)
        return self._memo.get(
            ("factor", member.key), sources, lambda: schedule_code(schedule.for_run(steps), steps)
        )

    def _surface(self, scene: Scene, code: list[Code]) -> dict[str, Any]:
        """Return the description of the surface, and add its printed functions to `code`."""
        base, params = scene.base, scene.params
        description: dict[str, Any] = {
            "params": list(params),
            "values": list(params.values()),
            "code": None,
        }
        description["names"] = base._variables if scene.is_drawable else ()
        if not scene.is_drawable:
            return description
        if (form := self._loss_2d(scene)) and (surface := self._rotated_surface(scene)):
            dtypes = {
                "float64",
                scene.dtype,
                *(scene.run_options(member)["dtype"] for member in scene.members),
            }
            printed = {dtype: surface_code(surface, dtype) for dtype in sorted(dtypes)}
            code += printed.values()
            description["code"] = {dtype: source.name for dtype, source in printed.items()}
            description["values"] = list(form.values.values())
        unrotated = base if isinstance(base, Surface) else scene.plane
        return description | {
            "domain": unrotated.domain,
            "bounded": unrotated._bounded,
            "minima": scene.plane.minima,
        }

    def __call__(self, scene: Scene, adjustable: Collection[str] | None, typeset: bool) -> Model:
        """Return the model of a scene, with typeset equations if `typeset` is true.

        `adjustable` names the hyperparameters that have a lesson's control or a map axis. If it
        is None, only the branch that each rule takes at its current values is printed.
        """
        keys = {None, *(member.key for member in scene.members)}
        self._memo.keep(lambda name: name[1] in keys)
        schedules = {name: named_schedule_code(name) for name in SCHEDULES}
        code = [source for source in schedules.values() if source]
        surface = self._surface(scene, code)
        kinds = [type(member.optimizer) for member in scene.members]
        parts: dict[str, Any] = {}
        members = []
        rules = []
        runnable = set()
        for member in scene.members:
            opt, key = member.optimizer, member.key
            rule, parts[f"rule:{key}"] = self._rule(scene, member, adjustable)
            parts[f"fields:{key}"] = self._packed_fields(member)
            factor = self._factor(member, scene.run_options(member)["steps"])
            code += rule.code
            if isinstance(factor, Code):
                code.append(factor)
            rules.append(rule)
            if rule.runs and factor and surface["code"]:
                runnable.add(key)
            settings = {n: v for n, v in opt.settings.items() if opt._fields[n].kind != "other"}
            before = opt if member.parent is None else scene[member.parent].optimizer
            members.append(
                {
                    **{name: getattr(member, name) for name in _COPIED_FIELDS},
                    "rule": key,
                    "kind": kinds.index(type(opt)),
                    "own": _for_page(dict(member.overrides)),
                    "settings": settings | {"convention": opt.convention},
                    "schedule": member.schedule or ("as given" if opt.schedule else "none"),
                    "factor": factor.name if isinstance(factor, Code) else factor,
                    "reset": is_reset(member, before),
                }
            )
        parts |= {f"code:{printed.name}": printed.source for printed in code}
        if typeset:
            branches = (branch for rule in rules for branch in rule.part["branches"])
            symbols = (symbol for branch in branches for symbol in branch["symbols"])
            parts["outlines"] = self._memo.get(
                ("outlines", None), tuple(rules), lambda: pack(typeset_lines(symbols))
            )
        description = {
            **_for_page(scene.run_options() | {"framed": scene.framed}),
            "surface": surface,
            "members": members,
            "rotation": scene.rotation,
            "selected": scene.selected,
            "nextKey": scene.next_key,
            "colors": COLORS,
            "markers": MARKERS,
            "spare": SPARE,
            "basinColors": BASINS,
            "schedules": {name: source.name if source else 1 for name, source in schedules.items()},
        }
        in_page = {
            member.key
            for member in scene.members
            if all(ancestor.key in runnable for ancestor in scene.lineage(member))
        }
        return Model(description, parts, in_page)

    def _packed_fields(self, member: RaceMember) -> bytes:
        opt = member.optimizer
        return self._memo.get(("fields", member.key), (opt,), lambda: pack(fields(opt)))
