"""Rules with sums and matrices, beside Adam and beside their reference libraries."""

import tracemalloc

import numpy as np

import nnopt
from tests.benchmarks.harness import medians, show, target


class Elementwise(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * g / (abs(g) + 1e-8)


class Normalised(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * g / (np.linalg.norm(g) + 1e-8)


def arrays(*shape):
    return np.random.default_rng(0).standard_normal((2, *shape), np.float32)


def ours(opt, x, g):
    x = x.copy()
    return lambda: opt.step(x, g)


def in_torch(make, x, g):
    import torch

    x = torch.tensor(x)
    x.grad = torch.tensor(g)
    return make([x]).step


def in_optax(rule, x, g):
    import jax
    import optax

    def update(x, state, g):
        change, state = rule.update(g, state, x)
        return optax.apply_updates(x, change), state

    x, g, jitted = jax.numpy.array(x), jax.numpy.array(g), jax.jit(update, donate_argnums=(0, 1))
    carry = [x, rule.init(x)]

    def step():
        carry[:] = jax.block_until_ready(jitted(*carry, g))

    return step


def bench_tuning_with_a_norm():
    def tuning(cls):
        return lambda: nnopt.tune("rosenbrock", [cls()], progress=False)

    times = medians({cls.__name__: tuning(cls) for cls in (Elementwise, Normalised)})
    show("Tuning a user's rule on Rosenbrock", times)
    target("with a norm ÷ elementwise", times["Normalised"] / times["Elementwise"], at_most=2.5)


def bench_sums():
    import optax
    from prodigyopt import Prodigy

    x, g = arrays(1 << 24)
    steps = {cls.__name__: ours(cls(), x, g) for cls in (nnopt.Adam, nnopt.LAMB, nnopt.Prodigy)}
    steps["LAMB's reference"] = in_optax(optax.lamb(1e-3), x, g)
    steps["Prodigy's reference"] = in_torch(Prodigy, x, g)
    show("A step on 2^24 values", times := medians(steps, rounds=15))
    for name in ("LAMB", "Prodigy"):
        target(f"{name} ÷ Adam", times[name] / times["Adam"], at_most=2.5)
        target(f"its reference ÷ {name}", times[f"{name}'s reference"] / times[name], at_least=2)
        tracemalloc.start()
        steps[name]()
        target("memory beyond the state, MB", tracemalloc.get_traced_memory()[1] / 1e6, at_most=1)
        tracemalloc.stop()


def bench_matrices():
    import pytorch_optimizer

    x, g = arrays(512, 512)
    for name in ("Shampoo", "SOAP"):
        steps = {"nnopt": ours(getattr(nnopt, name)(), x, g)}
        steps["reference"] = in_torch(getattr(pytorch_optimizer, name), x, g)
        times = medians(steps, rounds=5, inner=10)  # SOAP refreshes its bases every tenth step
        show(f"{name} on a 512 × 512 matrix", times)
        target("nnopt ÷ its reference", times["nnopt"] / times["reference"], at_most=1)


def bench_gpu_sums():
    gpu = nnopt.device("cuda")
    x, g = gpu.put(list(arrays(1 << 26)))

    def timed(cls):
        step = ours(cls(), x, g)
        return lambda: (step(), gpu.synchronize())

    times = medians({cls.__name__: timed(cls) for cls in (nnopt.Adam, nnopt.LAMB, nnopt.Prodigy)})
    show("A step on 2^26 values, on the GPU", times)
    for name in ("LAMB", "Prodigy"):
        target(f"{name} ÷ Adam", times[name] / times["Adam"], at_most=2.5)
