"""Install nnopt outside the checkout, and use it as a stranger would.

`python -m tests.release.installs [wheel] [sdist] [git]`; by default all three. Run it from the
development environment, whose Playwright drives the browser.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.browser.lab import Lab, chromium
from tests.browser.view import View

ROOT = Path(__file__).parents[2]
SCRIPT = """
import numpy as np, nnopt
assert "site-packages" in nnopt.__file__
x, opt = np.zeros(3), nnopt.Adam(0.1)
opt.step(x, np.ones(3))
opt.save("adam.npz")
nnopt.load("adam.npz").step(x, np.ones(3))
assert np.allclose(x, -0.2)
"""


def new_environment(folder, *requirements):
    """A virtual environment with these installed. Gives its folder of programs."""
    venv.create(folder)
    programs = Path(folder, "bin")
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", *requirements], check=True)
    return programs


def source(kind, folder):
    if kind == "git":
        return f"nnopt[lab] @ git+file://localhost{ROOT.as_posix()}"  # pip 23 wants a host
    build = [sys.executable, "-m", "build", f"--{kind}", "--outdir", folder / "dist", ROOT]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    return f"{next((folder / 'dist').iterdir())}[lab]"


def drag_a_slider_in_the_tour(programs, folder):
    with chromium() as browser:
        lab = Lab(folder, browser, [programs / "nnopt", "lab"])
        try:
            tour = lab.visit("/")
            assert tour.page.url.endswith("00_tour.ipynb")
            tour.run_all()
            view = View(tour.page.locator(".nnopt").first)
            before = view.results()
            with view.redrawn():
                view.role("slider", "Learning rate of SGD").press("ArrowLeft")
            assert view.results()[0] != before[0] and view.results()[1:] == before[1:]
            assert "nnopt._cli.server | extension was successfully loaded" in lab.log.read_text(
                "utf-8"
            )
            assert tour.errors == []
        finally:
            lab.close()


def check(kind):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = new_environment(folder / "env", source(kind, folder))
        race = ["compare", "rosenbrock", "adam:lr=0.1", "sgd", "--steps", "500", "-o", "race.png"]
        subprocess.run([programs / "nnopt", *race], check=True, cwd=folder)
        assert (folder / "race.png").read_bytes().startswith(b"\x89PNG")
        subprocess.run([programs / "python", "-c", SCRIPT], check=True, cwd=folder)
        drag_a_slider_in_the_tour(programs, folder)
    print(f"{kind}: the command, a script and the tour all work")


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    for kind in sys.argv[1:] or ["wheel", "sdist", "git"]:
        check(kind)
