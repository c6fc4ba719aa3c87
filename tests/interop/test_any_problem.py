"""Other libraries' optimizers on trees and networks, and those that are out of the ordinary."""

import warnings

import numpy as np
import pytest

import nnopt

pytestmark = pytest.mark.peer
X, Y = nnopt.datasets.moons(40)
CURVATURES = np.array([1.0, 3, 9])
BOWL = nnopt.Problem(lambda x: CURVATURES @ x**2 / 2, np.ones(3))


def network():
    net = nnopt.MLP([2, 4, 2])
    return net, nnopt.problems.network(net, X, Y, batch_size=16)


@pytest.mark.parametrize("name", ["muon", "adafactor", "lamb", "lbfgs"])
def test_optax_sees_a_networks_matrices(name):
    import jax
    import optax

    make = getattr(optax, name, None) or optax.contrib.muon
    (net, problem), theirs = network(), make(0.05)
    run = nnopt.run(problem, nnopt.from_optax(make, learning_rate=0.05), steps=4)

    def loss(params, batch):
        one, two = params["layer1"], params["layer2"]
        out = (
            jax.numpy.tanh(batch[0] @ one["weight"].T + one["bias"]) @ two["weight"].T + two["bias"]
        )
        return optax.softmax_cross_entropy(out, batch[1]).mean()

    @jax.jit
    def step(params, state, batch):
        value, g = jax.value_and_grad(loss)(params, batch)
        extra = {"value": value, "grad": g, "value_fn": lambda p: loss(p, batch)}
        move, state = optax.with_extra_args_support(theirs).update(g, state, params, **extra)
        return optax.apply_updates(params, move), state

    params, state = net.params, theirs.init(net.params)
    for k in range(4):
        params, state = step(params, state, problem.batch(k))
    nnopt.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6), run.final, params)
    assert (run.evaluations[-1] > 4) == (name == "lbfgs") and len(run.recorder.sizes) > 3
    np.testing.assert_array_equal(run.fork(2).path, run.path)


@pytest.mark.parametrize("name", ["CAME", "ScheduleFreeAdamW", "LBFGS"])
def test_pytorch_sees_them_too_in_runs_and_in_train(name):
    import pytorch_optimizer
    import torch

    cls = getattr(torch.optim, name, None) or getattr(pytorch_optimizer, name)
    settings = {"lr": 0.05} | ({"max_iter": 2} if name == "LBFGS" else {})
    (net, problem), adapted = network(), nnopt.from_torch(cls, **settings)
    run = nnopt.run(problem, adapted, steps=6)
    leaves = [torch.tensor(leaf, requires_grad=True) for leaf in nnopt.tree.leaves(net.params)]
    theirs, calls = cls(leaves, **settings), []
    getattr(theirs, "train", list)()
    for k in range(6):
        x, target = map(torch.tensor, problem.batch(k))

        def closure(x=x, target=target):
            theirs.zero_grad()
            calls.append(None)
            out = torch.tanh(x @ leaves[0].T + leaves[1]) @ leaves[2].T + leaves[3]
            (loss := torch.nn.functional.cross_entropy(out, target)).backward()
            return loss

        theirs.step(closure)
    getattr(theirs, "eval", list)()
    expected = np.concatenate([leaf.detach() for leaf in leaves], None)
    np.testing.assert_allclose(run.path[-1], expected, 1e-5)
    assert run.evaluations[-1] == len(calls)
    history = nnopt.train(net, X, Y, adapted, 1, batch_size=16)
    history = nnopt.train(net, X, Y, adapted, 1, history=history)
    np.testing.assert_allclose(np.concatenate(nnopt.tree.leaves(net.params), None), expected, 1e-5)
    assert history.final_loss == pytest.approx(run.final_loss)


def optax_loop(theirs, params, steps, **extra):
    import optax

    state = theirs.init(params)
    for _ in range(steps):
        move, state = theirs.update(
            CURVATURES * getattr(params, "fast", params), state, params, **extra
        )
        params = optax.apply_updates(params, move)
    return params, state


