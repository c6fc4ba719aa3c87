"""Keep a scene, its sliders, its traits and its page in step."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import traitlets
from matplotlib.figure import Figure

from nnopt._base import checks, nest
from nnopt._base.checks import Box
from nnopt._base.errors import Error, InputError
from nnopt._experiments.captions import start_text
from nnopt._experiments.runs.race import Race
from nnopt._experiments.runs.run import Run
from nnopt._widgets.explorer.edits import Edits
from nnopt._widgets.explorer.layout import Arrangement, Names, choose_layout
from nnopt._widgets.explorer.menus import Menus
from nnopt._widgets.explorer.pictures.drawing import Drawing, annotated
from nnopt._widgets.explorer.pictures.export import Variants, opening_call
from nnopt._widgets.explorer.pictures.maps import Maps
from nnopt._widgets.explorer.pictures.parts import Parts
from nnopt._widgets.explorer.pictures.projection import Projection
from nnopt._widgets.explorer.pictures.still import draw_still
from nnopt._widgets.explorer.programs.lessons import theory_parts
from nnopt._widgets.explorer.programs.model import Model, Modeller
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.runner import Runner
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.explorer.sliders import Sliders
from nnopt._widgets.memo import Memo
from nnopt._widgets.stage import LOCK
from nnopt._widgets.view import View
from nnopt.plot._paths import styled_together

_OF_PROTOCOL = ("start", "steps", "noise", "seed")
_OF_SCENE = (*_OF_PROTOCOL, "problem", "rotation", "selected", "lr")
_OF_PAGE = ("view", "panel", "step", "playing")


class Live(View):
    """The explorer's machinery. The scene is the one truth, and all else is set from it."""

    problem = traitlets.Any()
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
    _layout: Arrangement
    _sliders = Sliders({}, None)  # for `close`, which runs even if `__init__` refused its arguments
    _annotate: Callable[[Drawing, Race], object] | None = None
    _mirroring = False
    _ready = False

    def __init__(self, sliders: Sliders | None = None, maps: Maps | None = None) -> None:
        self._sliders, self._maps = sliders or Sliders({}, None), maps or Maps(None, 1)
        super().__init__("explorer")
        self._forget()
        self._menus = Menus()
        self._sound: Scene | None = None  # the last scene whose runs could be computed
        self._window: Box | None = None
        self._observed: set[object] = set()  # the traits that the user observes
        self._page: dict[str, Any] = {"step": None, "playing": False}  # no step means the last
        self._order = self._page | {"serial": 0}  # the last word to the page's clock
        self._verbs |= {"show": self._turn, "window": self._look_at, "cursor": self._hear_cursor}

    def _forget(self) -> None:
        self._runner, self._packer = Runner(), Parts()
        self._modeller, self._memo, self._projection = Modeller(), Memo(), Projection()
        self._more_parts: Callable[[], dict[str, Any]] = dict

    def _lay_out(self, controls: Names, views: Names, panels: Names, movable: bool) -> None:
        scene, sliders = self._scene, self._sliders
        drawing = self._drawing(self._runs())
        rows = len(scene.listed) + len(sliders.controls) + len(drawing._texts)
        projected = None if scene.is_drawn else self._projection.views(scene)
        self._layout = layout = choose_layout(
            controls, views, panels, movable, drawing._panels, rows, projected
        )
        self._page |= {
            "view": next(iter(layout.views), None),
            "panel": next(iter(layout.panels), None),
        }
        edits = Edits(self)
        self._verbs |= edits.verbs()
        self._more_parts = edits.parts
        sliders.controls.watch(self._wired(sliders.moved), self._refresh)
        self._lent = sliders.controls.lent()
        self._ready = True
        self._follow()
        self._refresh()

    def _can_keep(self) -> bool:
        """Whether the scene is small enough for the browser to remember."""
        problem = self._scene.base
        held = nest.flatten([problem._start_for(), problem._data, problem._held_out])
        return sum(getattr(part, "nbytes", 0) for _, part in held) <= 200_000

    def _place(self) -> dict[str, Any]:
        return {"view": self.view, "panel": self.panel, "step": self.step}

    def _turn_to(self, page: Mapping[str, Any]) -> None:
        self._set_page("step", page["step"])
        for name in ("view", "panel"):
            if page[name] in self._offered(name):
                self._set_page(name, page[name])

    def _wired(self, edit: Callable[..., Scene]) -> Callable[..., None]:
        """A callback that shows `edit(scene, *arguments)`, unless the scene itself is the cause.

        The runs are computed later, and only for the newest scene.
        """

        def apply(*arguments: Any) -> None:
            try:
                with self._mirror():
                    self._scene = edit(self._scene, *arguments)
            finally:
                self._follow()

        guarded = self._guarded(apply)

        def call(*arguments: Any) -> None:
            with LOCK:
                if not self._mirroring:
                    guarded(*arguments)

        return call

    def _commit(self, edit: Callable[[Scene], Scene]) -> None:
        """Show an edit that code asked for. If it can't be run, raise and change nothing."""
        with LOCK:
            if not self._ready:
                raise InputError("This explorer has been closed.")
            scene = edit(self._scene)
            self._runner(scene)
            self._scene = self._sound = scene
            self._say("")
            self._refresh()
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
        values = {name: getattr(scene, name) for name in (*_OF_PROTOCOL, "problem", "rotation")}
        values["start"] = scene.start[0] if scene.is_curve else scene.start
        values |= {"selected": chosen and chosen.label, "lr": chosen and chosen.optimizer.lr}
        step = scene.steps if step is None else min(step, scene.steps)
        return values | self._page | {"step": step}

    def _follow(self) -> None:
        """Set the menus, the sliders and the traits from the scene."""
        self._menus.note(self._scene)
        if self._page["view"] not in (offered := self._offered("view")):
            self._page["view"] = next(iter(offered), None)
        with self._mirror():
            self._sliders.show(self._scene)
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
            self._commit(lambda scene: self._with_trait(scene, name, value))
        except Exception as error:
            # A linked widget has nowhere else to show it.
            self._say(str(error), error=True)
            self._refresh()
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
        return scene.turned(value) if name == "rotation" else scene.with_problem(value)

    def _offered(self, name: str) -> tuple[str, ...]:
        if name == "panel":
            return self._layout.panels
        return self._layout.views_of(self._scene.is_curve)

    def _set_page(self, name: str, value: Any) -> None:
        if name in ("view", "panel"):
            self._page[name] = checks.choice(name, value, self._offered(name))
            return
        order: dict[str, Any] = {"step": None, "playing": False}
        if name == "step":
            order["step"] = step = min(checks.whole("step", value), self._scene.steps)
            self._page |= {"step": None if step == self._scene.steps else step, "playing": False}
        else:
            order["playing"] = self._page["playing"] = checks.flag("playing", value)
        self._order = order | {"serial": self._order["serial"] + 1}

    def observe(self, handler: Any, names: Any = traitlets.All, type: Any = "change") -> None:
        """As for any widget. The page then reports a drag as it goes, or the cursor as it moves."""
        super().observe(handler, names, type)
        if self._ready:
            self._observed.update(names if isinstance(names, list | tuple | set) else [names])
            self._refresh()

    def _turn(self, name: str, value: str) -> None:
        self._set_page(name, value)
        self._follow()

    def _look_at(self, window: object) -> None:
        self._window = checks.box("window", window) if window else None

    def _hear_cursor(self, cursor: Mapping[str, Any]) -> None:
        step = None if cursor["step"] >= self._scene.steps else cursor["step"]
        self._page |= {"step": step, "playing": cursor["playing"]}
        self._follow()

    def _runs(self) -> dict[int, Run]:
        """The scene's runs. A scene that can't be run gives way to the last one that could."""
        try:
            runs = self._runner(self._scene)
        except BaseException:
            if self._sound not in (None, self._scene):
                self._scene = self._sound or self._scene
                self._follow()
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

    def _parts(self, export: bool = False) -> dict[str, Any]:
        """What only a later edit could need waits for a page, so the first picture comes sooner."""
        with self._showing_errors():
            self._runs()
        runs, scene, layout, shown = self._runs(), self._scene, self._layout, self._open()
        ample = export or self._watched or "map" in shown
        moved = (*self._sliders.settings, *self._maps.over) if ample else None
        model = self._modeller(scene, moved, "step" in (layout.panels if ample else shown))
        drawn = (layout.exported(scene.is_drawn) if export else layout).part(scene.is_curve)
        parts = model.parts | {"layout": drawn | {"particles": self._maps.particles}}
        parts["scene"] = model.scene | {name: self._page[name] for name in ("view", "panel")}
        parts |= {"menus": self._menus.part(scene), "sliders": self._sliders.part()}
        parts["cursor"] = self._order | ({"step": self.step, "playing": False} if export else {})
        parts["cursor"]["heard"] = self._page["step"]  # for a page that is loaded again
        parts["observed"] = {
            "cursor": bool(self._observed & {"step", "playing", traitlets.All}),
            "scene": bool(self._observed - {*_OF_PAGE}),
        }
        if scene.is_drawn:
            parts |= self._drawn_parts(runs, model, export)
        else:
            parts |= self._projection.parts(scene, runs)

        # A fault in an extra is shown, and leaves the race on screen.
        drawing = Drawing({}, {})
        with self._showing_errors():
            drawing = self._drawing(runs)
        parts["notes"] = drawing._part() | {"annotated": self._annotate is not None}
        if ample and scene.is_drawn:
            parts |= self._memo.get("lesson", (drawing,), lambda: self._lesson_parts(drawing, runs))
        return parts | ({"message": {}} if export else self._more_parts())

    def _lesson_parts(self, drawing: Drawing, runs: Mapping[int, Run]) -> dict[str, Any]:
        """The lesson's own functions, as far as the page can compute them."""
        parts = self._sliders.traced(self._scene)
        if self._annotate and runs:
            parts |= theory_parts(self._annotate, drawing, runs, self._scene.params)
        return parts

    def _variants(self) -> Variants:
        """With no kernel to call `setup`, a page needs all its answers beforehand."""
        found, scene, message = [], self._scene, self._message
        try:
            for choice in self._sliders.choices():
                values = {name: value for name, (_, value) in choice.items()}
                with contextlib.suppress(Error), self._sliders.supposing(scene, values) as other:
                    self._runner(other)
                    self._scene = other
                    places = {name: place for name, (place, _) in choice.items()}
                    parts = self._parts(export=True)
                    for about in parts["sliders"]:
                        about["value"] = places.get(about["name"], about["value"])
                    found.append((places, parts))
        finally:
            self._scene = self._sound = scene
            self._message = message
        return found

    def _opening_call(self, name: str, bare: bool = False) -> str:
        """The script that shows the view as it is now, in a page with no kernel."""
        with LOCK:
            parts = self._parts(export=True)
            variants = self._variants() if self._scene.is_drawn and "setup" not in parts else ()
        return opening_call(name, parts | {"stored": bool(variants)}, variants, bare=bare)

    def _drawn_parts(self, runs: dict[int, Run], model: Model, export: bool) -> dict[str, Any]:
        """Those of a curve or a surface."""
        scene, layout, shown = self._scene, self._layout, self._open()
        # The Step panel shows a fork's first steps as its ancestors took them.
        watched: Sequence[Entrant] = ()
        if export:
            watched = scene.racing
        elif scene.chosen and {"step", "state"} & shown:
            watched = [scene.chosen]
        inspected = {one.key: one for last in watched for one in scene.lineage(last)}
        every = runs | {key: self._runner.run_of(scene, one) for key, one in inspected.items()}
        whole = {*inspected, *every.keys() - model.in_page}
        parts: dict[str, Any] = {}
        parts |= self._packer.runs(every, scene.steps, whole, model.in_page)
        if not model.scene["surface"]["code"]:
            parts |= self._packer.grids(
                scene.plane, scene.problem.size, scene.frame, None if export else self._window
            )
        with self._showing_errors():
            map_in_page = False
            if "map" in layout.panels:
                for entrant in scene.listed:
                    axes = parts[f"axes:{entrant.key}"] = self._maps.axes_part(scene, entrant)
                    if entrant.key == scene.selected:
                        map_in_page = axes["inPage"]
            if scene.selected in model.in_page:  # the page computes these itself
                shown -= {"basins", "cloud"}
                if map_in_page:
                    shown.discard("map")
            parts |= self._maps.pictures(scene, shown).parts()
        return parts

    def _still(self) -> Figure:
        runs, scene = self._runs(), self._scene
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        if not scene.is_drawn:
            self._projection.draw_still(figure, scene, runs)
            return figure
        pictures, drawing = self._maps.pictures(scene, self._open()), self._drawing(runs)
        with styled_together([*runs.values()], [scene.styles[key] for key in runs]):
            draw_still(figure, scene, runs, drawing, self.view, self.panel, pictures)
        return figure

    def _summary(self) -> str:
        # No losses: those of a chaotic run differ between processors.
        if not self._ready:
            return "Explorer"
        scene = self._scene
        entrants = ", ".join(entrant.label for entrant in scene.racing) or "no optimizer"
        start = start_text(scene.problem, np.array(scene.start or scene.problem._start_for()))
        return f"Explorer of {scene.name}: {entrants}; {scene.steps} steps from {start}"

    def close(self) -> None:
        """Remove the view from the page and free all that it holds."""
        super().close()
        self._ready = False
        self._sliders.controls.release()
        self._forget()
        self._maps = Maps(None, 1)  # the old ones hold runs
