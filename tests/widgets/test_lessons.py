import ipywidgets
import numpy as np
import pytest

import nnopt
from tests.widgets.page import Page, control, name_of, open_widgets, texts, walk

BOWL = nnopt.Surface("(x^2 + k y^2)/2", params={"k": 10}, start=(1, 1))


def test_only_the_chosen_controls_views_and_panels_appear(explore):
    view = explore(BOWL, ["sgd"], controls=["noise"], views=["3d"], panels=["state", "loss"])
    layout = Page(view).parts["layout"]
    assert [name for name in map(name_of, walk(view)) if name] == ["Noise"]
    assert (view.view, view.panel) == ("3d", "state")
    assert layout["views"] == [["3d", "3-D"]]
    assert layout["legend"]
    assert layout["stacked"]


def test_a_parameter_of_the_surface_is_a_slider(explore):
    view = explore(BOWL, [nnopt.SGD(0.1)], start=(2, 1), sliders={"k": (1, 30)})
    assert view.sliders["k"].value == 10
    for k in (1, 30, 4 / 3):
        view.sliders["k"].value = k
        assert view.race[0].path[1] == pytest.approx([1.8, 1 - 0.1 * k])
    assert "k = 1.333" in texts(view)


def test_a_setting_slider_moves_all_that_have_it_or_one(explore):
    sliders = {"beta1": (0, 0.99), "AdamW.lr": (1e-3, 1), "bias_correction": True}
    view = explore(BOWL, ["sgd", nnopt.Adam(0.1), "adamw"], sliders=sliders)
    for name, value in zip(sliders, (0.5, 0.25, False), strict=True):
        view.sliders[name].value = value
    adam, adamw = (run.optimizer for run in view.race[1:])
    assert (adam.beta1, adamw.beta1, adam.lr, adamw.lr) == (0.5, 0.5, 0.1, 0.25)
    assert not adam.bias_correction
    view.set("AdamW", lr=0.33)
    assert view.sliders["AdamW.lr"].value == 0.33


def test_rotation_turns_momentum_with_the_surface_and_not_adam(explore):
    view = explore(BOWL, [nnopt.Momentum(0.02), nnopt.Adam(0.1)], sliders={"rotation": (0, 90)})
    upright, frame = view.race, Page(view).parts["ground"]["frame"]
    view.sliders["rotation"].value = 45
    turn = np.sqrt(0.5) * np.array([[1, 1], [-1, 1]])
    moved = [
        abs(new.path - old.path @ turn).max() for new, old in zip(view.race, upright, strict=True)
    ]
    assert moved[0] < 1e-12
    assert moved[1] > 0.05
    assert Page(view).parts["ground"]["frame"] == frame


def test_setup_makes_the_scene_and_other_sliders_hold(explore):
    def setup(batch=4, kind="momentum"):
        return {"noise": batch**-0.5, "optimizers": [kind], "surface": BOWL}

    sliders = {"batch": range(1, 65), "kind": ["momentum", "nesterov"], "k": (1, 30)}
    view = explore(sliders=sliders | {"momentum": (0, 0.99)}, setup=setup)
    assert (view.noise, view.start, view.race.labels) == (0.5, (1, 1), ("Momentum",))
    for name, value in {"k": 3, "momentum": 0.2, "batch": 16, "kind": "nesterov"}.items():
        view.sliders[name].value = value
    run = view.race["Nesterov"]
    assert (run.noise, run.surface.params, run.optimizer.momentum) == (0.25, {"k": 3}, 0.2)


def test_theory_is_drawn_again_after_each_change(explore):
    def theory(draw, race):
        k = race.surface.params["k"]
        draw.mark("lr", 2 / k, "<2/L>")
        draw.curve([0, 1], [0, k], "ray", color="SGD")
        draw.panel("Error", {"SGD y": abs(race[0].path[:, 1])}, log=True)
        draw.hline(1e-3, on="Error")
        draw.text(f"<b>k is {draw.values['k']:g}")

    sliders = {"k": (1, 30), "lr": (0, 1)}
    view = explore(BOWL, [nnopt.SGD(0.1)], sliders=sliders, annotate=theory)
    page = Page(view)
    view.sliders["k"].value = 4
    notes = page.parts["notes"]
    assert list(notes["lines"][0]["y"]) == [0, 4]
    assert notes["lines"][0]["color"] == page.run("SGD")["color"].lower()
    assert notes["panels"][0]["series"][0]["y"][:3] == pytest.approx([1, 0.6, 0.36])
    assert 'left:50.00%"><span class="tex2jax_ignore mathjax_ignore">&lt;2/L&gt;' in texts(view)
    assert "&lt;b&gt;k is 4" in texts(view)
    assert view.panel == "Error"
    assert view._bundle()["image/png"]


