import numpy as np
import pytest

import nnopt
from nnopt._widgets.explorer.pictures import maps
from nnopt._widgets.explorer.pictures.theory import curvatures
from tests.widgets.page import Page, press

BOWL = nnopt.Surface("(x^2 + 100y^2)/2", start=(1, 1))
AXES = {"lr": (0.002, 0.05, "linear"), "momentum": (0, 0.95)}


@pytest.fixture(autouse=True)
def small_enough_to_need_no_compiler(monkeypatch):
    monkeypatch.setattr(maps, "_FUSED_WORK", 1_500_000)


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
def test_the_boundary_from_theory_is_where_the_measured_runs_fail(explore, optimizer, limit):
    view = explore(BOWL, [optimizer], steps=300, panels=["map"], map_over=AXES)
    part = Page(view).parts["map"]
    rates, momenta = cell_centres(part)
    failed = np.array(part["colors"])[part["cells"]].reshape(rates.shape) == "failed"
    clear = abs(rates / limit(momenta) - 1) > 0.01
    np.testing.assert_array_equal(failed[clear], (rates > limit(momenta))[clear])
    boundary = part["notes"][0]
    np.testing.assert_allclose(boundary["x"], limit(boundary["y"]))


def test_the_best_setting_from_theory_is_the_best_measured(explore):
    view = explore(BOWL, ["momentum"], steps=300, panels=["map"], map_over=AXES)
    page = Page(view)
    part = page.parts["map"]
    best = [part["notes"][1][axis][0] for axis in "xy"]
    assert best == pytest.approx([4 / 121, 81 / 121])
    brightest = [centres.ravel()[part["cells"].argmin()] for centres in cell_centres(part)]
    assert brightest == pytest.approx(best, rel=0.05)

    page.request("map", across=best[0], up=best[1])
    distances = np.hypot(*view.race[0].path.T)
    assert (distances[300] / distances[200]) ** 0.01 == pytest.approx(9 / 11, rel=0.01)
    assert page.parts["chosen"] == best
    assert "map" not in page.pictures[-1]


def test_theory_is_left_out_where_it_does_not_hold(explore):
    assert curvatures(BOWL.rotated(30)) == pytest.approx((1, 100))
    for formula in ("x^2 + y^4", "x^2 - y^2", "x^2 + y^2 + |x|", "ln(x) + y^2"):
        assert curvatures(nnopt.Surface(formula)) is None
    for optimizer in (nnopt.Adam(0.1), nnopt.Momentum(0.01, clip_norm=1)):
        assert Page(explore(BOWL, [optimizer], panels=["map"])).parts["map"]["notes"] == []


def test_every_classic_optimizer_has_a_map_and_a_missing_setting_is_named(explore):
    view = explore("ravine", steps=10, panels=["map"])
    page, names = Page(view), []
    for label in view.race.labels:
        view.selected = label
        names.append(page.parts["map"]["names"][1])
    assert names == ["weight decay λ", "momentum μ", "weight decay λ", "α", "β₁", "β₁", "ρ"]
    lacking = Page(explore(BOWL, ["adam"], panels=["map"], map_over=AXES)).parts["map"]
    assert lacking["caption"].startswith("Adam has no momentum")


def test_basins_split_the_double_well_at_its_ridge(explore):
    view = explore("double_well", [nnopt.SGD(0.1)], steps=200)
    page = Page(view)
    assert "basins" not in page.parts
    page.choose(view="basins")
    part = page.parts["basins"]
    ends = {color: y for _, y, color in part["ends"]}
    reached = [ends.get(part["colors"][cell], 0) for cell in part["cells"]]
    np.testing.assert_allclose(reached, np.sign(cell_centres(part)[1].round(12).ravel()))
    page.request("start", x=1.0, y=-0.3)
    assert view.race[0].path[-1] == pytest.approx([0, -1], abs=1e-6)
    assert "basins" not in page.pictures[-1]


def test_the_cloud_settles_to_the_variance_from_theory(explore):
    view = explore(
        "(x^2 + y^2)/2", [nnopt.SGD(0.1)], steps=150, noise=1.0, views=["cloud"], particles=8000
    )
    cloud = Page(view).parts["cloud"]
    places = cloud["places"].reshape(len(cloud["steps"]), 8000, 2)
    assert (cloud["steps"][0], cloud["steps"][-1]) == (0, 150)
    assert places[-1].var() == pytest.approx(0.1 / 1.9, rel=0.03)
    np.testing.assert_allclose(places[-1, 0], view.race[0].path[-1], rtol=1e-6)


def test_with_no_noise_the_cloud_starts_all_over(explore):
    cloud = Page(explore("ravine", ["sgd"], views=["cloud"])).parts["cloud"]
    assert np.ptp(cloud["places"][:4000].reshape(-1, 2), axis=0) == pytest.approx([12, 6], rel=0.01)


def test_a_rule_that_cannot_be_fused_gets_smaller_maps(explore, monkeypatch):
    monkeypatch.setattr(maps, "_UNFUSED_WORK", 700)
    view = explore("ravine", ["muon"], steps=10, views=["basins"], panels=["map"])
    parts = Page(view).parts
    assert 40 < len(parts["map"]["cells"]) <= 70
    assert 40 < len(parts["basins"]["cells"]) <= 70


def test_tune_all_finds_the_rate_from_theory(explore):
    view = explore("(x^2 + y^2)/2", ["sgd", "adam"], steps=5)
    before = view.race["Adam"].final_loss
    press(view, "Tune all")
    assert view.race["SGD"].optimizer.lr == pytest.approx(1, rel=0.15)
    assert view.race["Adam"].final_loss < before
