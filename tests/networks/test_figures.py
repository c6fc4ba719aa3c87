import io
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

import nnopt
from nnopt import datasets, plot
from tests.networks.helpers import cubic_history, moons_history, recorder_of

AWKWARD = r"_$\nonsense{$ <b>"


@pytest.fixture(scope="module")
def runs():
    held = datasets.moons(20, seed=1)
    return [moons_history(opt, validation=held) for opt in (nnopt.SGD(0.5), nnopt.Adam(0.05))]


@pytest.fixture
def fig():
    return Figure(figsize=(9, 5), layout="constrained")


def rendered(figure):
    with warnings.catch_warnings(action="error"):
        figure.savefig(io.BytesIO(), dpi=30)
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    return [text.get_text() for legend in legends for text in legend.get_texts()]


def test_training_draws_each_history_by_epoch(runs, fig):
    loss, held, accuracy = plot.training(runs, fig=fig).axes
    assert rendered(fig) == ["SGD", "Adam"]
    assert (loss.get_xlabel(), accuracy.get_ylabel()) == ("epoch", "validation accuracy")
    assert loss.lines[1].get_xydata().T.tolist() == [list(range(6)), runs[1].loss.tolist()]
    assert (held.lines[0].get_ydata() == runs[0].validation_loss).all()
    with pytest.raises(nnopt.Error, match="Did you mean 'accuracy'"):
        plot.training(runs, "acuracy", fig=fig)


def test_a_recorders_negative_loss_and_rare_metric(fig):
    recorder = nnopt.Recorder(label=AWKWARD)
    for step in range(5):
        recorder.record({AWKWARD: np.ones(2)}, loss=-step, **({AWKWARD: step} if step % 2 else {}))
    left, right = fig.subfigures(1, 2)
    loss, metric = plot.training(recorder, fig=left).axes
    plot.layers(recorder, fig=right)
    rendered(fig)
    assert loss.get_ylim()[0] < -4
    assert metric.lines[0].get_xydata().tolist() == [[1, 1], [3, 3]]


def test_layers_have_a_row_for_each_run(runs, fig):
    shown = [ax for ax in plot.layers(runs, fig=fig).axes if ax.get_visible()]
    titles = ["gradient", "update", "gradient", "update", "state m", "state v"]
    assert [ax.get_title() for ax in shown] == titles
    assert rendered(fig) == ["layer1.weight", "layer1.bias", "layer2.weight", "layer2.bias"]
    expected = runs[1].recorder.sizes["v"]["layer2.weight"]
    np.testing.assert_array_equal(shown[-1].lines[2].get_ydata(), expected)


def test_the_plane_shows_both_losses_at_equal_scales(fig):
    recorder = recorder_of([[2, 1, 2], [1, 0, 2]], label="path")
    plane = nnopt.loss_plane(lambda x: x @ x, recorder, np.eye(3)[:2], center=np.zeros(3))
    ground, side = plot.loss_plane(plane, fig=fig).axes
    assert "path: true loss 5, in plane 1" in rendered(fig)
    assert ground.get_aspect() == 1
    assert ground.get_xlabel() == "direction 1 (50.0% of variance)"
    assert [line.get_ydata().tolist() for line in side.lines] == [[9, 5], [5, 1]]
    contours = ground.collections[1]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        np.testing.assert_allclose((path.vertices**2).sum(axis=1), level, atol=0.01)


def test_the_line_marks_its_ends(fig):
    line = nnopt.loss_line(lambda p: (p[0] ** 2 - 1) ** 2, -np.ones(1), np.ones(1))
    assert plot.loss_line(line, ax=fig.add_subplot()).get_title() == "barrier 1"
    assert rendered(fig) == ["start: loss 0", "end: loss 0"]


def test_sharpness_is_drawn_under_its_limit(runs, fig):
    history = cubic_history(nnopt.Adam(0.01), 10, sharpness=True)
    values = history.recorder.metrics["sharpness"]
    plain, relative = fig.subplots(2)
    assert plot.sharpness(history, ax=plain).lines[1].get_ydata() == pytest.approx(3800)
    plot.sharpness(history, relative=True, ax=relative)
    np.testing.assert_allclose(relative.lines[0].get_ydata(), values / 3800)
    assert rendered(fig)[:2] == ["Adam (preconditioned)", "stability limit"]
    with pytest.raises(nnopt.Error, match="Pass measure="):
        plot.sharpness(runs)


def test_the_boundary_lies_where_the_logit_is_zero(fig):
    net = nnopt.MLP([2, 1])
    net.params["layer1"].update(weight=np.array([[1.0, -2]]), bias=np.array([0.5]))
    X, y = datasets.moons()
    plot.boundary(net, X, np.where(y, AWKWARD, "plain"), ax=(ax := fig.add_subplot()))
    assert len(rendered(fig)) == 2
    points = ax.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(points @ [1, -2], -0.5, atol=1e-9)


def test_boundaries_form_from_left_to_right(runs, fig):
    plot.boundary(runs, *datasets.moons(70), steps=[0, 7, 99], fig=fig)
    assert [ax.get_title() for ax in fig.axes] == ["step 0", "step 7", "step 15"] * 2
    with pytest.raises(nnopt.Error, match="needs two inputs"):
        plot.boundary(nnopt.MLP([3, 2]), np.eye(3), [0, 1, 1])


def test_a_diverged_run_is_labelled_and_leaves_the_axes_alone(fig):
    good, bad = (cubic_history(nnopt.SGD(lr), 80, sharpness=True) for lr in (0.1, 50))
    both, data = {"good": good, "bad": bad}, datasets.cubic()
    parts = fig.subfigures(2, 2).ravel()
    fig.set_size_inches(18, 12)
    loss, sharpness = plot.training(both, fig=parts[0]).axes
    plot.layers(both, fig=parts[1])
    plot.boundary(both, *data, steps=[0, 80], fig=parts[2])
    plot.loss_plane(nnopt.loss_plane(good.network().loss_fn(*data), both), fig=parts[3])
    rendered(fig)
    assert loss.lines[1].get_label() == f"bad: diverged at step {bad.diverged_at}"
    assert loss.get_ylim()[1] < 200 * good.loss[0]
    assert sharpness.get_ylim()[1] < 1000
