"""One Adam step in float32, beside PyTorch, Optax, plain array code and the memory's own speed."""

import tracemalloc

import numpy as np

import nnopt
from nnopt._devices.cpu import PIECE
from nnopt._devices.jit import jit
from nnopt._devices.threads import in_parallel
from tests.benchmarks.harness import medians, show, target

OURS, CHECKED, TORCH = "nnopt, check_finite=False", "nnopt", "PyTorch, fused"

# Reads four arrays and writes three, as Adam does, with next to no arithmetic.
MOVE = """
def kernel(g, x, m, v):
    for i in range(g.size):
        x[i], m[i], v[i] = x[i] + g[i], m[i] + g[i], v[i] + g[i]
"""


def gradients(count, size):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(size, np.float32) for _ in range(count)]


class Contenders(dict):
    """Steps by name. Each starts from zeros of its own, and `agree` compares where they end."""

    def __init__(self, grads, device):
        import torch

        self.device, self.grads, self.ends = device, device.put(grads), {}
        for name, check in ((OURS, False), (CHECKED, True)):
            self.add(name, nnopt.Adam(check_finite=check).step)
        tensors = [torch.zeros(g.shape, device=device.name) for g in grads]
        for tensor, g in zip(tensors, grads, strict=True):
            tensor.grad = torch.tensor(g, device=device.name)
        self[TORCH] = torch.optim.Adam(tensors, fused=True).step
        self.ends[TORCH] = lambda: tensors

    def add(self, name, step):
        params = nnopt.tree.zeros_like(self.grads)
        self[name], self.ends[name] = lambda: step(params, self.grads), lambda: params

    def add_plain(self, name):
        state = {"t": 0, "m": [0] * len(self.grads), "v": [0] * len(self.grads)}

        def step(params, grads):
            t = state["t"] = state["t"] + 1
            for i, (x, g) in enumerate(zip(params, grads, strict=True)):
                m = state["m"][i] = 0.9 * state["m"][i] + 0.1 * g
                v = state["v"][i] = 0.999 * state["v"][i] + 0.001 * g * g
                x -= 1e-3 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)

        self.add(name, step)

    def add_optax(self, name):
        import jax
        import optax

        rule, grads = optax.adam(1e-3), [jax.numpy.array(g) for g in self.grads]
        params = [jax.numpy.zeros_like(g) for g in grads]
        carry = [params, rule.init(params)]

        def update(params, state, grads):
            change, state = rule.update(grads, state)
            return optax.apply_updates(params, change), state

        jitted = jax.jit(update, donate_argnums=(0, 1))

        def step():
            carry[:] = jax.block_until_ready(jitted(*carry, grads))

        self[name], self.ends[name] = step, lambda: carry[0]

    def agree(self):
        expected = self.device.get(self.ends[TORCH]())[-1]
        for end in self.ends.values():
            np.testing.assert_allclose(self.device.get(end()[-1]), expected, rtol=1e-3)


def timed(title, contenders, **options):
    times = medians(contenders, **options)
    contenders.agree()
    show(title, times)
    return times


def bench_large_step():
    steps = Contenders(gradients(1, 1 << 24), nnopt.device("cpu"))
    steps.add_plain("plain NumPy")
    arrays = [steps.grads[0], *(np.ones(1 << 24, np.float32) for _ in range(3))]
    jobs = [[a[at : at + PIECE] for a in arrays] for at in range(0, 1 << 24, PIECE)]
    move = jit(MOVE, "const real[]" + ", real[]" * 3, "float32")
    steps["moving the same bytes"] = lambda: in_parallel(move, jobs)
    times = timed("Adam on 2^24 values", steps, rounds=31)
    target("nnopt ÷ PyTorch", times[OURS] / times[TORCH], at_most=1.15)
    target("nnopt ÷ moving the bytes", times[OURS] / times["moving the same bytes"], at_most=1.15)
    target("plain NumPy ÷ nnopt", times["plain NumPy"] / times[OURS], at_least=10)
    target("cost of the default check, %", 100 * (times[CHECKED] / times[OURS] - 1), at_most=30)
    tracemalloc.start()
    steps[CHECKED]()
    target("memory beyond the state, MB", tracemalloc.get_traced_memory()[1] / 1e6, at_most=0.1)
    tracemalloc.stop()


def bench_many_tensors():
    steps = Contenders(gradients(200, 5000), nnopt.device("cpu"))
    steps.add_optax("Optax, jitted")
    times = timed("Adam on 200 tensors of 5,000", steps, rounds=21, inner=10)
    target("PyTorch ÷ nnopt", times[TORCH] / times[OURS], at_least=1.2)
    target("Optax ÷ nnopt", times["Optax, jitted"] / times[OURS], at_least=1.2)


def bench_tiny_step():
    steps = Contenders(gradients(1, 2), nnopt.device("cpu"))
    times = timed("Adam on one tensor of 2", steps, rounds=21, inner=200)
    target("PyTorch ÷ nnopt", times[TORCH] / times[OURS], at_least=8)


def on_the_gpu(count, size):
    gpu = nnopt.device("cuda")
    steps = Contenders(gradients(count, size), gpu)
    steps.add_plain("plain CuPy")
    copies = nnopt.tree.zeros_like(steps.grads)
    steps["copy"] = lambda: list(map(gpu.xp.copyto, copies, steps.grads))

    def ten(step):
        for _ in range(10):
            step()
        gpu.synchronize()

    times = medians({name: lambda step=step: ten(step) for name, step in steps.items()})
    steps.agree()
    times = {name: seconds / 10 for name, seconds in times.items()}
    show(f"Adam on {count} tensor(s) of {size:,}, on the GPU", times)
    return times


def bench_gpu_step():
    times = on_the_gpu(1, 1 << 26)
    # A step moves 28 bytes for each value, and a copy 8.
    target("share of the copy's bandwidth, %", 350 * times["copy"] / times[OURS], at_least=90)
    target("nnopt ÷ PyTorch", times[OURS] / times[TORCH], at_most=1.05)
    target("plain CuPy ÷ nnopt", times["plain CuPy"] / times[OURS], at_least=4)
    times = on_the_gpu(200, 5000)
    target("nnopt ÷ PyTorch", times[OURS] / times[TORCH], at_most=1.2)
