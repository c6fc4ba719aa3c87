"""Each notebook of the course in a real JupyterLab."""

import json
import shutil

import numpy as np
import pytest

from nnopt.course._copies import TOUR, originals
from tests.browser.lab import PATIENCE
from tests.course.running import view_cells

pytestmark = pytest.mark.browser

DRAWN = ".nnopt[data-confirmed=true]"
# How many of the views show more than one colour.
PAINTED = """() => [...document.querySelectorAll(".nnopt")].filter((view) =>
  [...view.querySelectorAll("img")].some((image) => image.naturalWidth > 100) ||
  [...view.querySelectorAll("canvas")].some((canvas) => {
    const context = canvas.width > 100 && canvas.height && canvas.getContext("2d");
    if (!context) return false;
    const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(data.buffer).some((pixel, _, all) => pixel !== all[0]);
  })).length"""
READY = """(name) => {
  const panel = jupyterapp.shell.currentWidget;
  return panel?.context?.path === name && panel.sessionContext.session?.kernel?.status === "idle";
}"""
CLOSE = """async () => {
  const panel = jupyterapp.shell.currentWidget;
  await panel.sessionContext.shutdown();
  panel.dispose();
}"""


@pytest.fixture(scope="module")
def window(lab):
    """One page for all the notebooks, since loading JupyterLab takes longer than most of them."""
    opened = lab.open()
    opened.page.set_default_timeout(PATIENCE)
    yield opened
    opened.page.context.close()


@pytest.fixture
def lesson(lab, window, path):
    shutil.copy(path, lab.root)
    window.command("docmanager:open", path=path.name)
    window.page.wait_for_function(READY, arg=path.name)
    window.errors.clear()
    yield window
    window.page.evaluate(CLOSE)


@pytest.mark.parametrize("path", originals(), ids=lambda path: path.stem)
def test_pictures_show_at_first_and_views_after_run_all(lesson, path):
    stored, page = path.read_text(encoding="utf-8"), lesson.page
    last_picture = page.locator(".jp-OutputArea img").nth(stored.count('"image/png"') - 1)
    last_picture.wait_for(state="attached")
    assert not page.get_by_text("model not found").count()
    if path.name == TOUR:  # it comes alive as its first line says
        for _ in range(3):
            page.keyboard.press("Shift+Enter")
        page.locator(DRAWN).wait_for()
    lesson.run_all()
    for i in range(len(view_cells(json.loads(stored)))):
        page.locator(".nnopt").nth(i).scroll_into_view_if_needed()
        page.locator(DRAWN).nth(i).wait_for()
        page.wait_for_function(f"({PAINTED})() > {i}")
    assert not page.locator(".nnopt-error:visible, mjx-merror").count()
    assert lesson.errors == []


@pytest.mark.parametrize("path", originals()[1:2], ids=lambda path: path.stem)
def test_stepping_through_leaves_each_view_whole_on_screen(lesson, path):
    from playwright.sync_api import expect

    notebook, page = json.loads(path.read_text(encoding="utf-8")), lesson.page
    places = [notebook["cells"].index(cell) for cell in view_cells(notebook)]
    for i, presses in enumerate(np.diff([-1, *places])):
        for _ in range(presses):
            page.keyboard.press("Shift+Enter")
            page.wait_for_timeout(150)
        page.locator(DRAWN).nth(i).wait_for()
        expect(page.locator(".nnopt").nth(i)).to_be_in_viewport(ratio=0.99)
