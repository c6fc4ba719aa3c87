"""In nnopt, an Optax optimizer takes the same steps as in a plain training loop."""

import subprocess
import sys

import numpy as np
import pytest

import nnopt

START = (-1.2, 1.0)
peer = pytest.mark.peer


@pytest.fixture(scope="module")
def optax():
    import optax

    return optax


def plain_loop(optax, transformation, steps):
    import jax

    def rosenbrock(p):
        return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2

    @jax.jit
    def step(p, state):
        value, g = jax.value_and_grad(rosenbrock)(p)
        extra = {"value": value, "grad": g, "value_fn": rosenbrock}
        move, state = optax.with_extra_args_support(transformation).update(g, state, p, **extra)
        return p + move, state

    path = [jax.numpy.array(START)]
    state = transformation.init(path[0])
    for _ in range(steps):
        p, state = step(path[-1], state)
        path.append(p)
    return np.array(path), state


@peer
@pytest.mark.parametrize(
    ("name", "settings", "slot"),
    [
        ("adam", {"learning_rate": 0.1, "b1": 0.8, "nesterov": True}, "nu"),
        ("adamw", {"learning_rate": 0.1, "weight_decay": 0.3}, "mu"),
        ("rmsprop", {"learning_rate": 0.01, "decay": 0.5, "momentum": 0.4}, "trace"),
        ("polyak_sgd", {"max_learning_rate": 0.5}, None),
        ("lbfgs", {"memory_size": 3}, "updates"),
    ],
)
def test_it_steps_as_in_a_plain_loop(optax, name, settings, slot):
    path, state = plain_loop(optax, getattr(optax, name)(**settings), 10)
    run = nnopt.run("rosenbrock", nnopt.from_optax(getattr(optax, name), **settings), START, 10)
    np.testing.assert_allclose(run.path, path, rtol=1e-8)
    assert run.diverged_at is None and "count" not in run.state
    if slot:
        np.testing.assert_allclose(
            run.state[slot][-1], optax.tree_utils.tree_get(state, slot), 1e-6
        )


@peer
def test_chains_schedules_and_functions_that_branch(optax):
    def clipped(learning_rate, limit=1.0):
        first = optax.clip(limit) if limit > 0 else optax.identity()
        return optax.chain(first, optax.trace(0.5), optax.trace(0.2), optax.sgd(learning_rate))

    rates = optax.cosine_decay_schedule(0.01, 10)
    for adapted, theirs in [
        (nnopt.from_optax(clipped(0.01)), clipped(0.01)),
        (nnopt.from_optax(clipped, learning_rate=0.01, limit=2.0), clipped(0.01, 2.0)),
        (nnopt.from_optax(clipped, learning_rate=rates), clipped(rates)),
    ]:
        run = nnopt.run("rosenbrock", adapted, START, 10)
        np.testing.assert_allclose(run.path, plain_loop(optax, theirs, 10)[0], rtol=1e-7)
        assert list(run.state) == ["trace", "trace_2"]


@peer
@pytest.mark.filterwarnings("ignore:The best hyperparameter")
def test_it_is_swept_tuned_forked_and_explored_like_ours(optax):
    theirs, ours = (
        nnopt.from_optax(optax.adam, learning_rate=0.2),
        nnopt.Adam(0.2, convention="optax"),
    )
    grid = nnopt.sweep("beale", theirs, 2, {"beta1": [0.5, 0.9]}, 5, dtype=np.float32)
    np.testing.assert_allclose(
        grid.final, nnopt.sweep("beale", ours, 2, {"beta1": [0.5, 0.9]}, 5).final, 1e-4
    )
    race = nnopt.tune("booth", [theirs, ours], steps=10, budget=8, noise=1)
    assert race[0].optimizer.lr == race[1].optimizer.lr and "; optax convention;" in race.caption
    forks = race[0].fork(3, beta1=0.5).fork(6, lr=0.1), race[1].fork(3, beta1=0.5).fork(6, lr=0.1)
    np.testing.assert_allclose(forks[0].path, forks[1].path, rtol=1e-10)
    view = nnopt.explore("booth", [theirs, ours], steps=20)
    np.testing.assert_allclose(view.race[0].state["mu"], view.race[1].state["m"], atol=1e-9)
    view.close()


@peer
def test_float64_needs_no_switch_and_leaves_jax_as_it_was(monkeypatch):
    monkeypatch.delenv("JAX_ENABLE_X64")
    script = (
        "import jax, nnopt, optax\n"
        "run = nnopt.run('rosenbrock', nnopt.from_optax(optax.lbfgs), steps=60)\n"
        "x, error = run.path[1, 0], abs(run.path[-1] - 1).max()\n"
        "print(error < 1e-11, x != float(x.astype('f')), jax.numpy.ones(1).dtype)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "True True float32\n"
    )


@peer
def test_mistakes_are_named(optax):
    run = nnopt.run("booth", nnopt.from_optax(optax.sgd), steps=3)
    for mistake, words in [
        (lambda: nnopt.from_optax("adam"), "takes a function"),
        (lambda: nnopt.from_optax(lambda: 3), "not an Optax transformation"),
        (lambda: nnopt.from_optax(optax.adam, epz=1), "Did you mean 'eps'"),
        (lambda: nnopt.from_optax(optax.adam, lr=1, learning_rate=1), "lr once"),
        (lambda: run.fork(1, momentum=0.5), "reset=True"),
    ]:
        with pytest.raises(nnopt.Error, match=words):
            mistake()


@pytest.mark.parametrize("package", ["optax", "torch"])
def test_a_missing_package_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(nnopt, f"from_{package}")(object)


@peer
@pytest.mark.parametrize("key", [0, 3])
def test_a_random_key_stays_a_whole_number(optax, key):
    theirs, x = optax.noisy_sgd(0.1, key=key), np.array([1.0, 2.0])
    move, _ = theirs.update(2 * x, theirs.init(x))
    run = nnopt.run("x^2 + y^2", nnopt.from_optax(optax.noisy_sgd, lr=0.1, key=key), x, 1)
    np.testing.assert_allclose(run.path[1], x + np.asarray(move), 1e-12)
