"""Whatever holds parameters, as labelled tracks of flat vectors in one layout."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import distinct
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.recorder import Recorder
from nnopt._experiments.recording.restoring import at_risk
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._problems.layout import Layout, tree_of

Recorded = Run | History | Recorder
_RUNAWAY = 100


def blew_up_at(thing: Recorded) -> int | None:
    """The step at which the loss leapt, if the weights then stayed far out.

    Its numbers may all be finite, and its last loss even low, as when every unit has died.
    """
    recorder = recorder_of(thing)
    steps, loss = recorder.steps, recorder.loss
    if isinstance(thing, History) and thing.steps:
        steps, loss = np.arange(thing.steps), thing.batch_loss
    first, last = (float(abs(recorder._track()[1][i]).max()) for i in (0, -1))
    leaps = np.flatnonzero(loss > _RUNAWAY * (abs(loss[0]) or np.inf))
    return int(steps[leaps[0]]) if len(leaps) and not last <= _RUNAWAY * (first or 1) else None


@dataclass(frozen=True)
class Track:
    """`live` holds the user's own arrays, which a loss function might write to."""

    layout: Layout
    steps: Array
    vectors: list[Array]
    live: list[Any]

    def fitted(self, layout: Layout, what: str) -> "Track":
        """The same with its leaves in another layout's order."""
        if (self.layout.names, self.layout.shapes) == (layout.names, layout.shapes):
            return self
        vectors = [layout.pack(layout.leaves(self.layout.tree(v), what)) for v in self.vectors]
        return Track(layout, self.steps, vectors, self.live)


def recorder_of(thing: Any) -> Recorder:
    return thing.recorder if isinstance(thing, History | Run) else thing


def track_of(thing: Any) -> Track:
    """A run, a history or a recorder gives its snapshots. A network or a tree is a single point."""
    if isinstance(thing, Recorded):
        recorder = recorder_of(thing)
        layout, vectors = recorder._track()
        live = [array for ref in recorder._live if (array := ref()) is not None]
        return Track(layout, recorder.snapshot_steps, vectors, live)
    tree = tree_of(thing)
    layout = Layout.of(tree)
    leaves = layout.leaves(tree)
    return Track(layout, np.zeros(1, np.int64), [layout.pack(leaves)], at_risk(thing, leaves))


def _is_whole(thing: Any) -> bool:
    kinds = isinstance(thing, Recorded)
    return kinds or hasattr(thing, "loss_fn") or hasattr(thing, "named_parameters")


def labelled(things: Any, by_rate: bool = True) -> dict[str, Any]:
    """One history, recorder, network or tree; or a list or dict of them. Labels are made unique."""
    things = list(things) if isinstance(things, Race) else things
    members = list(things.values()) if isinstance(things, Mapping) else things
    if not isinstance(members, list | tuple) or (members and not any(map(_is_whole, members))):
        things = members = [things]
    if not members:
        raise InputError("Pass at least one history or recorder.")
    if isinstance(things, Mapping):
        names = list(map(str, things))
    else:
        names = [getattr(thing, "label", None) or "parameters" for thing in members]
        # Histories of one optimizer usually differ in its rate.
        twice = {name for name, count in Counter(names).items() if count > 1 and by_rate}
        for name in twice:
            group = [i for i, other in enumerate(names) if other == name]
            rates = [getattr(getattr(members[i], "optimizer", None), "lr", None) for i in group]
            if None not in rates and len(set(rates)) > 1:
                for i, rate in zip(group, rates, strict=True):
                    names[i] = f"{name}, lr {rate:g}"
    return dict(zip(distinct(names), members, strict=True))


def recordings(things: Any) -> dict[str, Recorded]:
    """The same, where only runs, histories and recorders will do."""
    found = labelled(things)
    for thing in found.values():
        if not isinstance(thing, Recorded):
            raise InputTypeError(
                f"Expected a Run, a History or a Recorder, not {type(thing).__name__}."
            )
        recorder_of(thing)._track()
    return found
