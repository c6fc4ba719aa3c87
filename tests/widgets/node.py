"""The page's own JavaScript, run under Node."""

import base64
import io
import json
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np

import nnopt

EXPORTED = re.compile(
    r'<script type="module">(.*)\$host\.openExported\(.*?}, ({.*}),\n"(.*?)"\);',
    re.DOTALL,
)


def _exported(view):
    """The modules, the printed code and the data of the page that it exports."""
    view.export_html(page := io.StringIO())
    modules, code, data = EXPORTED.search(page.getvalue()).groups()
    return modules, code, zlib.decompress(base64.b64decode(data)).decode()


def _array(node):
    return np.frombuffer(base64.b64decode(node["$bytes"])) if "$bytes" in node else node


class Node:
    def __init__(self, folder):
        assert shutil.which("node"), "The tests of the page need node on the PATH."
        file = Path(folder, "page.mjs")
        own = Path(__file__).with_suffix(".js").read_text("utf-8")
        view = nnopt.explore(optimizers="sgd", steps=1)
        file.write_text(_exported(view)[0] + own, "utf-8")
        view.close()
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
        """What the exported page shows after these edits, with no kernel to ask."""
        _, code, kept = _exported(view)
        found = self._ask(code=code, kept=kept, edits=edits, step=step)
        return found | {"runs": {run["label"]: run for run in found["runs"]}}

    def close(self):
        self.process.kill()
        self.process.communicate()
