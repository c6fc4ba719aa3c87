"""The explorer, a lesson and an exported page in Firefox."""

import io

import nbformat
import numpy as np
import pytest
from PIL import Image

import nnopt
from nnopt.course._copies import originals
from tests.browser.view import BLUE, near

pytestmark = pytest.mark.browser

VIEW = "document.querySelector('.nnopt')"
SETTLED = f"{VIEW}.dataset.working === 'false' && {VIEW}.dataset.confirmed === '{{}}'"
RESULTS = f"[...{VIEW}.querySelectorAll('.nnopt-result')].map((it) => it.textContent)"
PANEL = "globalThis.jupyterapp?.shell.currentWidget"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    from tests.browser.firefox import Firefox

    launched = Firefox(tmp_path_factory.mktemp("firefox"))
    yield launched
    launched.close()


def open_lesson(firefox, lab, number, without="no such code"):
    """Run it down to its first view, less any cell that holds `without`."""
    notebook, name = nbformat.read(originals()[number], 4), f"firefox{number}.ipynb"
    notebook.cells = [cell for cell in notebook.cells if without not in cell.source]
    nbformat.write(notebook, lab.root / name)
    firefox.visit(f"{lab.url}/lab/workspaces/firefox{number}/tree/{name}?token={lab.token}")
    firefox.until(f"{PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")
    firefox.until("!document.querySelector('#jupyterlab-splash')")
    firefox.errors.clear()
    for _ in range(8 if number else 3):
        firefox.value("jupyterapp.commands.execute('notebook:run-cell-and-select-next')")
        if firefox.value("Boolean(document.querySelector('.nnopt-host'))"):
            break
    firefox.until(f"{VIEW} && {SETTLED.format('true')}")


def slide(firefox, name, share):
    slider = f'input[type=range][aria-label="{name}"]'
    now = firefox.value(f"(({{ value, max }}) => value / max)(document.querySelector('{slider}'))")
    firefox.drag(firefox.place(slider, 0.05 + 0.9 * now), firefox.place(slider, share))


def use_the_race(firefox, confirmed):
    """Gives the first row's rate, after the start and that rate were dragged."""
    before = firefox.value(RESULTS)
    firefox.drag(firefox.place(".nnopt-plane", 0.3, 0.5), firefox.place(".nnopt-plane", 0.6, 0.7))
    firefox.until(f"{RESULTS}.every((text, i) => text !== {before}[i])")
    slide(firefox, "Learning rate of SGD", 0.3)
    for tab in ("basins", "map"):
        firefox.drag(firefox.place(f"[data-key={tab}]"))
    firefox.until("document.querySelector('.nnopt-picture').dataset.runs > 20000")
    firefox.until(SETTLED.format(confirmed))
    firefox.place("[data-panel=map]")
    pixels = np.asarray(Image.open(io.BytesIO(firefox.screenshot())).convert("RGB"), int)
    assert near(pixels, "#21918c", 30).sum() > 100 and near(pixels, BLUE).any()
    return float(firefox.value("document.querySelector('.nnopt-exact').title"))


def test_the_tour(firefox, lab):
    open_lesson(firefox, lab, 0)
    assert use_the_race(firefox, "true") < 0.001
    assert firefox.errors == []


def test_a_lesson_with_its_theory(firefox, lab):
    open_lesson(firefox, lab, 1, without='name="A parabola"')
    slide(firefox, "learning rate η", 0.99)
    firefox.until(f"{VIEW}.textContent.includes('x by 0.89 and y by -1.20')")
    assert not firefox.value("document.querySelector('.nnopt-remark.nnopt-outdated')?.textContent")
    assert firefox.errors == []


def test_an_exported_page(firefox, tmp_path):
    view = nnopt.explore()
    view.export_html(tmp_path / "race.html")
    firefox.visit((tmp_path / "race.html").as_uri())
    shown = [float(text.replace("−", "-")) for text in firefox.until(f"{VIEW} && {RESULTS}")]
    assert shown == pytest.approx([run.final_loss for run in view.race], rel=5e-3)
    view.close()
    firefox.errors.clear()
    assert use_the_race(firefox, "false") < 0.001
    assert firefox.errors == []
