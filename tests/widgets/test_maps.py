"""The basins, the cloud and the map: the page's, and the kernel's for what can't be traced."""

import numpy as np
import pytest

import nnopt
from tests.engine.test_stability import QHM
from tests.widgets.page import Page

BOWL = nnopt.Surface("(x^2 + 100y^2)/2", start=(1, 1))
AXES = {"lr": (0.002, 0.05, "linear"), "momentum": (0, 0.95)}


def cell_centres(part, logs=(False, False)):
    sides = zip(part["extent"], (part["columns"], part["rows"]), logs, strict=True)
    return np.meshgrid(
        *((np.geomspace if log else np.linspace)(*ends, 2 * n + 1)[1::2] for ends, n, log in sides)
    )


@pytest.mark.parametrize(
    ("optimizer", "limit"),
    [
        (nnopt.Momentum(0.01), lambda b: (2 + 2 * b) / 100),
        (nnopt.Nesterov(0.01), lambda b: (2 + 2 * b) / (1 + 2 * b) / 100),
        (nnopt.Momentum(0.01, averaged=True), lambda b: (2 + 2 * b) / (1 - b) / 100),
        (nnopt.Momentum(0.01, dampening=0.2), lambda b: (2 + 2 * b) / 80),
    ],
)
@pytest.mark.peer
def test_the_boundary_from_theory_is_where_the_measured_runs_fail(explore, node, optimizer, limit):
    view = explore(BOWL, [optimizer], steps=300, panels=["map"], map_over=AXES)
    found = node.predict(view)
    part = found["map"]
    rates, momenta = cell_centres(part)
    failed = np.array(part["colors"])[part["cells"].astype(int)].reshape(rates.shape) == "failed"
    clear = abs(rates / limit(momenta) - 1) > 0.01
    np.testing.assert_array_equal(failed[clear], (rates > limit(momenta))[clear])
    boundary = found["axes"]["notes"][0]
    np.testing.assert_allclose(boundary["x"], limit(boundary["y"]))


@pytest.mark.peer
def test_the_best_setting_from_theory_is_the_best_measured(explore, node):
    view = explore(BOWL, ["momentum"], steps=300, panels=["map"], map_over=AXES)
    page, part = Page(view), node.predict(view)["map"]
    best = [page.parts["axes:0"]["notes"][1][axis][0] for axis in "xy"]
    assert best == pytest.approx([4 / 121, 81 / 121])
    brightest = [centres.ravel()[part["cells"].argmin()] for centres in cell_centres(part)]
    assert brightest == pytest.approx(best, rel=0.05)

    page.set("Momentum", lr=best[0], momentum=best[1])
    distances = np.hypot(*view.race[0].path.T)
    assert (distances[300] / distances[200]) ** 0.01 == pytest.approx(9 / 11, rel=0.01)


def test_a_students_rule_gets_its_boundary_over_any_two_hyperparameters(explore):
    def notes(optimizer, over):
        view = explore(BOWL, [optimizer], panels=["map"], map_over=over)
        return Page(view).parts["axes:0"]["notes"]

    boundary = notes(QHM(0.01), {"lr": (0.01, 1), "nu": (0, 1)})[0]
    np.testing.assert_allclose(boundary["x"], 3.8 / (1.9 - 1.8 * boundary["y"]) / 100)
    # Without the learning rate: 2(1 + β) / (1 + β(1 − 2ν)) = 100 lr, solved for ν.
    boundary = notes(QHM(0.04), {"nu": (0, 1), "beta": (0.4, 0.99)})[0]
    np.testing.assert_allclose(boundary["x"], (1 + boundary["y"]) / (4 * boundary["y"]))


def test_theory_is_left_out_where_it_does_not_hold(explore):
    def notes(surface, optimizer):
        return Page(explore(surface, [optimizer], panels=["map"])).parts["axes:0"]["notes"]

    _, best = notes(BOWL.rotated(30), nnopt.Momentum(0.01))  # the curvatures are still 1 and 100
    assert [*best["x"], *best["y"]] == pytest.approx([4 / 121, 81 / 121])
    for formula in ("x^2 + y^4", "x^2 - y^2", "x^2 + y^2 + |x|", "ln(x) + y^2"):
        assert notes(nnopt.Surface(formula), nnopt.Momentum(0.01)) == []
    for optimizer in (nnopt.Adam(0.1), nnopt.Momentum(0.01, clip_norm=1)):
        assert notes(BOWL, optimizer) == []


@pytest.mark.peer
def test_every_classic_optimizer_has_a_map_and_a_missing_setting_is_named(explore, node):
    view, names = explore("ravine", steps=10, panels=["map"]), []
    for key in range(7):
        found = node.predict(view, ["select", key])
        names.append(found["axes"]["titles"][1])
        assert len(set(found["map"]["cells"])) > 20 and found["map"]["cells"].max() <= 48
    assert names == ["weight decay λ", "momentum μ", "weight decay λ", "α", "β₁", "β₁", "ρ"]
    lacking = node.predict(explore(BOWL, ["adam"], panels=["map"], map_over=AXES))["map"]
    assert lacking["caption"].startswith("Adam has no momentum")


def reached(part):
    """The height of the minimum whose colour each cell has."""
    heights = {color: y for _, y, color in part["marks"]}
    return np.array([heights.get(part["colors"][int(cell)], 0) for cell in part["cells"]])


class Untraced(nnopt.SGD):
    fuse = False


