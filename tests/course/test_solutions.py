"""What the solutions state, and what wrong answers are told. The notebooks can't assert these,
since a student's copy must not hold them."""

import math

import numpy as np
import pytest

import nnopt
from nnopt import course
from nnopt.course._exercises import QUESTIONS

NUMBERS = [name for name, question in QUESTIONS.items() if not callable(question.answer)]


def on_parabola(optimizer, h=1.0, start=1.0, steps=2000):
    return course.descend(optimizer, lambda x, t: h * x, start, steps)


def answer(name):
    return QUESTIONS[name].answer


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("steep cliff", lambda lr: on_parabola(nnopt.SGD(lr), h=10)),
        ("quartic cliff", lambda lr: course.descend(nnopt.SGD(lr), lambda x, t: x**3, 2.0, 50)),
        ("averaged limit", lambda lr: on_parabola(nnopt.Momentum(lr, averaged=True))),
        ("nesterov limit", lambda lr: on_parabola(nnopt.Nesterov(lr))),
        ("adam edge", lambda lr: on_parabola(nnopt.Momentum(lr, momentum=0.5, averaged=True))),
        (
            "no minimum left",
            lambda lr: nnopt.run("product", nnopt.SGD(lr), (1.001, 1.001), 2000).loss * 1e8,
        ),
    ],
)
def test_each_limit_is_where_the_runs_stop_converging(name, path):
    assert abs(path(0.99 * answer(name))[-1]) < 1
    assert not abs(path(1.01 * answer(name))[-1]) < 1


def test_counts_of_steps():
    path = on_parabola(nnopt.SGD(2 / 1001), steps=7000)
    assert course.steps_until(path < 1e-6) == answer("worse bowl")
    run = nnopt.run("double well", nnopt.SGD(0.1), (1.5, 1e-3), 60)
    assert course.steps_until(run.path[:, 1] > 0.1) == 49
    rates = 0.25 * np.array([nnopt.schedules.Warmup(100)(n) for n in range(20)])
    assert course.steps_until(rates * 80 >= 2) == answer("warm-up step")


def test_clouds_match_that_of_sgd():
    def variance(optimizer, batch=1):
        options = {"noise": batch**-0.5, "seed": np.arange(8000), "progress": False}
        return nnopt.sweep("(x^2 + y^2)/2", optimizer, (0, 0), steps=300, **options).final.var()

    target = pytest.approx(0.1 / 1.9, rel=0.04)
    assert variance(nnopt.SGD(answer("larger batch")), batch=4) == target
    assert variance(nnopt.Momentum(answer("momentum cloud"))) == target


def test_what_is_said_of_adam_and_of_decay():
    adam = nnopt.Adam(1, beta2=0.99, bias_correction=False)
    steps = -np.diff(course.descend(adam, lambda x, t: 3.0, 0.0, 2))
    assert steps.round(2).tolist() == [answer("uncorrected step"), 1.35]
    l2 = nnopt.Momentum(0.01, weight_decay=0.1)
    decoupled = l2.replace(weight_decay=answer("matching decay"), decay="decoupled")
    for optimizer in (l2, decoupled):
        assert course.descend(optimizer, lambda x, t: 3.0, 0.0, 3000)[-1] == pytest.approx(-30)
    keras, torch = nnopt.Adam(1, convention="keras"), nnopt.Adam(1, eps=answer("keras epsilon"))
    for optimizer in (keras, torch):
        step = course.descend(optimizer, lambda x, t: 1e-6, 0.0, 1)[1]
        assert step == pytest.approx(-0.24, abs=0.001)


def test_ten_times_the_rows_give_adam_the_same_wrong_rule():
    z = np.repeat([1.0, -1.0], [150, 50])
    X = np.column_stack([z, z**2, z**2, np.repeat(np.eye(200), np.where(z > 0, 1, 5), axis=1)])
    # Adagrad, which the argument covers too, does not magnify rounding as Adam does.
    w = course.descend(nnopt.Adagrad(0.1), lambda w, t: X.T @ (X @ w - z), 0 * X[0], 100)[-1]
    assert w[:3] @ [-1, 1, 1] == pytest.approx(answer("more rows"), abs=0.002)


