"""The outer box of every view: it shows errors, leaves a picture in the notebook, and closes."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ipywidgets
from matplotlib.figure import Figure

from nnopt._base.errors import Error
from nnopt._widgets.dial import Dial
from nnopt._widgets.fields import close_all, descendants, text_html, with_still
from nnopt._widgets.stage import Stage
from nnopt.plot._figure import png


class Frame(ipywidgets.VBox):  # type: ignore[misc]
    """A stage among its controls. A subclass gives `_parts`, `_summary` and `_still`.

    It lists `_stage` and `_message` among its children, and wraps each callback in `_guarded`.
    """

    children: Any

    def __init__(self, entry: str) -> None:
        super().__init__()
        self.add_class("nnopt")
        self._error = ""
        self._message = ipywidgets.HTML().add_class("nnopt-message")
        self._stage = Stage(entry, self._guarded_parts)
        self._stage.handlers["typed"] = self._guarded(self._take_typed)

    def _take_typed(self, dial: str, text: str) -> None:
        for widget in descendants(self):
            if isinstance(widget, Dial) and widget.tag == dial:
                widget.enter(text)
                return

    def _parts(self) -> Mapping[str, Any]:
        """What the page shows, by name: plain data and arrays, or bytes from `pack`."""
        raise NotImplementedError

    def _summary(self) -> str:
        """A text that is the same on every run and machine."""
        raise NotImplementedError

    def _still(self, figure: Figure) -> None:
        """Draw the picture for readers who have no kernel."""
        raise NotImplementedError

    @property
    def error(self) -> str:
        """The error that the view shows, or an empty string."""
        return self._error

    def _say(self, text: str, error: bool = False) -> None:
        self._error = text if error else ""
        kind = 'role="alert" class="nnopt-error"' if error else 'role="status" class="nnopt-news"'
        self._message.value = text and f"<div {kind}>{text_html(text)}</div>"

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """Bad input is only shown. Any other error is raised too, so that tests see it."""
        try:
            yield
        except Error as error:
            self._say(str(error), error=True)
        except Exception as error:
            self._say(f"{type(error).__name__}: {error}", error=True)
            raise

    def _guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        """`callback`, clearing the last message and showing any new error."""

        def call(*arguments: Any, **keywords: Any) -> None:
            self._say("")
            with self._showing_errors():
                callback(*arguments, **keywords)

        return call

    def _guarded_parts(self) -> Mapping[str, Any] | None:
        parts = None
        with self._showing_errors():
            parts = self._parts()
        return parts

    def _bundle(self) -> dict[str, Any]:
        self._stage.keep_first()
        figure = Figure(figsize=(10, 4), layout="constrained")
        self._still(figure)
        return with_still(self, self._summary(), png(figure))

    def _ipython_display_(self, **_: Any) -> None:
        # ipywidgets 7 ignores _repr_mimebundle_, and Colab needs the bundle to pass display().
        from IPython.display import display

        display(self._bundle(), raw=True)

    def __repr__(self) -> str:
        return self._summary() if self.comm is not None else f"{type(self).__name__} (closed)"

    def close(self) -> None:
        """Remove the view from the page and free all that it holds."""
        if self.comm is not None:
            children = self.children
            super().close()
            close_all(*children, self.layout)
            self.children = ()
