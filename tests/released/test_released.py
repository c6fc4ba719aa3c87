"""Programs from a release keep working, and give the same results.

Beside this file, each release has the code of its manual and lessons (`4bb4958.txt`), and the
latest has its recorded outputs (`4bb4958.npz`). Those come from running `outputs.py`
on that release. The files that releases saved are in `tests/storage/samples`.
"""

import ast
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from tests.released.outputs import CASES, outputs

HERE = Path(__file__).parent
# How many of a case's first numbers were wrong in the release. These are of two runs in which LBFGS
# meets a wall of the box. `tests/engine/test_curvature.py` holds such runs against SciPy.
WRONG = {"runs LBFGS": 20}
# The steps in the changelog that the released programs need.
UPGRADES = {"tune(digits, ": 'tune(digits, metric="loss", seeds=[0], tuning_seeds=[0], optimizers='}


def pages():
    for file in sorted(HERE.glob("*.txt")):
        _, *pieces = re.split(r"^#### (.*)\n", file.read_text("utf-8"), flags=re.MULTILINE)
        for title, code in zip(pieces[::2], pieces[1::2], strict=True):
            marks = [pytest.mark.peer] if title.endswith("+") else []
            yield pytest.param(code, id=f"{file.stem}-{title}", marks=marks)


@pytest.mark.parametrize("code", list(pages()))
def test_the_released_examples_and_lessons_run(code, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", script := types.ModuleType("example"))
    for old, new in UPGRADES.items():
        code = code.replace(old, new)
    without_magics = re.sub(r"^( *)%.*", r"\1pass", code, flags=re.MULTILINE)
    # As in a notebook, the value of each expression is shown.
    exec(compile(ast.Interactive(ast.parse(without_magics).body), "page", "single"), vars(script))
    if ".ipynb" in request.node.name:  # the solutions are still marked right
        shown = capsys.readouterr().out
        assert "✓" in shown and "✗" not in shown


@pytest.mark.parametrize("name", CASES)
def test_results_are_those_of_the_release(name):
    text, numbers = outputs(name)
    with np.load(HERE / "4bb4958.npz") as released:
        # A caption no longer says "no noise" of a run on batches, and says more of Muon.
        text = text.replace("Muon on every tensor, and not only on hidden matrices; ", "")
        assert text == re.sub(r"(batches of .*)no noise; ", r"\1", released[f"{name}: text"].item())
        right = slice(WRONG.get(name, 0), None)
        np.testing.assert_allclose(numbers[right], released[f"{name}: numbers"][right], 1e-7, 1e-10)