@pytest.mark.peer
@pytest.mark.parametrize("rule", [nnopt.SGD, Untraced])
def test_basins_split_the_double_well_at_its_ridge(explore, node, rule):
    view = explore("double_well", [rule(0.2)], steps=100, views=["basins"])
    assert ("basins" in Page(view).parts) == (rule is Untraced)
    part = node.predict(view)["basins"]
    np.testing.assert_allclose(reached(part), np.sign(cell_centres(part)[1].round(12).ravel()))
    assert len(part["cells"]) == (240 if rule is Untraced else 160 * 160)


@pytest.mark.peer
@pytest.mark.parametrize("rule", [nnopt.SGD, Untraced])
def test_with_a_fork_selected_each_cell_is_the_run_that_a_click_on_it_shows(explore, node, rule):
    # The fork's settings alone would keep every start in the basin that it begins in.
    view = explore("himmelblau", [nnopt.Momentum(0.01)], steps=60, views=["basins"], panels=["map"])
    view.fork(at=25, optimizer=rule(0.01))
    found = node.predict(view)
    view = explore(view.race, views=["2d"], panels=["loss"])
    page = Page(view)
    view.selected = view.race[1].label
    basins, outcomes = found["basins"], found["map"]
    places = np.stack(cell_centres(basins), axis=-1).reshape(-1, 2)
    rates, decays = (values.ravel() for values in cell_centres(outcomes, (True, True)))
    for cell in range(7, len(rates) // 3, len(rates) // 21):
        page.set(view.selected, lr=rates[cell], weight_decay=decays[cell])
        run, shown = view.race[1], outcomes["ends"][3 * cell + 2]
        if run.final_loss < 1e3 and rates[cell] < 0.015:
            assert shown == pytest.approx(run.final_loss, rel=1e-6, abs=1e-12)
    page.set(view.selected, lr=0.01, weight_decay=0)
    alone = 0
    for cell in range(3, len(places), len(places) // 40):
        page.edit("start", places[cell].tolist())
        end = view.race[1].path[-1]
        np.testing.assert_allclose(basins["ends"][3 * cell :][:2], end, rtol=1e-6)
        unforked = nnopt.run("himmelblau", nnopt.SGD(0.01), view.start, 60)
        alone += abs(unforked.path[-1] - end).max() > 1
    assert alone > 3


@pytest.mark.peer
@pytest.mark.parametrize("fused", [True, False])
def test_the_page_and_the_kernel_show_what_a_sweep_gives(explore, node, fused):
    class Rule(nnopt.NAdam):
        fuse = fused

    settings = {"clip_value": 20, "schedule": nnopt.schedules.Cosine(12)}
    protocol = {"steps": 12, "noise": 0.5, "seed": 2**60, "box": True}
    adam = nnopt.NAdam(0.3, **settings)
    view = explore("himmelblau", [Rule(0.3, **settings)], panels=["map"], **protocol)
    view.view = "basins"
    found = node.predict(view)
    view.view = "cloud"
    basins, outcomes, cloud = found["basins"], found["map"], node.predict(view)["cloud"]
    assert ("map" in Page(view).parts) != fused

    def sweep(starts, **options):
        return nnopt.sweep("himmelblau", adam, starts, progress=False, **protocol | options)

    def assert_ends(part, result):
        ends = np.dstack([result.final, result.loss])
        np.testing.assert_allclose(part["ends"], ends.ravel(), rtol=1e-6, atol=1e-9)

    assert_ends(basins, sweep(np.dstack(cell_centres(basins))))
    rates, betas = cell_centres(outcomes, (True, False))
    assert_ends(outcomes, sweep(view.start, over={"beta1": betas[:, 0], "lr": rates[0]}))
    np.testing.assert_allclose(outcomes["extent"], [[0.075, 1200], [0, 0.99]])
    np.testing.assert_array_equal(cloud["steps"], np.arange(13))
    paths = sweep(view.start, seed=2**60 + np.arange(cloud["particles"]), record=range(13)).path
    np.testing.assert_allclose(cloud["places"], paths.swapaxes(0, 1).ravel(), rtol=1e-6, atol=1e-9)


@pytest.mark.peer
def test_the_cloud_settles_to_the_variance_from_theory(explore, node):
    view = explore(
        "(x^2 + y^2)/2", [nnopt.SGD(0.1)], steps=150, noise=1.0, views=["cloud"], particles=8000
    )
    cloud = node.predict(view)["cloud"]
    places = cloud["places"].reshape(len(cloud["steps"]), 8000, 2)
    assert (cloud["steps"][0], cloud["steps"][-1]) == (0, 150)
    assert places[-1].var() == pytest.approx(0.1 / 1.9, rel=0.03)
    np.testing.assert_allclose(places[-1, 0], view.race[0].path[-1], rtol=1e-6)


@pytest.mark.peer
@pytest.mark.parametrize("rule", [nnopt.SGD, Untraced])
def test_with_no_noise_the_cloud_starts_all_over_and_counts_its_losses(explore, node, rule):
    cloud = node.predict(explore("ravine", [rule(1e20)], views=["cloud"]))["cloud"]
    first = cloud["places"][: 2 * cloud["particles"]].reshape(-1, 2)
    assert np.ptp(first, axis=0) == pytest.approx([12, 6], rel=0.01)
    assert cloud["caption"].endswith(f"No noise. {cloud['particles']:,} diverged.")


def test_a_rule_that_cannot_be_fused_gets_smaller_maps_from_the_kernel(explore):
    page = Page(explore("ravine", [Untraced(0.1)], steps=10, views=["basins"], panels=["map"]))
    assert (page.parts["map"]["rows"], page.parts["map"]["columns"]) == (19, 29)
    assert (page.parts["basins"]["rows"], page.parts["basins"]["columns"]) == (16, 34)
    page.edit("start", [1, 1])
    assert "basins" not in page.pictures[-1]
    page.edit("rate", 0, 0.2)
    assert "map" not in page.pictures[-1]
