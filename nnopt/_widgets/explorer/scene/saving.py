"""A scene in a file: its surface and optimizers as `nnopt.save` writes them, the rest as JSON."""

import json
from collections.abc import Mapping
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import FormatError
from nnopt._engine.optimizer import Optimizer
from nnopt._problems.problem import Problem
from nnopt._storage.files import load, save
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.ranges import SCHEDULES

_VERSION = 1
_FIELDS = ("key", "label", "on", "rate_from", "schedule", "parent", "at", "reset", "listed", "own")


def write_scene(target: Any, scene: Scene, page: Mapping[str, Any]) -> None:
    """`page` holds the view, the panel and the cursor's step."""
    described = {
        "version": _VERSION,
        "page": page,
        "protocol": scene.protocol(),
        "rotation": scene.rotation,
        "framed": scene.framed,
        "selected": scene.selected,
        "next_key": scene.next_key,
        "entrants": [{name: getattr(e, name) for name in _FIELDS} for e in scene.entrants],
        "places": [entrant.place for entrant in scene.entrants],
    }
    optimizers = {f"optimizer {entrant.key}": entrant.optimizer for entrant in scene.entrants}
    save(target, {"scene": json.dumps(described), "surface": scene.base, **optimizers})


def _entrant(fields: Mapping[str, Any], held: Mapping[str, Any], scene: Scene) -> Entrant:
    key, parent = checks.whole("key", fields["key"]), fields["parent"]
    optimizer, own = held[f"optimizer {key}"], fields["own"]
    if not isinstance(optimizer, Optimizer) or not isinstance(fields["label"], str):
        raise FormatError("an entrant has no optimizer or no label")
    checked = scene.with_protocol(**own)
    return Entrant(
        key,
        fields["label"],
        optimizer.replace(),
        rate_from=checks.choice("source", fields["rate_from"], ("given", "hand", "surface")),
        schedule=checks.choice("schedule", fields["schedule"], ("", *SCHEDULES)),
        # Keys only grow, so a fork's is above its parent's, and there can be no circle.
        parent=None if parent is None else checks.whole("parent", parent, 0, key - 1),
        at=checks.whole("at", fields["at"]),
        own={name: getattr(checked, name) for name in own},
        **{name: checks.flag(name, fields[name]) for name in ("on", "reset", "listed")},
    )


def _scene(described: Mapping[str, Any], held: Mapping[str, Any]) -> Scene:
    base = held["surface"]
    if not isinstance(base, Problem):
        raise FormatError("it has no surface")
    scene = Scene.on(base).turned(described["rotation"])
    scene = scene.with_protocol(**described["protocol"])
    entrants = tuple(_entrant(fields, held, scene) for fields in described["entrants"])
    keys = {entrant.key for entrant in entrants}
    if len(keys) < len(entrants) or not {e.parent for e in entrants} <= {None, *keys}:
        raise FormatError("its entrants do not fit together")
    entrants = scene.replace(entrants=entrants).recoloured().entrants
    if "places" in described:
        placed = zip(entrants, described["places"], strict=True)
        entrants = tuple(e.replace(place=checks.whole("place", place)) for e, place in placed)
    # The page's unconfirmed edits name new forks by this count, which a removal does not lower.
    least = max(keys, default=-1) + 1
    return scene.replace(
        entrants=entrants,
        selected=described["selected"],
        framed=scene.with_protocol(start=described["framed"]).start,
        next_key=checks.whole("next_key", described.get("next_key", least), least),
    )


def read_scene(source: Any, code: Any) -> tuple[Scene, dict[str, Any]]:
    """The scene, and its `page`. `code` is as for `nnopt.load`."""
    held = load(source, code=code)
    if not isinstance(held, dict) or not isinstance(held.get("scene"), str):
        raise FormatError(
            "The file holds no scene. To see a saved race, write nnopt.explore(nnopt.load(path))."
        )
    try:
        described = json.loads(held["scene"])
        if described["version"] > _VERSION:
            raise FormatError("a newer nnopt wrote it")
        page = {name: described["page"][name] for name in ("view", "panel")}
        page["step"] = checks.whole("step", described["page"]["step"])
        return _scene(described, held), page
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"The scene in the file can't be read: {error}") from error
