"""Each notebook of the course in a real JupyterLab."""

import json

import pytest

from nnopt.course._copies import originals
from tests.course.running import view_cells

pytestmark = pytest.mark.browser

DRAWN = ".nnopt [data-revision], .nnopt-figure img"
# How many of the views show more than one colour.
PAINTED = """() => [...document.querySelectorAll(".nnopt, .nnopt-figure")].filter((view) =>
  [...view.querySelectorAll("img")].some((image) => image.naturalWidth > 100) ||
  [...view.querySelectorAll("canvas")].some((canvas) => {
    const context = canvas.width > 100 && canvas.height && canvas.getContext("2d");
    if (!context) return false;
    const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(data.buffer).some((pixel, _, all) => pixel !== all[0]);
  })).length"""


@pytest.mark.parametrize("path", originals(), ids=lambda path: path.stem)
def test_pictures_show_at_first_and_views_after_run_all(lab, path):
    stored = path.read_text(encoding="utf-8")
    notebook = lab.open(path)
    page = notebook.page
    try:
        page.locator(".jp-OutputArea img").nth(stored.count('"image/png"') - 1).wait_for(
            state="attached"
        )
        assert not page.get_by_text("model not found").count()
        notebook.run_all()
        for i in range(len(view_cells(json.loads(stored)))):
            page.locator(".nnopt, .nnopt-figure").nth(i).scroll_into_view_if_needed()
            page.locator(DRAWN).nth(i).wait_for()
            page.wait_for_function(f"({PAINTED})() > {i}")
        assert not page.locator(".nnopt-error:visible, mjx-merror").count()
        assert notebook.errors == []
    finally:
        notebook.close()


def test_the_tour_comes_alive_as_its_first_line_says(lab):
    notebook = lab.open(originals()[0])
    try:
        for _ in range(3):
            notebook.page.keyboard.press("Shift+Enter")
        notebook.page.locator(DRAWN).wait_for()
        assert notebook.errors == []
    finally:
        notebook.close()
