"""Runs and races as plain data."""

import dataclasses
from typing import Any

import numpy as np

from nnopt._base.codec import Codec
from nnopt._base.errors import FormatError
from nnopt._experiments.runs.goal import Goal
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.recording import run_state, snapshots_of
from nnopt._experiments.runs.run import Run

_RUN = (
    *("optimizer", "label", "noise", "seed", "box"),
    *("path", "loss", "grad", "lr", "diverged_at", "forked_at"),
)
_SMALL = 2e6  # bytes of rows, up to which a run is saved whole
_PATH_BYTES, _FEWEST_POINTS = 1e6, 12  # of a larger one; a picture of its path needs that many


def _thinned(run: Run) -> Run:
    """In the form of a run that was too large to keep whole. A fork takes its steps again."""
    rows = run.path, run.grad, *run.state.values()
    if run.problem.size <= 2 or sum(part.nbytes for part in rows) <= _SMALL:
        return run
    recorder = run.recorder._copy()
    numbers = list(recorder._kept)
    count = max(_FEWEST_POINTS, int(_PATH_BYTES // run.path[0].nbytes))
    spread = np.linspace(0, len(numbers) - 1, count).round().astype(int)
    recorder._kept = {numbers[i]: recorder._kept[numbers[i]] for i in spread}
    return dataclasses.replace(run, grad=run.grad[:0], state={}, _recorder=recorder)


def _run_data(run: Run) -> dict[str, Any]:
    data = {name: getattr(run, name) for name in _RUN} | {"surface": run.problem}
    data["state"] = dict(run.state)
    data |= {"parent": run._parent, "born": run._born, "metrics": dict(run.metrics)}
    data |= {"costs": run._costs, "scored": run._scored, "recorder": run._recorder}
    return data | ({"path": None} if run._recorder else {})  # it is the recorder's snapshots


def _run_from(data: dict[str, Any], _: Any) -> Run:
    recorder, shape, steps = data.get("recorder"), data["surface"]._layout.shape, len(data["lr"])
    if recorder:
        data["path"] = snapshots_of(recorder).reshape(-1, *shape)
    taken = steps if data["diverged_at"] is None else data["diverged_at"]
    run = Run(
        **{name: data[name] for name in _RUN},
        problem=data["surface"],
        state=run_state(data["state"], not recorder),
        metrics=data.get("metrics", {}),
        _parent=data["parent"],
        _born=data["born"],
        _costs=data.get("costs", np.array([[0, 0, np.nan], [taken, taken, np.nan]])),
        _scored=data.get("scored"),
        _recorder=recorder,
    )
    rows = 0 if recorder else steps + 1
    shapes = [np.shape(part) for part in (run.path, run.grad, run.loss, *run.metrics.values())]
    wanted = [
        (len(run.path_steps), *shape),
        (rows, *shape),
        *[run.loss_steps.shape] * len(shapes[2:]),
    ]
    if (
        shapes != wanted
        or {len(s) for s in run.state.values()} - {rows}
        or np.asarray(run._costs).shape[1:] != (3,)
    ):
        raise FormatError(f"The arrays of the run {run.label!r} differ in length.")
    return run


def race_data(race: Race) -> dict[str, Any]:
    """A run that is stored twice is stored once."""
    repeats = {"repeats": [list(group) for group in race.repeats.values()]} if race._seeds else {}
    return {"runs": list(race), "goal": list(race._goal)} | repeats


def with_repeats(race: Race, data: dict[str, Any]) -> Race:
    """The reverse, for a race that has been made of the runs."""
    return race._repeated(data.get("repeats", [[one] for one in race]), Goal(*data.get("goal", ())))


CODECS = [
    Codec("run", Run, _run_data, _run_from, lambda run: run._parent, _thinned),
    Codec("race", Race, race_data, lambda data, _: with_repeats(Race(data["runs"]), data)),
]
