"""Colab's page has stock controls that suit no version of ipywidgets. Its faulty messages are
replayed here; `tests/release/lowest.py` runs this under Colab's own ipywidgets, 7.7.1.
"""

import base64
import io

import ipywidgets
import pytest
import traitlets

import nnopt
from tests.widgets.page import Page, open_widgets


def test_an_index_that_is_not_rounded(explore):
    index = {"index": 66.99999999999999}
    with pytest.raises(traitlets.TraitError):
        ipywidgets.SelectionSlider(options=range(196)).set_state(index)
    view = explore("ravine", [nnopt.SGD(0.1)], sliders={"lr": (0.001, 0.04)})
    slider, page = view.sliders["lr"], Page(view)
    slider.set_state(index)  # as if the user had displayed it
    assert view.lr == slider.options[67][1] == page.slider("lr")["stops"][67]
    for stop in page.slider("lr")["stops"]:
        page.edit("slider", "lr", stop)
        assert (view.error, view.lr) == ("", stop)


def test_an_upload_in_the_form_of_another_version(explore):
    explore("booth", ["adam"]).save(file := io.BytesIO())
    about = {"name": "a.nnopt", "type": "", "size": file.tell(), "last_modified": 0}
    stock = ipywidgets.FileUpload()
    stock.set_state({"value": [about | {"content": file.getbuffer()}]})
    assert bool(stock.value) == (not ipywidgets.__version__.startswith("7"))
    view = explore("ravine", ["sgd"])
    Page(view).edit("open", about["name"], base64.b64encode(file.getvalue()).decode())
    assert (view.error, view.problem.name, view.race.labels) == ("", "Booth", ("Adam",))


@pytest.mark.parametrize("make", [nnopt.explore, nnopt.explore_training])
def test_a_view_is_one_widget_and_its_layout(make):
    before = open_widgets()
    view = make()
    assert (open_widgets() - before, view._model_module) == (2, "anywidget")
    view.close()
