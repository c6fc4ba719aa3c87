"""What nbval does not see: how the stored files read."""

import re
import unicodedata

import nbformat
import pytest

from nnopt.course._copies import TOUR, originals
from nnopt.course._exercises import QUESTIONS
from tests.course.running import texts, view_cells

GREEK = {unicodedata.name(chr(code)).split()[-1].lower() for code in range(0x3B1, 0x3CA)}
GREEK |= {"lambda"}  # Unicode spells it lamda
each_notebook = pytest.mark.parametrize("path", originals(), ids=lambda path: path.stem)


def tagged(notebook, tag):
    return [cell for cell in notebook["cells"] if tag in cell["metadata"].get("tags", ())]


def source(cells):
    return "\n".join("".join(cell["source"]) for cell in cells)


def test_there_are_twenty_one_with_one_set_up_cell_and_every_exercise_is_asked():
    assert [path.name[:2] for path in originals()] == [f"{i:02}" for i in range(21)]
    notebooks = [nbformat.read(path, 4) for path in originals()]
    firsts = [next(c for c in nb.cells if c.cell_type == "code") for nb in notebooks]
    assert len({cell.source for cell in firsts}) == 1 and firsts[0].metadata.tags == ["setup"]
    assert len([line for line in firsts[0].source.splitlines()[1:] if line]) <= 6
    asked = re.findall(
        r'check\("(.*?)"', source(c for n in notebooks for c in tagged(n, "exercise"))
    )
    assert asked == list(QUESTIONS)


@each_notebook
def test_it_has_the_parts_of_a_lesson(path):
    notebook = nbformat.read(path, 4)
    prose = source(cell for cell in notebook.cells if cell.cell_type == "markdown")
    code = source(cell for cell in notebook.cells if cell.cell_type == "code")
    for part in ("minutes. Goals:", "Predict", "## Exercise", "## Summary", "## Papers"):
        assert part in prose
    assert code.count("assert ") > 3 and not re.search(r"\._[a-z]", code)
    names = [other.name for other in originals()]
    assert set(re.findall(r"\]\((.*?)\)", re.sub(r"```.*?```", "", prose, flags=re.S))) <= {*names}
    assert f"({names[(names.index(path.name) + 1) % len(names)]})" in prose.splitlines()[-1]
    assert len(tagged(notebook, "exercise")) == len(tagged(notebook, "solution")) > 0


@each_notebook
def test_the_cell_after_a_view_gives_no_answer_away(path):
    """Shift + Enter on a view scrolls to the next cell."""
    notebook = nbformat.read(path, 4)
    for view in view_cells(notebook)[path.name == TOUR :]:
        after = notebook.cells[notebook.cells.index(view) + 1].source
        assert re.match(r"#+ Try\n", after) and len(after) < 600


@each_notebook
def test_every_greek_letter_is_in_the_tours_table(path):
    def letters(text):
        return {name for name in re.findall(r"\\(?:var)?([a-z]+)", text) if name in GREEK}

    table = next(c for c in nbformat.read(originals()[0], 4).cells if "| Symbol |" in c.source)
    prose = source(c for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
    assert letters(prose) <= letters(table.source) | {"pi", "tau"}  # τ serves one argument
    assert not re.search(r"\\beta(?!_[12])", prose)  # momentum is μ, as in the views


@pytest.fixture(scope="module")
def exporter():
    from nbconvert import HTMLExporter

    return HTMLExporter(template_name="basic")


@each_notebook
def test_it_reads_without_a_kernel(path, exporter):
    stored = path.read_text(encoding="utf-8")
    notebook = nbformat.reads(stored, 4)
    nbformat.validate(notebook)
    assert len(stored.encode()) < 600_000
    assert "widgets" not in notebook.metadata and "vnd.jupyter.widget" not in stored
    assert not re.search(r"/(tmp|home|root|Users)/|0x[0-9a-f]{8}", "\n".join(texts(notebook)))
    assert '"stderr"' not in stored
    assert all(text.startswith("○") for text in texts(notebook, "exercise"))
    views = view_cells(notebook)
    assert views and all("image/png" in cell.outputs[-1].data for cell in views)
    html, _ = exporter.from_notebook_node(notebook)
    assert html.count("data:image/png") == stored.count('"image/png"')
