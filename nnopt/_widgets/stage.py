"""The kernel's end of a view that JavaScript draws and plays."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import traitlets

from nnopt._widgets.assets import style_sheet, widget_module
from nnopt._widgets.packing import pack

_PATIENCE = 2.0  # seconds after which a page that has not answered is taken to be gone


class Stage(anywidget.AnyWidget):  # type: ignore[misc]
    """Shows named parts of plain data with the JavaScript module `entry`.

    `parts()` says what to show. After `refresh()` the page gets those that changed. While the page
    has yet to confirm one picture, no other is computed, so a fast drag builds no backlog.
    """

    _esm = traitlets.Unicode().tag(sync=True)
    _css = traitlets.Unicode().tag(sync=True)
    # The picture at the time of display, so that it shows while the kernel is busy or gone.
    _first = traitlets.Bytes().tag(sync=True)

    def __init__(self, entry: str, parts: Callable[[], Mapping[str, Any] | None]) -> None:
        super().__init__(_esm=widget_module(entry), _css=style_sheet())
        self.add_class("nnopt-stage")
        self.handlers: dict[str, Callable[..., object]] = {}
        self.shown: dict[str, bytes] = {}
        self._parts = parts
        self._revision = 0
        self._watched = False
        self._stale = False
        self._after: Callable[[], object] | None = None
        self._sent_at: float | None = None
        self.on_msg(self._receive)

    def refresh(self) -> None:
        """Show the newest picture: now, or as soon as the page has taken the one before."""
        self._stale = self._sent_at is not None and time.monotonic() < self._sent_at + _PATIENCE
        if not self._stale:
            self._publish()

    def afterwards(self, job: Callable[[], object]) -> None:
        """From `parts()`: do `job` once the picture is on screen, so that it holds nothing up."""
        self._after = job

    def keep_first(self) -> None:
        """Store the picture in the widget's state, for views yet to be drawn."""
        self._publish()
        self._finish()
        self._first = pack({"revision": self._revision, "parts": self.shown})

    def tell(self, kind: str, *buffers: bytes, **content: Any) -> None:
        """Send a message to the page's `host.onMessage(kind, ...)`."""
        self.send({"kind": kind, **content}, list(buffers))

    def _publish(self) -> None:
        self._stale = False
        parts = self._parts()
        if parts is None:
            return
        packed = {
            name: part if isinstance(part, bytes) else pack(part) for name, part in parts.items()
        }
        changed = [name for name, part in packed.items() if part != self.shown.get(name)]
        if changed or len(packed) != len(self.shown):
            self.shown = packed
            self._revision += 1
            if self._watched:
                self._send_parts(changed)
                return
        self._finish()

    def _finish(self) -> None:
        job, self._after = self._after, None
        if job:
            job()

    def _send_parts(self, names: list[str]) -> None:
        self._sent_at = time.monotonic()
        buffers = [self.shown[name] for name in names]
        self.tell("parts", *buffers, names=names, all=list(self.shown), revision=self._revision)

    def _receive(self, _widget: object, content: dict[str, Any], _buffers: object) -> None:
        kind = content.get("kind")
        if kind == "hello":
            self._watched = False  # a new view can't use a change before it has the whole
            try:
                if self._stale or not self.shown:
                    self._publish()
            finally:
                self._watched = True
            if content.get("revision") != self._revision:
                self._send_parts(list(self.shown))
        elif kind == "seen":
            if content.get("revision") == self._revision:
                self._sent_at = None
                self._finish()
                if self._stale:
                    self._publish()
        elif kind in self.handlers:
            try:
                self.handlers[kind](**content.get("values", {}))
            finally:
                self.tell("done", request=kind)

    def close(self) -> None:
        super().close()
        self.handlers, self.shown, self._parts, self._after = {}, {}, dict, None
