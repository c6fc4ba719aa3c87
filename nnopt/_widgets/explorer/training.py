"""`explore_training`: the explorer, opened on finished trainings."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine.rules import SGD, Adam, Momentum
from nnopt._experiments.landscape.plane import LossPlane
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.recorder import Recorder
from nnopt._experiments.runs.entrants import labels_for
from nnopt._experiments.tracks import Recorded, labelled
from nnopt._experiments.training.train import train
from nnopt._problems.networks import datasets
from nnopt._problems.networks.mlp import MLP
from nnopt._widgets.explorer.live import Live
from nnopt._widgets.explorer.pictures.charts import tab_names
from nnopt._widgets.explorer.pictures.projection import DIRECTIONS, Projection
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.retraining import Retrainer
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt.plot._boundary import Samples, has_picture
from nnopt.plot._entries import Entry, chosen, entries
from nnopt.plot._palette import places_for

_Data = tuple[Any, Any]  # X and y, as anything that NumPy can read


@dataclasses.dataclass(frozen=True, eq=False)
class _TrainingScene(Scene):
    """The runs are given, so it has no problem and no start. A recorder never had either."""

    base: None = None  # type: ignore[assignment]
    problem: None = None  # type: ignore[assignment]
    start: None = None
    framed: None = None

    is_drawn = False
    name = "training"
    formula = ""


class _OfHistories(Projection):
    """The loss and the samples come from the data that was given, if any."""

    def __init__(
        self,
        drawn: list[Entry],
        data: _Data | None,
        plane: LossPlane | str | None,
        tabs: Sequence[str],
    ) -> None:
        super().__init__(plane, tabs)
        histories = [entry.source for entry in drawn if isinstance(entry.source, History)]
        if data and not histories:
            raise InputError(
                "X and y serve histories from nnopt.train. For recorders, pass "
                "plane=nnopt.loss_plane(loss_fn, recorders) instead."
            )
        self._data = data
        self._net = histories[0].network(0) if data else None
        # Networks of different kinds share no weight space.
        is_alike = len({repr(history._blank) for history in histories}) == 1
        self._loss_fn = self._net.loss_fn(*data) if self._net and data and is_alike else None

    def loss_fn(self, scene: Scene) -> Callable[..., Any] | None:
        return self._loss_fn

    def samples(self, scene: Scene) -> Samples | None:
        if self._net and self._data and has_picture(self._net):
            return Samples(self._net, *self._net._encode(*self._data))
        return None

    def network(self, scene: Scene, source: Recorded) -> MLP | None:
        return source._blank if isinstance(source, History) else None


def _named(histories: Any, by_race: bool) -> dict[str, Any]:
    """As a race labels its optimizers, so that a label follows its slider."""
    if by_race and isinstance(histories, list | tuple):
        plain = all(isinstance(h, History) and h.label == h.optimizer.name for h in histories)
        if histories and plain:
            return dict(zip(labels_for([h.optimizer for h in histories]), histories, strict=True))
    return labelled(histories, by_rate=not by_race)


class TrainingView(Live):
    """What `explore_training` returns. `histories` and `plane` are what is on screen."""

    def __init__(
        self,
        histories: Any,
        data: _Data | None,
        validation: _Data | None,
        plane: LossPlane | str | None,
        show: str | Sequence[str] | None,
    ) -> None:
        # A plane that the user made would not fit a run that was trained again.
        adjustable = bool(data) and not isinstance(plane, LossPlane)
        drawn = entries(_named(histories, adjustable))
        tabs = [] if show is None else chosen("tab", show, tab_names(drawn), [])
        projection = _OfHistories(drawn, data, plane, tabs)
        if isinstance(plane, LossPlane) and not plane.paths.keys() & {e.label for e in drawn}:
            raise InputError(f"The plane holds other paths: {', '.join(map(repr, plane.paths))}.")
        super().__init__()
        sources = [entry.source for entry in drawn]
        runner = Retrainer(dict(enumerate(sources)), data if adjustable else None, validation)
        self._runner, self._projection = runner, projection
        places = places_for(entry.label for entry in drawn)
        entrants = []
        for key, (label, source, _) in enumerate(drawn):
            # A recorder has no optimizer, and its row shows no learning rate.
            optimizer = SGD(0.0) if isinstance(source, Recorder) else source.optimizer
            is_fixed = not runner.can_repeat(source)
            entrants.append(Entrant(key, label, optimizer, places[key], is_fixed=is_fixed))
        steps = max(int(entry.recorder.steps[-1]) for entry in drawn)
        scene = _TrainingScene(steps=steps, next_key=len(drawn))
        self._scene = scene.replace(entrants=tuple(entrants))
        self._lay_out(["optimizers"], None, ["loss", "state"], False)
        if "loss plane" in tabs and "plane" in self._layout.views:
            self.view = "plane"

    @property
    def histories(self) -> dict[str, History | Recorder]:
        """By label, with those that a slider has trained again."""
        scene = self._scene
        return {one.label: self._runner.run_of(scene, one) for one in scene.listed}  # type: ignore[misc]

    @property
    def plane(self) -> LossPlane | None:
        """The loss plane, if there is one."""
        return self._projection.plane_of(self._scene, self._runs())

    def _can_keep(self) -> bool:
        return False

    def _with_trait(self, scene: Scene, name: str, value: Any) -> Scene:
        if name in ("problem", "start", "steps", "noise", "seed", "rotation"):
            raise InputError(
                f"A finished training has its {name}. To vary that, see nnopt.problems.network."
            )
        return super()._with_trait(scene, name, value)

    def _summary(self) -> str:
        if not self._ready:
            return "Training"
        scene = self._scene
        drawn = [
            Entry(scene[key].label, run, scene.styles[key]) for key, run in self._runs().items()
        ]
        steps = max((int(entry.recorder.steps[-1]) for entry in drawn), default=0)
        return f"Training of {', '.join(entry.title for entry in drawn)}: {steps:,} steps"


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
    for 2-D data, and a slider for each rate that trains the network again from its start. It is
    scored on `validation`, or on the data that it was scored on before.
    `plane` is "pca", "random", None, or your own `LossPlane`. `show` names the
    tabs to open first, such as ["loss plane", "sharpness", "state v"].

    With no arguments, three optimizers learn two moons.
    """
    if (X is None) != (y is None):
        raise InputTypeError("Pass both X and y, or neither.")
    if plane is not None and not isinstance(plane, LossPlane):
        checks.choice("plane", plane, DIRECTIONS)
    if histories is None:
        if X is not None:
            raise InputTypeError("Pass the histories that nnopt.train made from X and y.")
        (X, y), validation = datasets.split(*datasets.moons(250))
        histories = [
            train(MLP([2, 16, 2]), X, y, opt, 60, validation=validation, progress=False)
            for opt in (SGD(lr=0.3), Momentum(lr=0.1), Adam(lr=0.03))
        ]
    return TrainingView(histories, None if X is None else (X, y), validation, plane, show)
