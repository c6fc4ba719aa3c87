"""Rules that take `rng`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnopt


class Noisy(nnopt.Optimizer):
    lr = 0.1

    def update(self, x, g, t, *, rng):
        return x - self.lr * (g + rng.standard_normal(x.shape))


class Jittered(nnopt.Wrapper):
    def update(self, x, g, t, *, base, rng):
        return base(x, g + rng.standard_normal(x.shape))


def moves(opt, names="ab", steps=3):
    x, found = {name: np.zeros(2000) for name in names}, []
    for _ in range(steps):
        before = {name: leaf.copy() for name, leaf in x.items()}
        opt.step(x, {name: np.zeros(2000) for name in names})
        found += [(before[name] - x[name]) / opt.lr for name in names]
    return np.array(found)


def assert_independent(rows):
    assert abs(np.cov(rows) - np.eye(len(rows))).max() < 0.13  # four standard errors


@pytest.mark.parametrize("opt", [Noisy(), Jittered(nnopt.SGD()), nnopt.Lookahead(Noisy(), k=9)])
def test_each_seed_step_and_tensor_has_numbers_of_its_own_and_they_repeat(opt):
    first = moves(opt.replace())
    assert_array_equal(moves(opt.replace()), first)
    assert_independent(np.vstack([first, moves(opt.replace(rng_seed=1))]))
    assert_array_equal(moves(opt.replace(), "b"), first[1::2])


def test_it_resumes_bit_for_bit():
    opt, file = Noisy(rng_seed=5), io.BytesIO()
    moves(opt)
    opt.save(file)
    assert_array_equal(moves(nnopt.load(io.BytesIO(file.getvalue()), code=[Noisy])), moves(opt))


@pytest.mark.parametrize("opt", [Noisy(), nnopt.Sophia(rho=1e3, lr=1e-3)])
def test_a_run_follows_its_seed_and_a_fork_goes_the_same_way(opt):
    a, again, b = (nnopt.run("x² + xy + y²", opt, (1, 2), 30, seed=s) for s in (0, 0, 1))
    assert_array_equal(a.path, again.path)
    assert_array_equal(a.fork(13).path, a.path)
    assert (a.path[-1] != b.path[-1]).all()
    swept = nnopt.sweep("x² + xy + y²", opt, (1, 2), {"seed": [0, 1]}, 30, progress=False)
    np.testing.assert_allclose(np.ravel(swept.loss), [a.final_loss, b.final_loss], rtol=1e-12)


def test_the_parts_of_a_partition_draw_apart():
    start = {"a": np.zeros(2000), "b": np.zeros(2000)}
    flat = nnopt.Problem(lambda p: 0.0, start, lambda p: start)
    run = nnopt.run(flat, nnopt.Partition({"a": Noisy(1.0), "b": Noisy(1.0)}), steps=1)
    assert_independent(np.array([*run.final.values()]))


def test_tuning_chooses_on_other_seeds_than_it_reports():
    race = nnopt.tune("x² + y²", [Noisy()], steps=5, over={"lr": [0.01, 0.2, 5.0]}, progress=False)
    assert [run.seed for run in race.repeats["Noisy"]] == [0, 1, 2, 3, 4]
    assert "seeds 0 to 4" in race.caption and "seeds 5 to 7" in race.caption


def test_training_follows_its_seed():
    X, y = nnopt.datasets.moons(16)

    def trained(seed):
        net = nnopt.MLP([2, 3, 2], seed=0)
        given = {"batch_size": None, "seed": seed, "progress": False}
        return nnopt.train(net, X, y, Noisy(), 3, **given).loss[-1]

    assert trained(0) == trained(0) != trained(1)


@pytest.mark.peer
def test_in_pytorch_and_optax():
    import jax
    import torch

    def in_torch(state=None):
        params = [torch.zeros(2000, requires_grad=True) for _ in "ab"]
        opt = nnopt.to_torch(Noisy(1.0), params)
        if state:
            opt.load_state_dict(state)
        for p in params:
            p.grad = torch.zeros(2000)
        opt.step()
        return opt, np.array([p.detach() for p in params])

    opt, first = in_torch()
    assert_array_equal(in_torch()[1], first)
    assert_independent(np.vstack([first, in_torch(opt.state_dict())[1]]))

    tx, x = nnopt.to_optax(Noisy(1.0)), {name: jax.numpy.zeros(2000) for name in "ab"}
    one, state = jax.jit(tx.update)(x, tx.init(x), x)
    two, _ = jax.jit(tx.update)(x, state, x)
    assert_independent(np.array([*one.values(), *two.values()]))
