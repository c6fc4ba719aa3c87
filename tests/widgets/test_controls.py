"""What the kernel makes of each control's edit."""

import json

import numpy as np
import pytest

import nnopt
from nnopt.plot._levels import steps_to_draw
from tests.public import RULES
from tests.widgets.page import Page, displayed

SEVEN = ("SGD", "Momentum", "Adagrad", "RMSprop", "Adam", "AdamW", "Adadelta")
BOWL = "(x^2 + y^2)/2"


def assert_page_shows_the_race(view, page):
    assert view.error == ""
    for run in view.race:
        shown = page.run(run.label)["path"].reshape(-1, 2)
        np.testing.assert_array_equal(shown, run.path[steps_to_draw(view.steps)])


def test_the_default_is_the_seven_as_compare_runs_them(explore):
    view = explore(steps=None)
    assert view.race.labels == SEVEN
    for shown, expected in zip(view.race, nnopt.compare("rosenbrock"), strict=True):
        np.testing.assert_array_equal(shown.path, expected.path)


def test_every_entry_of_the_menus_can_be_taken(explore):
    view = explore("ravine", ["sgd", "adam"])
    page = Page(view)
    for key, name in page.parts["menus"]["surfaces"]:
        page.edit("surface", key)
        assert view.problem.name == name
        assert_page_shows_the_race(view, page)
    for kind in page.parts["menus"]["kinds"]:
        page.edit("add", kind)
        assert view.race[-1].optimizer.name.partition("(")[0] == kind
        assert_page_shows_the_race(view, page)


def test_a_long_run_travels_thinned(explore):
    view = explore(BOWL, [nnopt.SGD(1e-5)], start=(1, 1))
    page = Page(view)
    for steps in (10, 100_000, 40):
        page.edit("protocol", "steps", steps)
        assert_page_shows_the_race(view, page)
        assert len(page.run("SGD")["loss"]) <= 2002
        assert page.run("SGD")["path"][-1] == pytest.approx((1 - 1e-5) ** steps)


@pytest.mark.parametrize("name", RULES)
def test_every_setting_of_every_rule_goes_to_both_ends(explore, name):
    view = explore("ravine", [name], steps=10, controls=["settings"], panels=["loss"])
    page = Page(view)
    fields = page.parts["fields:0"]
    for field in fields:
        setting, before = field["name"], view.race[0].optimizer.settings[field["name"]]
        offered = field["stops"] or field["choices"] or [field["kind"] == "float" and 1e-3, True]
        ends = (1e-5, 1) if setting == "lr" else (offered[0], offered[-1])
        for value in (*ends, before):
            page.set(view.race[0].label, **{setting: value})
            assert_page_shows_the_race(view, page)
            assert view.race[0].optimizer.settings[setting] == value
    driven = {field["name"] for field in fields}
    assert set(RULES[name]().settings) - driven <= {"check_finite", "convention", "schedule"}


def test_a_rate_slider_moves_only_its_own_run(explore):
    view = explore(BOWL, ["sgd", "adadelta"], start=(1, 1))
    page, other = Page(view), view.race["Adadelta"]
    page.edit("rate", 0, 0.5)
    np.testing.assert_array_equal(view.race["SGD"].path[:3], [[1, 1], [0.5, 0.5], [0.25, 0.25]])
    assert view.race["Adadelta"] is other
    sent = [name for name in page.pictures[-1] if name.startswith(("~", "code", "rule", "outl"))]
    assert sent == ["~run:0"]


def test_switching_off_or_removing_keeps_colours_and_moves_the_selection(explore):
    view = explore("ravine", [nnopt.SGD(0.1), nnopt.SGD(0.2), "lion", "nesterov"])
    page, (first, second, *others) = Page(view), view.race.labels
    places = [page.member(label)["place"] for label in (second, *others)]
    page.edit("switch", 0, False)
    assert (view.race.labels, view.selected) == ((second, *others), second)
    view.remove(first)
    view.add("momentum")  # its own colour is taken
    assert [page.member(label)["place"] for label in (second, *others)] == places
    assert page.member("Momentum")["place"] not in places
    page.edits(*(["switch", key, False] for key in range(1, 5)))
    assert (view.selected, view.error) == (None, "")
    with pytest.raises(nnopt.Error, match="switched off"):
        _ = view.race
    assert displayed(view)["text/plain"].startswith("Explorer of Ravine: no optimizer")


def test_a_new_surface_brings_its_start_and_rates_but_a_given_rate_stays(explore):
    view = explore("ravine", ["sgd", nnopt.Adam(0.123)])
    page = Page(view)
    page.edits(["rate", 0, 0.4], ["surface", "rosenbrock"])
    assert view.start == (-1.2, 1)
    assert page.message == nnopt.surfaces.rosenbrock.teaches
    assert page.parts["menus"]["formula"] == nnopt.surfaces.rosenbrock.formula
    assert [run.optimizer.lr for run in view.race] == [view.problem.rate_for("sgd"), 0.123]


