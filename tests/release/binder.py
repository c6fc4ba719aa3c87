"""Follow repo2docker's steps, without Docker: python -m tests.release.binder [PYTHON]"""

import re
import tempfile
from pathlib import Path

from tests.release.sandbox import Sandbox, clone, require

# These would override runtime.txt and requirements.txt.
RIVALS = (".binder", "binder/Dockerfile", "binder/environment.yml", "binder/Pipfile")

BASE_IMAGE = ("jupyterlab==4.4.9", "ipykernel==7.0.1", "ipywidgets>=8,<9")


def check(folder):
    repository = clone(folder)
    require(not any((repository / name).exists() for name in RIVALS), "binder/ is what counts")
    version = (repository / "binder/runtime.txt").read_text("utf-8").strip().removeprefix("python-")
    box = Sandbox(folder, version)
    box.pip("install", *BASE_IMAGE)
    box.pip("install", "-r", "binder/requirements.txt", cwd=repository)
    box.call(repository / "binder/postBuild", cwd=repository)

    notebooks = repository / "notebooks"
    ask = ("python", "-c", "import nnopt; print(nnopt.__file__)")
    home = box.call(repository / "binder/start", *ask, cwd=notebooks)
    require("site-packages" in home, f"nnopt is installed under Python {version}")
    extensions = box.python.parents[1] / "share/jupyter/labextensions"
    require((extensions / "anywidget").is_dir(), "JupyterLab has anywidget's extension")
    listed = box.call("sh", "-c", "jupyter server extension list 2>&1")
    require(re.search(r"nnopt._cli.server.*OK", listed), "the server tidies saved widgets")
    settings = box.call("sh", "-c", 'cat "$(jupyter --config-dir)"/labconfig/*.json')
    require('"commsOverSubshells": "disabled"' in settings, "widgets stay on the main thread")
    signed = box.call("jupyter", "trust", notebooks / "00_tour.ipynb")
    require("already signed" in signed, "the notebooks are trusted")
    box.call("nnopt", "course", folder / "copy")
    paths, copies = (sorted(place.glob("*.ipynb")) for place in (notebooks, folder / "copy"))
    same = [path.name for path in copies] == [path.name for path in paths] != []
    require(same, f"the wheel holds all {len(paths)} notebooks")
    for path in paths:
        box.run_notebook(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
