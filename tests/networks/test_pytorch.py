"""PyTorch as the reference for our network, and as the framework that a user brings."""

import copy

import numpy as np
import pytest

import nnopt
from nnopt import datasets
from tests.networks.helpers import KINDS, flat, problem, torch_loss, torch_twin

pytestmark = pytest.mark.peer


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def vector(tensors):
    return np.concatenate([tensor.detach().numpy().ravel() for tensor in tensors])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 1e-6)])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients(kind, dtype, tolerance):
    net, X, y = problem(*kind, dtype=dtype)
    model = torch_twin(net)
    loss = torch_loss(net, model, X, y)
    loss.backward()
    assert net.loss(X, y) == pytest.approx(loss.item(), abs=tolerance)
    expected = vector(p.grad for p in model.parameters())
    np.testing.assert_allclose(flat(net.grad(X, y)), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "settings", "ours"),
    [
        ("SGD", {"momentum": 0.9}, "Momentum"),
        ("Adam", {"amsgrad": True}, "AMSGrad"),
        *[
            (name, {}, name)
            for name in ["Adagrad", "RMSprop", "Adadelta", "AdamW", "Adamax", "NAdam", "RAdam"]
        ],
    ],
)
def test_training_and_sharpness_agree_with_torch_optim(torch, name, settings, ours):
    net, X, y = problem("tanh", "cross_entropy", 3)
    model, optimizer = torch_twin(net), getattr(nnopt, ours)(0.02)
    theirs = getattr(torch.optim, name)(model.parameters(), lr=0.02, **settings)
    nnopt.train(net, X, y, optimizer, 8, batch_size=None, progress=False)
    for _ in range(8):
        theirs.zero_grad()
        torch_loss(net, model, X, y).backward()
        theirs.step()
    np.testing.assert_allclose(flat(net.params), vector(model.parameters()), atol=1e-7)

    def loss_fn(params):
        return torch_loss(net, lambda x: torch.func.functional_call(model, params, x), X, y)

    expected = nnopt.sharpness(net.loss_fn(X, y), net, preconditioner=optimizer)
    assert nnopt.sharpness(loss_fn, model, preconditioner=theirs) == pytest.approx(expected)


def test_sharpness_matches_autograds_dense_hessian(torch):
    x = torch.randn(30, dtype=torch.float64)

    def loss_fn(p):
        return torch.logsumexp(p * p.roll(1), 0) + p.sin().prod()

    expected = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss_fn, x))[-1].item()
    with torch.no_grad():
        assert nnopt.sharpness(loss_fn, x) == pytest.approx(expected)
    assert nnopt.sharpness(torch.sum, x) == 0
    with pytest.raises(nnopt.Error, match="functional_call"):
        nnopt.sharpness(lambda p: p.sum().item(), x)


@pytest.fixture
def convolutional(torch):
    nn = torch.nn
    X, y = (torch.tensor(values[:200]) for values in datasets.digits())
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)
    return nn.Sequential(*layers), X.float().reshape(-1, 1, 8, 8), y


