"""The explorer on one variable and on many, in a real JupyterLab."""

import numpy as np
import pytest

from tests.browser.view import BLUE, View, near, show

pytestmark = pytest.mark.browser


@pytest.mark.parametrize(
    "loss", ['"f(w) = w^4 - 3w^2"', "lambda w: w**4 - 3 * w**2 if w < 9 else 0"]
)
def test_a_point_moves_down_a_curve_with_its_tangent(notebook, loss):
    view = show(notebook, f"{loss}, [nnopt.SGD(0.02)], -2.25, steps=30")
    with view.redrawn():
        view.page.mouse.click(*view.on_screen(2, 0))
    start = notebook.ask("view.start")
    assert start == pytest.approx(2, abs=0.02)
    view.role("slider", "Step").press("Home")
    view.role("slider", "Step").press("ArrowRight")
    w = start - 0.02 * (4 * start**3 - 6 * start)
    height, slope = w**4 - 3 * w**2, 4 * w**3 - 6 * w
    assert view.shows(BLUE, w, height)
    # Downhill the curve bends away, and only the tangent is there.
    assert view.shows("#1f2933", w - 0.22, height - 0.22 * slope)
    view.press("Step")
    view.until(lambda: view.numbers("x") == [pytest.approx(w, abs=1e-3)])


def test_many_variables_follow_the_rows_and_play_in_an_exported_page(notebook, browser, tmp_path):
    view = show(notebook, "nnopt.problems.quadratic(20, 10), [nnopt.SGD(0.01), 'adam'], steps=50")
    assert near(view.pixels(), BLUE).sum() > 50
    plane = "nnopt.loss_plane(view.problem, view.race, progress=False)"
    start = notebook.ask(f"{plane}.paths['SGD'].points[0].tolist()")
    across, down = map(round, view.pixel_of(*start))
    assert near(view.pixels(".nnopt-plane"), "#ffffff")[down, across]  # the inside of its ring
    view.type("Learning rate of SGD", "0.05")
    view.confirmed()
    start, curvatures = (
        np.array(notebook.ask("view.problem.start.tolist()")),
        np.geomspace(1, 10, 20),
    )
    loss = curvatures @ (start * (1 - 0.05 * curvatures) ** 50) ** 2 / 2
    assert float(view.results()[0].replace("−", "-")) == pytest.approx(loss, rel=0.006)
    view.type("Steps", "20")
    view.confirmed()
    assert view.step() == 20
    view.role("checkbox", "Show SGD").uncheck()
    view.confirmed()
    assert not near(view.pixels(), BLUE).any()

    notebook.ask(f"view.export_html({str(tmp_path / 'many.html')!r})")
    page = browser.new_page()
    page.goto((tmp_path / "many.html").as_uri())
    offline = View(page.locator(".nnopt"))
    offline.role("slider", "Step").press("Home")
    offline.settle()
    first = page.get_by_label("Curves at the cursor").locator("output").inner_text()
    assert float(first) == pytest.approx(curvatures @ start**2 / 2, rel=0.006)
    assert offline.role("slider", "Learning rate of Adam").is_disabled()
    page.close()
