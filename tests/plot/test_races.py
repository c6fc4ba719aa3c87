import itertools
import json
import subprocess

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import nnopt
from nnopt import plot

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def mixed():
    optimizers = {"bad": nnopt.SGD(0.1), "good": nnopt.Adam(0.1)}
    return nnopt.compare("rosenbrock", optimizers, start=(-1.2, 1), steps=60)


def drawn(thing):
    figure = getattr(thing, "figure", thing)
    figure.canvas.draw()
    return thing


def line(ax, label):
    return next(one for one in ax.lines if one.get_label().startswith(label))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_unit_is_as_long_on_both_axes_and_the_grid_is_not_transposed():
    surface = nnopt.Surface("x^2 + 4y^2", domain=((-6, 6), (-3, 3)))
    ax = drawn(plot.trajectories(nnopt.run(surface, nnopt.SGD(0.1), start=(2, 1), steps=5)))
    origin, across, up = ax.transData.transform([(0, 0), (1, 0), (0, 1)])
    assert (across - origin)[0] == pytest.approx((up - origin)[1])
    contours = ax.collections[-1]
    assert len(contours.levels) > 10
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        x, y = path.vertices.T
        np.testing.assert_allclose(x**2 + 4 * y**2, level, atol=2e-3)
    np.testing.assert_allclose(line(ax, "SGD").get_xydata()[:2], [(2, 1), (1.6, 0.2)])


def test_a_diverged_run_is_labelled_and_moves_neither_frame_nor_axes(mixed):
    for draw in (plot.trajectories, plot.losses):
        both, alone = drawn(draw(mixed)), drawn(draw(mixed["good"]))
        assert both.axis() == alone.axis()
        assert legend(both) == ["bad (diverged at step 5)", "good"]
        np.testing.assert_array_equal(*(line(ax, "good").get_xydata() for ax in (both, alone)))
    # The first step is 0.1 · (215.6, 88), so it crosses x = 2 at this height.
    exit_ = (2, 1 + 8.8 * 3.2 / 21.56)
    marks = [one for one in plot.trajectories(mixed).lines if one.get_linestyle() == "None"]
    assert any(one.get_xydata().tolist() == [pytest.approx(exit_)] for one in marks)


@pytest.mark.parametrize(
    ("surface", "rate", "scale", "title"),
    [
        ("ravine", 0.2, "log", "loss"),
        ("double_well", 0.5, "log", "loss above the minimum (−0.25)"),
        ("3", 0.1, "linear", "loss"),
        ("0", 0.1, "linear", "loss"),
        ("-x^2 - y^2", 0.1, "linear", "loss"),
        ("exp(x^2 + y^2)", 9.0, "linear", "loss"),
    ],
)
def test_the_loss_axis_suits_the_losses(surface, rate, scale, title):
    run = nnopt.run(surface, nnopt.SGD(rate), steps=80)
    ax = drawn(plot.losses(run))
    assert (ax.get_yscale(), ax.get_ylabel()) == (scale, title)
    assert ax.get_ylim()[0] < ax.lines[0].get_ydata()[0] < ax.get_ylim()[1]
    for draw in (plot.trajectories, plot.state):
        drawn(draw(run))


def test_labels_are_text():
    labels = [r"$\nosuch$", "_hidden"]
    surface = nnopt.Surface("x^2 + y^2", name="$^$")
    race = nnopt.compare(surface, dict.fromkeys(labels, nnopt.SGD(0.1)), steps=5)
    drawn(plot.state(race))
    for draw in (plot.trajectories, plot.losses):
        shown = [text.replace(r"\$", "$").lstrip("\u200b") for text in legend(drawn(draw(race)))]
        assert shown == labels


def test_state_shows_each_slot_along_each_axis():
    run = nnopt.run("3x + y", nnopt.Momentum(0.1, momentum=0.5), steps=3)
    figure = drawn(plot.state(run))
    assert [ax.get_title("left") for ax in figure.axes] == ["Momentum: grad", "Momentum: b"]
    assert [list(one.get_ydata()) for one in figure.axes[1].lines] == [
        [0, 3, 4.5, 5.25],
        [0, 1, 1.5, 1.75],
    ]
    assert list(plot.state(run, "lr").axes[0].lines[0].get_ydata()) == [0.1] * 3
    with pytest.raises(nnopt.Error, match="Unknown state variable 'v'"):
        plot.state(run, ["v"])


def test_paths_in_3d_lie_on_the_surface(mixed):
    ax = plot.surface3d(mixed, step=30)
    x, y, z = line(ax, "good").get_data_3d()
    assert (x[-1], y[-1]) == tuple(mixed["good"].path[30])
    order = np.argsort((1 - x) ** 2 + 100 * (y - x**2) ** 2)
    assert (np.diff(z[order]) >= -1e-12).all()
    assert 0 <= z.min() < z.max() <= 1


