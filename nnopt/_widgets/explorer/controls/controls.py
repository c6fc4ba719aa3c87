"""The stock ipywidgets around the explorer's picture."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from nnopt._base.words import short_number
from nnopt._engine.conventions import is_built_in
from nnopt._engine.rules import RULES
from nnopt._experiments.runs.run import Run
from nnopt._experiments.surfaces.catalog import CATALOG
from nnopt._experiments.surfaces.surface import Surface
from nnopt._widgets.dial import Dial
from nnopt._widgets.explorer.controls.forks import Forks
from nnopt._widgets.explorer.controls.rows import Rows
from nnopt._widgets.explorer.controls.settings import Settings
from nnopt._widgets.explorer.controls.wiring import Wiring, button, on_value, set_options
from nnopt._widgets.explorer.layout import Layout
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.explorer.scene.tuning import tuned
from nnopt._widgets.fields import box, close_all, field, named, text_html

_STEPS = (10, 20, 30, 50, 75, *(d * 10**p for p in (2, 3, 4) for d in (1, 2, 3, 5, 7)), 100_000)
_NOISE = (0.0, *(float(f"{d}e{p}") for p in range(-3, 2) for d in (1, 2, 3, 5, 7)), 100.0)
_OWN = "own"


def _typed_surface(scene: Scene, text: str) -> Scene:
    old = scene.base
    if old.formula and difflib.SequenceMatcher(None, old.formula, text).ratio() > 0.7:
        # A small edit is an experiment on the same picture.
        params = {name: value for name, value in old.params.items() if name in text}
        return scene.reshaped(Surface(text, params=params, domain=old.domain, start=old.start))
    return scene.with_surface(text.strip(), keep_hand_rates=True)


class Controls:
    """`around` are the boxes of the explorer's grid, and `drawer` opens beneath it."""

    def __init__(
        self,
        wiring: Wiring,
        layout: Layout,
        scene: Scene,
        lesson_fields: list[Any],
        say: Callable[[str], None],
        cursor: Callable[[], int],
        share: Callable[[], Any],
    ) -> None:
        self._wiring, self._say = wiring, say
        self._setters: list[Callable[[Scene], None]] = []
        # The user's own optimizers can be added again, like the built-in ones.
        self._kinds: dict[str, Any] = dict(RULES)
        for entrant in scene.listed:
            if not is_built_in(type(entrant.optimizer)):
                self._kinds.setdefault(entrant.label, entrant.optimizer)
        self._rows = Rows(wiring) if "optimizers" in layout.controls else None
        self._remark = ipywidgets.HTML().add_class("nnopt-remark")
        self._drawers = {
            "settings": lambda: Settings(wiring, "add" in layout.controls),
            "fork": lambda: Forks(wiring, self._kinds, cursor),
            "share": share,
        }
        self._handles = {n: self._handle(n) for n in self._drawers if n in layout.controls}
        self._open: Any = None
        self.drawer = box("below")

        def made(**makers: Callable[[], Any]) -> list[Any]:
            return [make() for name, make in makers.items() if name in layout.controls]

        side = [*lesson_fields, *([self._rows.widget] if self._rows else [])]
        foot = made(steps=lambda: self._stops("steps"), noise=lambda: self._stops("noise"))
        self.around = [
            box("head", *made(surface=self._menu, formula=self._formula)),
            box("actions", *made(add=self._add, tune=self._tune)),
            box("side", *side, self._remark),
            box("foot", *foot, *([box("handles", *self._handles.values())] * bool(self._handles))),
        ]

    def show(self, scene: Scene) -> None:
        """Set every control from the scene."""
        for setter in self._setters:
            setter(scene)
        for group in (self._rows, self._open):
            if group:
                group.show(scene)

    def show_results(
        self, scene: Scene, runs: Mapping[int, Run], marks: Mapping[str, Any], texts: list[str]
    ) -> None:
        """Show how each run ended, and a lesson's marks and lines of text."""
        self._remark.value = "".join(map(text_html, texts))
        if self._rows:
            self._rows.show_results(scene, runs, marks)

    def _menu(self) -> Any:
        catalog = [(surface.name, key) for key, surface in CATALOG.items()]
        menu = named(ipywidgets.Dropdown(options=catalog), "Surface")
        own: dict[str, Surface] = {}

        def pick(scene: Scene, key: str) -> Scene:
            scene = scene.with_surface(own.get(key, key))
            self._say(scene.base.teaches)
            return scene

        on_value(self._wiring, menu, pick)

        def set_menu(scene: Scene) -> None:
            base, known = scene.base, CATALOG.get(scene.base._key)
            same = known and (known.name, known.domain) == (base.name, base.domain)
            key = base._key if same else _OWN
            if key == _OWN:
                own[_OWN] = scene.base
            set_options(menu, catalog + [("Your own", _OWN)] * bool(own), key)

        self._setters.append(set_menu)
        return menu

    def _formula(self) -> Any:
        text = ipywidgets.Text(
            continuous_update=False, placeholder="a formula in x and y, then Enter"
        )
        params = ipywidgets.HTML().add_class("nnopt-label")

        def take(scene: Scene, formula: str) -> Scene:
            scene = _typed_surface(scene, formula)
            self._say("These rates are not tuned, so the ranking says little yet.")
            return scene

        on_value(self._wiring, text, take)
        shown: list[Surface] = []

        def set_text(scene: Scene) -> None:
            # A formula that was refused stays in the box, to be mended.
            if shown != [scene.base]:
                shown[:] = [scene.base]
                text.value = scene.base.formula or ""
                values = (f"{name} = {short_number(v, 4)}" for name, v in scene.base.params.items())
                params.value = text_html(", ".join(values))

        self._setters.append(set_text)
        both = field("f(x, y) =", text, "Formula")
        both.children += (params,)
        return both

    def _add(self) -> Any:
        options = [("Add an optimizer", ""), *((name, name) for name in self._kinds)]
        menu = named(ipywidgets.Dropdown(options=options), "Add an optimizer")
        on_value(self._wiring, menu, lambda scene, name: scene.add(self._kinds[name]))
        self._setters.append(lambda _: setattr(menu, "value", ""))
        return menu

    def _tune(self) -> Any:
        def tune(scene: Scene) -> Scene:
            self._say("Tuning…")
            scene = tuned(scene)
            self._say("Each optimizer has the best of 61 rates from 1e-6 to 10, by final loss.")
            return scene

        return button(self._wiring, "Tune all", tune)

    def _stops(self, name: str) -> Any:
        slider = Dial(_STEPS if name == "steps" else _NOISE, bounded=False)
        on_value(self._wiring, slider, lambda scene, value: scene.with_protocol(**{name: value}))
        self._setters.append(lambda scene: setattr(slider, "value", getattr(scene, name)))
        return field(name, slider, name.capitalize())

    def _handle(self, name: str) -> Any:
        handle = named(ipywidgets.ToggleButton(description=name.capitalize()), name.capitalize())

        def toggle(scene: Scene, wanted: bool) -> Scene:
            old = self._open
            self._open = self._drawers[name]() if wanted else None
            if self._open:
                self._open.show(scene)
            self.drawer.children = [self._open.widget] if wanted else []
            close_all(old and old.widget)
            for other in self._handles.values():
                other.value = wanted and other is handle
            return scene

        on_value(self._wiring, handle, toggle)
        return handle
