"""A rule that keeps copies of the weights goes on from weights that the user has changed."""

import io

import numpy as np
import pytest

import nnopt


class Leashed(nnopt.Optimizer, solution="mean"):
    """It never reads x."""

    def init(self, x):
        return {"z": x.copy()}

    def update(self, x, g, z, mean, t):
        z = z - self.lr * g
        mean = mean + (z - mean) / t
        return (z + mean) / 2, z, mean


class Unfused(Leashed):
    fuse = False


class Joint(Leashed, joint=True):
    pass


KEEPERS = [cls(0.01) for cls in (nnopt.ScheduleFreeSGD, nnopt.ScheduleFreeAdamW, Leashed, Unfused)]
KEEPERS += [Joint(0.01), nnopt.Lookahead(nnopt.SGD(0.01))]
KEEPERS += [nnopt.Partition({"w": nnopt.ScheduleFreeSGD(0.01), "*": nnopt.SGD(0.01)})]
every_keeper = pytest.mark.parametrize("rule", KEEPERS, ids=repr)


def pushed(rule, steps, between=lambda w: None):
    opt, params = rule.replace(), {"w": np.zeros(2), "b": np.zeros(1)}
    for _ in range(steps):
        opt.step(params, {"w": np.ones(2), "b": np.ones(1)})
        between(params["w"])
    return opt, params


@every_keeper
def test_a_clamped_weight_stays_at_its_wall_and_its_neighbour_is_untouched(rule):
    found = nnopt.solution(*pushed(rule, 100, lambda w: w[:1].clip(-0.05, 0.05, out=w[:1])))["w"]
    assert -0.06 <= found[0] <= -0.04
    assert found[1] == nnopt.solution(*pushed(rule, 100))["w"][1] < -0.5


@every_keeper
def test_loaded_weights_are_the_solution_and_the_next_start(rule):
    opt, params = pushed(rule, 12)
    opt.save(file := io.BytesIO())
    opt.load(io.BytesIO(file.getvalue()))
    params["w"][:] = 5, -7
    assert nnopt.solution(opt, params)["w"].tolist() == [5, -7]
    for _ in range(6):
        opt.step(params, nnopt.tree.zeros_like(params))
    np.testing.assert_allclose([params["w"], nnopt.solution(opt, params)["w"]], [[5, -7]] * 2)


@every_keeper
def test_rounding_the_weights_does_not_restart_the_average(rule):
    rounded = pushed(rule, 32, lambda w: np.copyto(w, w.astype(np.float32)))
    found, expected = nnopt.solution(*rounded), nnopt.solution(*pushed(rule, 32))
    np.testing.assert_allclose(found["w"], expected["w"], atol=1e-5)


def test_good_weights_rescue_a_diverged_optimizer():
    opt, x = nnopt.ScheduleFreeSGD(0.1, check_finite=False), np.ones(1)
    opt.step(x, np.full(1, np.nan))
    x[:] = 3
    opt.step(x, np.zeros(1))
    np.testing.assert_allclose(x, 3)


@pytest.mark.parametrize("used", [nnopt.ScheduleFreeAdamW(0.05), nnopt.Lookahead(0.05)], ids=repr)
def test_a_used_optimizer_does_not_replace_another_networks_weights(used):
    data, used = nnopt.datasets.moons(40), used.replace()
    nnopt.train(nnopt.MLP([2, 4, 2], seed=1), *data, used, 3, progress=False)
    net, used.lr = nnopt.MLP([2, 4, 2], seed=2), 0
    before = np.concatenate(nnopt.tree.leaves(net.params), None)
    nnopt.train(net, *data, used, 6, progress=False)
    after = np.concatenate(nnopt.tree.leaves(net.params), None)
    np.testing.assert_allclose(after, before, atol=1e-6)