def test_the_newer_rules_do_what_the_solutions_say():
    def step(loss, optimizer, start, steps=1):
        return nnopt.run(loss, optimizer, start, steps=steps).final

    assert step(lambda x: x**4, nnopt.Newton(), 1.0) == pytest.approx(answer("flat bottom"))
    assert step(lambda x: 2 * x**2 - 2 * x, nnopt.Newton(), 2.0) == answer("secant step")
    assert step(lambda x: 7 * x**2, nnopt.Polyak(), 1.0) == pytest.approx(answer("polyak factor"))
    thrown = step(lambda x: 1 + x**2 / 2, nnopt.Polyak(lr=1e9), 0.1)
    assert 0.1 - thrown == pytest.approx(answer("wrong floor"))
    bounce = step(lambda x: 2 * x**2, nnopt.SAM(nnopt.SGD(0.1), rho=0.2), 1.0, steps=200)
    assert abs(bounce) == pytest.approx(answer("sam bounce"))
    sharpness = np.linalg.eigvalsh(nnopt.surfaces.product.hessian(4, 1 / 4)).max()
    assert sharpness == pytest.approx(answer("same network"))

    U, _, Vt = np.linalg.svd(np.diag([3, -0.03]))
    assert (U @ Vt)[1, 1] == answer("muon step")
    (shampoo := nnopt.Shampoo()).step(np.zeros((32, 64)), np.ones((32, 64)))
    assert sum(slot.size for slot in shampoo.state.values()) == answer("shampoo state")
    layers = nnopt.tree.leaves(nnopt.MLP([64, 32, 10]).params)
    assert sum(layer.size for layer in layers) == answer("parameter count")


@pytest.mark.parametrize("name", NUMBERS)
def test_a_wrong_number_is_told_its_side_and_what_it_leads_to(name):
    question = QUESTIONS[name]
    for wrong in (0.7 * question.answer, 1.3 * question.answer, *question.slips):
        side, outcome = course.check(name, wrong).message.split(". ", 1)
        assert side.endswith("too high" if wrong > question.answer else "too low")
        assert outcome.startswith(question.outcome(wrong))
    for wild in (0, 1, -1, 1e308, -1e308, 1e-308):
        assert course.check(name, wild).correct is math.isclose(wild, question.answer)


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("break the cycle", 0.001, "too low"),
        ("break the cycle", 1 / 9, "too high. After 100 steps the ball still swings"),
        ("break the cycle", 1, "thrown out"),
        ("shake loose", 1e-12, "too low"),
        ("shake loose", 0.01, "too high"),
        ("no bounce", nnopt.RMSprop(0.1, alpha=0.9, eps=0.01), "too long"),
        ("no bounce", nnopt.RMSprop(0.1, alpha=0.9, eps=100), "too short"),
        ("long memory", 0.47, "too low"),
        ("long memory", 0.48, "Correct"),
        ("escape time", 48, "too low"),
        ("escape time", math.log(100) / math.log(1.1), "whole step"),
        ("escape time", 49, "Correct"),
        ("escape time", 50, "too high"),
        ("grid spacing", 1.308, "Correct"),
        ("sam bounce", -0.05, "positive one"),
        ("steep cliff", 0.33, "limit for x"),
        (
            "no bounce",
            nnopt.RMSprop(0.1, alpha=0.9, schedule=nnopt.schedules.Function(lambda n: 1 - n / 500)),
            "Correct",
        ),
        ("grid spacing", 10 ** (7 / 61), "60 gaps"),
        ("worse bowl", (6, 908), "Write 6908"),
        ("checkpoint size", 11.18, "GiB"),
        ("checkpoint size", 12e9, "in bytes"),
    ],
)
def test_replies_that_students_met(name, given, words):
    assert words in repr(course.check(name, given))


def test_an_invention_that_climbs_is_told_so():
    class Uphill(nnopt.Optimizer):
        def update(self, x, g, t):
            return x + self.lr * g

    assert "uphill" in course.check("own optimizer", Uphill).message
