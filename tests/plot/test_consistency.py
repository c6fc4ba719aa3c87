"""Figures agree with each other and with the tables, and nothing is cut off unmarked."""

import numpy as np
import pytest

import nnopt
from nnopt import plot


def test_runs_at_rest_in_an_unlisted_minimum_are_not_called_late():
    wells = nnopt.Surface("(x^2 - 1)^2 + y^2", domain=((0, 2), (-1, 1)))
    grid = nnopt.sweep(wells, nnopt.SGD(0.05), [(-0.5, 0), (0.5, 0)], steps=200)
    np.testing.assert_allclose(grid.final[:, 0], [-1, 1])
    assert plot.basins(grid).get_legend().texts[-1].get_text() == "elsewhere, or still moving"


@pytest.mark.parametrize("rates", [[0.01], [0.01, 0.1], [0.01, 0.1, 1], [0.01, 0.03, 0.1, 0.3, 1]])
def test_multiples_keep_titles_and_legend_clear(rates):
    grid = nnopt.sweep("himmelblau", nnopt.Adam(), starts=8, over={"lr": rates}, steps=200)
    figure = plot.multiples(grid)
    figure.draw_without_rendering()
    boxes, legend = [ax.get_tightbbox() for ax in figure.axes], figure.legends[0]
    for box in [*boxes, legend.get_window_extent()]:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    words = max(text.get_window_extent().y1 for text in legend.texts)
    assert min(box.y0 for box in boxes) - words > 6 / 72 * figure.dpi


@pytest.mark.parametrize("draw", [plot.trajectories, plot.losses])
def test_a_run_looks_the_same_in_its_own_panel(draw):
    race = nnopt.compare("booth", ["lion", "sgd", "nadam", "adam"], steps=5)

    def looks(axes):
        lines = (line for ax in axes for line in ax.lines if line.get_label() in race.labels)
        return [(line.get_color(), line.get_linestyle(), line.get_marker()) for line in lines]

    together = looks([draw(race)])
    assert len(set(together)) == 4
    assert looks(plot.multiples(race, draw).axes) == together


@pytest.mark.parametrize("axes", [("lr", "rescale_grad"), ("rescale_grad", "lr")])
@pytest.mark.parametrize("rates", [[0.5, 1, 1.5], [1.5, 1, 0.5]])
def test_the_star_is_the_best_run_when_cells_tie(axes, rates):
    over = {"lr": rates, "rescale_grad": [0.25, 1, 2]}  # two products are 1, and end on 0
    grid = nnopt.sweep("(x^2 + y^2)/2", nnopt.SGD(), (1, 1), over, steps=1)
    assert (grid.loss == 0).sum() == 2
    best = grid.best().optimizer.settings
    (star,) = plot.settings_map(grid, *axes).lines
    assert star.get_xydata().tolist() == [[sorted(over[n]).index(best[n]) for n in axes]]


def test_a_loss_that_falls_below_the_axis_is_marked():
    field = {"fast": nnopt.SGD(0.9), "slow": nnopt.SGD(0.01)}
    ax = plot.losses(nnopt.compare("(x^2 + y^2)/2", field, (1, 1), steps=20))
    assert [text.get_text() for text in ax.get_legend().texts] == ["fast (ends at 1e-40)", "slow"]
    (arrow,) = ax.collections  # the loss is 100 ** -step, and the axis ends near 1e-19
    assert arrow.get_offsets().tolist() == [[9, 0]]


@pytest.mark.parametrize(("limits", "count"), [((1, 100), 16), ((1, 1e9), 0), ((1e9, 1), 0)])
def test_a_log_axis_has_minor_ticks_only_over_a_few_decades(limits, count):
    ax = plot.losses(nnopt.run("x^2", nnopt.SGD(0.25), 1, steps=20))
    ax.set_ylim(limits)  # as when the user zooms
    ticks = ax.yaxis.get_minorticklocs()
    assert ((min(limits) < ticks) & (ticks < max(limits))).sum() == count