def test_a_typed_formula_is_raced_and_can_be_picked_again(explore):
    view = explore("ravine", [nnopt.SGD(0.01)])
    page = Page(view)
    page.edit("formula", "z = |x| + 10y²")
    assert view.problem(-2, 1) == 12
    page.edit("surface", "booth")
    assert page.parts["menus"]["surfaces"][-1] == ["own", "Your own"]
    page.edit("surface", "own")
    assert view.problem(-2, 1) == 12


def test_a_small_edit_of_the_formula_keeps_the_picture(explore):
    view = explore("ravine", ["sgd"], start=(3, 1))
    rate = view.lr
    Page(view).edit("formula", "0.1x^2 + 3y^2")
    assert (view.problem(0, 1), view.start, view.lr) == (3, (3, 1), rate)
    assert view.problem.domain == nnopt.surfaces.ravine.domain


@pytest.mark.parametrize(
    ("formula", "minimum"),
    [
        ("(x-5)^2 + (y-2)^2", (5, 2)),
        ("(x-1)^2 + (y+40)^2", (1, -40)),
        ("(x-3)^2 + (y-3)^2", (3, 3)),
    ],
)
def test_a_small_edit_that_moves_the_minimum_away_widens_the_frame(explore, formula, minimum):
    view = explore("(x-1)^2 + (y-2)^2", ["sgd"], start=(0, 0))
    Page(view).edit("formula", formula)
    assert view.problem.minima[0][:2] == pytest.approx(minimum)
    assert view.start == (0, 0)


def test_tuned_rates_are_not_taken_to_an_unrelated_formula(explore):
    view = explore("(x^2 + y^2)/200", ["sgd", nnopt.Momentum(0.1)], steps=20)
    page = Page(view)
    page.edit("tune")
    assert min(run.optimizer.lr for run in view.race) > 1
    page.edit("formula", "cosh(x) + 30sin(y)^2")
    assert all(run.final_loss < run.loss[0] for run in view.race)


@pytest.mark.parametrize("text", ["x + (y", "", "<img src=x>", "__import__('os')", "x" * 3000])
def test_a_bad_formula_is_shown_until_it_is_mended_and_changes_nothing(explore, text):
    view = explore("ravine", ["sgd"])
    page, before = Page(view), view.race[0]
    page.edit("formula", text)
    error = view.error
    assert view.race[0] is before
    page.edit("tune")
    view.noise = 0.1
    assert page.message == view.error == error and "previous surface" in error
    assert page.parts["refused"]["text"] == text
    for mend in (
        ["formula", "0.1x^2 + 2y^2"],
        ["dismiss"],
        ["surface", "ravine"],
        ["formula", "x"],
    ):
        page.edits(["formula", text], mend)
        assert (view.error, page.parts["refused"]["text"]) == ("", None)


@pytest.mark.parametrize("formula", ["1", "x", "-x^2 - y^2", "ln(x)", "1/(x y)", "sqrt(-1 - x^2)"])
@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_awkward_surfaces_are_drawn_without_a_warning(explore, formula):
    view = explore(formula, [nnopt.SGD(0.5), nnopt.Adam(0.1)])
    page = Page(view)
    assert displayed(view)["image/png"]
    assert page.message == view.error == ""


def test_a_bad_setting_is_named_and_changes_nothing(explore):
    view = explore("ravine", ["adam"])
    page = Page(view)
    page.set("Adam", beta1=1)
    assert "beta1 must be below 1" in view.error
    assert page.member("Adam")["settings"]["beta1"] == 0.9
    page.edit("refuse", "beta1 must be a finite number")
    assert view.error == "beta1 must be a finite number"
    page.set("Adam", beta1=0.6694)
    assert (view.race[0].optimizer.beta1, view.error) == (0.6694, "")


def test_a_convention_brings_its_arithmetic(explore):
    view = explore("0.1x + y^2", [nnopt.RMSprop(1, alpha=0.9, eps=0.01)], start=(0, 0))
    assert view.race[0].path[1, 0] == pytest.approx(-2.402531)
    Page(view).set("RMSprop", convention="optax")
    assert view.race[0].path[1, 0] == pytest.approx(-0.953463)


