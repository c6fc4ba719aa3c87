"""A Partition against PyTorch's own optimizers, each with its own parameters."""

import copy
import io

import numpy as np
import pytest

import nnopt
from nnopt import AdamW, Muon, Partition

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.peer
X, Y = torch.arange(12).reshape(4, 3) % 7, torch.arange(4)


def model():
    torch.manual_seed(0)
    layers = nn.Embedding(7, 4), nn.Flatten(), nn.Linear(12, 6), nn.LayerNorm(6), nn.Linear(6, 7)
    return nn.Sequential(*layers).double()


def trained(net, optimizers, steps=5, clip=None, schedulers=()):
    for _ in range(steps):
        net.zero_grad()
        nn.functional.cross_entropy(net(X), Y).backward()
        if clip:
            norm = torch.cat([p.grad.ravel() for p in net.parameters()]).norm()
            for p in net.parameters():
                p.grad *= min(1, clip / norm)
        for one in (*optimizers, *schedulers):
            one.step()
    return torch.cat([p.detach().ravel() for p in net.parameters()])


def test_the_roles_come_from_the_layers():
    opt = Partition({role: AdamW() for role in ("embedding", "output", "matrix", "vector")})
    matrices = {k: v for k, v in opt.assign(model()).items() if v != "vector"}
    assert matrices == {"0.weight": "embedding", "2.weight": "matrix", "4.weight": "output"}
    tied = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 4), nn.Linear(4, 7, bias=False))
    tied[2].weight = tied[0].weight
    assert Partition({"matrix": Muon(), "*": AdamW()}).assign(tied)["1.weight"] == "matrix"


def test_it_follows_separate_optimizers_under_clipping_and_a_scheduler():
    ours, theirs = model(), model()
    parts = {"matrix": nnopt.Momentum(0.1), "vector": AdamW(0.01, weight_decay=0), "*": AdamW(0.02)}
    opt = nnopt.to_torch(Partition(parts, clip_norm=0.5), ours)
    vectors = [p for p in theirs.parameters() if p.ndim == 1]
    groups = [{"params": vectors, "lr": 0.01, "weight_decay": 0}]
    groups.append({"params": [theirs[0].weight, theirs[4].weight], "lr": 0.02})
    peers = [torch.optim.SGD([theirs[2].weight], 0.1, 0.9), torch.optim.AdamW(groups)]
    decays = [torch.optim.lr_scheduler.ExponentialLR(one, 0.8) for one in (opt, *peers)]
    expected = trained(theirs, peers, clip=0.5, schedulers=decays[1:])
    torch.testing.assert_close(trained(ours, [opt], schedulers=decays[:1]), expected)


def test_it_resumes_from_its_checkpoint_and_agrees_with_a_run():
    parts = {"matrix": Muon(0.02), "*": AdamW(0.01, schedule=nnopt.schedules.Warmup(3))}
    rule, whole, half = Partition(parts), model(), model()
    expected = trained(whole, [nnopt.to_torch(rule, whole)], 6)
    trained(half, [first := nnopt.to_torch(rule, half)], 3)
    torch.save(first.state_dict(), file := io.BytesIO())
    second = nnopt.to_torch(rule, half := copy.deepcopy(half))
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(trained(half, [second], 3), expected)
    problem = nnopt.problems.network(model(), X, Y, loss=nn.functional.cross_entropy)
    np.testing.assert_allclose(nnopt.run(problem, rule, steps=6).path[-1], expected, atol=1e-10)


def test_a_part_from_pytorch_races():
    problem = nnopt.problems.network(model(), X, Y, loss=nn.functional.cross_entropy)
    field = [
        Partition({"matrix": part, "*": nnopt.SGD(0.1)}, lr=0.5)
        for part in (nnopt.from_torch(torch.optim.AdamW, lr=0.02), AdamW(0.02))
    ]
    theirs, ours = nnopt.compare(problem, field, steps=6)
    np.testing.assert_allclose(theirs.loss, ours.loss, rtol=1e-10)
    np.testing.assert_allclose(theirs.fork(3).loss, ours.loss, rtol=1e-10)


def test_tensors_without_names_are_refused():
    with pytest.raises(TypeError, match=r"to_torch\(partition, model\)"):
        nnopt.to_torch(Partition({"*": AdamW()}), model().parameters())
