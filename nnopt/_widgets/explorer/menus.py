"""What an explorer's menus offer."""

import sys
from typing import Any

from nnopt._base.words import unused
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import FAMILIES, RULES
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.catalog import CATALOG
from nnopt._problems.surfaces.surface import Surface
from nnopt._widgets.explorer.scene.scene import Scene

_OWN = "own"


def _identity(kind: Any) -> tuple[object, object]:
    """The same for a class and for a later definition of it."""
    cls = type(kind)
    is_global = cls.__qualname__ == cls.__name__
    return (cls.__module__, cls.__name__) if is_global else cls, kind.name


class Menus:
    """The surfaces and optimizers on offer: those built in, and the user's own that were shown."""

    def __init__(self) -> None:
        self.surfaces: dict[str, Problem] = dict(CATALOG)
        self.kinds: dict[str, Any] = dict(RULES)

    def _key(self, base: Problem) -> str:
        if not isinstance(base, Surface):
            return _OWN
        known = CATALOG.get(base._key)
        return (
            base._key if known and (known.name, known.domain) == (base.name, base.domain) else _OWN
        )

    def note(self, scene: Scene) -> None:
        """Offer what is in the scene."""
        if scene.is_drawn and self._key(scene.base) == _OWN:
            self.surfaces[_OWN] = scene.base
        for entrant in scene.listed:
            optimizer = entrant.optimizer
            offered = {_identity(kind) for kind in self.kinds.values()}
            if not is_built_in(type(optimizer)) and _identity(optimizer) not in offered:
                self.kinds[unused(optimizer.name, self.kinds)] = optimizer

    def newest(self, name: str) -> Any:
        """What a menu's entry stands for. A class that was defined again gives its new code."""
        kind = self.kinds[name]
        if not isinstance(kind, Optimizer):
            return kind
        old = type(kind)
        new = getattr(sys.modules.get(old.__module__), old.__qualname__, old)
        if new is old or not (isinstance(new, type) and issubclass(new, Optimizer)):
            return kind
        chosen = {
            setting: value
            for setting, value in kind.settings.items()
            if setting in new._fields and value != old._fields[setting].default
        }
        self.kinds[name] = new(**chosen)
        return self.kinds[name]

    def part(self, scene: Scene) -> dict[str, Any]:
        """What the menus and the formula's box show."""
        names = [(key, "Your own" if key == _OWN else s.name) for key, s in self.surfaces.items()]
        shown = {"surface": self._key(scene.base), "formula": scene.formula}
        families = {cls.__name__: title for title, family in FAMILIES.items() for cls in family}
        kinds = {name: families.get(name, "Your own") for name in self.kinds}
        return {"surfaces": names, "kinds": list(kinds), "families": kinds, **shown}
