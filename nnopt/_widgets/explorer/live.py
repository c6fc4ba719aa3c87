"""Keep a scene, its controls, its traits and its picture in step."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.checks import Box
from nnopt._base.errors import InputError
from nnopt._experiments.runs.captions import point_text
from nnopt._experiments.runs.run import Run
from nnopt._widgets.explorer.controls.controls import Controls
from nnopt._widgets.explorer.controls.sliders import Sliders
from nnopt._widgets.explorer.layout import Layout
from nnopt._widgets.explorer.pictures.drawing import Drawing, annotated
from nnopt._widgets.explorer.pictures.maps import Maps
from nnopt._widgets.explorer.pictures.parts import Parts
from nnopt._widgets.explorer.pictures.still import draw_still
from nnopt._widgets.explorer.scene.runner import Runner
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.frame import Frame
from nnopt._widgets.memo import Memo

_OF_PROTOCOL = ("start", "steps", "noise", "seed")
_OF_SCENE = (*_OF_PROTOCOL, "surface", "rotation", "selected", "lr")
_OF_PAGE = ("view", "panel", "step", "playing")


class Live(Frame):
    """The explorer's machinery. The scene is the one truth, and all else is set from it."""

    surface = traitlets.Any()
    start = traitlets.Any()
    steps = traitlets.Any()
    noise = traitlets.Any()
    seed = traitlets.Any()
    rotation = traitlets.Any()
    selected = traitlets.Any()
    lr = traitlets.Any()
    view = traitlets.Any()
    panel = traitlets.Any()
    step = traitlets.Any()
    playing = traitlets.Any(False)

    _scene: Scene
    _layout: Layout
    _controls: Controls
    _sliders: Sliders
    _maps: Maps
    _annotate: Any = None
    _mirroring = False
    _watched = False  # whether anything observes the cursor
    _ready = False

    def __init__(self) -> None:
        super().__init__("explorer")
        self._runner, self._packer, self._memo = Runner(), Parts(), Memo()
        self._sound: Scene | None = None  # the last scene whose runs could be computed
        self._window: tuple[Box, bool] | None = None
        self._page: dict[str, Any] = {"step": None, "playing": False}  # no step means the last
        self._order = self._page | {"serial": 0}  # the last word to the page's clock
        self._stage.handlers |= {
            "start": self._wired(Scene.dragged_to),
            "map": self._wired(lambda scene, **at: self._maps.picked(scene, **at)),
            "choose": self._wired(self._choose),
            "window": self._look_at,
            "cursor": self._hear_cursor,
        }

    def _wired(self, edit: Callable[..., Scene]) -> Callable[..., None]:
        """See `Wiring`. The runs are computed later, and only for the newest scene."""

        def apply(*arguments: Any, **keywords: Any) -> None:
            try:
                with self._mirror():
                    self._scene = edit(self._scene, *arguments, **keywords)
            finally:
                self._follow()

        guarded = self._guarded(apply)
        return lambda *given, **keywords: None if self._mirroring else guarded(*given, **keywords)

    def _commit(self, scene: Scene) -> None:
        """Show a scene that code asked for. If it can't be run, raise and change nothing."""
        if not self._ready:
            raise InputError("This explorer has been closed.")
        self._runner(scene)
        self._scene = self._sound = scene
        self._say("")
        self._follow()

    @contextlib.contextmanager
    def _mirror(self) -> Iterator[None]:
        before, self._mirroring = self._mirroring, True
        try:
            yield
        finally:
            self._mirroring = before

    def _values(self) -> dict[str, Any]:
        scene, chosen, step = self._scene, self._scene.chosen, self._page["step"]
        values = {name: getattr(scene, name) for name in (*_OF_PROTOCOL, "surface", "rotation")}
        values |= {"selected": chosen and chosen.label, "lr": chosen and chosen.optimizer.lr}
        return (
            values | self._page | {"step": scene.steps if step is None else min(step, scene.steps)}
        )

    def _follow(self, draw: bool = True) -> None:
        with self._mirror():
            self._controls.show(self._scene)
            self._sliders.show(self._scene)
        if draw:
            self._stage.refresh()
        for name in (*_OF_SCENE, *_OF_PAGE):
            # An observer may set another trait, so each value is read afresh.
            value = self._values()[name]
            if getattr(self, name) != value:
                setattr(self, name, value)

    @traitlets.validate(*_OF_SCENE, *_OF_PAGE)
    def _take_trait(self, proposal: Any) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        now = self._values()[name]
        if value is now or (type(value) is type(now) and np.array_equal(value, now)):
            return now
        try:
            self._commit(self._with_trait(self._scene, name, value))
        except Exception as error:
            # A linked widget has nowhere else to show it.
            self._say(str(error), error=True)
            raise
        return self._values()[name]

    def _with_trait(self, scene: Scene, name: str, value: Any) -> Scene:
        if name in _OF_PROTOCOL:
            return scene.with_protocol(**{name: value})
        if name in _OF_PAGE:
            self._set_page(name, value)
            return scene
        if name == "lr":
            return scene.set(scene.key_of(self.selected), lr=value)
        if name == "selected":
            return scene.select(scene.key_of(value))
        return scene.turned(value) if name == "rotation" else scene.with_surface(value)

    def _set_page(self, name: str, value: Any) -> None:
        if name in ("view", "panel"):
            self._page[name] = checks.choice(name, value, getattr(self._layout, f"{name}s"))
            return
        order: dict[str, Any] = {"step": None, "playing": False}
        if name == "step":
            order["step"] = step = min(checks.whole("step", value), self._scene.steps)
            self._page |= {"step": None if step == self._scene.steps else step, "playing": False}
        else:
            order["playing"] = self._page["playing"] = checks.flag("playing", value)
        self._order = order | {"serial": self._order["serial"] + 1}

    def observe(self, handler: Any, names: Any = traitlets.All, type: Any = "change") -> None:
        """As for any widget. Observing `step` or `playing` makes the page report its cursor."""
        super().observe(handler, names, type)
        listed = names if isinstance(names, list | tuple | set) else [names]
        if self._ready and {"step", "playing", traitlets.All} & set(listed):
            self._watched = True
            self._stage.refresh()

    def _choose(self, scene: Scene, view: str, panel: str | None, selected: int | None) -> Scene:
        self._set_page("view", view)
        if panel is not None:
            self._set_page("panel", panel)
        return scene.but(selected=selected)

    def _look_at(self, window: Any, zoomed: bool) -> None:
        with self._showing_errors():
            self._window = window and (checks.box("window", window), zoomed)
            self._stage.refresh()

    def _hear_cursor(self, step: int, playing: bool) -> None:
        self._page |= {"step": None if step >= self._scene.steps else step, "playing": playing}
        with self._showing_errors():
            self._follow(draw=False)

    def _runs(self) -> dict[int, Run]:
        """The scene's runs. A scene that can't be run gives way to the last one that could."""
        try:
            runs = self._runner(self._scene)
        except BaseException:
            if self._sound not in (None, self._scene):
                self._scene = self._sound or self._scene
                self._follow(draw=False)
            raise
        self._sound = self._scene
        return runs

    def _drawing(self, runs: Mapping[int, Run]) -> Drawing:
        scene, values = self._scene, self._sliders.values
        sources = (scene, tuple(map(id, values.values())))
        return self._memo.get(
            "drawing", sources, lambda: annotated(self._annotate, scene, runs, values)
        )

    def _open(self) -> set[str | None]:
        """The view and the panels that are on screen."""
        panels = self._layout.panels if self._layout.stacked else [self._page["panel"]]
        return {self._page["view"], *panels}

    def _parts(self, offline: bool = False) -> dict[str, Any]:
        runs, scene, layout = self._runs(), self._scene, self._layout
        view, panel = self._page["view"], self._page["panel"]
        shown = self._open()
        parts = self._packer.race(scene, runs, fine=offline)
        parts["layout"] = layout.part()
        parts["choice"] = {"view": view, "panel": panel, "selected": scene.selected}
        parts["cursor"] = self._order | {"watched": self._watched}
        if self._window and not offline:
            parts["detail"] = self._packer.detail(scene.surface, *self._window, scene.frame)
        for key, run in runs.items():
            if offline or ({"step", "state"} & shown and key == scene.selected):
                parts[f"workings:{key}"] = self._packer.workings(key, run, scene.steps)
            if offline or ("step" in shown and key == scene.selected):
                parts[f"math:{key}"] = self._packer.equations(key, run)

        # A fault in an extra is shown, and leaves the race on screen.
        drawing = Drawing({}, {})
        with self._showing_errors():
            drawing = self._drawing(runs)
        with self._showing_errors():
            parts |= self._maps.parts(scene, shown)
        parts["notes"] = {"lines": drawing._lines, "panels": list(drawing._panels.values())}

        def show_results() -> None:
            self._controls.show_results(scene, runs, drawing._marks, drawing._texts)
            self._sliders.show_marks(drawing._marks)

        if not offline:
            self._stage.afterwards(show_results)
        return parts

    def _still(self, figure: Figure) -> None:
        runs = self._runs()
        scene, page = self._scene, self._page
        parts = self._maps.parts(scene, self._open())
        draw_still(figure, scene, list(runs.values()), self._drawing(runs), page, parts)

    def _summary(self) -> str:
        # No losses: those of a chaotic run differ between processors.
        if not self._ready:
            return "Explorer"
        scene = self._scene
        entrants = ", ".join(entrant.label for entrant in scene.racing) or "no optimizer"
        start = point_text(scene.start)
        return f"Explorer of {scene.surface.name}: {entrants}; {scene.steps} steps from {start}"

    def close(self) -> None:
        """Remove the view from the page and free all that it holds."""
        super().close()
        if self._ready:
            self._ready = False
            self._sliders.release()
            self._runner, self._packer, self._memo = Runner(), Parts(), Memo()
            del self._maps, self._controls
