"""A stand-in for the page, and ways to find the stock controls inside a view."""

import json

import ipywidgets
import numpy as np


def unpack(data):
    """What unpack.js makes of a part."""
    data = bytes(data)
    size = int.from_bytes(data[:8], "little")

    def array(node):
        if "$array" not in node:
            return node
        return np.frombuffer(data, node["$array"], node["length"], 8 + size + node["offset"])

    return json.loads(data[8 : 8 + size], object_hook=array)


class Page:
    """Takes the kernel's messages. With `prompt=False` it confirms a picture only on `confirm`."""

    def __init__(self, view, prompt=True):
        self.stage, self.prompt = view._stage, prompt
        self.parts, self.pictures, self.told, self.revision = {}, [], [], None
        self.stage.send = self._receive
        self._send({"kind": "hello", "revision": None})
        self.confirm()

    def _send(self, content):
        self.stage._handle_custom_msg(content, [])

    def _receive(self, content, buffers):
        if content["kind"] != "parts":
            self.told.append((content, buffers))
            return
        held = self.parts | dict(zip(content["names"], map(unpack, buffers), strict=True))
        self.parts = {name: held[name] for name in content["all"]}
        self.pictures = [*self.pictures[-99:], content["names"]]
        self.revision = content["revision"]
        if self.prompt:
            self.confirm()

    def confirm(self):
        self._send({"kind": "seen", "revision": self.revision})

    def request(self, kind, **values):
        self._send({"kind": kind, "values": values})

    def choose(self, **chosen):
        self.request("choose", **self.parts["choice"] | chosen)

    def run(self, label):
        runs = (self.parts[f"run:{key}"] for key in self.parts["scene"]["keys"])
        run = next(run for run in runs if run["label"] == label)
        return run | self.parts.get(f"workings:{run['key']}", {})


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def name_of(widget):
    """The accessible name, or None."""
    codes = [kind[11:] for kind in widget._dom_classes if kind.startswith("nnopt-name-")]
    return bytes.fromhex(codes[0]).decode() if codes else None


def control(view, name):
    found = [widget for widget in walk(view) if name_of(widget) == name]
    assert len(found) == 1, f"{name!r} among {[name_of(w) for w in walk(view) if name_of(w)]}"
    return found[0]


def press(view, name):
    """Click a button. Unlike `click`, this lets an error in its callback through."""
    button = control(view, name)
    for callback in list(button._click_handlers.callbacks):
        callback(button)


def texts(view):
    return "".join(w.value for w in walk(view) if isinstance(w, ipywidgets.HTML))


def open_widgets():
    registry = getattr(ipywidgets.widgets.widget, "_instances", None)
    return len(ipywidgets.Widget.widgets if registry is None else registry)
