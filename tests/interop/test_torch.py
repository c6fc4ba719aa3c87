"""In nnopt, a PyTorch optimizer takes the same steps as in a plain training loop."""

import copy
import io
import pickle

import numpy as np
import pytest

import nnopt

pytestmark = pytest.mark.peer
START = (-1.2, 1.0)


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def plain_loop(torch, make, steps, between=None):
    """Rosenbrock by autograd: the path, and the state at the end."""
    p = torch.tensor(START, dtype=torch.float64, requires_grad=True)
    opt, path = make([p]), [START]

    def closure():
        opt.zero_grad()
        loss = (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2
        loss.backward()
        return loss

    for step in range(steps):
        if between:
            between(opt, step)
        opt.step(closure)
        path.append(p.tolist())
    return np.array(path), opt.state[p]


@pytest.mark.parametrize(
    ("name", "settings", "slot"),
    [
        ("Adam", {"lr": 0.1, "betas": (0.8, 0.99), "amsgrad": True}, "max_exp_avg_sq"),
        ("AdamW", {"lr": 0.1}, "exp_avg"),
        ("SGD", {"lr": 1e-3, "momentum": 0.9, "weight_decay": 0.1}, "momentum_buffer"),
        ("Rprop", {"etas": (0.4, 1.3)}, "step_size"),
        ("Adagrad", {"lr": 0.3, "lr_decay": 0.1, "initial_accumulator_value": 2}, "sum"),
        ("LBFGS", {"lr": 0.1, "max_iter": 2}, "d"),
        ("LBFGS", {"max_iter": 2, "max_eval": 9, "line_search_fn": "strong_wolfe"}, "d"),
        ("AdaBound", {"lr": 0.01, "final_lr": 1e-3}, "exp_avg_sq"),
        ("Ranger", {"lr": 1e-4}, "slow_buffer"),
    ],
)
def test_it_steps_as_in_a_plain_loop(torch, name, settings, slot):
    import pytorch_optimizer

    cls = getattr(torch.optim, name, None) or getattr(pytorch_optimizer, name)
    path, state = plain_loop(torch, lambda params: cls(params, **settings), 12)
    run = nnopt.run("rosenbrock", nnopt.from_torch(cls, **settings), START, 12)
    np.testing.assert_allclose(run.path, path, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(run.state[slot][-1], state[slot].detach(), rtol=1e-5)
    assert run.state[slot].shape == (13, 2) and "step" not in run.state


def test_lbfgs_solves_rosenbrock(torch):
    adapted = nnopt.from_torch(torch.optim.LBFGS, line_search_fn="strong_wolfe")
    np.testing.assert_allclose(nnopt.run("rosenbrock", adapted, steps=5).path[-1], 1, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_engines_settings_noise_and_box_work_as_for_ours(torch, dtype):
    shared = {
        "lr": 0.2,
        "clip_norm": 3,
        "clip_value": 2.5,
        "rescale_grad": 0.5,
        "weight_decay": 0.1,
    }
    shared["schedule"] = nnopt.schedules.Cosine(20)
    field = [nnopt.from_torch(torch.optim.AdamW, **shared), nnopt.AdamW(**shared)]
    options = {"noise": 1, "seed": 3, "box": ((-1.3, 0), (0.9, 2)), "dtype": dtype}
    theirs, ours = nnopt.compare("rosenbrock", field, START, 20, **options)
    assert (theirs.label, theirs.path.dtype) == ("torch.AdamW", dtype)
    close = {"atol": 1e4 * np.finfo(dtype).eps}
    np.testing.assert_allclose(theirs.path, ours.path, **close)
    np.testing.assert_allclose(theirs.state["exp_avg"], ours.state["m"], **close)


@pytest.mark.filterwarnings("ignore:The best hyperparameter")
def test_it_is_swept_and_tuned_like_ours(torch):
    theirs, over = nnopt.from_torch(torch.optim.Adam), {"lr": [0.1, 0.3], "beta1": [0.5, 0.9]}
    grids = [nnopt.sweep("beale", opt, 2, over, 5) for opt in (theirs, nnopt.Adam())]
    np.testing.assert_allclose(grids[0].final, grids[1].final, rtol=1e-10)
    race = nnopt.tune("booth", [theirs, "adam"], steps=10, budget=8)
    assert race[0].optimizer.lr == race[1].optimizer.lr
    assert race[0].final_loss == pytest.approx(race[1].final_loss)


@pytest.mark.parametrize("name", ["SGD", "LBFGS"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_divergence_is_a_result(torch, name, dtype):
    adapted = nnopt.from_torch(getattr(torch.optim, name), lr=1e30)
    run = nnopt.run("rosenbrock", adapted, steps=30, dtype=dtype)
    assert run.diverged_at and np.isnan(run.path[-1]).all()


@pytest.mark.parametrize(
    ("name", "settings"), [("NAdam", {}), ("LBFGS", {"max_iter": 1}), ("AdaBound", {})]
)
def test_forks_go_on_with_the_whole_state(torch, name, settings):
    import pytorch_optimizer

    cls = getattr(torch.optim, name, None) or getattr(pytorch_optimizer, name)
    adapted = nnopt.from_torch(cls, lr=0.01, **settings)
    noisy = nnopt.run("rosenbrock", adapted, START, 12, noise=0.5)
    np.testing.assert_array_equal(noisy.fork(4).fork(9).path, noisy.path)

    def change(opt, step):
        opt.param_groups[0]["lr"] = 0.01 if step < 4 else 0.02 if step < 8 else 0.005

    run = nnopt.run("rosenbrock", adapted, START, 12)
    if name != "AdaBound":  # it also keeps its first rate, which a fork renews
        path, _ = plain_loop(torch, lambda params: cls(params, lr=0.01, **settings), 12, change)
        np.testing.assert_allclose(run.fork(4, lr=0.02).fork(8, lr=0.005).path, path, rtol=1e-7)
    afresh = nnopt.run("rosenbrock", adapted, run.path[4], 8)
    np.testing.assert_array_equal(run.fork(4, reset=True).fork(7).path[4:], afresh.path)


def test_an_existing_optimizer_or_a_function_will_do(torch):
    weight = torch.ones(3, requires_grad=True)
    adapted = nnopt.from_torch(torch.optim.AdamW([weight], lr=0.1, betas=(0.5, 0.6)))
    assert repr(adapted) == "from_torch(torch.optim.AdamW, lr=0.1, beta1=0.5, beta2=0.6)"

    def halving(params):
        return torch.optim.SGD(params, lr=0.25)

    run = nnopt.run("x^2 + y^2", nnopt.from_torch(halving, lr=0.5), (4, 0), 1)
    assert run.path[-1].tolist() == [3, 0] and run.label == "halving" and (weight == 1).all()


def test_it_is_copied_pickled_saved_and_drawn(torch):
    import matplotlib.pyplot as plt

    adapted = nnopt.from_torch(torch.optim.Adam, lr=0.1).replace(beta2=0.9)
    for twin in (copy.deepcopy(adapted), pickle.loads(pickle.dumps(adapted))):
        assert type(twin) is type(adapted) and twin.settings == adapted.settings
    run, file = nnopt.run("booth", adapted, steps=5), io.BytesIO()
    nnopt.save(file, run)
    assert nnopt.load(io.BytesIO(file.getvalue())).to_csv() == run.to_csv()
    loaded = nnopt.load(io.BytesIO(file.getvalue()), code=[nnopt.from_torch(torch.optim.Adam)])
    np.testing.assert_array_equal(loaded.fork(2).path, run.path)
    figure = nnopt.plot.state(run)
    assert "torch.Adam: exp_avg_sq" in [ax.get_title("left") for ax in figure.axes]
    plt.close(figure)


def test_it_races_in_the_explorer(torch):
    view = nnopt.explore(
        "booth", [nnopt.from_torch(torch.optim.Adam, lr=0.3), nnopt.Adam(0.3)], steps=20
    )
    theirs, ours = view.race
    np.testing.assert_allclose(theirs.path, ours.path, atol=1e-12)
    view.close()


def test_mistakes_are_named(torch):
    adam = torch.optim.Adam
    for mistake, words in [
        (lambda: nnopt.from_torch("adam"), "takes a class"),
        (lambda: nnopt.from_torch(nnopt.Adam), "takes a class"),
        (lambda: nnopt.from_torch(lambda params: 3), "not a PyTorch optimizer"),
        (lambda: nnopt.from_torch(adam, epz=1), "Did you mean 'eps'"),
        (lambda: nnopt.from_torch(adam, eps=-1), "Invalid epsilon"),
        (lambda: nnopt.from_torch(adam, betas=0.9), "betas must be 2 numbers"),
        (lambda: nnopt.from_torch(adam).step(np.ones(1), np.ones(1)), "torch.optim.Adam itself"),
        (lambda: nnopt.run("booth", nnopt.from_torch(torch.optim.SparseAdam)), "dense gradients"),
        (lambda: nnopt.run("booth", adam), "from_torch"),
    ]:
        with pytest.raises(nnopt.Error, match=words):
            mistake()
