"""`explore`: optimizers racing live on a surface, or on any problem."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from numpy.typing import DTypeLike

from nnopt._base import checks
from nnopt._base.atomic import write_text
from nnopt._base.checks import Box
from nnopt._base.errors import InputError, InputTypeError
from nnopt._experiments.runs.race import Race
from nnopt._widgets.explorer.live import Live
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.explorer.pictures.export import html_page
from nnopt._widgets.explorer.pictures.maps import Maps
from nnopt._widgets.explorer.scene.code import scene_code
from nnopt._widgets.explorer.scene.opening import opening_scene
from nnopt._widgets.explorer.scene.saving import read_scene, write_scene
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.explorer.scene.tuning import tuned
from nnopt._widgets.explorer.sliders import Sliders
from nnopt._widgets.stage import LOCK


class Explorer(Live):
    """Optimizers racing live on a surface or any problem. Show it as a cell's last line.

    The first arguments are those of `compare`, and `problem` may also be a finished race or run.
    The rest are for lessons: `controls`, `views` and `panels` name those that appear; `sliders`
    adds controls, such as {"k": (1, 100)}; `setup(**values)` turns their values into the scene;
    `annotate(draw, race)` draws theory on it; `map_over` gives the map's two settings and their
    ranges; `particles` is the size of the cloud; and `movable=False` pins the start.

    These traits can be set, observed and linked: `problem`, `start`, `steps`, `noise`, `seed`,
    `rotation`, `selected`, `lr`, `view`, `panel`, `step` and `playing`.
    """

    def __init__(
        self,
        problem: Any = None,
        optimizers: Any = None,
        start: Any = None,
        steps: int | None = None,
        *,
        noise: float | None = None,
        seed: int | None = None,
        box: Box | bool | None = None,
        dtype: DTypeLike | None = None,
        controls: Sequence[str] | None = None,
        views: Sequence[str] | None = None,
        panels: Sequence[str] | None = None,
        sliders: Mapping[str, Any] | None = None,
        setup: Callable[..., Mapping[str, Any] | None] | None = None,
        annotate: Callable[[Drawing, Race], object] | None = None,
        map_over: Mapping[str, Any] | None = None,
        particles: int = 2000,
        movable: bool = True,
    ) -> None:
        if annotate is not None and not callable(annotate):
            raise InputTypeError(f"annotate must be a function (draw, race), not {annotate!r}.")
        super().__init__(
            Sliders({} if sliders is None else sliders, setup), Maps(map_over, particles)
        )
        self._annotate = annotate
        protocol = {"start": start, "steps": steps, "noise": noise, "seed": seed}
        try:
            scene = opening_scene(
                problem, optimizers, protocol | {"box": box, "dtype": dtype}, self._runner
            )
            self._scene = self._sliders.begin(scene, keep_start=start is not None)
            self._lay_out(controls, views, panels, movable)
        except BaseException:
            self.close()
            raise

    @property
    def race(self) -> Race:
        """The runs on screen."""
        if not self._scene.racing:
            raise InputError("Every optimizer is switched off, so there is no race.")
        with LOCK:
            return Race(self._runs().values())

    @property
    def sliders(self) -> Mapping[str, Any]:
        """The widgets behind `sliders=`, by name, to set, observe or link."""
        controls = self._sliders.controls
        return types.MappingProxyType({name: controls[name] for name in self._sliders.values})

    def set(self, label: str, /, **settings: Any) -> None:
        """Change settings of the entrant with that label."""
        self._commit(lambda scene: scene.set(scene.key_of(label), **settings))

    def add(self, optimizer: Any, label: str | None = None) -> None:
        """Add an optimizer, its class or its name to the race, and select it."""
        self._commit(lambda scene: scene.add(optimizer, label))

    def remove(self, label: str) -> None:
        """Take an entrant out of the race. Its forks stay."""
        self._commit(lambda scene: scene.remove(scene.key_of(label)))

    def fork(
        self,
        parent: str | None = None,
        /,
        at: int | None = None,
        optimizer: Any = None,
        *,
        reset: bool = False,
        label: str | None = None,
        **settings: Any,
    ) -> None:
        """Add another future for an entrant, as `Run.fork` makes one, and select it.

        By default it is the selected entrant's, from the cursor.
        """

        def forked(scene: Scene) -> Scene:
            key = scene.key_of(self.selected if parent is None else parent)
            scene = scene.fork(key, self.step if at is None else at, optimizer, reset, label)
            return scene.set(scene.entrants[-1].key, **settings)

        self._commit(forked)

    def tune(self) -> None:
        """Give each entrant that is on the rate that `nnopt.tune` finds. Forks keep theirs."""
        self._commit(lambda scene: tuned(scene)[0])

    def code(self) -> str:
        """Python that makes the race on screen."""
        with LOCK:
            scene = self._scene
            runs = {entrant.key: self._runner.run_of(scene, entrant) for entrant in scene.entrants}
        return scene_code(scene, runs, self.view)

    def export_html(
        self, path: Any, *, title: str | None = None, caption: str | None = None, bare: bool = False
    ) -> None:
        """Write the view as one web page, which computes with no kernel and no network.

        Parameters
        ----------
        path
            The file to write, or a text file object.
        title, caption
            Plain text above and below the view. By default they describe the race.
        bare
            Show nothing but the view, with no margin, for a slide or an iframe.
        """
        for name, text in (("title", title), ("caption", caption)):
            if not isinstance(text, str | None):
                raise InputTypeError(f"{name} must be text, not {text!r}.")
        write_text(path, self._html(title, caption, checks.flag("bare", bare)))

    def _html(
        self, title: str | None = None, caption: str | None = None, bare: bool = False
    ) -> str:
        scene = self._scene
        if title is None and scene.name.strip() == scene.formula.strip():
            labels = [entrant.label for entrant in scene.racing]
            who = " and ".join(labels) if 0 < len(labels) < 3 else "Optimizers"
            title = f"{who} on a loss {'curve' if scene.is_curve else 'surface'}"
        if caption is None:
            caption = f"The page opens on {self.race.caption}" if scene.racing else ""
        call = self._opening_call("view", bare)
        return html_page(scene.name if title is None else title, caption, call, bare)

    def save(self, path: Any) -> None:
        """Write the scene to a path or a binary file object, for `Explorer.load`."""
        write_scene(path, self._scene, self._place())

    @classmethod
    def load(cls, path: Any, *, code: Any = None, **lesson: Any) -> Self:
        """Reopen a saved scene. `lesson` takes `controls`, `views`, `panels`, `annotate` and so on.

        A file holds no code, so give your own classes and functions as for `nnopt.load`.
        """
        scene, page = read_scene(path, code)
        explorer = cls(scene, **lesson)
        explorer._turn_to(page)
        explorer._commit(lambda scene: scene)
        return explorer


def page_of(view: Explorer) -> str:
    """The text that `export_html` writes."""
    return view._html()


explore = Explorer
