"""Line searches and Newton's method inside a box, and in any units."""

import numpy as np
import pytest
from scipy.optimize import minimize, nnls, rosen, rosen_der

import nnopt
from nnopt import problems

RULES = [nnopt.Backtracking, nnopt.Newton, nnopt.LBFGS]
VALLEY, WALLS = "(x-2)^2 + (y-x)^2", ((-1, 1), (-5, 5))


@pytest.mark.parametrize("cls", RULES)
def test_a_run_slides_along_the_wall_to_the_lowest_point(cls):
    run = nnopt.run(VALLEY, cls(), (0, 0), 100, box=WALLS)
    np.testing.assert_allclose(run.final, (1, 1), atol=1e-6)
    np.testing.assert_array_equal(run.fork(1).path, run.path)
    decayed = nnopt.run(VALLEY, cls(weight_decay=0.5), (0, 0), 100, box=WALLS)
    np.testing.assert_allclose(decayed.final, (1, 0.8), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("cls", "steps"), list(zip(RULES, (600, 2, 80), strict=True)))
def test_non_negative_least_squares(cls, steps, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 12)) + seed / 2 * rng.normal(size=(40, 1))
    y = X @ rng.normal(size=12) + rng.normal(size=40)
    run = nnopt.run(problems.least_squares(X, y), cls(), steps=steps, box=(0, 1000))
    np.testing.assert_allclose(run.final, nnls(X, y)[0], atol=1e-5)


@pytest.mark.parametrize("cls", [nnopt.Newton, nnopt.LBFGS])
@pytest.mark.parametrize("box", [(-2, 0.8), (1.1, 3), (0.2, 0.5)])
def test_rosenbrocks_valley_in_a_box(cls, box):
    start = np.linspace(max(box[0], 0), box[1], 5)
    best = minimize(rosen, start, jac=rosen_der, method="L-BFGS-B", bounds=[box] * 5, tol=1e-15)
    run = nnopt.run(nnopt.Problem(rosen, start, rosen_der), cls(), steps=100, box=box)
    np.testing.assert_allclose(run.final, best.x, atol=1e-5)


def test_a_sweep_of_newton_slides_along_the_wall_too():
    grid = nnopt.sweep(VALLEY, nnopt.Newton(), 8, steps=2, box=WALLS, progress=False)
    np.testing.assert_allclose(grid.final, 1, atol=1e-9)


def test_a_rule_of_your_own_sees_the_box():
    class FrankWolfe(nnopt.Optimizer):
        def update(self, x, g, t, *, f):
            low, high = f.box
            return x + (np.where(g > 0, low, high) - x) * 2 / (t + 1)

    run = nnopt.run(VALLEY, FrankWolfe(), (0, 1), 1, box=WALLS)
    np.testing.assert_array_equal(run.final, (1, -5))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1, 1e20])
def test_lbfgs_in_any_units(scale, unit):
    def grad(x):
        return scale / unit * rosen_der(x / unit)

    valley = nnopt.Problem(lambda x: scale * rosen(x / unit), unit * np.array([-1.2, 1, 1]), grad)
    np.testing.assert_allclose(nnopt.run(valley, nnopt.LBFGS(), steps=80).final / unit, 1, 1e-6)


def test_lbfgs_fits_a_faint_signal_and_then_spends_nothing():
    t = np.linspace(0, 3, 30)

    def loss(p):
        return np.mean((1e-6 * (p[0] * np.exp(-p[1] * t) - 2.5 * np.exp(-1.3 * t))) ** 2)

    run = nnopt.run(nnopt.Problem(loss, [1, 0.5]), nnopt.LBFGS(), steps=60)
    np.testing.assert_allclose(run.final, (2.5, 1.3), 1e-7)
    assert run.evaluations[-1] - run.evaluations[-11] <= 30


def test_backtracking_finds_a_rate_of_any_size():
    run = nnopt.run("1e30 (x^2 + y^2)", nnopt.Backtracking(), (1, 2), 100)
    np.testing.assert_allclose(run.final, 0, atol=1e-6)
