"""A lesson's own controls, and what each of them moves."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import InputError, InputTypeError, UnknownNameError, suggestion
from nnopt._problems.reading import as_problem
from nnopt._widgets.dial import Dial
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.ranges import setting_title
from nnopt._widgets.stock import NO_VALUE, Controls

_START_AXES = {"start_x": 0, "start_y": 1}
_OF_SCENE = ("rotation", *_START_AXES, "steps", "noise", "seed")
_FROM_SETUP = ("surface", "optimizers", "start", "steps", "noise", "seed", "box")


def _keys(scene: Scene, name: str) -> list[int]:
    """The entrants that a name such as "lr" or "Adam.beta1" is about."""
    label, _, setting = name.rpartition(".")
    fitting = (entrant for entrant in scene.listed if label in ("", entrant.label))
    return [entrant.key for entrant in fitting if setting in entrant.optimizer._fields]


def _read(scene: Scene, name: str) -> Any:
    if name in scene.params:
        return scene.params[name]
    if name in _START_AXES:
        axis = _START_AXES[name]
        return scene.start[axis] if scene.is_drawn and axis < scene.problem.size else NO_VALUE
    if name in _OF_SCENE:
        return getattr(scene, name)
    keys = _keys(scene, name)
    if not keys:
        return NO_VALUE
    entrant = scene[scene.selected if scene.selected in keys else keys[0]]
    return getattr(entrant.optimizer, name.rpartition(".")[2])


def _write(scene: Scene, name: str, value: Any) -> Scene:
    if name in scene.params:
        return scene.reshaped(scene.base.replace(**{name: value}))  # type: ignore[attr-defined]
    if name == "rotation":
        return scene.turned(value)
    if name in _START_AXES:
        start = list(scene.start)
        start[_START_AXES[name]] = value
        return scene.with_protocol(start=start)
    if name in _OF_SCENE:
        return scene.with_protocol(**{name: value})
    for key in _keys(scene, name):
        scene = scene.set(key, **{name.rpartition(".")[2]: value})
    return scene


def _title(name: str) -> str:
    label, _, setting = name.rpartition(".")
    return f"{label} {setting_title(setting)}".strip()


class Sliders:
    """`controls` holds the stock widgets by name."""

    def __init__(self, given: Mapping[str, object], setup: Callable[..., Any] | None) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise InputTypeError('sliders must be a dict such as {"k": (1, 100)}.')
        if setup is not None and not callable(setup):
            raise InputTypeError(f"setup must be a function, not {setup!r}.")
        self._given, self._setup = given, setup
        arguments = inspect.signature(setup).parameters.values() if setup else ()
        self._defaults = {a.name: a.default for a in arguments if a.name in given}
        for argument in arguments:
            variable = argument.kind in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
            if argument.default is NO_VALUE and argument.name not in given and not variable:
                raise InputError(f"setup takes {argument.name!r}, and there is no such slider.")
        self._moved: list[str] = []
        self.controls = Controls(given)

    def begin(self, scene: Scene, keep_start: bool) -> Scene:
        """Make the controls, and return the scene that they show."""
        for name, value in self._defaults.items():
            self.controls.make(name, value)
        scene = self._set_up(scene, first=True, keep_start=keep_start)
        for name in self._given:
            if name in self._defaults:
                continue
            value = _read(scene, name)
            if value is NO_VALUE:
                settings = [s for entrant in scene.listed for s in entrant.optimizer._fields]
                known = [*scene.params, *_OF_SCENE, *settings]
                raise UnknownNameError(
                    f"The slider {name!r} moves nothing: it is no argument of setup, parameter of "
                    f"the surface or setting of an entrant. {suggestion(name, known)}"
                )
            if self.controls.make(name, value).value != value:
                scene = _write(scene, name, self.controls[name].value)
        return scene

    @property
    def values(self) -> dict[str, Any]:
        """Each control's value, by name."""
        return {name: self.controls[name].value for name in self._given}

    @property
    def settings(self) -> list[str]:
        """The names of the entrants' settings that they might move."""
        return [name.rpartition(".")[2] for name in self._given]

    def moved(self, scene: Scene, name: str) -> Scene:
        """The scene after a control has taken a new value."""
        if name in self._defaults:
            return self._set_up(scene)
        scene = _write(scene, name, self.controls[name].value)
        if name not in self._moved:
            self._moved.append(name)
        return scene

    def _set_up(self, scene: Scene, first: bool = False, keep_start: bool = True) -> Scene:
        if self._setup is None:
            return scene
        made = self._setup(**{name: self.controls[name].value for name in self._defaults})
        if made is None:
            made = {}
        if not isinstance(made, Mapping):
            raise InputTypeError(f"setup must return a dict, not {type(made).__name__}.")
        changes = {checks.choice("result of setup", n, _FROM_SETUP): made[n] for n in made}
        if "surface" in changes:
            surface, start = changes.pop("surface"), scene.start
            if first:  # the layout is yet to be chosen, so it may have any number of variables
                surface = as_problem(surface, changes.get("start"))
                if (surface.size <= 2) != scene.is_drawn:
                    scene = scene.replace(base=surface, problem=surface, box=None)
            scene = scene.with_problem(surface) if first else scene.reshaped(surface)
            is_alike = scene.is_drawn and len(start or ()) == scene.problem.size
            if keep_start and is_alike:
                scene = scene.with_protocol(start=start)
        if "optimizers" in changes:
            scene = scene.with_optimizers(changes.pop("optimizers"))
        if scene.rotation and "start" in changes:
            upright = scene.turned(0).with_protocol(start=changes["start"])
            changes["start"] = upright.turned(scene.rotation).start
        scene = scene.with_protocol(**changes)
        # A new surface or optimizer must not undo what the other sliders have done to the old.
        for name in self._moved:
            if name not in _OF_SCENE:
                scene = _write(scene, name, self.controls[name].value)
        return scene

    def show(self, scene: Scene) -> None:
        """Follow changes that were made elsewhere, as far as each control can."""
        for name, control in self.controls.items():
            value = NO_VALUE if name in self._defaults else _read(scene, name)
            if value is NO_VALUE:
                continue
            # A menu can show only its options. A dial makes room for any value.
            if isinstance(control, Dial) or value in getattr(control, "_options_values", [value]):
                control.value = value

    def places(self) -> dict[str, Any]:
        """Each control's value as the page knows it, for `resume`."""
        return {one["name"]: one["value"] for one in self.part() if one["value"] is not None}

    def resume(self, places: Mapping[str, Any]) -> None:
        """Put the controls where they were, in a scene that is already as they left it."""
        for name in places.keys() & self._given.keys():
            self.controls.enter(name, places[name])
        self._moved = [name for name in self._given if name not in self._defaults]

    def part(self) -> list[dict[str, Any]]:
        """What the page draws. It can't predict those that `setup` takes."""
        controls = self.controls.part(_title)
        return [control | {"setup": control["name"] in self._defaults} for control in controls]
