"""Stability limits from a rule's own lines, against formulas and against experiment."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt


class QHM(nnopt.Optimizer):
    beta: float = 0.9
    nu: float = 0.7

    def update(self, x, g, m, t):
        m = self.beta * m + (1 - self.beta) * g
        return x - self.lr * ((1 - self.nu) * g + self.nu * m), m


class Optimistic(nnopt.Optimizer):
    def update(self, x, g, last, t):
        return x - self.lr * (2 * g - last), g


class Extragradient(nnopt.Optimizer):
    def update(self, x, g, t, *, f):
        return x - self.lr * f.grad(x - self.lr * g)


class MyAdam(nnopt.Optimizer):
    """With running products in place of powers."""

    def init(self, x):
        return {"p1": 1.0, "p2": 1.0}

    def update(self, x, g, m, v, p1, p2, t):
        m, v, p1, p2 = 0.8 * m + 0.2 * g, 0.99 * v + 0.01 * g * g, 0.8 * p1, 0.99 * p2
        return x - self.lr * m / (1 - p1) / (np.sqrt(v / (1 - p2)) + 1e-8), m, v, p1, p2


@given(st.floats(0, 0.99), st.floats(0, 1), st.floats(1e-4, 10))
def test_the_known_formulas(beta, nu, lr):
    known = {
        nnopt.SGD(lr): 2,
        nnopt.Momentum(lr, momentum=beta): 2 * (1 + beta),
        nnopt.Nesterov(lr, momentum=beta): 2 * (1 + beta) / (1 + 2 * beta),
        nnopt.Adam(lr, beta1=beta, eps=0.1): 2 * (1 + beta) / (1 - beta),  # Cohen et al., 2022
        nnopt.RMSprop(lr, momentum=beta): 2 * (1 + beta),
        # Gitman et al., 2019
        QHM(lr, beta=beta, nu=nu): 2 * (1 + beta) / (1 + beta * (1 - 2 * nu)),
    }
    for opt, limit in known.items():
        assert nnopt.stability_limit(opt) == pytest.approx(limit, rel=1e-8)


@pytest.mark.parametrize(
    "opt",
    [
        QHM(),
        Optimistic(),
        Extragradient(),
        nnopt.Lookahead(nnopt.Momentum(), k=3),
        nnopt.Momentum(dampening=0.5, rescale_grad=3),
    ],
    ids=repr,
)
def test_it_agrees_with_experiment(opt):
    limit = nnopt.stability_limit(opt)
    below, above = (
        nnopt.run("2 x^2", opt.replace(lr=share * limit / 4), (1,), 3000).final_loss
        for share in (0.98, 1.02)
    )
    assert below < 1e-10 and above > 1e10


def test_a_students_adaptive_rule_has_a_limit_and_a_preconditioner():
    assert nnopt.stability_limit(MyAdam()) == pytest.approx(18, rel=1e-6)
    h, opt, x, v = np.array([1.0, 5.0, 3.0]), MyAdam(0.1), np.array([0.1, 2.0, -1.0]), 0
    for _ in range(4):
        v = 0.99 * v + 0.01 * (h * x) ** 2
        opt.step(x, h * x)
    found = nnopt.sharpness(lambda x: h @ x**2 / 2, x, grad=lambda x: h * x, preconditioner=opt)
    assert found == pytest.approx((h / np.sqrt(v / (1 - 0.99**4))).max(), rel=1e-5)


def test_no_limit_is_infinity_and_no_stable_rate_is_zero():
    class Implicit(nnopt.Optimizer):
        def update(self, x, g, t, *, f):
            return x - self.lr * g / (1 + self.lr * f.hvp(x, np.ones_like(x)))

    assert nnopt.stability_limit(Implicit()) == math.inf
    assert nnopt.stability_limit(nnopt.SGD(rescale_grad=-1)) == 0


@pytest.mark.parametrize(
    ("opt", "why"),
    [
        (nnopt.Lion(), "sign"),
        (nnopt.LAMB(), "norm"),
        (nnopt.SAM(), "norm"),
        (nnopt.Cautious(), "mask"),
        (nnopt.Muon(), "each coordinate"),
        (nnopt.Prodigy(), "depends on the others"),
        (nnopt.Sophia(), "random"),
        (nnopt.Partition({"*": nnopt.SGD()}), "parts"),
    ],
    ids=str,
)
def test_it_says_where_it_does_not_apply(opt, why):
    with pytest.raises(nnopt.Error, match=f"no stability limit, because .*{why}"):
        nnopt.stability_limit(opt)
