"""The same results on CUDA, without needless waits for the GPU."""

import signal
import sys

import numpy as np
import pytest

import nnopt
from nnopt import datasets
from tests.networks.helpers import KINDS, arrays, cubic_history, flat, moons_history, problem


def on_host(params):
    return flat(nnopt.device("cpu").get(params))


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@pytest.mark.parametrize("kind", KINDS)
def test_training_agrees_with_the_cpu(cuda_device, kind, dtype, tolerance, resident, limit):
    if not resident:
        limit(data_bytes_on_a_gpu=0)

    def results(device):
        net, X, y = problem(*kind, dtype=dtype)
        own = arrays(net.params)
        options = {"batch_size": 5, "validation": (X[:4], y[:4]), "progress": False}
        history = nnopt.train(net, X, y, nnopt.Momentum(0.1), 3, device=device, **options)
        assert all(a is b for a, b in zip(own, arrays(net.params), strict=True))
        assert (flat(history.network().params) == flat(net.params)).all()
        sizes = [v for layers in history.recorder.sizes.values() for v in layers.values()]
        scores = history.loss, history.validation_loss, history.batch_loss
        return np.concatenate([flat(net.params), *scores, *sizes])

    np.testing.assert_allclose(results(cuda_device), results("cpu"), atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_a_network_that_lives_on_the_gpu(cuda_device, kind):
    def results(device):
        net, X, y = problem(*kind)
        net.params, adam = device.put(net.params), nnopt.Adam(0.05)
        options = {"sharpness": True, "device": device, "progress": False}
        history = nnopt.train(net, device.put(X), device.put(y), adam, 3, **options)
        loss_fn = net.loss_fn(X, y)
        plane = nnopt.loss_plane(loss_fn, history, resolution=3)
        general = nnopt.loss_plane(lambda p: loss_fn(p), [net.copy()], "random", resolution=2)
        for tree in (net.params, net.grad(X, y), plane.center, history.recorder.snapshots[0]):
            assert isinstance(tree["layer1"]["bias"], device.xp.ndarray)
        return np.r_[
            on_host(net.params),
            net.predict(X).ravel(),
            0 if net.classes is None else net.accuracy(X, y),
            plane.loss.ravel(),
            general.loss.ravel(),
            nnopt.loss_line(loss_fn, history.network(0), net, resolution=3).loss,
            history.recorder.metrics["sharpness"],
            nnopt.sharpness(loss_fn, net, grad=loss_fn.grad),
        ]

    np.testing.assert_allclose(results(cuda_device), results(nnopt.device("cpu")), rtol=1e-5)


def test_training_moves_between_devices(cuda_device):
    net, adam, history = nnopt.MLP([2, 6, 2]), nnopt.Adam(0.05), None
    for device in ("cpu", cuda_device, "cpu"):
        history = moons_history(adam, 2, net, device=device, history=history)
    np.testing.assert_allclose(history.loss, moons_history(epochs=6).loss, rtol=1e-9)


def test_an_interrupt_brings_the_parameters_home(cuda_device):
    def press(net, optimizer):
        if optimizer.steps == 6:
            signal.raise_signal(signal.SIGINT)
        return 0

    net = nnopt.MLP([2, 6, 2])
    with pytest.raises(KeyboardInterrupt, match="after 6 steps"):
        moons_history(net=net, device=cuda_device, measure={"press": press})
    np.testing.assert_allclose(flat(net.params), flat(moons_history(epochs=2).network().params))


@pytest.mark.parametrize("check_finite", [True, False])
def test_divergence_is_alike(cuda_device, check_finite):
    optimizer = nnopt.SGD(50, check_finite=check_finite)
    gpu, host = (cubic_history(optimizer.replace(), 99, device=d) for d in (cuda_device, "cpu"))
    assert gpu.diverged_at == host.diverged_at > 0


@pytest.mark.peer
def test_what_was_saved_on_a_gpu_loads_without_one(tmp_path, monkeypatch):
    from tests.devices.host_cupy import installed

    with installed():
        net, adam = nnopt.MLP([2, 6, 2]), nnopt.Adam(0.05)
        net.params = nnopt.device("cuda").put(net.params)
        nnopt.save(tmp_path / "gpu", [moons_history(adam, 2, net, device="cuda"), adam])
    monkeypatch.setitem(sys.modules, "cupy", None)
    history, adam = nnopt.load(tmp_path / "gpu")
    whole = moons_history(adam, 3, history.network(), history=history)
    np.testing.assert_allclose(whole.loss, moons_history().loss, rtol=1e-9)


@pytest.fixture
def no_reuse(monkeypatch):
    """No array of the stand-in comes to lie where an earlier one did."""
    from tests.devices import host_cupy

    held, allocate = [], host_cupy._allocate
    monkeypatch.setattr(host_cupy, "_allocate", lambda a: held.append(allocate(a)) or held[-1])


@pytest.mark.peer
@pytest.mark.usefixtures("no_reuse")
@pytest.mark.parametrize("batch_size", [5, None])
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(("cls", "tables"), [(nnopt.Adam, 3), (nnopt.LAMB, 4)])
def test_training_keeps_its_tables(cls, tables, resident, batch_size, limit):
    from tests.devices.host_cupy import installed

    if not resident:
        limit(data_bytes_on_a_gpu=0)

    def trained(device):
        net, X, y = problem(*KINDS[0])
        nnopt.train(net, X, y, cls(0.1), 3, batch_size=batch_size, device=device, progress=False)
        return flat(net.params)

    with installed():
        (kept := nnopt.device("cuda")._tables).cache_clear()
        np.testing.assert_allclose(trained("cuda"), trained("cpu"), atol=1e-10)
        # For the check, any sums, the step, and the norm by which a history knows the state.
        assert kept.cache_info().misses == tables


@pytest.mark.peer
@pytest.mark.usefixtures("no_reuse")
def test_the_host_waits_once_an_epoch_and_once_for_a_grid():
    from tests.devices.host_cupy import installed

    def cost(gpu, work):
        nnopt.device("cuda")._tables.cache_clear()  # so that no earlier work has left one to use
        waits, uploads = gpu.waits, gpu.uploads
        work()
        return np.array([gpu.waits - waits, gpu.uploads - uploads])

    def train(epochs):
        optimizer = nnopt.Adam(check_finite=False)
        return lambda: moons_history(optimizer, epochs, device="cuda", record_every=1000)

    def plane(resolution):
        net = nnopt.MLP([2, 6, 2])
        loss_fn = net.loss_fn(*datasets.moons(), device="cuda")
        return lambda: nnopt.loss_plane(loss_fn, net, "random", resolution=resolution)

    with installed() as gpu:
        train(1)()
        assert (cost(gpu, train(12)) - cost(gpu, train(2))).tolist() == [10, 10]
        assert (cost(gpu, plane(9)) == cost(gpu, plane(3))).all()
