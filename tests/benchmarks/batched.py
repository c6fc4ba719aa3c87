"""Many runs on a network side by side, against `train` and vmapped Optax; and `nnopt bench`."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnopt
from nnopt import datasets
from tests.benchmarks.harness import medians, show, target

STEPS, BATCH, EPOCHS = 450, 32, 10
RATES = np.geomspace(1e-4, 3e-2, 64)
RULE = """
import numpy as np, nnopt
class Signum(nnopt.Optimizer):
    beta: float = 0.9
    def update(self, x, g, m, t):
        m = self.beta * m + (1 - self.beta) * g
        return x - self.lr * np.sign(m), m
"""


def _digits():
    X, y = (part[: STEPS * BATCH // EPOCHS] for part in datasets.digits())
    return nnopt.MLP([64, 32, 10], dtype="float32"), X.astype("float32"), y


def _batched(rates=RATES, device="cpu"):
    problem = nnopt.problems.network(*_digits(), batch_size=BATCH)
    options = {"over": {"lr": rates}, "steps": STEPS, "device": device, "progress": False}
    return lambda: nnopt.sweep(problem, nnopt.Adam(), track=False, **options).loss


def _optax():
    import jax
    import optax

    net, X, y = _digits()
    orders = [np.random.default_rng([0, epoch]).permutation(len(X)) for epoch in range(EPOCHS)]
    rows, X, y = map(jax.numpy.asarray, (np.reshape(orders, (STEPS, BATCH)), X, y))

    def loss(params, rows):
        first, second = params["layer1"], params["layer2"]
        hidden = jax.numpy.tanh(X[rows] @ first["weight"].T + first["bias"])
        logits = hidden @ second["weight"].T + second["bias"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()

    def run(lr):
        adam = optax.adam(lr)

        def step(carried, rows):
            move, state = adam.update(jax.grad(loss)(carried[0], rows), carried[1])
            return (optax.apply_updates(carried[0], move), state), None

        (params, _), _ = jax.lax.scan(step, (net.params, adam.init(net.params)), rows)
        return loss(params, slice(None))

    compiled = jax.jit(jax.vmap(run))
    return lambda: np.asarray(compiled(RATES.astype("float32")))


def _first_call(maker):
    """In a new process, after the imports. nnopt's kernel is in its cache on disk."""
    code = (
        f"import time; from tests.benchmarks.batched import {maker}; call = {maker}()\n"
        "began = time.perf_counter(); call(); print(time.perf_counter() - began)"
    )
    runs = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(3))
    return float(np.median([*map(float, runs)]))


def bench_batched():
    (net, X, y), ours, theirs = _digits(), _batched(), _optax()

    def trained():
        options = {"batch_size": BATCH, "device": "cpu", "progress": False}
        return [
            nnopt.train(net.copy(), X, y, nnopt.Adam(lr), EPOCHS, **options).loss[-1]
            for lr in RATES
        ]

    np.testing.assert_allclose(ours(), theirs(), rtol=2e-2)
    np.testing.assert_allclose(ours(), trained(), rtol=2e-2)
    times = medians({"nnopt.sweep": ours, "Optax, vmapped and warm": theirs}, rounds=9)
    times |= medians({"64 calls of nnopt.train": trained}, rounds=1, warm=False)
    times |= {"nnopt's first call": _first_call("_batched"), "Optax's": _first_call("_optax")}
    show(f"64 rates × {STEPS} Adam steps of a 64-32-10 network on digits, float32", times)
    batched, optax, train, first, their_first = times.values()
    target("batched runs, train / nnopt", train / batched, 10)
    target("batched runs, warm Optax / nnopt", optax / batched, 1)
    target("batched runs, Optax's first call / nnopt", their_first / batched, 2)
    target("batched runs, Optax's first call / nnopt's", their_first / first)


def bench_report():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rule.py").write_text(RULE, "utf-8")
        began = time.perf_counter()
        command = [sys.executable, "-m", "nnopt", "bench", "rule.py:Signum"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    show("The default nnopt bench", {"a rule and four baselines": time.perf_counter() - began})
    target("nnopt bench, seconds", time.perf_counter() - began, at_most=180)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    target("the largest child process so far, GB", peak, at_most=2)


def bench_gpu_batched():
    rates = np.geomspace(1e-4, 3e-2, 1024)
    contenders = {name: _batched(rates, name) for name in ("cuda", "cpu")}
    np.testing.assert_allclose(contenders["cuda"](), contenders["cpu"](), rtol=2e-2)
    times = medians(contenders, rounds=3, warm=False)
    show("1,024 batched runs of the digits network. Set NNOPT_THREADS=2 for the target", times)
    target("batched runs, CPU / GPU", times["cpu"] / times["cuda"], 20)


def bench_mnist1d():
    """The published test accuracies are 32% and 68%."""
    train, test = datasets.mnist1d()
    print("\nMNIST-1D: Adam at 0.01, 6,000 steps in batches of 100, seeds 0 to 4")
    for sizes in ([40, 10], [40, 100, 100, 10]):
        found = []
        for seed in range(5):
            net = nnopt.MLP(sizes, activation="relu", seed=seed, dtype="float32")
            problem = nnopt.problems.network(net, *train, batch_size=100, validation=test)
            run = nnopt.run(problem, nnopt.Adam(0.01), steps=6000, seed=seed)
            found.append(100 * run.metrics["validation_accuracy"])
        for what, values in (("last", [a[-1] for a in found]), ("best", [a.max() for a in found])):
            low, middle, high = np.quantile(values, [0, 0.5, 1])
            print(f"  {sizes}, {what} test accuracy: {middle:.1f}% ({low:.1f} to {high:.1f})")
