"""Run the solved lessons as a browser must: with no Numba, no threads and no subprocesses.

`python -m tests.release.without_numba [03 07 ...]`. This is CPython, with the real matplotlib.
"""

import contextlib
import gc
import io
import sys
import tempfile
import time
import warnings

import matplotlib.pyplot as plt
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from nnopt._widgets.view import View
from nnopt.course._copies import edition, originals
from tests.course.driving import drive_all
from tests.devices.without_numba import as_in_a_browser
from tests.release.sandbox import require


def faults(shell, path):
    """What went wrong in a lesson. Its views' controls are moved to both ends too."""
    for cell in edition(path, "filled")["cells"]:
        tags = cell["metadata"].get("tags", ())
        if cell["cell_type"] == "code" and "setup" not in tags:
            done = shell.run_cell("".join(cell["source"]))
            if not done.success or ("exercise" in tags and not done.result):
                yield f"{cell['source'][0].strip()}: {done.error_in_exec or done.result!r}"
    drive_all()


if __name__ == "__main__":
    plt.switch_backend("agg")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    as_in_a_browser()
    for path in originals():
        if not path.name.startswith(tuple(sys.argv[1:]) or ""):
            continue
        began = time.monotonic()
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(record=True) as caught,
        ):
            shell.run_cell("def find_spec(name): pass")  # a browser has no PyTorch either
            found = [*faults(shell, path), *(str(one.message) for one in caught)]
        require(not found, "; ".join([f"{path.name}, {time.monotonic() - began:.0f} s", *found]))
        for view in [one for one in gc.get_objects() if issubclass(type(one), View)]:
            view.close()
        plt.close("all")
        shell.reset()