def test_recording_and_mapping_a_convolutional_network(torch, convolutional):
    model, X, y = convolutional
    entropy = torch.nn.functional.cross_entropy
    optimizer, recorder = torch.optim.Adam(model.parameters(), 0.01), nnopt.Recorder(memory=50_000)
    for _ in range(30):
        before = model[0].weight.detach().clone()
        optimizer.zero_grad()
        loss = entropy(model(X), y)
        loss.backward()
        optimizer.step()
        recorder.record(model, loss=loss, optimizer=optimizer)

    weight = model[0].weight
    expected = {"parameter": weight, "gradient": weight.grad, "update": weight - before}
    expected |= {slot: optimizer.state[weight][slot] for slot in ("exp_avg", "exp_avg_sq")}
    assert list(recorder.sizes) == list(expected)
    for name, tensor in expected.items():
        size = tensor.square().mean().sqrt().item()
        assert recorder.sizes[name]["0.weight"][-1] == pytest.approx(size, rel=1e-5)
    assert recorder.nbytes <= 50_000
    assert recorder.loss[-1] == loss.item() < 0.2

    def functional(params):
        return entropy(torch.func.functional_call(model, params, X), y)

    def loading(params):
        model.load_state_dict(params, strict=False)
        return entropy(model(X), y)

    def rebinding(params):
        flat = torch.nn.utils.parameters_to_vector(params.values())
        torch.nn.utils.vector_to_parameters(flat, model.parameters())
        return entropy(model(X), y)

    state, true = copy.deepcopy(model.state_dict()), entropy(copy.deepcopy(model)(X), y).item()
    for directions in ("pca", "random"):
        one, other = (
            nnopt.loss_plane(f, recorder, directions, resolution=3) for f in (functional, loading)
        )
        assert (one.loss == other.loss).all()
        assert one.paths["Adam"].loss[-1] == one.paths["Adam"].plane_loss[-1] == pytest.approx(true)
    assert nnopt.loss_line(rebinding, model, recorder.snapshots[0], resolution=2).loss[1] > 1
    norms = [w.flatten(1).norm(dim=1) for w in (one.directions[0]["0.weight"], weight)]
    torch.testing.assert_close(*norms)
    assert nnopt.sharpness(functional, model, tolerance=1e-2) > 0
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("view", ["parameters", "named_parameters", "state_dict"])
def test_every_way_to_name_a_models_parameters(torch, convolutional, view, tmp_path):
    model, X, _ = convolutional
    model[0].bias.requires_grad_(False)
    optimizer, recorder = torch.optim.SGD(model.parameters(), 0.1, 0.9), nnopt.Recorder()
    model(X).square().mean().backward()
    optimizer.step()
    recorder.record(getattr(model, view)(), optimizer=optimizer)
    first, frozen, *_ = recorder.sizes["momentum_buffer"].values()
    assert first[0] == pytest.approx(model[0].weight.grad.square().mean().sqrt().item())
    assert np.isnan(frozen[0])
    if view == "state_dict":
        nnopt.save(tmp_path / "recorder", recorder)
        loaded = nnopt.load(tmp_path / "recorder").snapshots[0]
        torch.testing.assert_close(loaded, dict(model.state_dict()), rtol=0, atol=0)
    with pytest.raises(nnopt.Error, match="holds none of these"):
        recorder.record(getattr(copy.deepcopy(model), view)(), optimizer=optimizer)


def test_our_optimizer_on_their_model(torch, convolutional):
    model, X, _ = convolutional
    model(X).square().mean().backward()
    optimizer, recorder = nnopt.Adam(), nnopt.Recorder()
    optimizer.step(list(model.parameters()), [p.grad for p in model.parameters()])
    recorder.record(model, optimizer=optimizer)
    sizes = recorder.sizes
    assert sizes["m"]["4.weight"] == pytest.approx(0.1 * sizes["gradient"]["4.weight"])


def test_half_precision_sparse_gradients_and_lbfgs(torch):
    table, recorder = torch.nn.Embedding(4, 2, sparse=True), nnopt.Recorder()
    table(torch.tensor([1, 1])).sum().backward()
    recorder.record(table)
    assert recorder.sizes["gradient"]["weight"][0] == 1

    half, recorder = torch.nn.Linear(2, 2).bfloat16(), nnopt.Recorder()
    recorder.record(half, loss=half.weight.sum())
    torch.testing.assert_close(recorder.snapshots[0], dict(half.state_dict()), rtol=0, atol=0)

    model, recorder = torch.nn.Linear(2, 2), nnopt.Recorder()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        (loss := model(torch.ones(2)).square().sum()).backward()
        return loss

    recorder.record(model, loss=optimizer.step(closure), optimizer=optimizer)
    assert recorder.label == "LBFGS"
