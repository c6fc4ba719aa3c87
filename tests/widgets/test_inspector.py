"""The Step panel's numbers, as the page works them out."""

import cProfile
import re

import numpy as np
import pytest

import nnopt
from tests.public import RULES
from tests.widgets.page import Page

BOWL = "(x^2 + 4y^2)/2"


def numbers(found):
    return {line["name"]: line["values"] for line in found["step"]["lines"]}


class Ball(nnopt.Optimizer):
    lr: float = 0.1
    friction: float = 0.5

    def update(self, x, g, speed, t):
        speed = self.friction * speed - self.lr * g
        return x + speed, speed


class Normed(nnopt.Optimizer):
    fuse = False

    def update(self, x, g, t):
        return x - self.lr * g / np.linalg.norm(g)


def test_a_row_holds_the_step_that_arrived_there(explore):
    view = explore(BOWL, [nnopt.Momentum(0.1, momentum=0.5)], start=(1, 1), panels=["state"])
    found = Page(view).run("Momentum")["workings"]
    # b₁ = (1, 4), x₁ = (0.9, 0.6); g = (0.9, 2.4), b₂ = (1.4, 4.4).
    assert found["gradient"][4:6] == pytest.approx([0.9, 2.4])
    assert found["before"][4:6] == pytest.approx([0.9, 0.6])
    (slot,) = found["slots"]
    assert [*slot["before"][4:6], *slot["values"][4:6]] == pytest.approx([1, 4, 1.4, 4.4])


def test_the_gradient_shown_is_the_noisy_one_that_the_rule_saw(explore):
    run = Page(explore("ravine", [nnopt.SGD(0.1)], noise=1.0, panels=["step"])).run("SGD")
    move = run["path"] - run["workings"]["before"]
    np.testing.assert_allclose(move[2:], -0.1 * run["workings"]["gradient"][2:], atol=1e-14)


@pytest.mark.peer
@pytest.mark.parametrize("steps", [5, 5000])
def test_every_symbol_of_adam_has_its_value(explore, node, steps):
    adam = nnopt.Adam(0.1, beta2=0.99, weight_decay=0.5, schedule=nnopt.schedules.Constant(0.01))
    view = explore(BOWL, [adam], (1, 1), steps, panels=["step"])
    t = 2 if steps == 5 else 509  # where a long run shows only every third step
    found, run = numbers(node.predict(view, step=t)), view.race[0]
    x, m, v = run.path[t - 1], run.state["m"][t - 1], run.state["v"][t - 1]
    g = x * [1, 4]
    given = {"t": t, "lr": 0.001, "p_beta1": 0.9, "p_beta2": 0.99, "p_eps": 1e-8}
    given |= {"p_weight_decay": 0.5, "x": x, "s_m": m, "s_v": v}
    expected = {f"given {name}": value for name, value in given.items()}
    expected |= {"gradient": g, "g'": g + x / 2}
    m, v = 0.9 * m + 0.1 * (g + x / 2), 0.99 * v + 0.01 * (g + x / 2) ** 2
    expected |= {"m": m, "v": v, "m_hat": m / (1 - 0.9**t), "v_hat": v / (1 - 0.99**t)}
    move = -0.001 * expected["m_hat"] / (np.sqrt(expected["v_hat"]) + 1e-8)
    expected |= {"x": x + move, "update": move, "effective": -move / g}
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert found[name] == pytest.approx(np.ravel(value), rel=1e-9), name


@pytest.mark.peer
@pytest.mark.parametrize("name", [name for name in RULES if RULES[name]().equations()])
def test_every_built_in_rule_is_typeset_and_leaves_no_letter_without_a_value(explore, node, name):
    optimizer = RULES[name](lr=0.01, clip_norm=1, weight_decay=0.1)
    view = explore("ravine", [optimizer], panels=["step"])
    lines = node.predict(view, step=20)["step"]["lines"]
    assert np.isfinite(np.concatenate([line["values"] for line in lines], dtype=float)).all()
    valued = {line["text"].partition(" = ")[0].removeprefix("gradient ") for line in lines}
    written = [line for line in lines if "latex" in line]
    if optimizer.execution.reason.endswith("elementwise arithmetic") and name != "SAM":
        assert [line["text"] for line in written] == [line.text for line in optimizer.equations()]
    text = re.sub(r"ᵀ|‖[₁∞]|²|\de-\d+", " ", " ".join(it["text"] for it in written))
    functions = "max min sign if else and mod f Σ_i eigenvalues eigenvectors"
    functions += " diag flip argsort reordered orthonormal Σ Σ_j"
    assert {*re.findall(r"[^\W\d][\w₋\u0302\u0303]*", text)} - valued <= {*functions.split()}
    outlines = Page(view).parts["outlines"]["lines"]
    widths = ([part["box"][2] for part in outlines[line["latex"]]] for line in written)
    assert all(min(parts) > 100 for parts in widths)


