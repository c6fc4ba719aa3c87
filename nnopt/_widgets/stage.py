"""The kernel's end of the link to a view's page. `host/link.js` is the other end."""

import base64
import json
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import anywidget
import traitlets

from nnopt._widgets.assets import style_sheet, widget_module
from nnopt._widgets.packing import pack

SPARE = "~"  # begins the name of a part that the page could also compute
# A host may deliver the page's messages on a second thread while a cell runs. Views can be linked
# to each other, so one lock serves them all.
LOCK = threading.RLock()
_PATIENCE = 2.0  # seconds after which a page that has not answered is taken to be gone


def packed(parts: Mapping[str, Any]) -> dict[str, bytes]:
    """Each part as bytes, unless it is so already."""
    return {name: part if isinstance(part, bytes) else pack(part) for name, part in parts.items()}


def kept_state(parts: Mapping[str, bytes]) -> str:
    """All that a page needs with no kernel, as JSON that holds no user's text in the clear."""
    needed = {name: part for name, part in parts.items() if not name.startswith(SPARE)}
    return json.dumps({"parts": {name: base64.b64encode(p).decode() for name, p in needed.items()}})


class Stage(anywidget.AnyWidget):  # type: ignore[misc]
    """Shows named parts of plain data with the JavaScript module `entry`, and takes its edits.

    After `_refresh()` the page gets the parts that changed. While it has yet to confirm one picture
    no other is computed, so a widget that is linked to the view builds no backlog.
    """

    _esm = traitlets.Unicode().tag(sync=True)
    _css = traitlets.Unicode().tag(sync=True)
    # What shows while the kernel is busy or gone. The page keeps its own copy of this up to date,
    # and that copy is what a notebook saves.
    _kept = traitlets.Unicode().tag(sync=True)

    def __init__(self, entry: str) -> None:
        super().__init__(_esm=widget_module(entry), _css=style_sheet())
        self._shown: dict[str, bytes] = {}
        self._revision = 0
        self._heard: dict[str, int] = {}  # for each page, the number of its last edit
        self._watched = False  # whether a page has said hello
        self._asker: str | None = None  # the page whose edits are being taken
        self._stale = False
        self._sent_at: float | None = None
        self.on_msg(self._receive)

    def _current_parts(self) -> Mapping[str, Any]:
        """What the page shows, by name: plain data and arrays, or bytes from `pack`."""
        raise NotImplementedError

    def _take(self, edit: Sequence[Any]) -> None:
        """Do what the page asks: a verb, then its arguments."""
        raise NotImplementedError

    def _refresh(self) -> None:
        """Show the newest picture: now, or as soon as the page has taken the one before."""
        with LOCK:
            waiting = self._sent_at is not None and time.monotonic() < self._sent_at + _PATIENCE
            self._stale = waiting or self._asker is not None
            if not self._stale:
                self._publish()

    def _tell(self, kind: str, *buffers: bytes, **content: Any) -> None:
        """Send a message to `host.onMessage(kind, ...)` in the page that is asking."""
        self.send({"kind": kind, "page": self._asker, **content}, list(buffers))

    def _publish(self, whole: bool = False, answer: bool = False) -> None:
        self._stale = False
        old, self._shown = self._shown, packed(self._current_parts())
        names = [name for name, part in self._shown.items() if whole or part != old.get(name)]
        base = self._revision
        self._revision += self._shown != old
        if self._watched and (answer or self._revision != base):
            self._sent_at = time.monotonic()
            content = {"names": names, "all": list(self._shown), "heard": dict(self._heard)}
            content |= {"base": None if whole else base, "revision": self._revision}  # type: ignore[dict-item]
            self._tell("parts", *(self._shown[name] for name in names), **content)

    def _receive(self, _widget: object, content: dict[str, Any], _buffers: object) -> None:
        with LOCK:
            self._answer(content)

    def _answer(self, content: dict[str, Any]) -> None:
        match content:
            case {"kind": "hello"}:
                self._watched = True
                self._publish(whole=True, answer=True)
            case {"kind": "seen", "revision": self._revision}:
                self._sent_at = None
                if self._stale:
                    self._publish()
            case {"kind": "edits", "page": page, "edits": edits}:
                self._asker = page
                try:
                    for number, edit in edits:
                        if number > self._heard.get(page, 0):  # a page repeats itself if unanswered
                            self._heard[page] = number
                            self._take(edit)
                finally:
                    self._asker = None
                    self._publish(answer=True)
