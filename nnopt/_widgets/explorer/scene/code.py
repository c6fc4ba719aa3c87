"""Python that makes the race on screen."""

import re
from collections.abc import Mapping

from nnopt._base import nest
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.rules.wrapping import Wrapper
from nnopt._engine.schedules import SCHEDULES
from nnopt._experiments.runs.run import Run
from nnopt._problems.surfaces.source import source_code
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.runner import fork_point
from nnopt._widgets.explorer.scene.scene import Scene

_DEFAULTS = {"start": None, "noise": 0.0, "seed": 0, "box": None, "dtype": "float64"}
_LIBRARIES = ("optax", "torch")
_SCHEDULES = re.compile(rf"\b({'|'.join(SCHEDULES)})\(")


def _optimizer(optimizer: Optimizer, needs: set[str]) -> str:
    """`needs` collects the names that the user must have defined."""
    code = repr(optimizer)
    if isinstance(optimizer, Wrapper):
        base = optimizer._current_base()
        code = code.replace(repr(base), _optimizer(base, needs), 1)
        if is_built_in(optimizer._wrapper):
            return f"nnopt.{code}"
        needs.add(optimizer._wrapper.__name__)
        return code
    if isinstance(optimizer, Partition):
        parts = (f"{key!r}: {_optimizer(part, needs)}" for key, part in optimizer.parts.items())
        code = code.replace(repr(optimizer.parts), "{" + ", ".join(parts) + "}", 1)
    if optimizer.schedule is not None:
        schedule = repr(optimizer.schedule).replace("<lambda>", "schedule_function")
        needs.update(re.findall(r"\bFunction\((\w+)", schedule))
        code = code.replace(
            repr(optimizer.schedule), _SCHEDULES.sub(r"nnopt.schedules.\1(", schedule)
        )
    if is_built_in(type(optimizer)) or isinstance(optimizer, Partition):
        return f"nnopt.{code}"
    if wrapped := re.match(r"(?:nnopt\.)?(from_\w+\((\w+).*)", code):
        needs.add(wrapped[2])
        return f"nnopt.{wrapped[1]}"
    needs.add(type(optimizer).__name__)
    return code


def _keywords(scene: Scene, entrant: Entrant | None = None) -> list[str]:
    protocol = scene.protocol(entrant)
    if protocol["start"] and not isinstance(scene.problem, Surface):
        start = scene.keywords(entrant)["start"]
        protocol["start"] = nest.map_leaves(lambda leaf: leaf.tolist(), start)
    return [f"{n}={value!r}" for n, value in protocol.items() if value != _DEFAULTS.get(n, ...)]


def _one_by_one(scene: Scene, runs: Mapping[int, Run], needs: set[str]) -> list[str]:
    names: dict[int, str] = {}
    lines = []

    def name_of(entrant: Entrant) -> str:
        if entrant.key not in names:
            optimizer = _optimizer(entrant.optimizer, needs)
            if entrant.parent is None or runs[entrant.parent].diverged_at == 0:
                call, given = "nnopt.run", ["surface", optimizer, *_keywords(scene, entrant)]
            else:
                parent = runs[entrant.parent]
                at, reset = fork_point(entrant, parent)
                steps = scene.protocol(entrant)["steps"]
                call, given = f"{name_of(scene[entrant.parent])}.fork", [str(at), optimizer]
                if reset:
                    given.append("reset=True")
                if steps != parent.steps:
                    given.append(f"steps={steps}")
            name = names[entrant.key] = f"run{len(names) + 1}"
            lines.append(f"{name} = {call}({', '.join(given)}, label={entrant.label!r})")
        return names[entrant.key]

    racing = [name_of(entrant) for entrant in scene.racing]
    return [*lines, f"race = nnopt.Race([{', '.join(racing)}])"]


def scene_code(scene: Scene, runs: Mapping[int, Run], view: str) -> str:
    """`runs` holds the run of every entrant that is on, and of their parents."""
    needs: set[str] = set()
    surface = source_code(scene.problem)
    if surface is None:
        needs.add("surface")
    lines = [f"surface = {surface}"] if surface else []
    if surface is None and scene.rotation:
        lines.append(f"surface = surface.rotated({scene.rotation!r})")
    if surface is None and scene.params:
        lines.append(f"surface = surface.replace(**{scene.params!r})")
    if any(entrant.parent is not None or entrant.own for entrant in scene.racing):
        lines += _one_by_one(scene, runs, needs)
    elif scene.racing:
        entries = [f"    {e.label!r}: {_optimizer(e.optimizer, needs)}," for e in scene.racing]
        race = f"race = nnopt.compare(surface, optimizers, {', '.join(_keywords(scene))})"
        lines += ["optimizers = {", *entries, "}", race]
    figure = "surface3d" if view == "3d" else "trajectories"
    lines.append(f"nnopt.plot.{figure}({'race' if scene.racing else 'surface'})")
    libraries = [f"import {name}" for name in _LIBRARIES if name in needs]
    names = ", ".join(sorted(re.sub(r"\W", "_", name) for name in needs - {*_LIBRARIES}))
    first = [f"# Your own code must define: {names}"] if names else []
    return "\n".join(["import nnopt", *libraries, "", *first, *lines, ""])
