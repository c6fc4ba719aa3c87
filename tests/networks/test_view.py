"""The kernel's side of explore_training."""

import signal

import numpy as np
import pytest

import nnopt
from nnopt import datasets
from tests.networks.helpers import assert_same_training, cubic_history, moons_history, recorder_of
from tests.widgets.page import Page, displayed

DATA = datasets.moons(70)


def part(view, name):
    return Page(view).parts[name]


def fixed(view):
    return [member["is_fixed"] for member in part(view, "scene")["members"]]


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
    bundle = displayed(view)
    assert bundle["text/plain"] == "Training of SGD, Adam: 15 steps"
    assert bundle["image/png"].startswith("iVBOR")


@pytest.mark.parametrize("name", ["problem", "start", "steps", "noise", "seed", "rotation"])
def test_a_finished_training_has_no_problem_to_change(view, name):
    with pytest.raises(nnopt.Error, match=f"The {name} of a finished training"):
        setattr(view, name, 1)
    assert (view.problem, view.start, view.steps) == (None, None, 15)


def test_recorders_with_and_without_a_plane():
    recorder = recorder_of([[1, 2], [0, 1], [0, 0]], label="mine")
    plane = nnopt.loss_plane(lambda x: x @ x, recorder, resolution=5)
    for given in (None, plane):
        view = nnopt.explore_training(recorder, plane=given)
        assert view.plane is given
        assert ("plane" in Page(view).parts) == bool(given)
        assert displayed(view)["text/plain"] == "Training of mine: 2 steps"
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


def test_a_slider_keeps_the_validation_curves_the_metrics_and_the_learning_rate_changes():
    net, opt, held = nnopt.MLP([2, 6, 2]), nnopt.SGD(0.4), datasets.moons(20, seed=1)
    given = {
        "validation": held,
        "measure": {"first": lambda net, _: net.params["layer1"]["bias"][0]},
    }
    history = nnopt.train(net, *DATA, opt, 2, **given)
    opt.lr = 0.1
    history = nnopt.train(net, *DATA, opt, 2, history=history, **given)
    view = nnopt.explore_training(history, *DATA)
    view.lr = 0.05
    halved = view.histories["SGD"]
    np.testing.assert_allclose(halved.lr, [0.2] * 6 + [0.05] * 6)
    assert halved.validation_loss[-1] == pytest.approx(halved.network().loss(*held))
    assert list(halved.recorder.metrics) == ["first"]
    view.lr = 0.1
    assert view.histories["SGD"] is history
    view.close()


def test_stop_during_a_sliders_training_leaves_the_run_as_it_was():
    presses = []

    def press(*_):
        return signal.raise_signal(signal.SIGINT) if presses and presses.pop() else 0

    history = moons_history(measure={"press": press})
    view = nnopt.explore_training(history, *DATA)
    page = Page(view)
    presses += [True, False, False]  # after two steps
    with pytest.raises(KeyboardInterrupt):
        page.edit("rate", 0, 0.5)
    assert "Stopped" in view.error and view.histories["Adam"] is history
    page.edit("rate", 0, 0.25)
    assert (view.error, view.histories["Adam"].steps) == ("", history.steps)
    view.close()


def test_unscaled_columns_are_told_and_a_run_that_blew_up_is_marked_and_left_out_of_the_plane():
    random = np.random.default_rng(0)
    X = random.normal([45, 200, 4000], [12, 40, 900], (200, 3))
    y, net = X[:, 0] > 45, nnopt.MLP([3, 16, 2], activation="relu")
    with pytest.warns(UserWarning, match="Column 2 of X .* Scale the columns"):
        field = nnopt.SGD(1.0), nnopt.SGD(1e-7), nnopt.Adam(1e-3)
        runs = [nnopt.train(net.copy(), X, y, opt, 10) for opt in field]
    assert runs[0].diverged_at is None
    view = nnopt.explore_training(runs, X, y)
    assert list(view.histories) == ["SGD (lr=1)", "SGD (lr=1e-07)", "Adam"]
    assert [run["lostAt"] for run in part(view, "runs")["runs"]] == [1, None, None]
    assert "SGD (lr=1): blew up at step 1" in repr(view) and abs(view.plane.x).max() < 5
    marks = [line for line in nnopt.plot.training(runs).axes[0].lines if line.get_marker() == "X"]
    assert len(marks) == 1
    view.close()


def test_a_history_is_a_table():
    history = moons_history()
    assert history.table().columns()["loss"] == history.loss.tolist()
    assert history.to_csv().splitlines()[1] == f"Adam,0,0,{history.loss[0]},{history.accuracy[0]}"
    assert "5 epochs, 15 steps; batches of 32, seed 0" in history.caption


@pytest.mark.peer
def test_a_missing_value_is_named_by_the_frames_index():
    import pandas

    frame, labels = pandas.DataFrame(DATA[0], columns=["a", "b"]), pandas.Series(DATA[1])
    frame.loc[41, "b"] = np.nan
    (X, y), _ = datasets.split(frame, labels)
    with pytest.raises(ValueError, match="the row with the index 41, column 'b'"):
        nnopt.train(nnopt.MLP([2, 2]), X, y, nnopt.SGD())


def test_state_may_have_any_shape():
    class Gram(nnopt.Optimizer):
        def update(self, x, g, gram, t):
            g2 = g.reshape(len(g), -1)
            return x - self.lr * g, g2 @ g2.T + (gram if t > 1 else 0)

    sizes = moons_history(Gram(0.1)).recorder.sizes["gram"]
    assert all(column[-1] > 0 for column in sizes.values())
    race = nnopt.compare("booth", [Gram(0.01)], steps=5)
    assert (
        race[0].state["gram"].shape == (6, 2, 2) and len(nnopt.plot.state(race).axes[1].lines) == 4
    )
    view = nnopt.explore(race, panels=["state"])
    (slot,) = Page(view).run("Gram")["workings"]["slots"]
    assert np.ravel(slot["values"])[-4:] == pytest.approx(race[0].state["gram"][-1].ravel())
    view.close()
