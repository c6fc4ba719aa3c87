"""Run the whole course with Colab's versions: python -m tests.release.colab [PYTHON]

The first notebook to run installs nnopt through its set-up cell, once from a git URL and once
from a wheel, and goes on in the same kernel.
"""

import sys
import tempfile
from pathlib import Path

from tests.release.sandbox import Sandbox, call, clone, require

# From googlecolab/backend-info, August 2026.
COLAB = (
    *("numpy==2.1.3", "scipy==1.16.3", "numba==0.61.2", "matplotlib==3.10.0", "pandas==2.2.3"),
    *("scikit-learn==1.6.1", "ipywidgets==7.7.1", "anywidget==0.9.21", "ipykernel==6.17.1"),
    *("ipython==7.34.0", "traitlets==5.7.1", "tqdm", "platformdirs", "threadpoolctl", "nbclient"),
    *("cloudpickle==3.1.2", "joblib", "lazy-loader", "psutil==5.9.5"),
)


def run_course(box, folder, source, *options):
    before = box.versions()
    call(sys.executable, "-m", "nnopt", "course", folder, "--source", source, *options)
    texts = [text for path in sorted(folder.glob("*.ipynb")) for text in box.run_notebook(path)]
    after = box.versions()
    require(before.items() <= after.items(), "nothing that was there has changed")
    return texts, after.keys() - before.keys()


def check(folder):
    repository, box = clone(folder), Sandbox(folder, "3.13")
    box.pip("install", *COLAB)

    texts, added = run_course(box, folder / "students", repository.as_uri())
    require(added == {"nnopt"}, "from a git URL, only nnopt is installed")
    exercises = sum(text.startswith("○") for text in texts)

    box.pip("wheel", "--no-deps", "--wheel-dir", folder, repository)
    box.pip("uninstall", "--yes", "nnopt", "tqdm")
    texts, added = run_course(box, folder / "solved", next(folder.glob("*.whl")), "--solutions")
    require(added == {"nnopt", "tqdm"}, "from a wheel, nnopt and a missing need are installed")
    solved = sum(text.startswith("✓") for text in texts)
    require(solved == exercises > 0, f"{solved} of {exercises} solutions pass")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
