"""Sweeps beside jitted Optax, batched NumPy and batched PyTorch, and the wait for a first tuning.

The peers get hand-written gradients and keep only the end points. With `track=False` a sweep keeps
those and the step at which a run diverged; by default also its best loss and its arrival.
"""

import functools
import os
import subprocess
import sys
import tempfile

import numpy as np

import nnopt
from tests.benchmarks.harness import medians, show, target

SIDE, STEPS, LR = 256, 500, 0.05


def himmelblau(xp, x, y):
    a, b = x * x + y - 11, x + y * y - 7
    return 4 * x * a + 2 * b, 2 * a + 4 * y * b


def rastrigin(xp, x, y):
    return tuple(2 * u + 20 * np.pi * xp.sin(2 * np.pi * u) for u in (x, y))


def with_numpy(gradient, starts):
    def work():
        p = starts.T.copy()
        m, v = np.zeros_like(p), np.zeros_like(p)
        for t in range(1, STEPS + 1):
            g = np.stack(gradient(np, *p))
            m = 0.9 * m + 0.1 * g
            v = 0.999 * v + 0.001 * g * g
            p -= LR * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        return p.T

    return work


def with_torch(gradient, starts):
    import torch

    def work():
        p = torch.from_numpy(starts.T.copy())
        adam = torch.optim.Adam([p], lr=LR, fused=True)
        for _ in range(STEPS):
            p.grad = torch.stack(gradient(torch, *p))
            adam.step()
        return p.numpy().T

    return work


def with_optax(gradient, starts, platform="cpu"):
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_enable_x64", True)
    adam, where = optax.adam(LR), jax.devices(platform)[0]

    def step(carried, _):
        p, state = carried
        move, state = adam.update(jnp.stack(gradient(jnp, *p)), state)
        return (optax.apply_updates(p, move), state), None

    def one(p):
        return jax.lax.scan(step, (p, adam.init(p)), length=STEPS)[0][0]

    every = jax.jit(jax.vmap(one))
    return lambda: np.asarray(every(jax.device_put(starts, where)))


def timed(gradient, dtype, peers, device="cpu"):
    surface = getattr(nnopt.surfaces, gradient.__name__)
    lines = (np.linspace(*ends, SIDE) for ends in surface.domain)
    starts = np.stack(np.meshgrid(*lines), -1).reshape(-1, 2).astype(dtype)
    options = {"steps": STEPS, "dtype": dtype, "device": device, "progress": False}
    ours = functools.partial(nnopt.sweep, surface, nnopt.Adam(LR), starts, **options)
    contenders = {"nnopt": lambda: ours(track=False).final, "tracked": lambda: ours().final}
    contenders |= {name: peer(gradient, starts) for name, peer in peers.items()}
    ends = {name: work() for name, work in contenders.items()}
    for name, end in ends.items():
        assert end.dtype == dtype, name
        assert (np.abs(end - ends["nnopt"]).max(axis=1) < 0.02).mean() > 0.995, name
    times = medians(contenders, rounds=9, warm=False)
    show(f"{surface.name}, {SIDE} × {SIDE} starts, {STEPS} Adam steps, {np.dtype(dtype)}", times)
    return times


def bench_sweep_of_arithmetic():
    for dtype in (np.float64, np.float32):
        times = timed(himmelblau, dtype, {"Optax": with_optax, "NumPy": with_numpy})
        target("tracked, times faster than Optax", times["Optax"] / times["tracked"])
        target("times faster than Optax", times["Optax"] / times["nnopt"], at_least=1.5)
        target("times faster than NumPy", times["NumPy"] / times["nnopt"], at_least=6)


def bench_sweep_of_sines():
    peers = {"Optax": with_optax, "NumPy": with_numpy, "PyTorch": with_torch}
    for dtype in (np.float64, np.float32):
        times = timed(rastrigin, dtype, peers)
        target(
            "time over the fastest peer's", times["nnopt"] / min(map(times.get, peers)), at_most=1.2
        )


def bench_first_tuning():
    script = (
        "import time; began = time.perf_counter()\n"
        "import nnopt; race = nnopt.tune('rosenbrock', budget=61, progress=False)\n"
        "assert len(race) == 7; print(time.perf_counter() - began)"
    )
    with tempfile.TemporaryDirectory() as empty:
        command, settings = (
            [sys.executable, "-W", "ignore", "-c", script],
            {"NNOPT_CACHE_DIR": empty},
        )
        seconds = float(subprocess.check_output(command, env=os.environ | settings))
    show(
        "Seven optimizers at 61 rates, in a new process with no cache", {"import and tune": seconds}
    )
    target("seconds", seconds, at_most=2)


def bench_gpu_sweep():
    """Both start from the host's memory and end there."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it shares the GPU with CuPy
    import jax

    platform = jax.default_backend()
    peers = {f"Optax, {platform}": lambda gradient, starts: with_optax(gradient, starts, platform)}
    for dtype in (np.float64, np.float32):
        ours, _, theirs = timed(himmelblau, dtype, peers, "cuda").values()
        target("times faster than Optax", theirs / ours, at_least=None if platform == "cpu" else 2)
