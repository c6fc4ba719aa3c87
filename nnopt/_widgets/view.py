"""What every view does: it shows errors, leaves a picture in the notebook, and closes."""

import base64
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import traitlets
from matplotlib.figure import Figure

from nnopt._base.errors import Error
from nnopt._widgets.stage import LOCK, Stage, kept_state
from nnopt._widgets.stock import close_widget
from nnopt.plot._figure import png
from nnopt.plot._palette import MUTED

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
REVIVE = "A still picture. Run this cell to bring it to life."


class View(Stage):
    """A subclass gives `_parts`, `_summary` and `_still`, and fills `_verbs` with its edits."""

    # The user's own widgets inside the view, so that a notebook saves them with it.
    _lent: Any = traitlets.List().tag(sync=True)

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self._message = {"text": "", "error": False}
        self._fault: BaseException | None = None
        self._verbs: dict[str, Callable[..., object]] = {
            "refuse": lambda text: self._say(text, error=True),
            "dismiss": lambda: self._say(""),
        }

    def _parts(self) -> Mapping[str, Any]:
        """What the page shows, by name."""
        raise NotImplementedError

    def _summary(self) -> str:
        """A text that is the same on every run and machine."""
        raise NotImplementedError

    def _still(self) -> Figure:
        """The picture for readers who have no kernel."""
        raise NotImplementedError

    @property
    def error(self) -> str:
        """The error that the view shows, or an empty string."""
        return str(self._message["text"]) if self._message["error"] else ""

    def _say(self, text: str, error: bool = False) -> None:
        self._message = {"text": text, "error": error}

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """Bad input is only shown. Any other error is also raised, once the page has been told."""
        try:
            yield
        except Error as error:
            self._say(str(error), error=True)
        except Exception as error:
            self._say(f"{type(error).__name__}: {error}", error=True)
            self._fault = error
        except KeyboardInterrupt as error:
            self._say("Stopped, so the view stays as it was.", error=True)
            self._fault = error

    def _guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        """`callback`, clearing the last message and showing its outcome."""

        def call(*arguments: Any) -> None:
            with LOCK:
                self._say("")
                with self._showing_errors():
                    callback(*arguments)
                self._refresh()

        return call

    def _take(self, edit: Sequence[Any]) -> None:
        with self._showing_errors():
            self._verbs[edit[0]](*edit[1:])

    def _current_parts(self) -> Mapping[str, Any]:
        parts: Mapping[str, Any] = self._shown
        with self._showing_errors():
            parts = self._parts()
        return {**parts, "message": self._message, "id": self.model_id}

    def _refresh(self) -> None:
        if self.comm is not None:
            super()._refresh()

    def _publish(self, whole: bool = False, answer: bool = False) -> None:
        super()._publish(whole, answer)
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def _bundle(self) -> dict[str, Any]:
        self._publish()
        self._kept = kept_state(self._shown)
        figure = self._still()
        figure.suptitle(REVIVE, x=0.005, ha="left", fontsize="small", color=MUTED)
        return {
            "text/plain": self._summary(),
            "image/png": base64.b64encode(png(figure)).decode(),
            WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": self.model_id},
        }

    def _ipython_display_(self, **_: Any) -> None:
        # ipywidgets 7 ignores _repr_mimebundle_, and Colab needs the bundle to pass display().
        from IPython.display import display

        with LOCK:
            display(self._bundle(), raw=True)

    def __repr__(self) -> str:
        return self._summary() if self.comm is not None else f"{type(self).__name__} (closed)"

    def close(self) -> None:
        """Remove the view from the page and free all that it holds."""
        # Without the lock: the garbage collector may call this on a thread that its holder awaits.
        if self.comm is not None:
            super().close()
            close_widget(self.layout)
            self._verbs, self._shown = {}, {}