def test_a_schedule_is_fitted_to_the_steps(explore):
    view = explore("ravine", [nnopt.SGD(0.2)])
    page = Page(view)
    page.edit("schedule", 0, "cosine")
    for steps in (40, 100):
        view.steps = steps
        assert view.race[0].lr[steps // 2] == pytest.approx(0.1)
    page.edit("schedule", 0, "exponential")
    assert repr(view.race[0].optimizer.schedule) == "Exponential(gamma=0.954992586)"
    view.set("SGD", schedule=nnopt.schedules.Constant(0.5))
    assert page.member("SGD")["schedule"] == "as given"


def test_the_same_optimizer_can_race_twice_and_leave(explore):
    view = explore("ravine", ["adam"])
    page = Page(view)
    page.edit("add", "Adam")
    assert (view.race.labels, view.selected) == (("Adam", "Adam #2"), "Adam #2")
    page.edit("remove", 1)
    assert view.race.labels == ("Adam",)
    page.edit("rate", 1, 0.1)  # from a second page, which has yet to hear of that
    assert "removed from the race" in view.error


def test_a_class_that_is_added_later_joins_the_menu_once(explore):
    class Sign(nnopt.Optimizer):
        def update(self, x, g, t):
            return x - self.lr * np.sign(g)

    view = explore("ravine", ["adam"])
    page = Page(view)
    view.add(Sign)
    view.fork(at=3)
    view.remove("Sign")
    *built_in, last = page.parts["menus"]["kinds"]
    assert (sorted(built_in), last) == (sorted(RULES), "Sign")
    page.edit("add", "Sign")
    assert type(view.race[-1].optimizer) is Sign


def test_a_label_that_names_a_setting_stays_true(explore):
    view = explore("ravine", [nnopt.SGD(0.1), nnopt.SGD(0.15)])
    Page(view).edit("rate", 0, 0.3)
    assert view.race.labels == ("SGD (lr=0.3)", "SGD (lr=0.15)")
    view.lr = 0.15
    assert view.race.labels == ("SGD (lr=0.15) #2", "SGD (lr=0.15)")


def test_dragging_moves_the_start_and_not_the_frame(explore):
    view = explore("ravine", ["sgd"], box=((-9, 9), (-3, 3)))
    page = Page(view)
    page.edit("start", [8.0, 5.0])
    assert view.start == view.race[0].start == (8, 3)
    assert page.parts["scene"]["framed"] == [-5, -2]
    view.start = (-8.5, 0)
    assert page.parts["scene"]["framed"] == [-8.5, 0]


def test_the_kernel_samples_a_surface_that_the_page_cannot(explore):
    assert "ground" not in Page(explore("x^2 + 4y^2", ["sgd"])).parts
    page = Page(explore(lambda x, y: float(x) ** 2 + 4 * y**2, [nnopt.SGD(0.1)]))
    assert "ground" in page.parts and "run:0" in page.parts
    page.edit("window", [[0, 0.2], [0, 0.1]])
    losses = page.parts["detail"]["values"].reshape(page.parts["detail"]["rows"], -1)
    corners = [losses[0, 0], losses[0, -1], losses[-1, 0], losses[-1, -1]]
    assert corners == pytest.approx([0, 0.04, 0.04, 0.08])
    page.edit("window", None)
    assert "detail" not in page.parts


def test_tune_all_finds_the_rate_from_theory(explore):
    view = explore("(x^2 + y^2)/2", ["sgd", "adam"], steps=5)
    page, before = Page(view), view.race["Adam"].final_loss
    page.edit("tune")
    assert view.race["SGD"].optimizer.lr == pytest.approx(1, rel=0.15)
    assert view.race["Adam"].final_loss < before
    assert "61 learning rates from 1e−6 to 10" in page.message


@pytest.mark.peer
@pytest.mark.parametrize(
    ("text", "limits", "expected"),
    [
        (" 1.5e−2\n", {}, 0.015),
        ("1,250", {"whole": True}, 1250),
        (".5", {"low": 0, "below": 1}, 0.5),
        ("12.5", {"whole": True}, "whole number"),
        ("0,050", {}, "with a point"),
        ("-1", {"low": 0}, "at least 0"),
        ("1", {"below": 1}, "below 1"),
        ("3", {"high": 2}, "at most 2"),
        *((text, {}, "finite") for text in ("nan", "fast", "1e999", "0x10", "1 2")),
    ],
)
def test_typing_beside_a_slider(node, text, limits, expected):
    read = f"$format.checked($format.typedNumber({json.dumps(text)}), {json.dumps(limits)})"
    found = node.evaluate(f"try {{ {read} }} catch (error) {{ error.message }}")
    assert expected in found if isinstance(expected, str) else found == expected


def test_a_rule_that_is_added_again_starts_from_the_value_that_its_init_reads_now(explore):
    class Mine(nnopt.Optimizer):
        def init(self, x):
            return {"v": np.full_like(x, first)}

        def update(self, x, g, v, t):
            v = v + g * g
            return x - self.lr * g / np.sqrt(v), v

    first = 0.123
    view = explore(BOWL, [Mine(0.1)], steps=5)
    page = Page(view)
    first = 0.456
    view.add(Mine(0.2))
    code = page.parts["code:" + page.parts["rule:1"]["branches"][0]["code"]]
    assert "0.456" in code and "0.123" not in code
