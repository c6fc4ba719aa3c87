"""Every function, table, figure and file, on problems of any size."""

import io
import itertools
import multiprocessing
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import nnopt
from nnopt import datasets, problems
from nnopt.__main__ import main
from tests.public import RULES

X, Y = datasets.moons(60)
pytestmark = pytest.mark.filterwarnings("ignore:The best hyperparameter")


def reloaded(thing, **options):
    nnopt.save(file := io.BytesIO(), thing)
    return nnopt.load(io.BytesIO(file.getvalue()), **options)


def network(**options):
    return problems.network(nnopt.MLP([2, 5, 2]), X, Y, **options)


@pytest.mark.parametrize("rotated", [False, True])
def test_descent_on_a_quadratic_follows_its_closed_form(rotated):
    curvatures = np.geomspace(1, 100, 50)
    run = nnopt.run(problems.quadratic(50, 100, rotated=rotated), nnopt.SGD(0.015), steps=30)
    squares = problems.quadratic(50, 100).start ** 2
    expected = (
        squares * curvatures * (1 - 0.015 * curvatures) ** (2 * np.arange(31)[:, None])
    ).sum(1) / 2
    np.testing.assert_allclose(run.loss, expected, 1e-12)
    assert run.evaluations.tolist() == list(range(31))
    assert run.seconds[0] == 0 and (np.diff(run.seconds) > 0).all()


@pytest.mark.peer
def test_the_ready_made_problems_agree_with_scipy_and_scikit_learn():
    from scipy.optimize import rosen, rosen_der
    from sklearn.linear_model import LogisticRegression

    x = np.random.default_rng(0).normal(size=7)
    assert problems.rosenbrock(7)(x) == pytest.approx(rosen(x), rel=1e-14)
    np.testing.assert_allclose(problems.rosenbrock(7).grad(x), rosen_der(x), 1e-13)
    for (points, labels), intercept in itertools.product(
        [(X, Y), datasets.spirals(60)], [False, True]
    ):
        words = np.array(["a", "b", "c"])[labels]
        theirs = LogisticRegression(C=1 / (0.1 * 60), fit_intercept=intercept, tol=1e-12).fit(
            points, words
        )
        run = nnopt.run(
            problems.logistic(points, words, 0.1, intercept=intercept), nnopt.Nesterov(0.5)
        )
        expected = np.column_stack([theirs.coef_, theirs.intercept_])[:, : 2 + intercept]
        np.testing.assert_allclose(run.final.T, expected.squeeze(), atol=1e-6)
        assert run.metrics["accuracy"][-1] == theirs.score(points, words)


def test_least_squares_reaches_the_normal_equations_solution():
    run = nnopt.run(problems.least_squares(X, Y, intercept=True), nnopt.Momentum(0.3))
    design = np.column_stack([X, np.ones(60)])
    best = np.linalg.solve(design.T @ design, design.T @ Y)
    np.testing.assert_allclose(run.final, best, atol=1e-9)
    assert run.final_loss == pytest.approx(np.mean((design @ best - Y) ** 2) / 2)


def test_reddis_counterexample():
    """The mean slope is positive, so the best point is -1. Adam forgets the one large gradient."""
    slopes = np.array([4.0, -1.0, -1.0])
    problem = nnopt.Problem(lambda x, c: np.mean(c) * x, 0.0, data=slopes, batch_size=1)
    settings = {"lr": 0.02, "beta1": 0.0, "beta2": 1 / 17}
    field = [nnopt.Adam(**settings), nnopt.AMSGrad(**settings)]
    adam, amsgrad = nnopt.compare(problem, field, steps=3000, box=(-1, 1))
    assert adam.final > 0.9 and amsgrad.final < -0.9
    np.testing.assert_allclose(adam.loss, adam.path * 2 / 3)


@pytest.mark.parametrize("name", RULES)
def test_a_network_runs_as_it_trains(name):
    opt = RULES[name](
        0.05,
        clip_norm=0.3,
        weight_decay=0.01,
        schedule=nnopt.schedules.Exponential(0.5, per="epoch"),
    )
    net = nnopt.MLP([2, 5, 2])
    problem = problems.network(net, X, Y, batch_size=16, validation=(X[:9], Y[:9]))
    run = nnopt.run(problem, opt, steps=12, seed=3)
    history = nnopt.train(net, X, Y, opt, 3, batch_size=16, seed=3, validation=(X[:9], Y[:9]))
    nnopt.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9), run.final, net.params)
    np.testing.assert_allclose(run.loss[::4], history.loss, 1e-9)
    np.testing.assert_allclose(run.lr, history.lr)
    np.testing.assert_allclose(run.metrics["validation_loss"][::4], history.validation_loss, 1e-9)
    for slot in history.recorder.sizes.keys() - {"gradient"}:  # a run's is that of the next step
        ours, theirs = (one.recorder.sizes[slot]["layer1.weight"][-1] for one in (run, history))
        assert ours == pytest.approx(theirs, rel=1e-6)