def test_optaxs_wrappers_and_where_they_are_scored():
    import optax
    from optax import contrib

    def final(adapted):
        return nnopt.run(BOWL, adapted, steps=7).final

    x, sgd, push = np.ones(3), optax.sgd(0.05), optax.chain(contrib.normalize(), optax.sgd(0.1))
    for opaque in (False, True):
        given = {"optimizer": sgd, "adv_optimizer": push, "opaque_mode": opaque}
        expected, _ = optax_loop(contrib.sam(**given), x, 7, grad_fn=lambda p, _: CURVATURES * p)
        np.testing.assert_allclose(final(nnopt.from_optax(contrib.sam, **given)), expected)
    given = {"fast_optimizer": sgd, "sync_period": 3, "slow_step_size": 0.5}
    both, _ = optax_loop(optax.lookahead(**given), optax.LookaheadParams.init_synced(x), 7)
    for adapted in (
        nnopt.from_optax(optax.lookahead, **given),
        nnopt.from_optax(optax.lookahead(**given)),
    ):
        np.testing.assert_allclose(final(adapted), both.slow)
    params, state = optax_loop(contrib.schedule_free_adamw(0.1), x, 7)
    expected = contrib.schedule_free_eval_params(state, params)
    np.testing.assert_allclose(
        final(nnopt.from_optax(contrib.schedule_free_adamw, lr=0.1)), expected
    )


def test_optaxs_names_and_whole_numbers():
    import optax

    assert repr(nnopt.from_optax(optax.nadam, lr=0.1)) == "from_optax(optax.nadam, lr=0.1)"
    assert nnopt.from_optax(optax.nadamw).name == "optax.nadamw"
    for adapted, name in [
        (nnopt.from_optax(optax.contrib.muon, ns_steps=3), "ns_steps"),
        (
            nnopt.from_optax(
                optax.lookahead, fast_optimizer=optax.sgd(1), sync_period=3, slow_step_size=0.5
            ),
            "sync_period",
        ),
    ]:
        assert repr(adapted.settings[name]) == "3"


def test_a_fallback_on_adam_is_told():
    import optax
    import pytorch_optimizer
    import torch

    fallen = [nnopt.from_optax(optax.contrib.muon), nnopt.from_torch(pytorch_optimizer.SOAP)]
    for adapted in fallen:
        with pytest.warns(UserWarning, match="no matrix.*falls back on steps like Adam's"):
            assert (
                "fallback like Adam"
                in nnopt.compare("booth", [adapted.replace(lr=0.1)], steps=2).caption
            )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nnopt.compare(network()[1], [adapted.replace(lr=0.1) for adapted in fallen], steps=2)
        nnopt.compare(
            "booth",
            [nnopt.from_torch(cls) for cls in (torch.optim.Muon, torch.optim.Adam)],
            steps=2,
        )


def test_an_existing_optimizer_keeps_the_settings_that_it_holds_on_itself():
    import pytorch_optimizer
    import torch

    weights = [torch.ones(2, 2, requires_grad=True) for _ in "ab"]
    adapted = nnopt.from_torch(pytorch_optimizer.CAME(weights, clip_threshold=0.1))
    assert adapted.clip_threshold == 0.1

    class Derived(torch.optim.SGD):
        def __init__(self, params, lr=0.1, half_life=2.0):
            super().__init__(params, lr)
            self.keep = 0.5 ** (1 / half_life)

    with pytest.warns(UserWarning, match="differs from this Derived in keep"):
        nnopt.from_torch(Derived(weights, half_life=9.0))
    groups = [{"params": weights[:1]}, {"params": weights[1:], "weight_decay": 0.5}]
    with pytest.warns(UserWarning, match="groups differ in weight_decay"):
        nnopt.from_torch(torch.optim.SGD(groups))


def test_an_optimizer_that_draws_random_numbers_follows_the_seed():
    import pytorch_optimizer
    import torch

    adapted, before = nnopt.from_torch(pytorch_optimizer.Kron, lr=0.01), torch.get_rng_state()
    first, again, other = (nnopt.run(BOWL, adapted, steps=8, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.path, again.path) and not np.array_equal(first.path, other.path)
    np.testing.assert_array_equal(first.fork(3).path, first.path)
    assert torch.equal(before, torch.get_rng_state())
