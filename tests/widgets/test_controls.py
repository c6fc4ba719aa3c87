import ipywidgets
import numpy as np
import pytest

import nnopt
from nnopt._engine.rules import RULES
from tests.widgets.page import Page, control, name_of, press, texts, walk

SEVEN = ("SGD", "Momentum", "Adagrad", "RMSprop", "Adam", "AdamW", "Adadelta")
BOWL = "(x^2 + y^2)/2"


def ends(widget):
    """Yields with the control at each of its ends, then puts it back."""
    if isinstance(widget, ipywidgets.Checkbox):
        trait, values = "value", (not widget.value, widget.value)
    elif isinstance(widget, ipywidgets.SelectionSlider | ipywidgets.Dropdown):
        trait, values = "index", (0, len(widget.options) - 1, widget.index)
    else:
        return
    for value in values:
        setattr(widget, trait, value)
        yield


def assert_page_shows_the_race(view, page):
    assert view.error == ""
    for run in view.race:
        shown = page.run(run.label)["path"].reshape(-1, 2)
        np.testing.assert_array_equal(shown, run.path[page.parts["steps"]])


def test_the_default_is_the_seven_as_compare_runs_them(explore):
    view = explore(steps=None)
    assert view.race.labels == SEVEN
    for shown, expected in zip(view.race, nnopt.compare("rosenbrock"), strict=True):
        np.testing.assert_array_equal(shown.path, expected.path)


def test_every_control_of_the_main_screen_goes_to_both_ends(explore):
    view = explore("ravine")
    page, driven = Page(view), set()
    for widget in list(walk(view)):
        if name_of(widget) == "Steps":
            continue
        for _ in ends(widget):
            driven.add(name_of(widget))
            assert_page_shows_the_race(view, page)
    rows = {f"{what} {name}" for what in ("Show", "Learning rate of") for name in SEVEN}
    assert driven == {"Surface", "Add an optimizer", "Noise", *rows}


def test_the_steps_go_to_both_ends_and_a_long_run_travels_thinned(explore):
    view = explore(BOWL, [nnopt.SGD(1e-5)], start=(1, 1))
    page, seen = Page(view), []
    for _ in ends(control(view, "Steps")):
        assert_page_shows_the_race(view, page)
        seen.append(view.steps)
        assert len(page.parts["steps"]) <= 2002
        assert page.run("SGD")["path"][-1] == pytest.approx((1 - 1e-5) ** view.steps)
    assert seen == [10, 100_000, 40]


@pytest.mark.parametrize("name", RULES)
def test_every_setting_of_every_rule_goes_to_both_ends(explore, name):
    view = explore("ravine", [name], steps=10, controls=["settings"])
    page = Page(view)
    control(view, "Settings").value = True
    press(view, "All settings")
    driven = set()
    for widget in list(walk(view)):
        for _ in ends(widget):
            driven.add(setting := name_of(widget))
            assert_page_shows_the_race(view, page)
            if setting != "schedule":
                assert view.race[0].optimizer.settings[setting] == widget.value
    assert set(RULES[name]().settings) - driven <= {"check_finite", "convention"}


def test_every_control_has_an_accessible_name(explore):
    view = explore(sliders={"rotation": (0, 90)})
    for drawer in ("Settings", "Fork", "Share"):
        control(view, drawer).value = True
        for widget in walk(view):
            plain = isinstance(widget, ipywidgets.Box | ipywidgets.HTML) or widget is view._stage
            assert plain or name_of(widget), widget


def test_a_rate_slider_moves_only_its_own_run(explore):
    view = explore(BOWL, ["sgd", "adadelta"], start=(1, 1))
    page, other = Page(view), view.race["Adadelta"]
    control(view, "Learning rate of SGD").value = 0.5
    np.testing.assert_array_equal(view.race["SGD"].path[:3], [[1, 1], [0.5, 0.5], [0.25, 0.25]])
    assert view.race["Adadelta"] is other
    assert [name for name in page.pictures[-1] if name.startswith(("run", "ground"))] == ["run:0"]


def test_a_slider_holds_an_awkward_rate_exactly(explore):
    view = explore("ravine", [nnopt.Momentum(4 / 121)])
    slider = control(view, "Learning rate of Momentum")
    stops = len(slider.options)
    assert slider.value == view.lr == 4 / 121
    for rate in (1e-9, 0.0, 123456.0, 0.0123456):
        view.lr = rate
        assert (slider.value, len(slider.options)) == (rate, stops)
        assert [value for _, value in slider.options] == sorted(v for _, v in slider.options)