@pytest.mark.peer
def test_a_module_follows_pytorchs_own_loop_on_the_same_batches():
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2)
    ).double()
    model[3].bias.requires_grad = False
    problem = problems.network(model, X, Y, loss=nn.functional.cross_entropy, batch_size=20)
    field = [nnopt.Adam(0.05), nnopt.from_torch(torch.optim.Adam, lr=0.05)]
    race = nnopt.compare(problem, field, steps=7, seed=5)
    assert model[1].num_batches_tracked == 0
    theirs = torch.optim.Adam(model.parameters(), 0.05)
    for step in range(7):
        inputs, targets = problem.batch(step, seed=5)
        theirs.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        theirs.step()
    loss = nn.functional.cross_entropy(model(torch.tensor(X)), torch.tensor(Y)).item()
    for run in race:
        torch.testing.assert_close(
            run.final, {n: p.detach() for n, p in model.named_parameters() if p.requires_grad}
        )
        assert run.final_loss == pytest.approx(loss) and run.evaluations[-1] == 7
    again = reloaded(race, code=[model, nn.functional.cross_entropy, field[1]])
    assert again[0].fork(3).final_loss == pytest.approx(loss)

    dropping = problems.network(
        nn.Sequential(nn.Linear(2, 9), nn.Dropout(), nn.Linear(9, 2)),
        X,
        Y,
        loss=nn.CrossEntropyLoss(),
    )
    before = torch.get_rng_state()
    a, b = nnopt.compare(
        dropping, [nnopt.SGD(0.1), nnopt.from_torch(torch.optim.SGD, lr=0.1)], steps=5
    )
    np.testing.assert_allclose(a.path, b.path, atol=1e-6)
    assert a.path.dtype == np.float32 and torch.equal(before, torch.get_rng_state())


def test_optimizers_meet_the_same_start_batches_and_noise():
    problem = nnopt.Problem(
        lambda x, rows: np.mean(rows) * np.sum(x),
        lambda seed: np.full(5, seed),
        data=np.arange(6.0),
        batch_size=4,
    )
    a, b = nnopt.compare(problem, [nnopt.SGD(1), nnopt.Adam()], steps=200, noise=2, seed=7)
    assert a.start.tolist() == b.start.tolist() == [7] * 5
    np.testing.assert_array_equal(a.noisy_grad, b.noisy_grad)
    np.testing.assert_allclose(-np.diff(a.path, axis=0), a.noisy_grad[:-1], atol=1e-12)
    assert sorted([*problem.batch(2, 7), *problem.batch(3, 7)]) == list(range(6))
    noise = a.noisy_grad - a.grad
    assert (
        noise.std() == pytest.approx(2, rel=0.1)
        and abs(np.corrcoef(noise.T) - np.eye(5)).max() < 0.25
    )
    flat = nnopt.run(nnopt.Surface("0x"), nnopt.SGD(), steps=200, noise=2, seed=7)
    np.testing.assert_allclose(noise[:, :2], flat.noisy_grad, atol=1e-12)


class Factored(nnopt.Optimizer):
    """State of its own shape, and on itself."""

    def update(self, x, g, rows, t):
        self.calls = getattr(self, "calls", 0) + 1
        rows = (g**2).mean(axis=-1, keepdims=True) + (rows if t > 1 else 0)
        return x - self.lr * g / np.sqrt(rows + 1 / self.calls), rows


@pytest.mark.parametrize("opt", [nnopt.NAdam(0.05), nnopt.Muon(0.05), Factored(0.05)], ids=repr)
@pytest.mark.parametrize("budget", [32e6, 3000])
@pytest.mark.parametrize("make", [lambda: network(batch_size=16), lambda: problems.rosenbrock(30)])
def test_forks_and_files_go_on_as_the_unbroken_run(opt, budget, make, limit):
    limit(history_bytes=budget)
    limit(scored_everywhere_until=0)
    run = nnopt.run(make(), opt, steps=150, noise=0.1)
    assert (len(run.path) < 151) == (budget == 3000) and run.path_steps[-1] == 150
    for fork in (run.fork(41).fork(90), reloaded(run.fork(0).fork(7), code=Factored).fork(150)):
        np.testing.assert_array_equal(fork.path[-1], run.path[-1])
        assert (
            np.isin(run.loss, fork.loss).all()
            and fork.evaluations.tolist() == fork.loss_steps.tolist()
        )
    other = run.fork(41, nnopt.SGD(1e-4), steps=41)
    np.testing.assert_array_equal(
        other.path[-1], nnopt.run(run.problem, opt, steps=41, noise=0.1).path[-1]
    )
    assert len(nnopt.plot.state(nnopt.Race([run, other])).axes) > 3