def test_given_axes_are_used_and_nothing_global_changes(mixed):
    settings, figure = dict(matplotlib.rcParams), Figure()
    left, right = figure.subplots(1, 2)
    assert (plot.trajectories("booth", ax=left), plot.losses(mixed, ax=right)) == (left, right)
    assert plot.summary(mixed, fig=(other := Figure())) is other
    assert (plt.get_fignums(), dict(matplotlib.rcParams)) == ([], settings)
    with pytest.raises(nnopt.Error, match="3-D axes"):
        plot.surface3d(mixed, ax=left)
    with pytest.raises(TypeError, match="Pass a race"):
        plot.losses([1, 2])


@pytest.mark.parametrize("view", ["2d", "3d"])
def test_a_gif_shows_the_path_growing(view, tmp_path):
    run = nnopt.run("ravine", nnopt.SGD(0.05), steps=60)
    gif = Image.open(plot.animate(run, tmp_path / "a.gif", view=view, seconds=1, fps=4, dpi=60))
    blues = []
    for frame in range(gif.n_frames):
        gif.seek(frame)
        red, _, blue = np.asarray(gif.convert("RGB"), int)[:, : gif.width // 2].T
        blues.append((blue - red > 80).sum())
    gif.close()
    assert len(blues) == 4
    assert all(a < b for a, b in itertools.pairwise(blues))
    assert plt.get_fignums() == []


@pytest.mark.peer
def test_an_mp4_has_the_frames_asked_for(mixed, tmp_path):
    film = plot.animate(mixed, tmp_path / "a.mp4", seconds=0.5, fps=10, dpi=51)
    command = ["ffprobe", "-v", "error", "-show_streams", "-of", "json", film]
    (stream,) = json.loads(subprocess.check_output(command))["streams"]
    assert (stream["nb_frames"], stream["pix_fmt"]) == ("5", "yuv420p")


@pytest.mark.peer
def test_a_failure_of_ffmpeg_is_told_and_leaves_the_old_film(mixed, tmp_path):
    (film := tmp_path / "a.mp4").write_bytes(b"old")
    broken = matplotlib.rc_context({"animation.ffmpeg_args": ["-no_such_option"]})
    with broken, pytest.raises(nnopt.Error, match=r"(?s)could not make the video.*no_such_option"):
        plot.animate(mixed, film, seconds=0.5, fps=10, dpi=51)
    assert (list(tmp_path.iterdir()), film.read_bytes()) == ([film], b"old")


def test_the_manuals_gif_is_small_lingers_and_does_not_flicker(tmp_path):
    optimizers = [nnopt.SGD(0.002), nnopt.Momentum(0.002), nnopt.Adam(0.2)]
    race = nnopt.compare("himmelblau", optimizers, start=(-0.5, -4.5), steps=100)
    file = plot.animate(race, tmp_path / "a.gif", seconds=2, fps=6, dpi=70)
    assert file.stat().st_size < 100_000
    with Image.open(file) as gif:
        first = np.asarray(gif.convert("RGB"))
        gif.seek(gif.n_frames - 1)
        assert (np.asarray(gif.convert("RGB")) != first).any(axis=-1).mean() < 0.02
        assert (gif.info["duration"], first[0, 0].tolist()) == (1500, [255, 255, 255])


def test_animate_names_what_is_wrong_and_writes_nothing(mixed, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for name, message in {
        "a.mp4": "needs the ffmpeg",
        "a.avi": "end in .gif",
        "b/a.gif": "write",
    }.items():
        with pytest.raises(nnopt.Error, match=message):
            plot.animate(mixed, tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_a_run_that_blows_up_is_labelled_and_drawn_only_until_it_leaves_for_good():
    # y is multiplied by −1.1 at each step, so it is beyond ±3 from step 12.
    run = nnopt.run("(x^2 + 100y^2)/2", nnopt.SGD(0.021), (-2.5, 1), 100)
    ax = drawn(plot.trajectories(run))
    assert legend(ax) == legend(drawn(plot.losses(run))) == ["SGD (blew up)"]
    assert np.nanmax(line(ax, "SGD").get_xdata()) < -2.5 * 0.979**12


def test_noise_around_a_minimum_is_no_blow_up():
    run = nnopt.run("(x^2 + y^2)/2", nnopt.SGD(0.1), (1e-6, 0), 100, noise=1)
    assert run.final_loss > 1e6 * run.loss[0]
    assert legend(plot.losses(run)) == ["SGD"]


def test_with_seeds_every_figure_draws_the_median_at_each_step():
    race = nnopt.compare("ravine", [nnopt.SGD(0.2)], steps=40, noise=1.0, seeds=5)
    median = np.median([run.loss for run in race.repeats["SGD"]], axis=0)
    for ax in (nnopt.plot.losses(race), nnopt.plot.training(race, "loss").axes[0]):
        np.testing.assert_allclose(ax.lines[0].get_ydata(), median)


def test_a_title_is_never_cut_inside_a_number():
    surface = nnopt.Surface("x^2 + y^2", name="a" * 43 + " 100000 b")
    title = nnopt.plot.trajectories(nnopt.run(surface, "sgd", steps=2)).get_title("left")
    assert title == "a" * 43 + " …"
