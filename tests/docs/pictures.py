"""Make the manual's pictures with the product: `python -m tests.docs.pictures`."""

import tempfile

import nnopt
from nnopt._cli.main import main
from nnopt._report import figures
from nnopt.plot._figure import png
from tests.browser.lab import Lab, chromium
from tests.browser.view import View
from tests.docs.generated import DOCS


def profile():
    with tempfile.TemporaryDirectory() as folder:
        main(["bench", "lion", "-o", f"{folder}/result.npz"])
        result = nnopt.load(f"{folder}/result.npz")
    (DOCS / "profile.png").write_bytes(png(figures.ranking(result, result.table("profile")), 90))


if __name__ == "__main__":
    profile()
    race = nnopt.compare("rosenbrock", ["sgd", "momentum", "adagrad", "rmsprop", "adam"])
    nnopt.plot.animate(race, DOCS / "race.gif", view="3d", seconds=6, fps=15)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        lab = Lab(folder, browser)
        try:
            notebook = lab.open(device_scale_factor=1.5)
            view = notebook.run("import nnopt\nnnopt.explore()").locator(".nnopt").first
            View(view)
            notebook.page.wait_for_timeout(1500)
            view.screenshot(path=DOCS / "explorer.png")
        finally:
            lab.close()
