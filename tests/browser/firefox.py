"""The system's Firefox, headless, through WebDriver BiDi. Playwright drives only its own build."""

import base64
import itertools
import json
import shutil
import subprocess
import time
from pathlib import Path

import websocket

from tests.browser.lab import PATIENCE


def _until(found, what):
    deadline = time.monotonic() + PATIENCE / 1000
    while not (value := found()):
        assert time.monotonic() < deadline, f"Firefox never came to {what}"
        time.sleep(0.1)
    return value


class Firefox:
    """One page. `errors` collects what it logs as errors."""

    def __init__(self, profile):
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        assert program, "The browser tests need firefox on the PATH."
        command = [program, "--headless", "--profile", profile, "--remote-debugging-port=0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, **quiet)
        self.errors, self._serial = [], itertools.count()
        file = Path(profile, "WebDriverBiDiServer.json")
        port = json.loads(_until(lambda: file.exists() and file.read_text("utf-8"), "listen"))[
            "ws_port"
        ]
        self._socket = websocket.create_connection(
            f"ws://127.0.0.1:{port}/session", PATIENCE / 1000, suppress_origin=True
        )
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._page = {"context": self._call("browsingContext.create", type="tab")["context"]}
        size = {"width": 1366, "height": 768}
        self._call("browsingContext.setViewport", **self._page, viewport=size)

    def _call(self, method, **params):
        serial = next(self._serial)
        self._socket.send(json.dumps({"id": serial, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv())).get("id") != serial:
            if reply["params"].get("level") == "error":
                self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def visit(self, address):
        self._call("browsingContext.navigate", **self._page, url=address, wait="complete")

    def value(self, code):
        """Of an expression, through JSON."""
        expression = f"(async () => JSON.stringify((await ({code})) ?? null))()"
        reply = self._call(
            "script.evaluate", expression=expression, target=self._page, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def until(self, code):
        return _until(lambda: self.value(code), code)

    def place(self, selector, across=0.5, down=0.5):
        """The point at those shares of an element, which is first scrolled into sight."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.until(f"Boolean({element})")
        self.value(f"{element}.scrollIntoView({{ block: 'nearest' }})")
        box = self.value(f"{element}.getBoundingClientRect()")
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def drag(self, first, *others):
        """With one point, a click."""
        begin, *moves = (
            {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 50}
            for x, y in (first, *others)
        )
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        mouse = {"type": "pointer", "id": "mouse", "actions": [begin, down, *moves, up]}
        self._call("input.performActions", **self._page, actions=[mouse])

    def screenshot(self):
        shot = self._call("browsingContext.captureScreenshot", **self._page)
        return base64.b64decode(shot["data"])

    def close(self):
        self._socket.close()
        self.process.terminate()
        self.process.wait()
