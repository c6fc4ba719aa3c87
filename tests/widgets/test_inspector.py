import numpy as np
import pytest

import nnopt
from nnopt._engine.rules import RULES
from nnopt._widgets.explorer.pictures.equations import typeset_rule
from tests.widgets.page import Page


class Ball(nnopt.Optimizer):
    lr: float = 0.1
    friction: float = 0.5

    def update(self, x, g, speed, t):
        speed = self.friction * speed - self.lr * g
        return x + speed, speed


class Normed(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * g / np.linalg.norm(g)


def test_a_row_holds_the_step_that_arrived_there(explore):
    view = explore(
        "(x^2 + 4y^2)/2", [nnopt.Momentum(0.1, momentum=0.5)], start=(1, 1), panels=["state"]
    )
    run = Page(view).run("Momentum")
    # b₁ = (1, 4), x₁ = (0.9, 0.6); g = (0.9, 2.4), b₂ = (1.4, 4.4).
    assert run["gradient"][4:6] == pytest.approx([0.9, 2.4])
    assert run["slots"][0]["values"][4:6] == pytest.approx([1.4, 4.4])
    assert run["move"][4:6] == pytest.approx([-0.14, -0.44])
    assert run["momentum"] == {"slot": "b", "sign": -1}


def test_the_gradient_shown_is_the_noisy_one_that_the_rule_saw(explore):
    run = Page(explore("ravine", [nnopt.SGD(0.1)], noise=1.0, panels=["step"])).run("SGD")
    np.testing.assert_allclose(run["move"][2:], -0.1 * run["gradient"][2:], atol=1e-14)


def test_a_users_rule_gets_equations_an_arrow_and_sliders(explore):
    view = explore("ravine", [Ball()], panels=["step"])
    page = Page(view)
    assert [line["name"] for line in page.parts["math:0"]] == ["speed", "x"]
    assert page.run("Ball")["momentum"] == {"slot": "speed", "sign": 1}


def test_a_rule_that_cannot_be_traced_still_shows_its_numbers(explore):
    page = Page(explore("ravine", [Normed(0.5)], panels=["step"]))
    run = page.run("Normed")
    assert (page.parts["math:0"], run["remark"][:12]) == ([], "No equations")
    assert np.hypot(*run["move"][2:4]) == pytest.approx(0.5)


@pytest.mark.parametrize("name", [name for name in RULES if name != "Muon"])
def test_every_built_in_rule_is_typeset(name):
    lines = typeset_rule(RULES[name]())
    assert lines[-1]["name"] == "x"
    assert all(line["shape"].startswith("M") and line["box"][2] > 20 for line in lines)
