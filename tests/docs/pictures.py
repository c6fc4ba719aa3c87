"""Make the README's pictures with the product: `python -m tests.docs.pictures`."""

import tempfile

import nnopt
from tests.browser.lab import Lab, chromium
from tests.browser.view import View
from tests.docs.generated import DOCS

if __name__ == "__main__":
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