def test_an_error_at_a_sliders_top_is_shown_and_raised(explore):
    def theory(draw, race):
        draw.text(str(1 / (30 - draw.values["k"])))

    view = explore(BOWL, ["sgd"], sliders={"k": (1, 30)}, annotate=theory)
    with pytest.raises(ZeroDivisionError):
        view.sliders["k"].value = 30
    assert view.error.startswith("ZeroDivisionError")
    assert 'role="alert"' in texts(view)
    view.sliders["k"].value = 29
    assert view.error == ""


def test_a_rule_that_fails_leaves_the_last_good_scene(explore):
    class Brittle(nnopt.Optimizer):
        fuse = False

        def update(self, x, g, t):
            if self.lr > 1:
                raise RuntimeError("too fast")
            return x - self.lr * g

    view = explore(BOWL, [Brittle(0.1)])
    with pytest.raises(Exception, match="too fast"):
        control(view, "Learning rate of Brittle").value = 2.0
    assert "too fast" in view.error
    assert view.lr == control(view, "Learning rate of Brittle").value == 0.1


def test_stock_widgets_link_to_traits_both_ways(explore):
    view = explore(BOWL, ["sgd", nnopt.Adam(0.1)])
    noise, name = ipywidgets.FloatSlider(max=2), ipywidgets.Dropdown(options=["SGD", "Adam"])
    ipywidgets.link((noise, "value"), (view, "noise"))
    ipywidgets.link((name, "value"), (view, "selected"))
    rates = []
    view.observe(lambda change: rates.append(change["new"]), "lr")
    noise.value, name.value = 0.7, "Adam"
    assert (view.race[0].noise, control(view, "Noise").value, rates) == (0.7, 0.7, [0.1])
    control(view, "Noise").value = 2.0
    assert noise.value == 2


def test_the_cursor_is_reported_only_once_it_is_observed(explore):
    view = explore(BOWL, ["sgd"])
    page, slider = Page(view), ipywidgets.IntSlider(max=40)
    assert not page.parts["cursor"]["watched"]
    ipywidgets.link((view, "step"), (slider, "value"))
    assert page.parts["cursor"]["watched"]
    page.request("cursor", step=7, playing=True)
    assert (slider.value, view.playing) == (7, True)
    slider.value = 3
    assert (page.parts["cursor"]["step"], view.playing) == (3, False)


def test_a_lent_widget_is_used_and_outlives_the_view(explore):
    own = ipywidgets.FloatText(5.0)
    view = explore(BOWL, ["sgd"], sliders={"k": own})
    assert view.surface.params == {"k": 5}
    view.close()
    own.value = 6
    assert own.comm is not None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"surface": "rosenbrok"}, "Did you mean 'rosenbrock'"),
        ({"optimizers": ["adamm"]}, "Did you mean 'Adam'"),
        ({"start": (np.nan, 0)}, "start's x must be finite"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"controls": ["stepz"]}, "Did you mean 'steps'"),
        ({"views": []}, "at least one"),
        ({"panels": ["los"]}, "Did you mean 'loss'"),
        ({"sliders": {"momentun": (0, 1)}}, "Did you mean 'momentum'"),
        ({"sliders": {"lr": (1, 0)}}, "from low to high"),
        ({"sliders": {"lr": (0, 1, "log")}}, "start above 0"),
        ({"sliders": ["lr"]}, "must be a dict"),
        ({"setup": lambda k: {}}, "no such slider"),
        ({"setup": lambda: {"optimiser": []}}, "Did you mean 'optimizers'"),
        ({"annotate": lambda draw, race: draw.hline(1, on="los")}, "Did you mean 'loss'"),
        ({"annotate": lambda draw, race: draw.curve([1], [1, 2])}, "1 values of x and 2 of y"),
        ({"map_over": {"lr": (0, 1)}}, "two settings"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_widget_behind(explore, arguments, message):
    before = open_widgets()
    with pytest.raises(nnopt.Error, match=message):
        explore(**arguments)
    assert open_widgets() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("lr", -1), ("start", (1,)), ("steps", 10**8), ("noise", "much"), ("seed", -1)],
        *[("surface", "x +"), ("view", "4d"), ("selected", "Adam"), ("step", -1), ("playing", 2)],
    ],
)
def test_a_bad_trait_raises_and_changes_nothing(explore, name, value):
    view = explore(BOWL, ["sgd"])
    before, run = getattr(view, name), view.race[0]
    with pytest.raises(nnopt.Error):
        setattr(view, name, value)
    assert (getattr(view, name), view.race[0]) == (before, run)
