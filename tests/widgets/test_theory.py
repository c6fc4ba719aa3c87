"""Theory and `setup` in a page that has no kernel."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnopt
from tests.widgets.page import Page

pytestmark = pytest.mark.peer

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
BOWL = nnopt.Surface("(x^2 + k y^2)/2", params={"k": 25}, start=(1, 1))


def limit(draw, race):
    k, lr = race.problem.params["k"], race[0].optimizer.lr
    draw.mark("lr", 2 / k, f"2/L = {2 / k:.3g}")
    draw.text("It converges." if lr < 2 / k else f"y grows by {lr * k - 2:.0%} at each step.")


def test_a_mark_and_a_sentence_follow_the_sliders(explore, node):
    view = explore(BOWL, [nnopt.SGD(0.07)], sliders={"k": (1, 100)}, annotate=limit)
    found = node.predict(view, ["slider", "k", 50], ["protocol", "steps", 70])
    assert found["notes"]["marks"] == [["lr", [[0.04, "2/L = 0.04"]]]]
    assert found["notes"]["texts"] == ["y grows by 150% at each step."]
    assert node.predict(view, ["slider", "k", 10])["notes"]["texts"] == ["It converges."]
    assert not found["isTheoryStale"]


def test_theory_that_needs_python_is_out_of_date_after_an_edit(explore, node):
    def theory(draw, race):
        draw.text(str(race.problem.params["k"]))

    view = explore(BOWL, [nnopt.SGD(0.07)], sliders={"k": (1, 100)}, annotate=theory)
    assert not node.predict(view)["isTheoryStale"]
    assert node.predict(view, ["slider", "k", 50])["isTheoryStale"]


def test_an_export_holds_each_answer_of_a_setup_that_needs_python(explore, node):
    def setup(rule="sgd"):
        return {"optimizers": [rule]}

    def verdict(draw, race):
        draw.text(f"{race.ranking()[0].label} wins.")

    view = explore(BOWL, sliders={"rule": ["sgd", "adam"]}, setup=setup, annotate=verdict)
    found = node.predict(view, ["slider", "rule", 1])
    assert (list(found["runs"]), found["notes"]["texts"]) == (["Adam"], ["Adam wins."])
    assert not found["isTheoryStale"] and view.race.labels == ("SGD",)


def test_numbers_are_written_as_python_writes_them(node):
    values = [0.0, 1.0, -0.04, 100.0, 1234567.891, 9.9996e-5, 3e-12, -7.7e20]
    for form in ("g", ".3g", ".2f", "+.1e", ",.0f", ".1%"):
        found = node.evaluate(f"{values}.map((it) => $format.formatted(it, '{form}'))")
        assert found[:-1] == [format(value, form) for value in values[:-1]]


def annotated_views(lesson):
    """The views with theory in a lesson, after only those cells that they need."""
    (path,) = NOTEBOOKS.glob(f"{lesson:02}_*.ipynb")
    cells = json.loads(path.read_text("utf-8"))["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"][1:]
    last = max(i for i, source in enumerate(sources) if "annotate=" in source)
    space = {}
    for source in sources[: last + 1]:
        if "annotate=" in source:
            exec(source.replace("\nnnopt.explore(", "\nshown = nnopt.explore("), space)
            yield space["shown"]
        elif "assert" not in source and "explore(" not in source:
            exec(source, space)


def assert_close(ours, theirs):
    if isinstance(theirs, dict):
        for name, part in theirs.items():
            assert_close(ours[name], part)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    elif isinstance(theirs, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)
    else:
        assert ours == theirs


@pytest.mark.parametrize("lesson", range(1, 9))
def test_all_the_theory_of_the_first_lessons_is_live(node, lesson):
    for view in annotated_views(lesson):
        page, edits = Page(view), []
        for about in page.parts["sliders"]:
            stops = about.get("stops")
            value = stops[len(stops) // 3] if stops else type(about["value"])(not about["value"])
            edits.append(["slider", about["name"], value])
        if page.parts["layout"]["movable"]:
            edits.append(["start", [-1.5, 0.5]])
        found = node.predict(view, *edits)
        page.edits(*edits)
        assert not (found["isTheoryStale"] or found["isBehind"] or view.error)
        del page.parts["notes"]["annotated"]
        assert_close(found["notes"], page.parts["notes"])
        view.close()
