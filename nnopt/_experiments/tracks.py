"""Whatever holds parameters, as labelled tracks of flat vectors in one layout."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import distinct
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.models import (
    Track,
    apart,
    carried_names,
    layout_of,
    whole_tree,
)
from nnopt._experiments.recording.recorder import Recorder
from nnopt._experiments.recording.restoring import at_risk
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._problems.layout import Layout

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


def recorder_of(thing: Any) -> Recorder:
    return thing.recorder if isinstance(thing, History | Run) else thing


def _whole_track(thing: Any) -> tuple[Layout, Array, list[Array], list[Any]]:
    if isinstance(thing, Recorded):
        recorder = recorder_of(thing)
        layout, vectors = recorder._track()
        live = [array for ref in recorder._live if (array := ref()) is not None]
        return layout, recorder.snapshot_steps, vectors, live
    layout = layout_of(thing, tree := whole_tree(thing))
    leaves = layout.leaves(tree)
    return layout, np.zeros(1, np.int64), [layout.pack(leaves)], at_risk(thing, leaves)


def tracks_of(things: Mapping[str, Any]) -> list[Track]:
    """In the layout of the first. The keys say what each is, for errors.

    A run, a history or a recorder gives its snapshots. A network or a tree is a single point.
    """
    wholes, found = [_whole_track(thing) for thing in things.values()], []  # type: ignore[var-annotated]
    names = carried_names(whole[0] for whole in wholes)
    for what, (whole, steps, vectors, live) in zip(things, wholes, strict=True):
        layout, vectors, carried = apart(whole, vectors, names)
        first = found[0].layout if found else layout
        if (layout.names, layout.shapes) != (first.names, first.shapes):
            vectors = [first.pack(first.leaves(layout.tree(v), what)) for v in vectors]
        found.append(Track(first, steps, vectors, live, carried))
    return found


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
