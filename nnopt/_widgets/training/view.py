"""Play back the training of several networks side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine.rules import SGD, Adam, Momentum
from nnopt._experiments.networks.landscape.plane import LossPlane, loss_plane
from nnopt._experiments.networks.model import datasets
from nnopt._experiments.networks.model.mlp import MLP
from nnopt._experiments.networks.recording.history import History
from nnopt._experiments.networks.recording.recorder import Recorder
from nnopt._experiments.networks.recording.tracks import labelled
from nnopt._experiments.networks.train import train
from nnopt._widgets.packing import pack
from nnopt._widgets.training import parts
from nnopt._widgets.view import View
from nnopt.plot import _boundary, _planes, _training
from nnopt.plot._curves import Entry, chosen, entries

_DIRECTIONS = {"pca": "principal components", "random": "random, filter-normalised"}


class TrainingView(View):
    """What `explore_training` returns. `histories` and `plane` are what is on screen."""

    def __init__(
        self, histories: Any, data: Any, validation: Any, plane: LossPlane | str | None, show: Any
    ) -> None:
        # A plane that the user made would not fit a run that was trained again.
        adjustable = bool(data) and not isinstance(plane, LossPlane)
        drawn = entries(labelled(histories, by_rate=not adjustable))
        self._open = [] if show is None else chosen("tab", show, parts.tab_names(drawn), [])
        first = next((e.source for e in drawn if isinstance(e.source, History)), None)
        if data and first is None:
            raise InputError(
                "X and y serve histories from nnopt.train. For recorders, pass "
                "plane=nnopt.loss_plane(loss_fn, recorders) instead."
            )
        if isinstance(plane, LossPlane) and not plane.paths.keys() & {e.label for e in drawn}:
            raise InputError(f"The plane holds other paths: {', '.join(map(repr, plane.paths))}.")
        self._data, self._validation = data, validation
        self._loss_fn = self._scene = None
        if data and first:
            net = first.network(0)
            # Networks of different kinds share no weight space.
            if len({repr(e.source._blank) for e in drawn if isinstance(e.source, History)}) == 1:
                self._loss_fn = net.loss_fn(*data)
            self._scene = _boundary.Samples(net, *data) if _boundary.has_picture(net) else None
        self._packed: dict[str, bytes] = {}
        self._drawn: list[Entry] = []
        self._directions = plane if isinstance(plane, str) and self._loss_fn else None
        self._plane = plane if isinstance(plane, LossPlane) else None
        self._show(drawn, self._directions)

        super().__init__("training")
        self._adjustable = [
            i for i, e in enumerate(drawn) if adjustable and self._repeats(e.source)
        ]
        self._verbs |= {
            "rate": self._guarded(self._retrain),
            "plane": self._guarded(self._redirect),
        }

    @property
    def histories(self) -> dict[str, History | Recorder]:
        """By label, with those that a slider has trained again."""
        return {entry.label: entry.source for entry in self._drawn}

    @property
    def plane(self) -> LossPlane | None:
        """The loss plane, if there is one."""
        return self._plane

    def _repeats(self, history: Any) -> bool:
        """On other data than it was trained on, a new run could not be compared with the rest."""
        if not isinstance(history, History) or history.optimizer.lr <= 0:
            return False
        return math.isclose(history.network(0).loss(*self._data), history.loss[0], rel_tol=1e-5)

    def _retrain(self, place: int, rate: float) -> None:
        """From the same start, on the same batches, at another rate."""
        label, old, style = self._drawn[place]
        assert isinstance(old, History)
        new = train(
            old.network(0),
            self._data[0],
            self._data[1],
            old.optimizer.replace(lr=rate),
            old.epochs,
            batch_size=old.batch_size,
            validation=self._validation,
            seed=old.seed,
            sharpness="sharpness" in old.recorder.metrics,
            memory=old.recorder.memory,
            label=label,
            progress=False,
        )
        drawn = list(self._drawn)
        drawn[place] = Entry(label, new, style)
        self._show(drawn, self._directions)

    def _redirect(self, directions: str) -> None:
        self._show(self._drawn, checks.choice("plane", directions, _DIRECTIONS))

    def _show(self, drawn: list[Entry], directions: str | None) -> None:
        """Compute everything first, so that an error leaves the picture as it was."""
        plane, packed = self._plane, dict(self._packed)
        if directions and self._loss_fn:
            sources = {entry.label: entry.source for entry in drawn}
            try:
                plane = loss_plane(self._loss_fn, sources, directions, progress=False)
            except InputError:  # no run got anywhere, so PCA has nothing to go by
                plane = loss_plane(self._loss_fn, sources, "random", progress=False)
        for i, entry in enumerate(drawn):
            if self._drawn and entry.source is self._drawn[i].source:
                continue
            packed[f"layers{i}"] = pack(parts.layers(entry))
            if self._scene and isinstance(entry.source, History):
                packed[f"film{i}"] = pack(parts.film(self._scene, entry.source))
        packed["runs"] = pack(
            {"runs": parts.runs(drawn), "steps": parts.clock_steps(drawn), "open": self._open}
        )
        packed["curves"] = pack(parts.curves(drawn, plane))
        if plane:
            packed["plane"] = pack(parts.plane_part(drawn, plane))
        if self._scene:
            packed["scene"] = pack(parts.scene_part(self._scene))
        self._drawn, self._directions, self._plane, self._packed = drawn, directions, plane, packed

    def _parts(self) -> Mapping[str, Any]:
        sources: list[Any] = [entry.source for entry in self._drawn]
        controls = {"rates": [(i, sources[i].optimizer.lr) for i in self._adjustable]}
        menu = {"plane": self._directions, "planes": [*_DIRECTIONS.items()]}
        return self._packed | {"controls": controls | menu}

    def _summary(self) -> str:
        steps = max(int(entry.recorder.steps[-1]) for entry in self._drawn)
        return f"Training of {', '.join(entry.title for entry in self._drawn)}: {steps:,} steps"

    def _still(self) -> Figure:
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        if self._plane:
            _planes.loss_plane(self._plane, fig=figure)
        elif any(entry.curves() for entry in self._drawn):
            _training.training(self.histories, fig=figure)
        else:
            _training.layers(self.histories, fig=figure)
        return figure


def explore_training(
    histories: Any = None,
    X: Any = None,
    y: Any = None,
    *,
    validation: tuple[Any, Any] | None = None,
    plane: LossPlane | str | None = "pca",
    show: str | Sequence[str] | None = None,
) -> TrainingView:
    """Play back histories or recorders: loss, accuracy, and each layer's gradient and state.

    With the training data `X` and `y` it adds the paths on a loss plane, the decision boundary
    for 2-D data, and a slider for each rate that trains the network again from its start (scored
    on `validation`). `plane` is "pca", "random", None, or your own `LossPlane`. `show` names the
    tabs to open first, such as ["loss plane", "sharpness", "state v"].

    With no arguments, three optimizers learn two moons.
    """
    if (X is None) != (y is None):
        raise InputTypeError("Pass both X and y, or neither.")
    if plane is not None and not isinstance(plane, LossPlane):
        checks.choice("plane", plane, _DIRECTIONS)
    if histories is None:
        if X is not None:
            raise InputTypeError("Pass the histories that nnopt.train made from X and y.")
        (X, y), validation = datasets.split(*datasets.moons(250))
        histories = [
            train(MLP([2, 16, 2]), X, y, opt, 60, validation=validation, progress=False)
            for opt in (SGD(lr=0.3), Momentum(lr=0.1), Adam(lr=0.03))
        ]
    return TrainingView(histories, None if X is None else (X, y), validation, plane, show)
