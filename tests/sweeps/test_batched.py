"""Runs that step side by side on a network or a linear model are the runs that `run` takes."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnopt
from nnopt import problems
from nnopt._engine.batched_step import BatchedState
from nnopt._experiments.sweeps import eager
from nnopt._problems.networks.quick_tanh import quick_tanh
from nnopt.schedules import Cosine, StepDecay
from tests.public import RULES

X, Y = nnopt.datasets.spirals(45)
HELD_OUT = nnopt.datasets.spirals(21, seed=1)
WITH_MATRICES = {"Adafactor", "Muon", "Shampoo", "SOAP", "Backtracking", "Newton", "LBFGS"}
WITH_MATRICES |= {"NorMuon", "Sophia"}  # the last draws random numbers


def network(sizes=(2, 5, 3), **options):
    net = nnopt.MLP(sizes, **options)
    return problems.network(net, X, Y % max(2, sizes[-1]), batch_size=10)


PROBLEMS = {
    "tanh": network(),
    "relu, one output": network((2, 4, 3, 1), activation="relu"),
    "squared error": network(loss="squared_error"),
    "logistic": problems.logistic(X, Y > 0, 0.1, intercept=True, batch_size=8),
    "softmax": problems.logistic(X, Y, 0.1, intercept=True, batch_size=8, validation=HELD_OUT),
    "least squares": problems.least_squares(X, np.c_[Y, -Y], intercept=True),
    "quadratic": problems.quadratic(6, 10, rotated=True),
    "rosenbrock": problems.rosenbrock(4),
}


class Extragradient(nnopt.Optimizer):
    def update(self, x, g, t, *, f):
        ahead = x - self.lr * g
        return x - self.lr * f.grad(ahead) * np.minimum(f(ahead) / f(x), 1)


class Swapping(nnopt.Optimizer):
    """Its slots start from x, take each other's old values, and hold a maximum."""

    def init(self, x):
        return {"a": x * self.lr, "peak": float(np.max(np.abs(x)))}

    def update(self, x, g, a, b, peak, t):
        peak = np.maximum(0.9 * peak, np.max(np.abs(g)))
        return x - self.lr * (g + a - b) / (peak + np.mean(x**2)), x, a, peak


@pytest.fixture
def only_batches(monkeypatch):
    monkeypatch.setattr(
        eager.SequentialTask, "execute", lambda *_: pytest.fail("It went one by one.")
    )


def assert_runs_agree(grid, tolerance=1e-9):
    for index in np.ndindex(grid.shape):
        run = grid.run(index)
        assert (run.diverged_at or -1) == grid.diverged_at[index]
        if run.diverged_at is None:
            np.testing.assert_allclose(grid.final[index], run.path[-1].ravel(), 0, tolerance)
            np.testing.assert_allclose(grid.loss[index], run.final_loss, 100 * tolerance)
            np.testing.assert_allclose(grid.best_loss[index], run.loss.min(), 100 * tolerance)


