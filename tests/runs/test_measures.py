"""`measure=` in every kind of run."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import nnopt
from nnopt import plot

ALL = ["sharpness", "update_ratio", "alignment", "effective_rank"]
H = {"W": np.arange(1.0, 13).reshape(3, 4), "b": np.array([0.5, 20.0])}
START = {"W": np.cos(np.arange(12.0)).reshape(3, 4), "b": np.array([1.0, -0.3])}
X, Y = nnopt.datasets.moons(64)


def loss(p):
    return sum((H[k] * p[k] ** 2).sum() for k in H) / 2


def bowl():
    return nnopt.Problem(loss, START, lambda p: {k: H[k] * p[k] for k in H})


def network():
    return nnopt.problems.network(nnopt.MLP([2, 6, 5, 2]), X, Y, batch_size=16)


def test_the_values_of_descent_on_a_bowl():
    found = nnopt.run(bowl(), nnopt.SGD(0.01), steps=5, measure=ALL).metrics
    before = {k: START[k] * (1 - 0.01 * H[k]) ** 4 for k in H}
    u = {k: -0.01 * H[k] * before[k] for k in H}
    norm = np.linalg.norm
    ratio = norm(np.concatenate([*u.values()], None)) / norm(
        np.concatenate([before[k] + u[k] for k in H], None)
    )
    shares = np.linalg.svd(u["W"])[1] / np.linalg.svd(u["W"])[1].sum()
    assert_allclose(found["sharpness"], 20, rtol=1e-3)
    assert_allclose(found["alignment"], [np.nan, *[1] * 5])
    assert found["update_ratio"][5] == pytest.approx(ratio)
    assert found["update_ratio of b"][5] == pytest.approx(norm(u["b"]) / norm(before["b"] + u["b"]))
    assert found["effective_rank"][5] == pytest.approx(np.prod(shares**-shares))


def test_adams_first_step_is_a_sign_step_and_its_sharpness_is_preconditioned():
    found = nnopt.run(bowl(), nnopt.Adam(0.01), steps=1, measure=ALL).metrics
    g, h = (np.concatenate([H[k] * one[k] for k in H], None) for one in (START, {"W": 1, "b": 1}))
    assert found["alignment"][1] == pytest.approx(abs(g).sum() / np.linalg.norm(g) / 14**0.5)
    assert_allclose(found["sharpness"], [np.nan, (h / abs(g)).max()], rtol=1e-3)


@pytest.mark.parametrize(
    "opt", [nnopt.Adam(0.01), nnopt.ScheduleFreeAdamW(), nnopt.Muon()], ids=str
)
def test_measuring_never_changes_the_path(opt):
    def vandal(params, optimizer):
        for leaf in params["layer1"].values():
            leaf[...] = np.random.random()
        return optimizer.steps

    measure = {name: name for name in ALL} | {"taken": vandal}
    plain, measured = (nnopt.run(network(), opt, steps=200, measure=m) for m in (None, measure))
    assert_array_equal(measured.path, plain.path)
    steps = measured.metrics["taken"][~np.isnan(measured.metrics["taken"])]
    assert len(steps) == 33 and (steps[0], steps[-1]) == (0, 200)
    assert_array_equal(measured.metrics["taken"][steps.astype(int)], steps)


def test_a_compiled_run_is_measured_too():
    plain = nnopt.run("rosenbrock", nnopt.Momentum(1e-3), steps=100)
    run = nnopt.run(
        "rosenbrock", nnopt.Momentum(1e-3), steps=100, measure="sharpness", measure_every=10
    )
    assert_array_equal(run.path, plain.path)
    x, y = run.path[::10].T
    hessians = np.transpose([[2 - 400 * y + 1200 * x**2, -400 * x], [-400 * x, 200 + 0 * x]])
    assert_allclose(run.columns()["sharpness"][::10], np.linalg.eigvalsh(hessians)[:, 1], rtol=1e-3)


def test_a_function_sees_the_state_laid_out_like_the_parameters():
    own = {"m": lambda params, optimizer: optimizer.state["b"]["W"][2, 3] / params["W"][2, 3]}
    run = nnopt.run(bowl(), nnopt.Momentum(0.01), steps=1, measure=own)
    assert run.metrics["m"][1] == pytest.approx(12 / (1 - 0.12))


def test_they_are_saved_forked_and_end_where_a_run_diverges(tmp_path):
    race = nnopt.compare(
        network(), [nnopt.SGD(0.1), nnopt.SGD(1e30, weight_decay=1)], steps=60, measure=ALL, seeds=3
    )
    nnopt.save(tmp_path / "race.npz", race)
    again = nnopt.load(tmp_path / "race.npz")
    for name, values in race[0].metrics.items():
        assert_array_equal(again[0].metrics[name], values)
    fork = race[0].fork(30, lr=0.5)
    assert_array_equal(fork.metrics["alignment"][:30], race[0].metrics["alignment"][:30])
    assert fork.metrics["alignment"][-1] == pytest.approx(1)
    assert race[1].diverged_at and np.isnan(race[1].metrics["sharpness"][-1])
    for name in ALL:
        axes = plot.metric(again, name, ax=Figure().subplots())
        assert np.isfinite(axes.lines[0].get_ydata()).all() and axes.collections  # a band
    with pytest.raises(nnopt.Error, match="Pass measure="):
        plot.metric(nnopt.run(bowl(), "sgd", steps=2), "alignment")


def test_tune_measures_the_runs_that_it_reports():
    over = {"lr": [1e-4, 0.05, 1.0]}
    race = nnopt.tune(bowl(), ["sgd"], steps=20, over=over, measure=["sharpness"], progress=False)
    assert race[0].optimizer.lr == 0.05
    assert race[0].metrics["sharpness"][-1] == pytest.approx(20, rel=1e-3)


def test_train_and_a_recorder_agree_with_a_run():
    net = nnopt.MLP([2, 6, 2], activation="tanh", dtype="float64")
    problem = nnopt.problems.network(net, X, Y, batch_size=None)
    run = nnopt.run(problem, nnopt.Adam(0.05), steps=6, measure=ALL)
    given = {"batch_size": None, "measure": ALL, "progress": False}
    history = nnopt.train(net.copy(), X, Y, nnopt.Adam(0.05), 6, **given)
    f, opt = net.loss_fn(X, Y), nnopt.Adam(0.05)
    recorder = nnopt.Recorder(measure=ALL, loss_fn=f)
    recorder.record(net.params, optimizer=opt)
    for _ in range(6):
        opt.step(net.params, grads := f.grad(net.params))
        recorder.record(net.params, optimizer=opt, grads=grads)
    for name in [*ALL, "effective_rank of layer1.weight"]:
        for other in (history.recorder, recorder):
            assert_allclose(other.metrics[name][1:], run.metrics[name][1:], rtol=2e-3)


def test_layers_are_drawn_by_pattern():
    run = nnopt.run(network(), nnopt.Muon(0.02), steps=20, measure=ALL[1:])
    figure = plot.layers(run, ["effective_rank", "update"], only="layer[12].weight", fig=Figure())
    rank, update = figure.axes
    assert len(rank.lines) == len(update.lines) == 2
    assert_array_equal(
        rank.lines[1].get_ydata(), run.metrics["effective_rank of layer2.weight"][1:]
    )
    with pytest.raises(nnopt.Error, match=r"No tensor is named like '\*attn\*'"):
        plot.layers(run, only="*attn*")


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (["sharpnes"], "sharpness"),
        ({"loss": len}, "another name"),
        ({"mine": 3}, "must be a function"),
        ({"mine": lambda params, optimizer: params}, "'mine' must be a single number"),
        (["effective_rank"], "needs a matrix"),
        (3, "a list of names"),
    ],
)
def test_mistakes_are_named(measure, message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.run("x² + y²", "sgd", steps=2, measure=measure)


@pytest.mark.peer
def test_second_derivatives_come_from_pytorch_and_jax():
    """At a kink of ReLU, differences of the gradient would be far off."""
    import jax
    import torch

    for relu, start in ((torch.relu, torch.tensor), (jax.nn.relu, jax.numpy.array)):
        problem = nnopt.Problem(
            lambda x, f=relu: (1.5 * x**2 + f(x)).sum(), start([1e-9, 2.0, 1.0])
        )
        run = nnopt.run(problem, nnopt.SGD(0.0), steps=1, measure=["sharpness"])
        assert_allclose(run.metrics["sharpness"], 3, rtol=1e-5)


@pytest.mark.peer
def test_a_module_with_dropout_and_batch_norm_keeps_its_path_and_its_statistics():
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 2)
    )
    x, y = torch.tensor(X, dtype=torch.float32), torch.tensor(Y)
    problem = nnopt.problems.network(
        model, x, y, loss=nn.CrossEntropyLoss(), batch_size=16, validation=(x, y)
    )
    plain, run = (nnopt.run(problem, nnopt.SGD(0.1), steps=8, measure=m) for m in (None, ALL))
    assert_array_equal(run.metrics["validation_loss"], plain.metrics["validation_loss"])

    model[2].eval()
    names, shapes = zip(*((n, p.shape) for n, p in model.named_parameters()), strict=True)

    def flat_loss(flat):
        parts = flat.split([shape.numel() for shape in shapes])
        params = {n: part.reshape(s) for n, part, s in zip(names, parts, shapes, strict=True)}
        return nn.functional.cross_entropy(torch.func.functional_call(model, params, x), y)

    hessian = torch.autograd.functional.hessian(flat_loss, torch.tensor(run.path[-1]))
    assert run.metrics["sharpness"][-1] == pytest.approx(np.linalg.eigvalsh(hessian)[-1], rel=2e-3)
