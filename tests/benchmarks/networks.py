"""Training the digits network, and mapping its loss, against the same loops in eager PyTorch."""

import functools

import numpy as np

import nnopt
from nnopt import datasets
from tests.benchmarks.harness import medians, show, target
from tests.networks.helpers import flat, torch_twin

EPOCHS, BATCH, RATE = 20, 32, 0.01


def _digits(dtype):
    import torch

    (X, y), _ = datasets.split(*datasets.digits())
    return X, y, torch.tensor(X.astype(dtype)), torch.tensor(y)


def _train(X, y, dtype):
    net = nnopt.MLP([64, 32, 10], dtype=dtype)
    options = {"batch_size": BATCH, "device": "cpu", "progress": False}
    return nnopt.train(net, X, y, nnopt.Adam(RATE), EPOCHS, **options)


def _training(dtype):
    import torch

    X, y, inputs, labels = _digits(dtype)
    orders = [np.random.default_rng([0, epoch]).permutation(len(X)) for epoch in range(EPOCHS)]

    def eager():
        # The same batches. It records nothing, while nnopt also keeps its whole history.
        model = torch_twin(nnopt.MLP([64, 32, 10], dtype=dtype))
        optimizer = torch.optim.Adam(model.parameters(), RATE)
        for order in orders:
            for rows in torch.from_numpy(order).split(BATCH):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
                optimizer.step()
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()

    tolerance = 1e-2 if dtype == "float32" else 1e-9
    np.testing.assert_allclose(flat(_train(X, y, dtype).network().params), eager(), atol=tolerance)
    times = medians({"nnopt.train": lambda: _train(X, y, dtype), "PyTorch": eager}, rounds=7)
    show(f"Digits, a 64-32-10 network, Adam, {EPOCHS} epochs in batches of {BATCH}, {dtype}", times)
    target(f"training, PyTorch / nnopt, {dtype}", times["PyTorch"] / times["nnopt.train"], 2)


def _plane(dtype):
    import torch

    X, y, inputs, labels = _digits(dtype)
    history = _train(X, y, dtype)
    net = history.network()

    def ours():
        return nnopt.loss_plane(net.loss_fn(X, y), history, progress=False)

    plane, model = ours(), torch_twin(net)
    center, across, up = (torch.tensor(flat(tree)) for tree in (plane.center, *plane.directions))

    @torch.no_grad()
    def loop():
        # The grid alone. nnopt's time includes the PCA and both losses of every snapshot.
        grid = np.empty((41, 41))
        for i, j in np.ndindex(41, 41):
            point = center + plane.x[j] * across + plane.y[i] * up
            torch.nn.utils.vector_to_parameters(point, model.parameters())
            grid[i, j] = torch.nn.functional.cross_entropy(model(inputs), labels).item()
        return grid

    np.testing.assert_allclose(plane.loss, loop(), rtol=1e-3 if dtype == "float32" else 1e-10)
    times = medians({"nnopt.loss_plane": ours, "PyTorch": loop}, rounds=5, warm=False)
    show(f"A 41 × 41 loss plane of the digits network, {dtype}", times)
    target(f"plane, PyTorch / nnopt, {dtype}", times["PyTorch"] / times["nnopt.loss_plane"], 1)


def bench_training():
    for dtype in ("float32", "float64"):
        _training(dtype)


def bench_plane():
    for dtype in ("float32", "float64"):
        _plane(dtype)


def bench_measures():
    names = ["sharpness", "update_ratio", "alignment", "effective_rank"]
    digits = nnopt.problems.network(nnopt.MLP([64, 32, 10]), *datasets.digits(), batch_size=128)
    for problem in (digits, nnopt.problems.transformer()):
        run = functools.partial(nnopt.run, problem, nnopt.AdamW(3e-3), steps=500)
        times = medians({"plain": run, "measured": functools.partial(run, measure=names)}, 3)
        show(f"500 steps of AdamW on {problem.name}", times)
        target(f"with all measures, {problem.name}", times["measured"] / times["plain"], at_most=2)


def bench_gpu_training():
    """A network large enough to keep a GPU busy. The digits network is not."""
    random = np.random.default_rng(0)
    X, y = random.standard_normal((16_384, 784), np.float32), random.integers(10, size=16_384)

    def on(device):
        net = nnopt.MLP([784, 1024, 1024, 10], dtype="float32")
        options = {"batch_size": 512, "record_every": 1000, "device": device, "progress": False}
        return nnopt.train(net, X, y, nnopt.Momentum(0.01), 2, **options).loss

    np.testing.assert_allclose(on("cuda"), on("cpu"), rtol=1e-3)
    times = medians({name: lambda name=name: on(name) for name in ("cuda", "cpu")}, 3, warm=False)
    show("A 784-1024-1024-10 network, 2 epochs of 16,384 samples, float32", times)
    target("training, CPU / GPU", times["cpu"] / times["cuda"])
