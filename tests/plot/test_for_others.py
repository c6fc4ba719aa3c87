"""Figures that a paper, a lecture or a deep network needs."""

import functools
import io
import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_rgb
from PIL import Image, ImageSequence

import nnopt
from nnopt import plot


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@functools.cache
def history(layers=2):
    net, data = nnopt.MLP([2] * (layers + 1)), nnopt.datasets.moons(20)
    return nnopt.train(net, *data, nnopt.SGD(0.5), 8, progress=False)


def test_pdf_and_postscript_have_no_type_3_font():
    run, before = nnopt.run("booth", nnopt.SGD(0.01), steps=5), dict(mpl.rcParams)
    ours, theirs = plot.losses(run).figure, plt.figure()
    plot.losses(run, ax=theirs.subfigures(1, 2)[0].add_subplot())
    for figure in ours, theirs, pickle.loads(pickle.dumps(ours)):
        figure.savefig(file := io.BytesIO(), format="pdf")
        assert b"/Type3" not in file.getvalue() and b"/FontFile2" in file.getvalue()
    ours.savefig(file := io.BytesIO(), format="eps")
    assert b"/FontType 3" not in file.getvalue() and b"/FontType 42" in file.getvalue()
    assert dict(mpl.rcParams) == before
    with PdfPages(file := io.BytesIO()) as pages:
        pages.savefig(ours)
    assert b"/FontFile2" not in file.getvalue()  # its pages and its fonts follow rcParams alike


def test_every_one_of_18_tensors_is_named_and_has_its_own_look():
    figure = plot.layers(history(9), "gradient")
    figure.draw_without_rendering()
    (legend,) = figure.legends
    names = [f"layer{i}.{kind}" for i in range(1, 10) for kind in ("weight", "bias")]
    assert [text.get_text() for text in legend.get_texts()] == names
    assert legend.get_window_extent().y0 > 0
    lines = figure.axes[0].lines
    assert len({(line.get_marker(), line.get_linestyle()) for line in lines}) == 18
    colors = np.array([to_rgb(line.get_color()) for line in lines[::2]])
    assert np.linalg.norm(np.diff(colors, axis=0), axis=1).min() > 0.2


def test_a_map_is_brightest_at_the_best():
    over = {"lr": [0.001, 0.01], "momentum": [0.0, 0.5]}
    grid = nnopt.sweep("booth", nnopt.Momentum(), over=over, steps=5, progress=False)
    (mesh,) = plot.settings_map(grid).collections
    best, worst = (sum(mesh.to_rgba(loss)[:3]) for loss in (grid.loss.min(), grid.loss.max()))
    assert best > 2 * worst


@pytest.mark.parametrize("kind", ["run", "histories"])
def test_an_animation_shows_no_curve_ahead_of_the_cursor(kind, tmp_path):
    given = nnopt.run("booth", nnopt.SGD(0.01), steps=30) if kind == "run" else [history()]
    with Image.open(plot.animate(given, tmp_path / "a.gif", seconds=1, fps=3, dpi=60)) as gif:
        frames = [np.asarray(one.convert("RGB"), int) for one in ImageSequence.Iterator(gif)]
    height, width, _ = frames[0].shape
    charts = [frame[: 4 * height // 5, width // 2 :] for frame in frames]
    ends = [np.nonzero(one[..., 2] - one[..., 0] > 80)[1].max(initial=0) for one in charts]
    assert ends[0] < 0.3 * width / 2 < ends[1] < 0.7 * width / 2 < ends[2]
