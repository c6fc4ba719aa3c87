"""The page's own JavaScript, run under Node."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np

from nnopt._widgets.assets import script
from nnopt._widgets.stage import kept_state, packed


def _array(node):
    return np.frombuffer(base64.b64decode(node["$bytes"])) if "$bytes" in node else node


class Node:
    def __init__(self, folder):
        assert shutil.which("node"), "The tests of the page need node on the PATH."
        file = Path(folder, "page.mjs")
        own = Path(__file__).with_suffix(".js").read_text("utf-8")
        file.write_text(script("link", "projection", "symbols", "sights", "slider") + own, "utf-8")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["node", file], encoding="utf-8", **pipes)

    def _ask(self, **question):
        print(json.dumps(question), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline(), object_hook=_array)
        assert "error" not in reply, reply["error"]
        return reply.get("answer")

    def evaluate(self, code):
        """The value of an expression. The module `a` is `$a`."""
        return self._ask(script=code)

    def predict(self, view, *edits, step=None):
        """What a page with no kernel shows after these edits. It has none of the kernel's runs."""
        kept = kept_state(packed(view._parts(export=True)))
        found = self._ask(kept=kept, edits=edits, step=step)
        return found | {"runs": {run["label"]: run for run in found["runs"]}}

    def close(self):
        self.process.kill()
        self.process.communicate()
