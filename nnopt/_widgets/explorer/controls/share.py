"""The drawer for taking a scene away, and for bringing one back."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets

from nnopt._widgets.explorer.controls.wiring import Wiring, button, on_value
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.fields import box, close_all, named
from nnopt._widgets.stage import Stage


class Keepsakes(NamedTuple):
    """What the explorer can give and take."""

    code: Callable[[], str]
    page: Callable[[], str]
    save: Callable[[Any], None]
    reopen: Callable[[Any], Scene]


class Share:
    """Files go to and from the browser, since a hosted kernel's disk does not last."""

    def __init__(self, wiring: Wiring, stage: Stage, keepsakes: Keepsakes) -> None:
        self._wiring, self._keepsakes = wiring, keepsakes
        self._code = named(ipywidgets.Textarea(rows=4), "Python code")
        self._code.layout.display = "none"
        self._copied_from: Scene | None = None

        def copy(scene: Scene) -> Scene:
            self._code.value, self._copied_from = keepsakes.code(), scene
            stage.tell("copy", text=self._code.value)
            return scene

        def export(scene: Scene) -> Scene:
            stage.tell("download", keepsakes.page().encode(), name="race.html")
            return scene

        def save(scene: Scene) -> Scene:
            keepsakes.save(file := io.BytesIO())
            stage.tell("download", file.getvalue(), name="scene.nnopt")
            return scene

        actions = {"Copy Python": copy, "Export HTML": export, "Save scene": save}
        self._buttons = [button(wiring, text, action) for text, action in actions.items()]
        self._upload = self._new_upload()
        self.widget = box("drawer", *self._buttons, self._upload, self._code)

    def _new_upload(self) -> Any:
        upload = named(ipywidgets.FileUpload(description="Open scene", icon=""), "Open scene")

        def reopen(scene: Scene, files: Any) -> Scene:
            # A dict by name in ipywidgets 7, a tuple in 8. Neither empties reliably.
            files = list(files.values() if isinstance(files, dict) else files)
            if not files:
                return scene
            self._upload = self._new_upload()
            self.widget.children = (*self._buttons, self._upload, self._code)
            content = bytes(files[-1]["content"])
            close_all(upload)
            return self._keepsakes.reopen(io.BytesIO(content))

        on_value(self._wiring, upload, reopen)
        return upload

    def show(self, scene: Scene) -> None:
        """Code stays on screen only while it is true."""
        self._code.layout.display = None if scene is self._copied_from else "none"