@pytest.mark.peer
@pytest.mark.parametrize(("rule", "slot", "sign"), [(Ball, "speed", 1), (nnopt.Momentum, "b", -1)])
def test_the_momentum_arrow_points_where_the_rule_is_going(explore, node, rule, slot, sign):
    view = explore("ravine", [rule(0.1)], panels=["step"])
    found = node.predict(view, step=3)
    assert found["step"]["momentum"] == pytest.approx(sign * view.race[0].state[slot][3])


@pytest.mark.peer
def test_a_rule_that_cannot_be_traced_still_shows_its_numbers(explore, node):
    view = explore("ravine", [Normed(0.5)], panels=["step"])
    assert Page(view).parts["rule:0"]["remark"].startswith("No equations")
    assert np.hypot(*numbers(node.predict(view, step=1))["update"]) == pytest.approx(0.5)


@pytest.mark.peer
def test_up_to_a_fork_the_equations_and_numbers_are_the_parents(explore, node):
    view = explore(BOWL, [nnopt.Momentum(0.1, momentum=0.5)], start=(1, 1), panels=["step"])
    view.fork(at=2, optimizer=nnopt.Adam(0.3))
    view.remove("Momentum")
    before, after = (node.predict(view, step=step) for step in (2, 3))
    assert (before["step"]["label"], after["step"]["label"]) == ("Momentum", "Adam @2")
    assert numbers(before)["b"] == pytest.approx([1.4, 4.4]) and "m" not in numbers(before)
    assert (numbers(after)["given t"], numbers(after)["given s_m"]) == ([1], [0, 0])


def test_equations_are_the_same_under_a_profiler():
    expected = nnopt.Adam().equations()
    with cProfile.Profile():
        assert nnopt.Adam().equations() == expected
    assert [line.name for line in expected] == ["m", "v", "m_hat", "v_hat", "x"]


@pytest.mark.peer
def test_step_draws_what_a_rule_looks_at(explore, node):
    def seen(optimizer):
        view = explore("x^2/2 + 2 y^2 + x y", [optimizer], (1, 1), panels=["step"])
        return node.predict(view, step=3)["step"]["sights"], view.race[0]

    hessian = np.array([[1, 1], [1, 4]])
    found, run = seen(nnopt.Newton(0.5))
    assert (found["ellipse"]["label"], found["points"]) == ("Hessian", [])
    assert found["ellipse"]["stretch"] == pytest.approx(-0.5 * np.linalg.inv(hessian).ravel())
    found, run = seen(nnopt.Adagrad(0.1))
    expected = -0.1 * np.diag((run.grad[:3] ** 2).sum(axis=0) ** -0.5)
    assert found["ellipse"]["stretch"] == pytest.approx(expected.ravel())
    found, run = seen(nnopt.Shampoo(0.1))
    root = -0.1 * np.linalg.inv(np.reshape(found["ellipse"]["stretch"], (2, 2)))
    assert root @ root == pytest.approx(run.grad[:3].T @ run.grad[:3] + 1e-6 * np.eye(2))
    assert seen(nnopt.Momentum(0.1))[0]["ellipse"] is None

    found, run = seen(nnopt.SAM(nnopt.SGD(0.1), rho=0.2))
    (point,) = found["points"]
    assert point == pytest.approx(run.path[2] + 0.2 * run.grad[2] / np.linalg.norm(run.grad[2]))
    assert found["ellipse"] is None
    found, run = seen(nnopt.SAM(nnopt.Adagrad(0.1)))
    expected = -0.1 * np.diag(run.state["s"][3] ** -0.5)
    assert found["ellipse"]["stretch"] == pytest.approx(expected.ravel())
    found, run = seen(nnopt.Backtracking())
    assert len(found["points"]) == run.evaluations[3] - run.evaluations[2] - 1
    assert found["points"][-1] == pytest.approx(run.path[3])
    found, run = seen(nnopt.ScheduleFreeSGD(0.1))
    assert np.array(found["pair"]) == pytest.approx(
        np.array([run.path[3], run.state["iterate"][3]])
    )


@pytest.mark.peer
def test_the_step_of_a_rule_with_a_solution_is_that_of_its_iterate(explore, node):
    view = explore("x^2 + y^2", [nnopt.Lookahead(nnopt.SGD(0.05))], (2, 1), panels=["step"])
    lines = {line["name"]: line["values"] for line in node.predict(view, step=2)["step"]["lines"]}
    # Between its synchronisations it is plain descent, which multiplies the point by 0.9.
    assert lines["x"] == pytest.approx([1.62, 0.81])
    assert lines["update"] == pytest.approx([-0.18, -0.09])
    assert lines["effective"] == pytest.approx([0.05, 0.05])
