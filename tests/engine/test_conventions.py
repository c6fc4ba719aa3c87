"""Each convention gives the numbers of the library that it names."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnopt
from tests.engine import peers

VECTORS = Path(__file__).parent / "vectors"
SOURCES = {
    name: json.loads((VECTORS / f"{name}.json").read_text("utf-8"))
    for name in ("nncombinator", "tensor-tree", "djl")
}
CASES = {f"{name}-{c['name']}": (name, c) for name, data in SOURCES.items() for c in data["cases"]}
CASES["djl-integration"] = "djl", SOURCES["djl"]["integration_test"]
RECORDED = json.loads(peers.RECORDED.read_text("utf-8"))

# Their slot: (ours, the sign that it has here).
SLOTS = {
    "Momentum": {"vt": ("b", -1), "opt_data": ("b", 1)},
    "Adagrad": {"gt": ("s", 1), "accu_grad_sq": ("s", 1)},
    "RMSprop": {"gt": ("v", 1), "bt": ("b", 1), "accu_grad_sq": ("v", 1)},
    "Adam": {"mt": ("m", 1), "vt": ("v", 1), "first_moment": ("m", 1), "second_moment": ("v", 1)},
    "AdamW": {"mt": ("m", 1), "vt": ("v", 1)},
    "Adadelta": {"accumG": ("v", 1), "accumDelta": ("u", 1)},
}


@pytest.mark.parametrize("key", CASES)
def test_source_library_vectors(key, any_device):
    convention, case = CASES[key]
    dtype = np.dtype(case["dtype"])
    tolerance = 1e-4 if dtype == np.float32 else 1e-6 if key.endswith("defaults-f64") else 1e-12
    opt = getattr(nnopt, case["optimizer"])(convention=convention, **case["hyper"])
    x = any_device.put(np.array(case["w0"], dtype))
    for g, expected in zip(case["grads"], case["w"], strict=True):
        opt.step(x, any_device.put(np.array(g, dtype)))
        np.testing.assert_allclose(any_device.get(x), expected, rtol=tolerance)
    for theirs in case.get("state", {}).keys() - {"b1t", "b2t", "time"}:
        ours, sign = SLOTS[case["optimizer"]][theirs]
        slot = sign * any_device.get(opt.state[ours])
        np.testing.assert_allclose(slot, case["state"][theirs], rtol=tolerance)


def test_tensor_tree_momentum_over_two_leaves():
    case = SOURCES["tensor-tree"]["tree_cases"][0]
    opt, x = nnopt.Momentum(convention="tensor-tree", **case["hyper"]), np.array(case["w0"])
    for g in np.array(case["grads"]):
        opt.step([x[:3].reshape(1, 3), x[3:]], [g[:3].reshape(1, 3), g[3:]])
    np.testing.assert_allclose(x, case["w"][-1], rtol=1e-12)


@pytest.mark.parametrize("key", peers.CASES)
def test_recorded_results_of_pytorch_optax_and_keras(key, any_device):
    ours = peers.by_nnopt(*peers.CASES[key], any_device)
    assert peers.gap(ours[peers.KEPT].reshape(-1, 6), RECORDED[key]) < 1e-12


@pytest.mark.peer
@pytest.mark.parametrize("key", peers.CASES)
def test_the_real_libraries(key):
    assert peers.gap(peers.by_nnopt(*peers.CASES[key]), peers.by_library(*peers.CASES[key])) < 1e-12


def first_step(opt, g, x=0.0):
    x = np.array([x])
    opt.step(x, np.array([g]))
    return x[0]


@pytest.mark.parametrize(
    ("opt", "g", "expected"),
    [
        (nnopt.RMSprop(1, alpha=0.9, eps=0.01), 0.1, -2.402531),
        (nnopt.RMSprop(1, alpha=0.9, eps=0.01, convention="optax"), 0.1, -0.953463),
        (nnopt.RMSprop(1, alpha=0.9, eps=0.01, convention="keras"), 0.1, -0.953463),
        (nnopt.Adagrad(1), 0.1, -1.0),
        (nnopt.Adagrad(1, convention="optax"), 0.1, -0.301511),
        (nnopt.Adam(1), 1e-8, -0.5),
        (nnopt.Adam(1, eps=1e-8, convention="keras"), 1e-8, -0.030653),
        (nnopt.Adam(1, eps=0, bias_correction=False), 3.0, -(0.1 / 0.001**0.5)),
        (nnopt.Momentum(0.1, dampening=0.9), 1.0, -0.1),
        (nnopt.Momentum(0.1, convention="tensor-tree"), 1.0, -0.01),
        (nnopt.Adadelta(), 1.0, -0.00316226),
        (nnopt.Adagrad(convention="tensor-tree"), 0.0, 0.0),
    ],
    ids=repr,
)
def test_first_steps_on_which_libraries_differ(opt, g, expected):
    assert first_step(opt.replace(), g) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize(("convention", "expected"), [("pytorch", -0.119), ("keras", -0.2)])
def test_momentum_when_the_rate_changes(convention, expected):
    opt, x = nnopt.Momentum(0.1, convention=convention), np.zeros(1)
    opt.step(x, np.ones(1))
    opt.lr = 0.01
    opt.step(x, np.ones(1))
    assert x[0] == pytest.approx(expected)


def test_adamw_decays_the_old_weight():
    assert first_step(nnopt.AdamW(0.1, weight_decay=0.5), 1.0, x=1.0) == pytest.approx(0.85)


def test_bias_correction_follows_the_step():
    opt, x = nnopt.Adam(0.1), np.zeros(1)
    for t in range(1, 6):
        opt.step(x, np.array([3.0]))
        assert x[0] == pytest.approx(-0.1 * t)


def test_centered_rmsprop_survives_a_constant_gradient():
    opt, x = nnopt.RMSprop(1e-9, alpha=0.5, centered=True), np.zeros(50)
    for _ in range(200):
        opt.step(x, np.linspace(0.1, 3, 50))
    assert np.isfinite(x).all()


def test_a_new_convention_fills_only_what_was_never_given():
    opt = nnopt.RMSprop(eps=1e-3).replace(convention="nncombinator")
    assert (opt.lr, opt.alpha, opt.eps) == (1e-4, 0.9, 1e-3)
    assert opt.replace(convention="pytorch").settings == nnopt.RMSprop(eps=1e-3).settings


def test_a_pair_that_the_library_lacks_lists_what_it_has():
    with pytest.raises(ValueError, match=r"'djl' convention has no Adam\. It has Adadelta"):
        nnopt.Adam(convention="djl")
    with pytest.raises(ValueError, match="Did you mean 'pytorch'"):
        nnopt.Adam(convention="torch")
