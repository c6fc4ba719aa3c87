"""Models with batch norm, attention, and tied, frozen or unused weights; and their checkpoints."""

import copy
import io

import numpy as np
import pytest

import nnopt

pytestmark = pytest.mark.peer
torch = X = None  # made by a fixture, since the default tests run without PyTorch


@pytest.fixture(autouse=True)
def _import():
    global torch, X
    import torch

    torch.manual_seed(0)
    X = 3 + torch.randn(16, 4, dtype=torch.float64)


def model_of():
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 4)
    )
    model[4].weight = model[3].weight
    model[0].weight.requires_grad_(False)
    model.unused = nn.Parameter(torch.ones(2))
    return model.double()


def true_loss(model):
    return (model(X) - X.sin()).square().mean()


def loss_fn(model):
    return lambda params: (torch.func.functional_call(model, params, X) - X.sin()).square().mean()


def trained(view=lambda model: model):
    model, recorder, losses = model_of(), nnopt.Recorder(), []
    start = copy.deepcopy(model).eval()
    optimizer = nnopt.to_torch(nnopt.Adam(0.05), model)
    for _ in range(12):
        optimizer.zero_grad()
        true_loss(model.train()).backward()
        optimizer.step()
        recorder.record(view(model), optimizer=optimizer)
        losses.append(true_loss(model.eval()).item())
    return start, model, optimizer, recorder, losses


VIEWS = {
    "module": lambda model: model,
    "state dict": lambda model: model.state_dict(),
    "compiled": lambda model: {f"_orig_mod.{k}": v for k, v in model.state_dict().items()},
}


@pytest.mark.parametrize("end", VIEWS)
@pytest.mark.parametrize("start", ["module", "state dict"])
def test_a_line_ends_at_the_two_models_own_losses(start, end):
    a, b, *_ = trained()
    line = nnopt.loss_line(loss_fn(a), VIEWS[start](a), VIEWS[end](b), resolution=3, margin=2)
    expected = [true_loss(one).item() for one in (a, b)]
    np.testing.assert_allclose(line.loss[np.isin(line.t, (0, 1))], expected, 1e-12)
    assert np.isfinite(line.loss).all()
    gaps = [(p - q).norm().item() for p, q in zip(a.parameters(), b.parameters(), strict=True)]
    assert line.distance == pytest.approx(np.linalg.norm(gaps))


def test_an_end_with_no_buffers_borrows_them():
    a, b, *_ = trained()
    line = nnopt.loss_line(loss_fn(a), dict(a.named_parameters()), b, resolution=2, margin=0)
    assert line.loss[-1] == pytest.approx(true_loss(b).item())


@pytest.mark.parametrize("view", ["module", "state dict"])
@pytest.mark.parametrize("directions", ["pca", "random"])
def test_a_plane_has_true_losses_and_no_nan(view, directions):
    a, model, _, recorder, losses = trained(VIEWS[view])
    before = copy.deepcopy(model.state_dict())
    plane = nnopt.loss_plane(
        loss_fn(a), recorder, directions, resolution=5, extent=((-9, 9), (-9, 9))
    )
    np.testing.assert_allclose(plane.paths["Adam"].loss, losses, 1e-12)
    assert np.isfinite(plane.loss).all() and plane.loss[2, 2] == pytest.approx(losses[-1])
    assert "Buffers" in plane.caption and "1.running_var" not in plane.directions[0]
    if view == "module":
        assert (
            not plane.directions[0]["0.weight"].any()
            and "1.running_var" not in recorder.sizes["update"]
        )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    nnopt.save(file := io.BytesIO(), [plane, recorder])
    plane, recorder = nnopt.load(io.BytesIO(file.getvalue()))
    assert loss_fn(a)(plane.params_at(4.5, -9)).item() == pytest.approx(plane.loss[0, 3])
    assert loss_fn(a)(recorder.snapshots[0]).item() == pytest.approx(losses[0])


