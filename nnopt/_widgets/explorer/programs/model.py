"""A scene as the plain data that `explorer/scene.js` edits, with the code that computes it."""

from collections.abc import Collection
from typing import Any, NamedTuple

from nnopt._engine.program import Program
from nnopt._experiments.compiled.planar import planar_program
from nnopt._problems.forms import Traced
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.programs.outlines import typeset_lines
from nnopt._widgets.explorer.programs.printing import (
    Code,
    Ground,
    fitted_code,
    ground,
    schedule_code,
    surface_code,
)
from nnopt._widgets.explorer.programs.rules import PrintedRule, fields, rule_for
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.runner import is_reset
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo
from nnopt._widgets.packing import pack
from nnopt._widgets.ranges import SCHEDULES
from nnopt.plot._palette import BASINS, COLORS, MARKERS, SPARE

_AS_THEY_ARE = ("key", "label", "place", "on", "listed", "parent", "at", "is_fixed")
_KERNELS_RULE = PrintedRule({"branches": [], "remark": ""}, [], False)


class Model(NamedTuple):
    """`in_page` holds the keys of the entrants whose runs the page can compute."""

    scene: dict[str, Any]
    parts: dict[str, Any]
    in_page: set[int]


def _protocol(values: dict[str, Any]) -> dict[str, Any]:
    """The page's points are pairs, and JavaScript's numbers hold no seed above 2⁵³."""
    for name in values.keys() & {"start", "framed"}:
        values[name] = values[name] and (*values[name], 0.0)[:2]
    if values.get("box"):
        values["box"] = values["box"][0], values["box"][-1]
    return values | ({"seed": str(values["seed"])} if "seed" in values else {})


class Modeller:
    """Traces and prints again only what an edit has touched."""

    def __init__(self) -> None:
        self._memo = Memo()

    def _form(self, scene: Scene) -> Traced | None:
        form = self._memo.get(("form", None), (scene.base,), lambda: scene.base._fused_form())
        return form if isinstance(form, Traced) else None

    def _ground(self, scene: Scene) -> Ground | None:
        form = self._form(scene)
        return form and ground(form.graph, tuple(form.values))

    def _rule(
        self, scene: Scene, entrant: Entrant, moved: Collection[str] | None
    ) -> tuple[PrintedRule, bytes]:
        opt, protocol, memo = entrant.optimizer, scene.protocol(entrant), self._memo
        if not scene.is_drawn:
            return _KERNELS_RULE, pack(_KERNELS_RULE.part)
        base, (box, dtype) = scene.base, (protocol["box"], protocol["dtype"])
        program = memo.get(
            ("program", entrant.key),
            (opt, base, dtype),
            lambda: planar_program(base, opt.replace(), dtype),
        )
        surface = self._ground(scene) if isinstance(program, Program) and program.looks else None
        fixed = repr([v for n, v in opt.settings.items() if n not in (*opt._floats, "schedule")])
        # A guard that names a value, as those of an own __init__ do, is part of the program.
        traced = (program.graph, program.guards) if isinstance(program, Program) else program
        sources = (base.size, type(opt), fixed, traced, box, dtype, surface, moved)

        def make() -> tuple[PrintedRule, bytes]:
            rule = rule_for(opt.replace(), base, box, dtype, surface, moved)
            return rule, pack(rule.part)

        return memo.get(("rule", entrant.key), sources, make)

    def _factor(self, entrant: Entrant, steps: int) -> Any:
        schedule = entrant.optimizer.schedule
        if entrant.schedule or not schedule:
            return fitted_code(entrant.schedule or "none") or 1
        sources = (schedule, steps)
        return self._memo.get(
            ("factor", entrant.key), sources, lambda: schedule_code(schedule.for_run(steps), steps)
        )

    def _surface(self, scene: Scene, code: list[Code]) -> dict[str, Any]:
        base, params = scene.base, scene.params
        found: dict[str, Any] = {
            "params": list(params),
            "values": list(params.values()),
            "code": None,
        }
        found["names"] = base._variables if scene.is_drawn else ()
        if not scene.is_drawn:
            return found
        if (form := self._form(scene)) and (surface := self._ground(scene)):
            dtypes = {"float64", scene.dtype, *(scene.protocol(e)["dtype"] for e in scene.entrants)}
            printed = {d: surface_code(surface, d) for d in sorted(dtypes)}
            code += printed.values()
            found["code"] = {dtype: one.name for dtype, one in printed.items()}
            found["values"] = list(form.values.values())
        upright = base if isinstance(base, Surface) else scene.plane
        return found | {
            "domain": upright.domain,
            "bounded": upright._bounded,
            "minima": scene.plane.minima,
        }

    def __call__(self, scene: Scene, moved: Collection[str] | None, typeset: bool) -> Model:
        """`moved` names the settings with controls of their own. None leaves out other branches."""
        keys = {None, *(entrant.key for entrant in scene.entrants)}
        self._memo.keep(lambda name: name[1] in keys)
        fitted = {name: fitted_code(name) for name in SCHEDULES}
        code = [one for one in fitted.values() if one]
        surface = self._surface(scene, code)
        kinds = [type(entrant.optimizer) for entrant in scene.entrants]
        parts: dict[str, Any] = {}
        entrants, rules, runs = [], [], set()
        for entrant in scene.entrants:
            opt, key = entrant.optimizer, entrant.key
            rule, parts[f"rule:{key}"] = self._rule(scene, entrant, moved)
            parts[f"fields:{key}"] = self._memo.get(
                ("fields", key),
                (opt,),
                lambda opt=opt: pack(fields(opt)),  # type: ignore[misc]
            )
            factor = self._factor(entrant, scene.protocol(entrant)["steps"])
            code += rule.code
            if isinstance(factor, Code):
                code.append(factor)
            rules.append(rule)
            runs |= {key} if rule.runs and factor and surface["code"] else set()
            settings = {n: v for n, v in opt.settings.items() if opt._fields[n].kind != "other"}
            before = opt if entrant.parent is None else scene[entrant.parent].optimizer
            entrants.append(
                {name: getattr(entrant, name) for name in _AS_THEY_ARE}
                | {"rule": key, "kind": kinds.index(type(opt)), "own": _protocol({**entrant.own})}
                | {"settings": settings | {"convention": opt.convention}}
                | {"schedule": entrant.schedule or ("as given" if opt.schedule else "none")}
                | {"factor": factor.name if isinstance(factor, Code) else factor}
                | {"reset": is_reset(entrant, before)}
            )
        parts |= {f"code:{one.name}": one.source for one in code}
        if typeset:
            symbols = (s for rule in rules for b in rule.part["branches"] for s in b["symbols"])
            parts["outlines"] = self._memo.get(
                ("outlines", None), tuple(rules), lambda: pack(typeset_lines(symbols))
            )
        described = _protocol(scene.protocol()) | {"surface": surface, "entrants": entrants}
        described |= _protocol(
            {name: getattr(scene, name) for name in ("framed", "rotation", "selected")}
        )
        described |= {"nextKey": scene.next_key, "colors": COLORS, "markers": MARKERS}
        described |= {"spare": SPARE, "basinColors": BASINS}
        described["schedules"] = {name: one.name if one else 1 for name, one in fitted.items()}
        whole = (e for e in scene.entrants if all(one.key in runs for one in scene.lineage(e)))
        return Model(described, parts, {entrant.key for entrant in whole})
