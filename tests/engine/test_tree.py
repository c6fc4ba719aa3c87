"""nnopt.tree, and PyTorch tensors as leaves."""

import math

import numpy as np
import pytest

import nnopt
from nnopt import tree


def sample():
    return {"w": np.array([[1.0, 2], [2, 4]]).T, "rest": (None, [np.array(12, "f4"), np.zeros(0)])}


def listed(t):
    return [leaf.tolist() for leaf in tree.leaves(t)]


def test_norm_and_has_nan(any_device):
    t = any_device.put(sample())
    assert (tree.norm(t), tree.has_nan(t), tree.norm({})) == (13, False, 0)
    for size in (1e200, 1e-200):
        assert tree.norm(any_device.put(np.full(100, size))) == pytest.approx(10 * size, 1e-14, 0)
    assert tree.norm(any_device.put(np.full(100, 1e30, "f4"))) == pytest.approx(1e31)
    assert not tree.has_nan(any_device.put(np.array([math.inf, -math.inf])))
    assert tree.has_nan([t, any_device.put(np.r_[np.ones(300), math.nan])])
    assert tree.norm(any_device.put(np.array([3, 4]))) == 5


def test_copy_axpy_and_zero(any_device):
    p = any_device.put(sample())
    q, zeros = tree.copy(p), tree.zeros_like(p)
    tree.axpy(p, 2, {"w": q["w"], "rest": None})
    assert listed(p) == [[[3, 6], [6, 12]], 12, []]
    tree.zero(p)
    assert listed(p) == listed(zeros) == [[[0, 0], [0, 0]], 0, []]
    assert listed(q) == listed(sample())
    assert zeros["rest"][0] is None and zeros["rest"][1][0].dtype == np.float32


def test_axpy_is_all_or_nothing():
    p = [np.ones(2), np.ones(2)]
    with pytest.raises(ValueError, match=r"q\[1\] is float64 \(3,\)"):
        tree.axpy(p, 1, [np.ones(2), np.ones(3)])
    with pytest.raises(ValueError, match="share memory"):
        tree.axpy([p[0], p[0]], 1, p)
    tree.axpy(p, 1, p[::-1])
    assert listed(p) == [[2, 2], [2, 2]]


def test_map_pairs_dicts_by_key():
    assert tree.map(max, {"a": 1, "b": [5, None]}, {"b": [2, 0], "a": 3}) == {
        "a": 3,
        "b": [5, None],
    }
    with pytest.raises(ValueError, match="don't match"):
        tree.map(max, {"a": 1}, {"b": 1})


def test_describe_and_moving(any_device):
    there = tree.to_device(sample(), any_device)
    assert tree.describe(there).replace(any_device.name, "D").splitlines() == [
        "tree: dict",
        "  w: float64 (2, 2) on D, norm 5",
        "  rest: tuple",
        "    0: no data",
        "    1: list",
        "      0: float32 () on D, norm 12",
        "      1: float64 (0,) on D, norm 0",
    ]
    assert tree.to_device(there, any_device)["w"] is there["w"]
    back = tree.to_host(there)
    assert type(back["w"]) is np.ndarray and listed(back) == listed(sample())


@pytest.mark.peer
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_pytorch_model_trains_as_under_torch_optim(where):
    import copy

    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1))
    model = model.to(where, torch.float64, memory_format=torch.channels_last)
    model[3].bias.requires_grad = False
    twin, data = copy.deepcopy(model), torch.randn(8, 2, 3, 3).to(where, torch.float64)
    ours, theirs = nnopt.AdamW(0.05), torch.optim.AdamW(twin.parameters(), 0.05)
    addresses = [p.data_ptr() for p in model.parameters()]
    for _ in range(30):
        for net in (model, twin):
            net.zero_grad()
            (net(data) - 1).square().mean().backward()
        params = dict(model.named_parameters())
        ours.step(params, {name: p.grad for name, p in params.items()})
        theirs.step()
    for a, b in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(a, b, rtol=1e-10, atol=1e-11)
    assert addresses == [p.data_ptr() for p in model.parameters()]
    assert tree.norm(params) == pytest.approx(
        math.hypot(*(p.norm().item() for p in params.values()))
    )


@pytest.mark.peer
def test_autograd_learns_of_the_change_and_odd_tensors_are_refused():
    import torch

    x = torch.ones(2, requires_grad=True)
    loss = (x * x).sum()
    nnopt.SGD(1).step(x, torch.ones(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for odd in (x.bfloat16(), x.half(), x.to_sparse(), x.to("meta")):
        with pytest.raises(TypeError, match=r"params\['w'\].*float32 or float64"):
            nnopt.SGD(1).step({"w": odd}, {"w": odd})
    with pytest.raises(ValueError, match="share memory"):
        nnopt.SGD(1).step([x, x.detach()], [torch.ones(2)] * 2)
    assert isinstance(tree.copy(x), torch.Tensor) and tree.zeros_like([x])[0].tolist() == [0, 0]
