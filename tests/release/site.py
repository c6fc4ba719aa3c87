"""Build the course's site, and open each page offline: python -m tests.release.site [DIR]

It prints each page's weight, and the time until its first figure has answered a drag.
"""

import sys
import tempfile
import time
from pathlib import Path

from nnopt._cli.main import main
from tests.browser.lab import chromium
from tests.browser.view import View
from tests.release.sandbox import require

MOST_BYTES = 1_500_000


def first_drag(page):
    """Drag the first slider, and wait for the new picture."""
    view = View(page.locator(".nnopt").first)
    name = view.root.locator("input[type=range]:enabled").last.get_attribute("aria-label")
    with view.redrawn():
        view.drag_slider(name, 0.7, steps=1)


def visit(browser, path):
    context = browser.new_context(offline=True, viewport={"width": 390, "height": 800})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    began = time.perf_counter()
    page.goto(path.as_uri())
    views, drag = page.locator("main > figure").count(), "no view"
    if views:
        first_drag(page)
        drag = f"first drag after {time.perf_counter() - began:.2f} s"
        page.locator(".nnopt[data-revision]").nth(views - 1).wait_for()
    is_narrow = page.evaluate("document.documentElement.scrollWidth") == 390
    waiting = page.locator(".nnopt-kernel:not(:empty)").all_inner_texts()
    size = path.stat().st_size
    context.close()
    about = f"{path.name}: {size / 1000:.0f} kB, {drag} {' '.join([*waiting, *faults])}"
    require(is_narrow and size < MOST_BYTES and not faults, about)
    if path.name[:2] <= "08":
        require(not waiting, "all its views are live")


def check(folder):
    if not (folder / "index.html").exists():
        require(main(["site", str(folder)]) == 0, "the site is built")
    with chromium() as browser:
        for path in sorted(folder.resolve().glob("*.html")):
            visit(browser, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(sys.argv[1] if sys.argv[1:] else scratch))
