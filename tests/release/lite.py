"""Build JupyterLite, and solve every exercise of the course in it, in Chromium.

`python -m tests.release.lite`, in an environment that has nnopt[lite] and Playwright, with npm
and chromium on the PATH.

The site takes Pyodide from a CDN. Here it is put together from npm's runtime and PyPI's wheels, so
that no CDN is needed. PyPI has no such wheels of matplotlib, SciPy and scikit-learn, so empty
packages stand in for them, and no cell that draws is run.
"""

import functools
import hashlib
import http.server
import json
import shutil
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import nbformat
import numpy as np
from jupyterlite_pyodide_kernel.constants import PYODIDE_KERNEL_PLUGIN_ID, PYODIDE_VERSION
from packaging.utils import canonicalize_name
from playwright.sync_api import sync_playwright

from nnopt.course._copies import edition, originals
from tests.devices.without_numba import results
from tests.release.sandbox import ROOT, call, require

PIP = sys.executable, "-m", "pip"
EMPTY = ("matplotlib", "scipy", "scikit-learn")
USED = """micropip ipython jedi numpy tqdm platformdirs threadpoolctl cloudpickle joblib lazy-loader
typing-extensions"""
FIRST = """\
import json
import numpy as np
import nnopt
from nnopt import course
rmsprop = nnopt.RMSprop(lr=0.1, alpha=0.9)  # as in lesson 7"""
WIDGET = """\
import anywidget
class Hello(anywidget.AnyWidget):
    _esm = "export default { render({ el }) { el.textContent = 'A widget ' + 'is drawn'; } }"
Hello()"""
LAST = """\
from engine import results
print("RESULTS", json.dumps(results()), "END")"""


def write_exercises(folder):
    """One notebook with the set-up cell and every solution. It gives the number of those."""
    cells = [cell for path in originals() for cell in edition(path, "filled")["cells"]]
    solved = [cell for cell in cells if cell["metadata"].get("tags") == ["exercise"]]
    codes = [FIRST, *("".join(cell["source"]) for cell in solved), WIDGET, LAST]
    setup = nbformat.v4.new_code_cell(metadata={"tags": ["setup"]})
    notebook = nbformat.v4.new_notebook(cells=[setup, *map(nbformat.v4.new_code_cell, codes)])
    folder.mkdir()
    nbformat.write(notebook, folder / "exercises.ipynb")
    shutil.copy(ROOT / "tests/devices/without_numba.py", folder / "engine.py")
    return len(solved)


def write_empty_wheel(folder, name, version):
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", about)


def write_pyodide(top, folder):
    """Pyodide's own list of packages, cut down to those that are used, with PyPI's files."""
    call("npm", "install", "--prefix", top / "npm", f"pyodide@{PYODIDE_VERSION}")
    shutil.copytree(top / "npm/node_modules/pyodide", folder)
    lock = json.loads((folder / "pyodide-lock.json").read_bytes())
    packages, waiting = {}, USED.split()
    while waiting:
        name = canonicalize_name(waiting.pop())
        packages[name] = lock["packages"][name]
        waiting += packages[name]["depends"]
    # PyPI has only a later NumPy for this platform.
    pins = [name if name == "numpy" else f"{name}=={p['version']}" for name, p in packages.items()]
    platform = f"--platform=pyemscripten_{lock['info']['abi_version']}_wasm32"
    options = "--no-deps", "--only-binary=:all:", f"--python-version={lock['info']['python']}"
    call(*PIP, "download", *options, platform, "--dest", folder, *pins)
    for name in EMPTY:
        packages[name] = lock["packages"][name] | {"depends": [], "imports": []}
        write_empty_wheel(folder, name, packages[name]["version"])
    for wheel in folder.glob("*.whl"):
        name, version, *_ = wheel.name.split("-")
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        packages[canonicalize_name(name)].update(
            file_name=wheel.name, version=version, sha256=digest
        )
    (folder / "pyodide-lock.json").write_text(json.dumps(lock | {"packages": packages}), "utf-8")


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def run_all(address):
    """The text of each output, and the addresses outside the site that the page asked for."""
    outside = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 20_000})
        page.context.on("request", lambda request: outside.append(request.url))
        page.goto(f"{address}lite/notebooks/index.html?path=exercises.ipynb")
        page.get_by_text("%pip install").wait_for(timeout=120_000)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Run All Cells", exact=True).click()
        outputs = page.locator(".jp-OutputArea-output")
        ended = outputs.filter(has_text="END").or_(outputs.filter(has_text="Traceback"))
        ended.first.wait_for(timeout=400_000)
        texts = outputs.all_inner_texts()
    return texts, [url for url in outside if url.startswith("http") and address not in url]


def check(top):
    count, site = write_exercises(top / "mine"), top / "site"
    call(*PIP, "wheel", "--no-deps", "-w", top, ROOT)
    options = "--lite", "--lessons", top / "mine", "--source", *top.glob("nnopt-*.whl")
    print(call(sys.executable, "-m", "nnopt", "course", site, *options), end="")
    write_pyodide(top, site / "lite/pyodide")
    config = json.loads((file := site / "lite/jupyter-lite.json").read_bytes())
    kernel = config["jupyter-config-data"]["litePluginSettings"][PYODIDE_KERNEL_PLUGIN_ID]
    kernel["pyodideUrl"] = "./pyodide/pyodide.mjs"
    file.write_text(json.dumps(config), "utf-8")
    handler = functools.partial(Files, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        texts, outside = run_all(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    others = [text for text in texts if not text.startswith(("✓", "RESULTS"))]
    require(others == ["A widget is drawn"], f"a widget is drawn, and nothing warns: {others}")
    require(sum(text.startswith("✓") for text in texts) == count, f"{count} solutions pass")
    require(not outside, f"nothing else is fetched: {outside}")
    there = json.loads(texts[-1].removeprefix("RESULTS").strip().removesuffix("END"))
    for name, values in results().items():
        rtol = 0 if "exact" in name else 1e-10
        require(np.allclose(there[name], values, rtol, 0), f"as with Numba: {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
