"""The exported file, and with it the 3-D view, which needs no kernel."""

import numpy as np
import pytest

import nnopt
from tests.browser.view import BLUE, View, near

pytestmark = pytest.mark.browser

LABEL = "</script><img src=x onerror=console.error(1)>"
NO_WEBGL = """const get = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind) {
  return kind.startsWith("webgl") ? null : get.call(this, kind);
};"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "race.html"
    surface = nnopt.Surface("(x^2 + y^2)/2", start=(2, -2), name=LABEL)
    view = nnopt.explore(surface, {LABEL: nnopt.SGD(0.5), "wild": nnopt.Lion(1e200)}, steps=20)
    view.export_html(path)
    view.close()
    return path


@pytest.fixture
def open_file(browser, file):
    context = browser.new_context(
        offline=True, has_touch=True, viewport={"width": 1000, "height": 640}
    )
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda it: it.url.startswith("blob:") or requests.append(it.url))

    def open_it(script=""):
        page.add_init_script(script)
        page.goto(file.as_uri())
        return View(page.locator(".nnopt"))

    yield open_it
    context.close()
    assert (errors, requests) == ([], [file.as_uri()])


def blue_places(view):
    return np.argwhere(near(view.pixels(), BLUE))[:, ::-1]


def touch(view, *frames):
    """Each frame is a list of fingers, as offsets from the picture's middle."""
    box = view.root.locator(".nnopt-picture").bounding_box()
    session = view.page.context.new_cdp_session(view.page)
    for i, fingers in enumerate([*frames, []]):
        points = [
            {"id": n, "x": box["x"] + box["width"] / 2 + x, "y": box["y"] + box["height"] / 2 + y}
            for n, (x, y) in enumerate(fingers)
        ]
        kind = "touchEnd" if not fingers else "touchMove" if i else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def test_it_plays_and_scrubs_offline_with_labels_as_text(open_file):
    view = open_file()
    assert view.page.title() == LABEL
    assert LABEL in view.root.locator(".nnopt-rows").inner_text()
    assert view.results()[1] == "diverged atstep 1"
    assert view.page.locator("img").count() == 0
    view.role("slider", "Step").fill("1")
    assert view.shows(BLUE, 1, -1)
    assert not view.shows(BLUE, 0.25, -0.25)
    view.press("Step")
    assert view.numbers("gradient") == [2, -2]
    view.press("Select wild")
    view.settle()
    assert view.root.locator(".nnopt-inspector [data-name=m] svg").count() == 1
    view.press("Play")
    view.until(lambda: view.step() > 2)

    width = np.ptp(view.window()[0])
    touch(view, [(-30, 0), (30, 0)], [(-45, 0), (45, 0)], [(-60, 0), (60, 0)])
    view.until(lambda: np.ptp(view.window()[0]) == pytest.approx(width / 2, rel=0.02))


def test_the_3d_view_is_lit_follows_the_clock_and_turns(open_file):
    view = open_file()
    view.press("3-D")
    pixels, whole = view.pixels(), blue_places(view)
    middle = pixels.shape[1] / 2
    assert len(np.unique(pixels[150:250, 150:400].reshape(-1, 3), axis=0)) > 300
    # The start, (2, −2), lies to the right of the middle as the camera first stands.
    assert whole[:, 0].max() > middle + 100
    view.role("slider", "Step").fill("1")
    assert blue_places(view)[:, 0].min() > whole[:, 0].min() + 40
    view.role("slider", "Step").fill("20")

    box = view.root.locator(".nnopt-relief").bounding_box()
    view.drag(
        (box["x"] + 40, box["y"] + 200), (box["x"] + 480, box["y"] + 200), steps=2
    )  # half a turn
    assert blue_places(view)[:, 0].min() < middle - 100
    touch(view, [(220, 0)], [(0, 0)], [(-220, 0)])
    view.until(lambda: abs(blue_places(view)[:, 0].max() - whole[:, 0].max()) < 3)
    touch(view, [(-60, 0), (60, 0)], [(-30, 0), (30, 0)])
    view.until(lambda: np.ptp(blue_places(view)[:, 0]) < 0.65 * np.ptp(whole[:, 0]))


def test_without_webgl_it_says_so_and_stays_in_2d(open_file):
    view = open_file(NO_WEBGL)
    view.press("3-D")
    view.settle()
    assert "needs WebGL" in view.root.locator(".nnopt-caption").inner_text()
    assert view.role("button", "2-D").get_attribute("aria-pressed") == "true"
    assert view.shows(BLUE, 1, -1)


def test_it_computes_offline_and_by_touch(open_file):
    view = open_file()
    view.page.touchscreen.tap(*view.on_screen(-2, 2))
    view.until(lambda: view.shows(BLUE, -1, 1))
    slider = view.role("slider", f"Learning rate of {LABEL}")
    box = slider.bounding_box()
    assert min(box["height"], view.role("checkbox", "Show wild").bounding_box()["width"]) >= 24
    view.page.touchscreen.tap(box["x"] + 5, box["y"] + box["height"] / 2)
    view.until(lambda: not view.shows(BLUE, -1, 1))
    assert float(view.results()[0]) == pytest.approx(4 * 0.99**40, rel=0.02)
    view.type(f"Learning rate of {LABEL}", "0.5")
    for name in ("Basins", "Map"):
        with view.redrawn():
            view.press(name)
    assert view.root.locator(".nnopt-picture").get_attribute("data-runs") == "25600"
    assert near(view.pixels("[data-panel=map]"), "#FDE725", 40).any()
    view.type("Steps", "2.5")
    assert "whole number" in view.root.get_by_role("alert").inner_text()


@pytest.mark.parametrize("workers", ["blob:", "'none'"])
def test_it_works_on_a_site_with_a_policy_of_its_own(browser, file, workers):
    policy = f"script-src 'unsafe-inline'; worker-src {workers}"
    page, address = browser.new_page(), "http://127.0.0.1/race.html"
    headers = {"Content-Security-Policy": policy, "Content-Type": "text/html"}
    page.route(address, lambda route: route.fulfill(path=file, headers=headers))
    page.goto(address)
    assert "eval" not in page.locator("meta[http-equiv]").get_attribute("content")
    view = View(page.locator(".nnopt"))
    with view.redrawn():
        view.press("Basins")
    assert view.root.locator(".nnopt-picture").get_attribute("data-runs") == "25600"
    page.close()
