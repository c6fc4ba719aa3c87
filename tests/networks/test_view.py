"""The kernel's side of explore_training."""

import numpy as np
import pytest

import nnopt
from nnopt import datasets
from tests.networks.helpers import assert_same_training, cubic_history, moons_history, recorder_of
from tests.widgets.page import Page

DATA = datasets.moons(70)


def part(view, name):
    return Page(view).parts[name]


def fixed(view):
    return [entrant["is_fixed"] for entrant in part(view, "scene")["entrants"]]


@pytest.fixture
def view():
    view = nnopt.explore_training([moons_history(nnopt.SGD(0.1)), moons_history()], *DATA)
    yield view
    view.close()


def test_the_page_gets_the_histories_own_numbers(view):
    adam, charts = view.histories["Adam"], part(view, "curves")
    assert [chart["tab"] for chart in charts] == ["loss", "accuracy", "in plane"]
    np.testing.assert_allclose(charts[0]["series"][1]["y"], adam.loss, rtol=1e-6)
    assert [c["tab"] for c in part(view, "layers:1")][2:] == ["state m", "state v", "parameter"]
    track = part(view, "plane")["tracks"][1]
    assert track["loss"][-1] == adam.final_loss != track["planeLoss"][-1]

    film, (across, up) = part(view, "film:1"), part(view, "samples")["frame"]
    last = film["values"].reshape(-1, film["size"], film["size"])[-1]
    logits = adam.network().outputs([[across[1], up[0]]])[0]
    unit = film["units"][-1]
    assert (last[0, -1] - 128.0) * unit == pytest.approx(logits[1] - logits[0], abs=unit)


def test_a_slider_trains_again_from_the_same_start(view):
    untouched = view.histories["SGD"]
    Page(view).edit("rate", 1, 0.01)
    assert_same_training(view.histories["Adam"], moons_history(nnopt.Adam(0.01)))
    assert view.histories["SGD"] is untouched
    assert view.plane.paths["Adam"].loss[-1] == view.histories["Adam"].final_loss


def test_every_control_reaches_both_ends():
    runs = [cubic_history(nnopt.SGD(0.1), 70, sharpness=True), cubic_history(nnopt.Adam(), 5)]
    view = nnopt.explore_training(runs, *datasets.cubic())
    page = Page(view)
    for directions in ("random", "pca"):
        page.edit("plane", directions)
        for rate in (1e-4, 100):
            page.edit("rate", 0, rate)
            assert (view.error, view.plane.method) == ("", directions)
            assert view.histories["SGD"].optimizer.lr == rate
    assert "diverged" in repr(view)
    assert "sharpness" in [chart["tab"] for chart in part(view, "curves")]
    view.close()


def test_the_output_holds_a_picture_and_a_stable_text(view):
    bundle = view._bundle()
    assert bundle["text/plain"] == "Training of SGD, Adam: 15 steps"
    assert bundle["image/png"].startswith("iVBOR")


def test_recorders_with_and_without_a_plane():
    recorder = recorder_of([[1, 2], [0, 1], [0, 0]], label="mine")
    plane = nnopt.loss_plane(lambda x: x @ x, recorder, resolution=5)
    for given in (None, plane):
        view = nnopt.explore_training(recorder, plane=given)
        assert view.plane is given
        assert ("plane" in view._parts()) == bool(given)
        assert view._bundle()["text/plain"] == "Training of mine: 2 steps"
        view.close()
    with pytest.raises(nnopt.Error, match="Did you mean 'update'"):
        nnopt.explore_training(recorder, show="updates")
    with pytest.raises(nnopt.Error, match="other paths: 'mine'"):
        nnopt.explore_training({"yours": recorder}, plane=plane)


def test_other_data_gets_no_sliders_and_other_networks_no_plane():
    runs = [moons_history(), moons_history(net=nnopt.MLP([2, 6, 2], activation="relu"))]
    mixed = nnopt.explore_training(runs, *DATA)
    assert (mixed.plane, fixed(mixed)) == (None, [False, False])
    held_out = nnopt.explore_training(runs[0], *datasets.moons(20, seed=1))
    assert (held_out.plane.method, fixed(held_out)) == ("pca", [True])
    mixed.close()
    held_out.close()


def test_no_epochs_and_no_arguments():
    still = nnopt.explore_training(moons_history(epochs=0), *DATA)
    assert still.plane.method == "random"
    demonstration = nnopt.explore_training()
    assert demonstration.histories["Adam"].validation_accuracy[-1] > 0.95
    still.close()
    demonstration.close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((recorder_of([[1]]), DATA[0]), "both X and y"),
        ((recorder_of([[1]]), *DATA), "For recorders"),
        ((None, *DATA), "Pass the histories"),
        ((nnopt.MLP([2, 2]),), "History or a Recorder"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.explore_training(*arguments)