def test_a_row_says_where_a_run_diverged(explore):
    view = explore("rosenbrock", [nnopt.SGD(0.1), "adam"])
    assert "diverged at <br>step 5" in texts(view)


def test_switching_off_keeps_colours_and_moves_the_selection(explore):
    view = explore("ravine", [nnopt.SGD(0.1), nnopt.SGD(0.2)])
    page, (first, second) = Page(view), view.race.labels
    color = page.run(second)["color"]
    control(view, f"Show {first}").value = False
    assert (view.race.labels, view.selected, page.run(second)["color"]) == (
        (second,),
        second,
        color,
    )
    control(view, f"Show {second}").value = False
    assert (page.parts["scene"]["keys"], view.selected, view.error) == ([], None, "")
    with pytest.raises(nnopt.Error, match="switched off"):
        _ = view.race
    for drawer in ("Settings", "Fork", "Share"):
        control(view, drawer).value = True
    assert view._bundle()["text/plain"].startswith("Explorer of Ravine: no optimizer")


def test_a_new_surface_brings_its_start_and_rates_but_a_given_rate_stays(explore):
    view = explore("ravine", ["sgd", nnopt.Adam(0.123)])
    control(view, "Learning rate of SGD").value = 0.4
    control(view, "Surface").value = "rosenbrock"
    assert view.start == (-1.2, 1)
    assert nnopt.surfaces.rosenbrock.teaches[:20] in texts(view)
    assert control(view, "Formula").value == nnopt.surfaces.rosenbrock.formula
    assert [run.optimizer.lr for run in view.race] == [view.surface.rate_for("sgd"), 0.123]


def test_a_typed_formula_is_raced_and_can_be_picked_again(explore):
    view = explore("ravine", [nnopt.SGD(0.01)])
    control(view, "Formula").value = "z = |x| + 10y²"
    assert view.surface(-2, 1) == 12
    control(view, "Surface").value = "booth"
    control(view, "Surface").label = "Your own"
    assert view.surface(-2, 1) == 12


def test_a_small_edit_of_the_formula_keeps_the_picture(explore):
    view = explore("ravine", ["sgd"], start=(3, 1))
    rate = view.lr
    control(view, "Formula").value = "0.1x^2 + 3y^2"
    assert (view.surface(0, 1), view.start, view.lr) == (3, (3, 1), rate)
    assert view.surface.domain == nnopt.surfaces.ravine.domain


@pytest.mark.parametrize("text", ["x + (y", "", "<img src=x>", "__import__('os')", "x" * 3000])
def test_a_bad_formula_is_shown_and_changes_nothing(explore, text):
    view = explore("ravine", ["sgd"])
    before = view.race[0]
    control(view, "Formula").value = text
    assert view.error
    assert "<img" not in texts(view)
    assert view.race[0] is before
    assert control(view, "Formula").value == text
    control(view, "Formula").value = "x^2 + y^4"
    assert view.error == ""


@pytest.mark.parametrize("formula", ["1", "x", "-x^2 - y^2", "ln(x)", "1/(x y)", "sqrt(-1 - x^2)"])
@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_awkward_surfaces_are_drawn_without_a_warning(explore, formula):
    view = explore(formula, [nnopt.SGD(0.5), nnopt.Adam(0.1)])
    page = Page(view)
    assert view._bundle()["image/png"]
    assert np.isfinite(page.parts["ground"]["levels"]).all()
    assert view.error == ""


@pytest.mark.parametrize(
    ("text", "cause"), [("1", "below 1"), ("fast", "a number"), ("nan", "finite")]
)
def test_a_bad_typed_setting_is_named_and_put_back(explore, text, cause):
    view = explore("ravine", ["adam"])
    control(view, "Settings").value = True
    control(view, "Exact beta1").value = text
    assert "beta1" in view.error
    assert cause in view.error
    assert control(view, "Exact beta1").value == "0.9"
    control(view, "Exact beta1").value = "0.6694"
    assert view.race[0].optimizer.beta1 == control(view, "beta1").value == 0.6694


