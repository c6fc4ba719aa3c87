"""The explorer on one variable, and on more than two."""

import io

import numpy as np
import pytest

import nnopt
from nnopt import problems
from tests.widgets.page import Page, displayed

X, Y = nnopt.datasets.moons(40)
PROBLEMS = {
    "curve": lambda: nnopt.Problem("f(w) = w^4 - 3w^2", -2),
    "called curve": lambda: nnopt.Problem(lambda w: w**4 if w < 9 else 0, -1),
    "batches of two": lambda: problems.least_squares(X, Y, batch_size=8),
    "many": lambda: problems.rosenbrock(5),
    "drawn": lambda: nnopt.Problem(
        lambda p: np.sum(p["w"] ** 4), lambda seed: {"w": np.arange(3) + seed}
    ),
    "network": lambda: problems.network(nnopt.MLP([2, 4, 2]), X, Y, batch_size=16),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_same_rows_and_controls_serve_every_problem(explore, name, tmp_path, limit):
    limit(steps_in_an_unfused_map=0)  # so it has the fewest cells
    problem = PROBLEMS[name]()
    view = explore(problem, [nnopt.SGD(1e-3), nnopt.Adam(0.1)], steps=8)
    page = Page(view)
    page.edits(
        ("rate", 0, 5e-4), ("protocol", "noise", 0.1), ("protocol", "seed", 2), ("add", "Lion")
    )
    page.edits(("fork", 1, 3, "", False), ("rate", 3, 0.2), ("switch", 2, False), ("remove", 1))
    for panel, _ in page.parts["layout"]["panels"]:
        page.edit("show", "panel", panel)
        assert view.error == "" and displayed(view)["image/png"]
    options = {"steps": 8, "noise": 0.1, "seed": 2}
    expected = [nnopt.run(problem, nnopt.SGD(5e-4), **options)]
    expected.append(nnopt.run(problem, nnopt.Adam(0.1), **options).fork(3, lr=0.2))

    view.save(file := io.BytesIO())
    code = list(filter(callable, (problem._source, problem._draw)))
    again, finished = (
        nnopt.Explorer.load(io.BytesIO(file.getvalue()), code=code),
        nnopt.explore(view.race),
    )
    exec(view.code(), copied := {"surface": problem})
    for race in (view.race, again.race, finished.race, copied["race"]):
        assert [run.path.tolist() for run in race] == [run.path.tolist() for run in expected]
    view.export_html(tmp_path / "race.html")
    assert (tmp_path / "race.html").stat().st_size < 500_000
    page.edits(("switch", 0, False), ("switch", 3, False))
    assert view.error == "" and displayed(view)["image/png"]
    again.close()
    finished.close()


def test_many_variables_get_curves_layers_and_the_plane(explore):
    view = explore(PROBLEMS["network"](), ["sgd", "adam"], steps=9)
    parts, adam = Page(view).parts, view.race["Adam"]
    assert [title for _, title in parts["layout"]["views"]] == ["decision boundary", "loss plane"]
    np.testing.assert_allclose(parts["curves"][1]["series"][1]["y"], adam.metrics["accuracy"], 1e-6)
    (chart,) = (chart for chart in parts["layers:1"] if chart["tab"] == "state v")
    assert chart["series"][0]["y"][-1] == pytest.approx(
        np.sqrt(np.mean(adam.state["v"][-1, :8] ** 2))
    )
    assert (
        parts["plane"]["tracks"][1]["loss"][-1]
        == adam.final_loss
        == parts["runs"]["runs"][1]["loss"][-1]
    )
    view.tune()
    best = nnopt.tune(view.problem, "sgd", steps=9, seeds=[0], tuning_seeds=[0])[0]
    assert view.race["SGD"].final_loss == best.final_loss


def test_typing_changes_between_one_and_two_variables_under_their_own_names(explore):
    view = explore("booth", ["sgd"], box=True)
    page = Page(view)
    view.view = "basins"
    for text, names in [("J(θ) = θ^2", ["θ"]), ("x^4 - x", ["x"]), ("w^2 + b^2", ["w", "b"])]:
        page.edit("formula", text)
        assert (view.error, page.parts["scene"]["surface"]["names"]) == ("", names)
        assert np.size(view.start) == len(names) and view.view == "2d"
        assert len(page.parts["layout"]["views"]) == (4 if names[1:] else 1)
    page.edit("formula", "x + y + z")
    assert "3 variables" in view.error and view.problem.name == "w^2 + b^2"
    with pytest.raises(ValueError, match="laid out for at most two"):
        view.problem = problems.rosenbrock(3)


def test_a_lesson_sets_up_a_problem_and_draws_theory_on_it(explore):
    view = explore(
        None,
        [nnopt.SGD(0.01)],
        sliders={"condition": (1, 100)},
        setup=lambda condition=10: {"surface": problems.quadratic(4, condition)},
        annotate=lambda draw, race: draw.hline(race[0].final_loss, "end"),
    )
    view.sliders["condition"].value = 50
    expected = nnopt.run(problems.quadratic(4, 50), nnopt.SGD(0.01), steps=40).final_loss
    assert Page(view).parts["notes"]["lines"][0]["y"][0] == expected


def test_stop_during_a_run_leaves_the_view_as_it_was(explore):
    presses = []

    def loss(x):
        if presses:
            raise presses.pop()
        return x @ x

    view = explore(nnopt.Problem(loss, np.ones(3)), [nnopt.SGD(0.1)])
    page = Page(view)
    presses.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        page.edit("rate", 0, 0.2)
    assert "Stopped" in page.message and view.lr == page.member("SGD")["settings"]["lr"] == 0.1


def test_running_the_cell_again_restores_a_scene_of_many_variables(explore):
    first, again = (explore(PROBLEMS["network"](), ["sgd"], steps=5) for _ in "ab")
    page = Page(first)
    page.edit("rate", 0, 0.125)
    Page(again).edit("restore", page.parts["memory"] | {"edits": []})
    assert again.error == "" and again.race[0].path.tolist() == first.race[0].path.tolist()


def test_many_variables_show_why_one_optimizer_wins(explore):
    h = np.array([100.0, 40, 20, 3, 2, 1])
    bowl = nnopt.Problem(lambda x: h @ x**2 / 2, np.ones(6), lambda x: h * x)
    view = explore(bowl, [nnopt.SGD(0.004), nnopt.Adam(0.01), nnopt.Lion()], steps=8)
    tabs = {chart["tab"]: chart["series"] for chart in Page(view).parts["curves"]}
    parts = h * (1 - 0.004 * h) ** (2 * np.arange(9)[:, None])
    np.testing.assert_allclose(
        tabs["steep and flat"][0]["y"], parts[:, :3].sum(axis=1) / parts.sum(axis=1), 1e-5
    )
    sgd, adam, sgd_limit, adam_limit = (line["y"] for line in tabs["effective learning rate"])
    np.testing.assert_allclose([sgd, sgd_limit], [[0.004] * 9, [2 / 100] * 9], 2e-3)
    assert (adam[0], adam_limit[0]) == pytest.approx((0.01 / 100, 38 / 100), rel=2e-3)
    np.testing.assert_allclose(tabs["alignment"][0]["y"], 1, 1e-6)
    assert {"sharpness", "update ratio"} < tabs.keys() and not view.race[0].metrics


def test_a_large_run_is_measured_as_it_goes_and_a_users_measure_outlives_an_edit(explore):
    h = np.repeat([1.0, 50.0], 50_000)
    bowl = nnopt.Problem(lambda x: h @ x**2 / 2, np.ones(len(h)), lambda x: h * x)
    race = nnopt.compare(bowl, [nnopt.SGD(0.01)], steps=20, measure={"top": lambda x, _: x[-1]})
    page = Page(view := explore(race))
    page.edit("rate", 0, 0.002)
    assert view.race[0].metrics["top"][-1] == pytest.approx(0.9**20)
    assert {"top", "steep and flat"} < {chart["tab"] for chart in page.parts["curves"]}
