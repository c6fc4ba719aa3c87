"""One optimizer's place in a scene."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.captions import setting_text


@dataclasses.dataclass(frozen=True, eq=False)
class Entrant:
    """A fork has a `parent`, whose run it shares up to step `at`."""

    key: int
    label: str
    optimizer: Optimizer
    place: int = 0  # in the palette; it stays while others come and go
    on: bool = True
    # "surface": it follows each new surface. "hand": it was set for this one, and follows too.
    rate_from: str = "given"
    schedule: str = ""  # one of `ranges.SCHEDULES`, which is fitted anew when the steps change
    parent: int | None = None
    at: int = 0
    reset: bool = False
    listed: bool = True  # a removed parent stays on, unseen, for its forks
    is_fixed: bool = False  # a finished training that can't be trained again
    # Where a run of a finished race differs from the scene: its start, noise, seed and so on.
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def replace(self, **changes: Any) -> "Entrant":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def label_for(self, changed: Optimizer) -> str:
        """The label, kept true: one like "SGD (lr=0.1)" follows the setting that it names."""
        label = self.label
        for name, value in self.optimizer.settings.items():
            old, new = setting_text(name, value), setting_text(name, getattr(changed, name))
            for form in ("({})", "({},", " {},", " {})"):
                label = label.replace(form.format(old), form.format(new))
        return label


def rate_source(given: Any) -> str:
    """An optimizer brings its own rate. A class or a name takes the surface's."""
    return "given" if isinstance(given, Optimizer) else "surface"