@pytest.mark.parametrize(
    "rule",
    [
        *(cls() for name, cls in RULES.items() if name not in WITH_MATRICES),
        Extragradient(),
        Swapping(),
        nnopt.SAM(nnopt.LAMB(clip_norm=0.1, weight_decay=0.1)),
        nnopt.Lookahead(nnopt.Prodigy(), k=2),
        nnopt.Adam(clip_norm=0.2, rescale_grad=2, schedule=StepDecay(1, 0.5, per="epoch")),
    ],
    ids=repr,
)
def test_every_traced_rule(rule, only_batches):
    over = {"lr": [0.01, 0.1], "seed": [0, 5]}
    assert_runs_agree(nnopt.sweep(PROBLEMS["tanh"], rule, over=over, steps=12, device="cpu"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_problem_on_every_device(name, any_device, only_batches, limit):
    limit(batch_compiles_from=0)
    over = {"beta1": [0.5, 0.9], "noise": [0, 0.1], "seed": [3, 4]}
    options = {"over": over, "steps": 11, "box": (-3, 3), "device": any_device}
    assert_runs_agree(nnopt.sweep(PROBLEMS[name], nnopt.Adam(0.05), **options))


@pytest.mark.parametrize(
    "rule",
    [nnopt.SAM(nnopt.LAMB(clip_norm=0.1)), nnopt.ScheduleFreeAdamW(), Extragradient()],
    ids=repr,
)
def test_sums_solutions_and_calls_of_f_on_every_device(rule, any_device, only_batches, limit):
    limit(batch_compiles_from=0)
    options = {"over": {"lr": [0.01, 0.1]}, "steps": 7, "device": any_device}
    assert_runs_agree(nnopt.sweep(PROBLEMS["tanh"], rule, **options))


def test_settings_that_change_the_rule_get_stacks_of_their_own(only_batches):
    over = {
        "schedule": [None, Cosine(9)],
        "weight_decay": [0, 0.1],
        "eps_at": ["inside", "uncorrected"],
    }
    assert_runs_agree(
        nnopt.sweep(PROBLEMS["logistic"], nnopt.Adam(0.1, eps=0.1), over=over, steps=9)
    )


def test_a_diverged_run_disturbs_no_other_in_its_batch(only_batches):
    problem, options = PROBLEMS["squared error"], {"steps": 200, "record": [1, 199]}
    mixed = nnopt.sweep(problem, nnopt.Momentum(), over={"lr": [0.01, 1e6, 0.02]}, **options)
    calm = nnopt.sweep(problem, nnopt.Momentum(), over={"lr": [0.01, 0.02]}, **options)
    assert mixed.diverged.tolist() == [False, True, False]
    assert np.isnan(mixed.path_loss[1]).tolist() == [False, True]
    np.testing.assert_array_equal(mixed.path[::2], calm.path)
    assert_runs_agree(mixed)


def test_the_cut_into_threads_and_jobs_changes_no_bit(limit):
    def final(**options):
        over = {"lr": np.geomspace(0.01, 1, 7), "seed": [0, 1]}
        grid = nnopt.sweep(network(dtype="float32"), nnopt.LAMB(), over=over, steps=30, **options)
        return grid.final, grid.loss

    whole = final()
    limit(batch_bytes=3000)
    limit(thread_bytes=1)
    np.testing.assert_equal(final(), whole)
    limit(job_steps=1)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(final(executor=pool), whole)


@pytest.mark.peer
def test_batches_are_cut_to_the_gpus_memory_and_a_step_never_waits(monkeypatch):
    from tests.devices.host_cupy import installed

    def counts(steps):
        gpu.launches = gpu.waits = 0
        options = {"over": {"lr": np.geomspace(0.01, 1, 6)}, "steps": steps, "device": "cuda"}
        nnopt.sweep(PROBLEMS["tanh"], nnopt.Adam(), **options)
        return gpu.launches, gpu.waits

    with installed() as gpu:
        counts(1)
        (few, waits), (many, same) = counts(5), counts(25)
        assert (few, many, waits) == (5, 25, same)
        monkeypatch.setattr(gpu, "free_bytes", 1)
        assert counts(5)[0] == 6 * 5


def test_the_quick_tanh_is_within_six_units_in_the_last_place():
    x = np.r_[np.linspace(-12, 12, 100_001), np.geomspace(1e-30, 1e30, 999), np.inf].astype("f4")
    exact = np.tanh(x.astype(float))
    assert (abs(quick_tanh()(x.copy()) - exact) <= 6 * np.spacing(abs(exact).astype("f4"))).all()
    assert np.isnan(quick_tanh()(np.array([np.nan], "f4"))).all()


def test_what_is_not_traced_goes_one_by_one():
    assert_runs_agree(
        nnopt.sweep(PROBLEMS["tanh"], nnopt.Backtracking(), over={"lr": [0.01, 0.1]}, steps=5), 0
    )


def test_rules_with_matrix_algebra_share_the_batched_gradients(only_batches):
    for opt in nnopt.Muon(), nnopt.Shampoo():
        assert_runs_agree(nnopt.sweep(PROBLEMS["tanh"], opt, over={"lr": [0.01, 0.1]}, steps=5))


def test_ctrl_c_stops_every_thread(monkeypatch, limit):
    limit(thread_bytes=1)
    limit(batch_compiles_from=np.inf)
    taken, step = [], BatchedState.step

    def counted(state, t, *rest):
        taken.append(t)
        if t == 20 and threading.current_thread() is threading.main_thread():
            _thread.interrupt_main()
        step(state, t, *rest)

    monkeypatch.setattr(BatchedState, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        nnopt.sweep(PROBLEMS["tanh"], nnopt.SGD(), over={"lr": [0.1, 0.2]}, steps=100_000)
    count = len(taken)
    time.sleep(0.05)
    assert count == len(taken) < 100_000
