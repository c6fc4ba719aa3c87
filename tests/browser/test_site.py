"""`nnopt site` on an instructor's folder, and an embedded view: offline, from disk, on a phone."""

import json
from urllib.parse import quote

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import nnopt
from nnopt._cli.main import main
from tests.browser.view import View

pytestmark = pytest.mark.browser

LABEL = "</script><img src=x onerror=console.error(1)>"
PROSE = r"""# A bowl

With $\tfrac12 k y^2$ we get $$y_t = (1 - \eta k)^t y_0.$$ [Again](bowl.ipynb)"""
VIEW = f"""import nnopt
from nnopt.course import Question

def setup(half=False):
    return {{"optimizers": {{{LABEL!r}: nnopt.SGD(0.25 if half else 0.5)}}}}

def theory(draw, race):
    draw.text(f"The limit is {{2 / race.problem.params['k']:.3g}}.")

bowl = nnopt.Surface("(x^2 + k y^2)/2", params={{"k": 2}}, start=(2, 0))
sliders = {{"k": (1, 50), "half": False}}
nnopt.explore(bowl, steps=1, sliders=sliders, setup=setup, annotate=theory)"""
QUESTIONS = f"""cliff = Question(
    0.2, {LABEL!r}, slips={{0.4: "That is 2/5."}},
    outcome=lambda lr: f"It gives {{1 - 10 * lr:.3g}}."
)
small = Question(lambda lr: 0 < lr < 0.3, "Go lower.")"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    own, site = tmp_path_factory.mktemp("own"), tmp_path_factory.mktemp("site")
    asked = ["limit = ...\ncliff.check(limit)", "rate = ...\nsmall.check(rate)"]
    sources = [VIEW, "nnopt.SGD()", QUESTIONS, *asked]
    solution = new_markdown_cell("The secret", metadata={"tags": ["solution"]})
    cells = [new_markdown_cell(PROSE), *map(new_code_cell, sources), solution]
    nbformat.write(new_notebook(cells=cells), own / "bowl.ipynb")
    (site / "lite").mkdir()
    assert main(["site", str(site), "--notebooks", str(own)]) == 0
    return site


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True, viewport={"width": 390, "height": 800})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda it: it.url.startswith(("file:", "blob:")) or faults.append(it.url))
    yield page
    context.close()
    assert faults == []


def test_a_lesson_reads_on_a_phone_and_its_address_holds_the_scene(site, page):
    page.goto((site / "index.html").as_uri())
    page.get_by_role("link", name="A bowl").click()
    view = View(page.locator(".nnopt"))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("svg.math").count() == 3 and "$" not in page.inner_text("body")
    assert page.get_by_role("link", name="Again").get_attribute("href") == "bowl.html"
    lite = page.get_by_role("link", name="Run in your browser").get_attribute("href")
    assert lite == "lite/notebooks/index.html?path=bowl.ipynb"
    assert "kernel" not in page.inner_text("body")
    assert not any("secret" in path.read_text("utf-8") for path in site.glob("bowl.*"))

    assert view.results() == ["0.5"]  # x goes from 2 to 1
    view.type("k", "50")
    view.role("checkbox", "half").check()
    page.wait_for_url("**#view1=*half*")
    page.reload()
    view = View(page.locator(".nnopt"))
    view.root.get_by_text("The limit is 0.04.").wait_for()
    assert view.results() == ["1.13"]  # and now to 1.5


def test_questions_are_marked_in_the_page(site, page):
    page.goto((site / "bowl.html").as_uri())

    def reply(index, answer):
        form = page.locator(".question").nth(index)
        form.locator("input").fill(answer)
        form.locator("input").press("Enter")
        return form.get_by_role("status").inner_text()

    assert reply(0, "2/10") == reply(1, "0.29") == "✓ Correct."
    assert reply(0, "0.4") == "✗ Not yet. 0.4 is too high. It gives -3. That is 2/5."
    assert reply(0, "0.15") == f"✗ Not yet. 0.15 is too low. It gives -0.5. Hint: {LABEL}"
    assert reply(1, "0.3") == "✗ Not yet. Hint: Go lower."
    assert "point" in reply(0, "0,2") and "two significant digits" in reply(1, "0.299")


def test_a_bare_view_in_a_frame_takes_only_sound_edits_from_its_address(tmp_path, page):
    view = nnopt.explore("x + 0 y", [nnopt.SGD(0.05)], (2, 1), 40)
    view.export_html(tmp_path / "bare.html", bare=True)
    view.export_html(tmp_path / "titled.html", title=LABEL, caption="Drag the start.")
    view.close()
    unsound = [["rate", 7, 1], ["start", "x"], ["refuse", LABEL], ["constructor"], None]
    scene = quote(json.dumps({"edits": [*unsound, ["rate", 0, 0.025]], "step": 7}))
    slide = f'<iframe src="bare.html#view={scene}" width="370" height="700"></iframe>'
    (tmp_path / "slide.html").write_text(slide, "utf-8")
    page.goto((tmp_path / "slide.html").as_uri())
    frame = page.frame_locator("iframe")
    shown = View(frame.locator(".nnopt"))
    shown.until(lambda: (shown.results(), shown.step()) == (["1"], 7))
    assert not frame.locator("h1, main > p, .nnopt-error:visible").count()

    page.goto((tmp_path / "titled.html").as_uri())
    assert page.inner_text("h1") == LABEL and page.inner_text("main > p") == "Drag the start."