def dense_sharpness(model, loss, scales=None):
    moving = {name: p for name, p in model.named_parameters() if p.requires_grad}

    def of_vector(vector):
        parts = vector.split([p.numel() for p in moving.values()])
        return loss(
            {k: part.reshape(p.shape) for (k, p), part in zip(moving.items(), parts, strict=True)}
        )

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        hessian = torch.autograd.functional.hessian(
            of_vector, torch.nn.utils.parameters_to_vector(moving.values())
        )
    root = (
        1 if scales is None else torch.cat([scales(p).flatten() for p in moving.values()]) ** -0.5
    )
    return torch.linalg.eigvalsh((root * hessian).T * root)[-1].item()


def test_sharpness_leaves_out_buffers_and_frozen_weights():
    a, model, optimizer, recorder, _ = trained()
    expected = dense_sharpness(model, loss_fn(model))
    assert nnopt.sharpness(loss_fn(a), model) == pytest.approx(expected, 1e-4)
    assert nnopt.sharpness(loss_fn(a), recorder) == pytest.approx(expected, 1e-4)

    def divisor(p):
        v = optimizer.state.get(p, {}).get("exp_avg_sq", torch.full_like(p, torch.inf))
        return (v / (1 - 0.999**12)).sqrt() + 1e-8

    found = nnopt.sharpness(loss_fn(model), model, preconditioner=optimizer)
    assert found == pytest.approx(dense_sharpness(model, loss_fn(model), divisor), 1e-4)


def test_sharpness_of_attention_and_a_warning_of_dropout():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).double().eval()
    layer.linear2.requires_grad_(False)

    def loss(params):
        return (torch.func.functional_call(layer, params, X.reshape(2, 8, 4)) - 1).sin().mean()

    assert nnopt.sharpness(loss, layer) == pytest.approx(dense_sharpness(layer, loss), 1e-4)
    with pytest.warns(UserWarning, match=r"model\.eval\(\)"):
        nnopt.loss_line(loss, layer.train(), layer, resolution=2)


def test_bfloat16_weights_save_and_come_back():
    weights = torch.nn.BatchNorm1d(3).bfloat16().state_dict() | {"w": torch.randn(5).bfloat16()}
    nnopt.save(file := io.BytesIO(), weights)
    loaded = nnopt.load(io.BytesIO(file.getvalue()), like=weights)
    torch.testing.assert_close(loaded, dict(weights), rtol=0, atol=0)


def adamw_with_two_groups(named):
    params = {name: torch.full((2,) * (1 + (name < "c")), 1.0) for name in "abc"}
    for i, p in enumerate(params.values(), 1):
        p.grad = i * torch.ones_like(p)
    listed = [(f"_orig_mod.{name}", p) if named else p for name, p in params.items()]
    theirs = torch.optim.AdamW([{"params": listed[:2]}, {"params": listed[2:], "weight_decay": 0}])
    theirs.step()
    return params, theirs.state_dict()


@pytest.mark.parametrize("named", [True, False])
def test_groups_load_one_at_a_time(named):
    params, saved = adamw_with_two_groups(named)
    with pytest.raises(nnopt.FormatError, match=r"differ in weight_decay.*to_torch"):
        nnopt.AdamW().load_state_dict(saved, params)
    for names, decay in (("ba" if named else "ab", 0.01), ("c", 0)):
        (ours := nnopt.AdamW()).load_state_dict(
            {"epoch": 3, "optimizer": saved}, {k: params[k] for k in names}
        )
        assert ours.weight_decay == decay
        for name in names:
            np.testing.assert_allclose(ours.state["m"][name], 0.1 * params[name].grad, 1e-6)


def test_names_that_differ_are_never_paired_by_position():
    params, saved = adamw_with_two_groups(named=True)
    saved["param_groups"].pop()
    with pytest.raises(nnopt.FormatError, match="paired by name"):
        nnopt.AdamW().load_state_dict(saved, {"x": params["a"], "y": params["b"]})
    with pytest.raises(nnopt.FormatError, match="no optimizer's state"):
        nnopt.AdamW().load_state_dict({"state_dict": params})
    (ours := nnopt.Adam()).step(
        {"x": params["a"], "y": params["b"]}, {"x": params["a"].grad, "y": params["b"].grad}
    )
    with pytest.raises(nnopt.Error, match="share no name"):
        nnopt.Recorder().record({k: params[k] for k in "ab"}, optimizer=ours)