def test_a_convention_brings_its_arithmetic(explore):
    view = explore("0.1x + y^2", [nnopt.RMSprop(1, alpha=0.9, eps=0.01)], start=(0, 0))
    control(view, "Settings").value = True
    assert view.race[0].path[1, 0] == pytest.approx(-2.402531)
    control(view, "convention").value = "optax"
    assert view.race[0].path[1, 0] == pytest.approx(-0.953463)


def test_a_schedule_is_fitted_to_the_steps(explore):
    view = explore("ravine", [nnopt.SGD(0.2)])
    control(view, "Settings").value = True
    control(view, "schedule").value = "cosine"
    for steps in (40, 100):
        view.steps = steps
        assert view.race[0].lr[steps // 2] == pytest.approx(0.1)
    view.set("SGD", schedule=nnopt.schedules.Constant(0.5))
    assert control(view, "schedule").value == "as given"


def test_the_same_optimizer_can_race_twice_and_leave(explore):
    view = explore("ravine", ["adam"])
    control(view, "Add an optimizer").value = "Adam"
    assert (view.race.labels, view.selected) == (("Adam", "Adam #2"), "Adam #2")
    assert control(view, "Add an optimizer").index == 0
    control(view, "Settings").value = True
    press(view, "Remove Adam #2")
    assert view.race.labels == ("Adam",)


def test_a_label_that_names_a_setting_stays_true(explore):
    view = explore("ravine", [nnopt.SGD(0.1), nnopt.SGD(0.15)])
    control(view, "Learning rate of SGD (lr=0.1)").value = 0.3
    assert view.race.labels == ("SGD (lr=0.3)", "SGD (lr=0.15)")
    view.lr = 0.15
    assert view.race.labels == ("SGD (lr=0.15) #2", "SGD (lr=0.15)")


def test_one_drawer_is_open_at_a_time(explore):
    view = explore("ravine", ["adam"])
    control(view, "Settings").value = True
    control(view, "Fork").value = True
    assert not control(view, "Settings").value
    assert "beta1" not in map(name_of, walk(view))


def test_dragging_moves_the_start_and_not_the_frame(explore):
    view = explore("ravine", ["sgd"], box=((-9, 9), (-3, 3)))
    page = Page(view)
    page.request("start", x=8.0, y=5.0)
    assert view.start == view.race[0].start == (8, 3)
    assert "ground" not in page.pictures[-1]
    view.start = (-8.5, 0)
    assert page.parts["ground"]["frame"][0][0] < -8.5


def test_zooming_samples_the_window_with_levels_of_its_own(explore):
    page = Page(explore("x^2 + 4y^2", ["sgd"]))
    page.request("window", window=[[0, 0.2], [0, 0.1]], zoomed=True)
    detail = page.parts["detail"]
    losses = detail["base"] + detail["unit"] * detail["values"].reshape(detail["rows"], -1)
    corners = [losses[0, 0], losses[0, -1], losses[-1, 0], losses[-1, -1]]
    assert corners == pytest.approx([0, 0.04, 0.04, 0.08], abs=1e-7)
    assert detail["base"] + detail["unit"] * detail["levels"][-1] < 0.08
    page.request("window", window=None, zoomed=False)
    assert "detail" not in page.parts


@pytest.mark.parametrize(
    ("name", "text", "trait", "value", "error"),
    [
        ("Learning rate of SGD", " 1.5e−2\n", "lr", 0.015, ""),
        ("Learning rate of SGD", "5000", "lr", 5000, ""),
        ("Steps", "1,250", "steps", 1250, ""),
        ("Steps", "12.5", "steps", 10, "whole number"),
        ("Learning rate of SGD", "0,050", "lr", 0.1, "with a point"),
        ("Learning rate of SGD", "-1", "lr", 0.1, "at least 0"),
        ("Learning rate of SGD", "nan", "lr", 0.1, "finite"),
        ("noise", "0.123", "noise", 0.123, ""),
        ("noise", "3", "noise", 0, "at most 2"),
    ],
)
def test_typing_beside_a_slider(explore, name, text, trait, value, error):
    view = explore(BOWL, [nnopt.SGD(0.1)], steps=10, sliders={"noise": (0, 2)})
    dial = control(view, name)
    Page(view).request("typed", dial=dial.tag, text=text)
    assert getattr(view, trait) == dial.value == value
    assert error in view.error and bool(error) == bool(view.error)