def test_divergence_is_a_result_at_any_size(limit):
    for budget in (32e6, 3000):
        limit(history_bytes=budget)
        race = nnopt.compare(
            problems.quadratic(30, 1e4), [nnopt.SGD(1), nnopt.SGD(1e-4)], np.ones(30), 100
        )
        wild = race.ranking()[-1]
        assert wild.diverged_at == 39  # the first k with 1e4 · 9999^2k / 2 above 1.8e308
        assert (
            wild.final_loss == np.inf
            and np.isnan(wild.final).all()
            and np.isnan(wild.loss[40:]).all()
        )
        assert "diverged at step 39" in repr(reloaded(race))
        assert len(nnopt.plot.summary(race).axes) == 2


def test_memory_stays_within_a_budget():
    problem = problems.quadratic(200_000, 10)
    nnopt.run(problem, nnopt.Adam(), steps=1)
    tracemalloc.start()
    run = nnopt.run(problem, nnopt.Adam(0.01), steps=200)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 34e6 and peak < 2 * 32e6 + 16e6  # whole, its rows would take 1.3 GB
    assert len(run.loss) == 201 and run.final_loss == pytest.approx(problem(run.final))
    with pytest.raises(KeyError, match="too large to keep"):
        run.state["m"]


def test_sweeps_tuning_and_tournaments():
    bowl = problems.quadratic(3, 9)
    rates = [0.05, 0.2, 0.5]
    grid = nnopt.sweep(bowl, nnopt.SGD(), [np.ones(3), np.zeros(3)], {"lr": rates}, 900, record=[2])
    np.testing.assert_allclose(grid.path[:, 0, 0], (1 - np.outer(rates, [1, 3, 9])) ** 2, 1e-12)
    assert grid.diverged.tolist() == [[False] * 2] * 2 + [[True, False]]
    assert grid.steps_to_tolerance[1].tolist() == [20, 0]  # the first k with 5 · 0.64^k < 0.001
    assert reloaded(grid).run(1, 0).final_loss == grid.loss[1, 0]
    assert grid.columns()["start"].tolist() == [0, 1] * 3 and "2 starts" in grid.table().caption
    assert nnopt.tune(bowl, "sgd", np.ones(3), steps=99, over={"lr": rates})[0].optimizer.lr == 0.2

    field = [network(batch_size=16), problems.logistic(X, Y, batch_size=8)]
    result = nnopt.tournament(field, ["sgd", "adam"], steps=(3, 10), seeds=2, budget=4)
    assert (
        result.loss.shape == (8, 2) and "batches of 16 from 60 samples, 2 seeds" in result.caption
    )
    for row in (1, 6):
        again = [run.final_loss for run in reloaded(result).race(row)]
        assert again == [run.final_loss for run in result.race(row)]
        np.testing.assert_allclose(again, result.loss[row], 1e-14)  # batching changes the rounding
    assert len(result.columns()["loss"]) == 16 and nnopt.plot.ranks(result).texts
    with pytest.raises(ValueError, match="Only a surface can be rotated"):
        nnopt.tournament(bowl, rotations=[0, 30])


@pytest.mark.parametrize("n", [3, 9, 200])
def test_batching_changes_no_bit_of_a_loss_where_no_matrix_is_multiplied(n):
    starts = np.random.default_rng(n).uniform(-1, 1, (20, n))
    for problem in (problems.quadratic(n, 9), problems.rosenbrock(n)):
        grid = nnopt.sweep(problem, nnopt.SGD(1e-4), starts, steps=5)
        alone = [nnopt.run(problem, nnopt.SGD(1e-4), start, 5).final_loss for start in starts]
        assert grid.loss.tolist() == alone


