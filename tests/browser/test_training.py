"""explore_training in a real JupyterLab."""

import numpy as np
import pytest

pytestmark = pytest.mark.browser

PICTURE = "canvas => canvas.toDataURL()"
# The colour at a share of the way across and down the first tile, whose box the data layer draws.
COLORS = """([pane, places]) => {
  const [regions, data] = [...pane.querySelectorAll("canvas")].map((canvas) =>
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height));
  const first = data.data.findIndex((value, i) => i % 4 === 3 && value > 0) >> 2;
  let side = 0;
  while (data.data[4 * (first + side) + 3] > 0) side++;
  return places.map(([across, down]) => {
    const at = 4 * (first + Math.round(down * side) * data.width + Math.round(across * side));
    return [...regions.data.slice(at, at + 3)];
  });
}"""


def expect(*arguments):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect(*arguments)


def shown(notebook, code):
    view = notebook.run(code).locator(".nnopt")
    view.and_(notebook.page.locator("[data-confirmed=true]")).wait_for()
    view.scroll_into_view_if_needed()
    return view


def changes(canvas, action):
    before = canvas.evaluate(PICTURE)
    action()
    canvas.page.wait_for_function(
        "([canvas, before]) => canvas.toDataURL() !== before", arg=[canvas.element_handle(), before]
    )


def test_boundaries_form_and_a_slider_trains_again(notebook):
    view = shown(notebook, "view = nnopt.explore_training(); view")
    pane = view.get_by_role("img", name="Decision boundaries")
    regions, counter = pane.locator("[data-layer=regions]"), view.locator(".nnopt-counter")
    expect(counter).to_have_text("step 420 / 420")

    # Violet is the first class and green the second, wherever the network is sure.
    places = [(across, down) for across in np.arange(0.1, 1, 0.2) for down in (0.2, 0.5, 0.8)]
    (left, right), (bottom, top) = notebook.ask("view._projection.samples(view._scene).frame")
    points = [
        [float(left + a * (right - left)), float(top + d * (bottom - top))] for a, d in places
    ]
    lead = np.diff(notebook.ask(f"view.histories['SGD'].network().outputs({points})"))[:, 0]
    colors = np.array(notebook.page.evaluate(COLORS, [pane.element_handle(), places]))
    sure = np.abs(lead) > 1
    assert set(lead[sure] > 0) == {True, False}
    assert ((colors[:, 1] > colors[:, 0]) == (lead > 0))[sure].all()

    notebook.sent.clear()
    changes(regions, lambda: view.get_by_role("slider", name="Step").press("Home"))
    expect(counter).to_have_text("step 0 / 420")
    changes(regions, view.get_by_role("button", name="Play", exact=True).click)
    view.get_by_role("slider", name="Step").press("End")
    assert notebook.sent == []

    view.get_by_role("button", name="loss plane").click()
    view.get_by_role("button", name="Select Adam").click()
    picture = view.locator(".nnopt-picture")
    adam = picture.get_by_role("status")
    expect(adam).to_contain_text("Adam: true loss")
    expect(picture).to_contain_text("of the paths' variance")
    said = float(adam.inner_text().split("true loss ")[1].split(",")[0].replace("−", "-"))
    assert said == pytest.approx(notebook.ask("view.histories['Adam'].final_loss"), rel=0.006)
    view.get_by_role("button", name="validation accuracy").click()
    accuracy = notebook.ask("view.histories['Adam'].validation_accuracy[-1]")
    value = view.get_by_label("Curves at the cursor").locator("output").last
    assert float(value.inner_text()) == pytest.approx(accuracy, abs=1e-3)
    assert view.bounding_box()["height"] < 520  # at 1366 x 768, with the names in sight
    view.get_by_role("button", name="state v").click()
    expect(view.get_by_role("img", name="Adam: root mean square of state v")).to_be_visible()

    paths = view.locator(".nnopt-plane [data-layer=paths]")
    rates = "[history.optimizer.lr for history in view.histories.values()]"
    assert notebook.ask(rates) == [0.3, 0.1, 0.03]
    slider = view.get_by_role("slider", name="Learning rate of Adam")
    changes(paths, lambda: slider.press("ArrowLeft"))
    assert notebook.ask(rates) == [0.3, 0.1, 0.028]
    view.get_by_role("combobox", name="Directions of the plane").select_option(index=1)
    expect(picture).to_contain_text("random directions (seed 0)")
    expect(view.get_by_role("alert")).to_have_count(0)


def test_a_diverged_fit_and_labels_that_look_like_markup(notebook):
    view = shown(
        notebook,
        """X, y = nnopt.datasets.cubic()
net = nnopt.MLP([1, 8, 1], loss="squared_error")
runs = {
    label: nnopt.train(net.copy(), X, y, nnopt.SGD(lr), 150, sharpness=True, progress=False)
    for label, lr in [("<i>$calm$</i>", 0.3), ("wild", 30)]
}
nnopt.explore_training(runs, X, y, show=["loss plane", "sharpness"])""",
    )
    runs = view.locator(".nnopt-rows")
    expect(runs).to_contain_text("<i>$calm$</i>")
    expect(runs).to_contain_text("diverged at")
    pressed = view.locator(".nnopt-tabs [aria-pressed=true]:visible")
    expect(pressed).to_have_text(["loss plane", "sharpness", "gradient"])
    runs.get_by_role("button", name="Select wild").click()
    for tab in view.locator(".nnopt-tabs button:visible").all():
        tab.click()
        expect(tab).to_have_attribute("aria-pressed", "true")
    assert view.locator("i").count() == 0
    expect(view.get_by_role("alert")).to_have_count(0)


# The rows of the right-hand end of a chart's two layers in which something is drawn.
ENDS = """(chart) => [...chart.querySelectorAll("canvas")].map((canvas) => {
  const { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(width - 9, 0, 1, height);
  return [...Array(height).keys()].filter((row) => data[4 * row + 2] > data[4 * row] + 100);
})"""


def test_two_curves_open_together_and_the_cursor_stays_on_one_that_was_trained_again(notebook):
    view = shown(
        notebook,
        """X, y = nnopt.datasets.cubic()
net = nnopt.MLP([1, 8, 1], loss="squared_error")
history = nnopt.train(net, X, y, nnopt.SGD(0.01), 300, sharpness=True, progress=False)
view = nnopt.explore_training(history, X, y, plane=None, show=["sharpness", "loss"])
view""",
    )
    expect(view.locator(".nnopt-tabs [aria-pressed=true]:visible")).to_have_text(
        ["sharpness", "loss"]
    )
    chart = view.locator(".nnopt-chart").last
    readout = view.get_by_role("textbox", name="Type a value: Learning rate of SGD")
    readout.fill("0.123")
    changes(chart.locator("[data-layer=lines]"), lambda: readout.press("Enter"))
    assert notebook.ask("view.histories['SGD'].optimizer.lr") == 0.123
    line, dot = chart.evaluate(ENDS)
    assert abs(np.mean(line) - np.mean(dot)) < 2
