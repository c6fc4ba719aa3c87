"""Small networks, and references that share no code with nnopt."""

import numpy as np
import pytest

import nnopt
from nnopt import datasets

KINDS = [
    (activation, loss, outputs)
    for activation in ("tanh", "relu")
    for loss, outputs in [("cross_entropy", 3), ("cross_entropy", 1), ("squared_error", 2)]
]


def problem(activation, loss, outputs, seed=0, dtype="float64"):
    random = np.random.default_rng(seed)
    net = nnopt.MLP([3, 5, 4, outputs], activation=activation, loss=loss, seed=seed, dtype=dtype)
    X = random.normal(size=(12, 3))
    if loss == "squared_error":
        return net, X, random.normal(size=(12, outputs))
    return net, X, np.arange(12) % max(outputs, 2)


def arrays(params):
    return [leaf for layer in params.values() for leaf in layer.values()]


def flat(params):
    return np.concatenate([leaf.ravel() for leaf in arrays(params)])


def plain_loss(net, X, y, vector):
    """Textbook formulas. They take complex numbers too, for complex-step derivatives."""
    h, count = X, len(net.sizes) - 1
    for i in range(count):
        n, m = net.sizes[i : i + 2]
        weight, bias, vector = np.split(vector, [n * m, n * m + m])
        h = h @ weight.reshape(m, n).T + bias
        if i + 1 < count:
            h = np.tanh(h) if net.activation == "tanh" else h * (h.real > 0)
    if net.loss_name == "squared_error":
        return ((h - np.reshape(y, h.shape)) ** 2).sum() / 2 / len(X)
    if h.shape[1] == 1:
        h = np.hstack([0 * h, h])
    return (np.log(np.exp(h).sum(axis=1)) - h[np.arange(len(X)), y]).mean()


def plain_gradient(net, X, y, vector):
    steps = 1e-30j * np.eye(len(vector))
    return np.array([plain_loss(net, X, y, vector + step).imag / 1e-30 for step in steps])


def dense_hessian(net, X, y):
    vector = flat(net.params)
    rows = [
        plain_gradient(net, X, y, vector + step) - plain_gradient(net, X, y, vector - step)
        for step in 1e-6 * np.eye(len(vector))
    ]
    return np.array(rows) / 2e-6


def moons_history(optimizer=None, epochs=5, net=None, **options):
    net = net or nnopt.MLP([2, 6, 2])
    options = {"device": "cpu", "progress": False} | options
    return nnopt.train(net, *datasets.moons(70), optimizer or nnopt.Adam(0.05), epochs, **options)


def interrupted_history(*args, **options):
    with pytest.raises(KeyboardInterrupt) as stop:
        moons_history(*args, **options)
    return stop.value.history


def cubic_history(optimizer, epochs, seed=0, **options):
    net = nnopt.MLP([1, 16, 1], loss="squared_error", seed=seed)
    options = {"batch_size": None, "device": "cpu", "progress": False} | options
    return nnopt.train(net, *datasets.cubic(), optimizer, epochs, **options)


def recorder_of(points, **options):
    recorder = nnopt.Recorder(**options)
    for point in points:
        recorder.record(np.asarray(point, float))
    return recorder


def assert_same_training(one, other):
    for name in ("loss", "accuracy", "validation_loss", "epoch_steps", "batch_loss", "lr"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
    assert flat(one.network().params).tobytes() == flat(other.network().params).tobytes()


def torch_twin(net):
    import torch

    modules = []
    for layer in net.params.values():
        linear = torch.nn.Linear(*layer["weight"].shape[::-1])
        linear.weight.data, linear.bias.data = map(torch.tensor, layer.values())
        modules += [linear, torch.nn.Tanh() if net.activation == "tanh" else torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1])


def torch_loss(net, model, X, y):
    import torch
    from torch.nn import functional

    out, y = model(torch.tensor(X.astype(net.dtype))), torch.tensor(y)
    if net.loss_name == "squared_error":
        return functional.mse_loss(out, y.to(out.dtype), reduction="sum") / 2 / len(X)
    if out.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(out[:, 0], y.to(out.dtype))
    return functional.cross_entropy(out, y)