def test_a_sweep_over_seeds_draws_each_start_and_runs_in_other_processes():
    problem = nnopt.Problem(
        lambda p: np.sum(p["w"] ** 2), lambda seed: {"w": np.full((2, 2), seed)}
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        grid = nnopt.sweep(
            problem, nnopt.SGD(0.25), over={"seed": [1, 2, 4]}, steps=1, executor=pool
        )
    assert grid.loss.tolist() == [1, 4, 16] and grid.run(2).start["w"].max() == 4
    given = nnopt.sweep(problem, nnopt.SGD(0.25), [{"w": np.eye(2)}] * 2, steps=1)
    assert given.loss.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("count", [3, 40])  # one by one, and side by side
def test_one_variable_is_swept_like_many(count):
    opt = nnopt.Adam(0.1, eps=0, clip_norm=0.5)
    starts, options = np.linspace(-2, 2.1, count), {"steps": 20, "noise": 0.3, "box": (-2, 2.1)}
    fused = nnopt.sweep("f(x) = x^4 - 3x^2", opt, starts, **options)

    def loss(x):
        return x**4 - 3 * x**2 if x < 9 else 0

    with pytest.raises(nnopt.Error, match=r"A flat list of starts is one vector.*nnopt\.Problem"):
        nnopt.sweep(loss, opt, starts, **options)
    called = nnopt.sweep(nnopt.Problem(loss, 0), opt, starts, **options)
    np.testing.assert_allclose(fused.final, called.final, 1e-9)
    assert fused.minima[0].loss == pytest.approx(-2.25) and not fused.diverged.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nnopt.Problem("J(θ) = θ^4 - 3θ^2", -2),
        lambda: nnopt.Problem(lambda p: p["w"] ** 2 + 3 * p["b"] ** 2, {"w": 1, "b": 2}),
        lambda: problems.least_squares(X, Y, batch_size=8),
        lambda: network(batch_size=16, validation=(X, Y)),
    ],
)
def test_every_figure_and_table(make, tmp_path):
    problem = make()
    race = nnopt.tune(problem, ["sgd", "adam"], steps=12, over={"lr": (1e-3, 0.1)}, budget=3)
    across = {1: "θ", 2: "w" if problem._data is None else "w₀"}.get(problem.size, "component 1")
    assert nnopt.plot.trajectories(race, step=5).get_xlabel().startswith(across)
    for draw in ("summary", "state", "multiples", "layers", "training", "sensitivity", "scores"):
        figure = getattr(nnopt.plot, draw)(race)
        figure.figure.savefig(io.BytesIO(), format="raw", dpi=20)
    grid = nnopt.sweep(problem, "adam", over={"lr": [0.01, 0.1], "beta1": [0, 0.9]}, steps=3)
    assert nnopt.plot.settings_map(grid).collections
    assert nnopt.plot.animate(race, tmp_path / "a.gif", seconds=0.1, dpi=30).stat().st_size
    assert race.table().columns()["evaluations"] == [12, 12]
    every = [loss for group in race.repeats.values() for run in group for loss in run.loss]
    assert race.columns()["loss"].tolist() == every
    assert reloaded(race).to_csv() == race.to_csv() and reloaded(race).caption == race.caption
    if problem.size == 2:
        assert nnopt.plot.surface3d(race).get_xlabel() == across
    else:
        with pytest.raises(ValueError, match="needs two variables"):
            nnopt.plot.surface3d(race)


def test_sharpness_and_planes_take_problems():
    bowl = problems.quadratic(20, 50)
    race = nnopt.compare(bowl, ["sgd", "adam"], steps=20)
    assert nnopt.sharpness(bowl, race[0]) == pytest.approx(50, rel=1e-4)
    assert nnopt.loss_plane(bowl, race, resolution=3).paths["Adam"].loss[-1] == race[1].final_loss


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "mine.py").write_text("def loss(x):\n    return (x**2).sum()\n", "utf-8")
    for words, expected in [
        (["mine.py:loss", "sgd:lr=0.25", "--start", "4", "-4", "8"], "24  2  -2  4"),
        (["f(w) = w^2", "sgd:lr=0.25", "--start", "-4"], "4  -2"),
        (
            [
                "quadratic(4, 1, rotated=true)",
                "sgd:lr=0.5",
                "--start=1,1,1,1",
                "-o",
                "a.npz",
                "-o",
                "a.png",
                "-o",
                "a.html",
            ],
            "0.5",
        ),
    ]:
        assert not main(["compare", *words, "--steps", "1"])
        assert (
            expected.split()
            == capsys.readouterr().out.splitlines()[1].split()[3:][: len(expected.split())]
        )
    assert not main(["show", "a.npz"]) and "Quadratic (n=4" in capsys.readouterr().out
    assert main(["compare", "mine.py:los"]) and "Did you mean 'loss'" in capsys.readouterr().err


@pytest.mark.parametrize("other", [1.0, np.ones(2)])
def test_a_key_with_a_line_break_prints_as_a_table(other):
    problem = nnopt.Problem(lambda p: p["a\nb"] ** 2 + np.sum(p["c"] ** 2), {"a\nb": 1, "c": other})
    table = nnopt.compare(problem, [nnopt.SGD(0.25)], steps=1).table()
    assert table.columns()["a b"] == [0.5] and len(table.to_text().splitlines()) == 3


def test_a_network_takes_the_batches_of_its_own_problem():
    (X, y), net = nnopt.datasets.spirals(30), nnopt.MLP([2, 4, 3])
    inputs, targets = nnopt.problems.network(net, X, y, batch_size=8).batch(0, 0)
    labels = [y[(row == X).all(axis=1)][0] for row in inputs]
    assert net.loss_fn(inputs, targets)(net.params) == net.loss(inputs, labels)
