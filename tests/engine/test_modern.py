"""The newer optimizers against their reference libraries: 50 steps on a tree of several tensors."""

import itertools
import sys

import numpy as np
import pytest

import nnopt

pytestmark = pytest.mark.peer
STEPS = 50


class Loss:
    """Convex, not quadratic, and with the tensors coupled. `xp` is NumPy, PyTorch or JAX."""

    def __init__(self, seed, shapes=((5, 3), (4,))):
        rng = np.random.default_rng(seed)
        self.start = [rng.normal(size=shape) for shape in shapes]
        size = sum(leaf.size for leaf in self.start)
        self.A, self.b = rng.normal(size=(2 * size, size)) / size**0.5, rng.normal(size=2 * size)

    def on(self, xp, tree):
        x = xp.concatenate([leaf.reshape(-1) for leaf in tree])
        r = xp.asarray(self.A) @ x - xp.asarray(self.b)
        return xp.sqrt(1 + r**2).sum() / 4 + (x**2).sum() / 20

    def __call__(self, tree):
        return self.on(np, tree)

    def grad(self, tree):
        x = np.concatenate(tree, None)
        r = self.A @ x - self.b
        g = self.A.T @ (r / np.sqrt(1 + r**2)) / 4 + x / 10
        parts = np.split(g, np.cumsum([leaf.size for leaf in tree])[:-1])
        return [part.reshape(leaf.shape) for part, leaf in zip(parts, tree, strict=True)]


def ours(opt, loss):
    x, path = [leaf.copy() for leaf in loss.start], []
    for _ in range(STEPS):
        opt.step(x, loss.grad(x), f=loss)
        path.append(np.concatenate(nnopt.solution(opt, x), None))
    return path


def in_torch(make, loss):
    import torch

    x, path = [torch.tensor(leaf, requires_grad=True) for leaf in loss.start], []
    opt = make(x)

    def closure():
        opt.zero_grad()
        (value := loss.on(torch, x)).backward()
        return value

    for _ in range(STEPS):
        getattr(opt, "train", int)()
        opt.step(closure)
        getattr(opt, "eval", int)()
        path.append(np.concatenate([leaf.detach().numpy() for leaf in x], None))
    return path


def in_optax(opt, loss, extra=lambda f, x: {}, slow=False):
    import jax
    import optax

    f = jax.jit(lambda tree: loss.on(jax.numpy, tree))
    x, path = [*map(jax.numpy.asarray, loss.start)], []
    x = optax.LookaheadParams.init_synced(x) if slow else x
    state = opt.init(x)

    @jax.jit
    def step(x, state):
        updates, state = opt.update(jax.grad(f)(x.fast if slow else x), state, x, **extra(f, x))
        return optax.apply_updates(x, updates), state

    for _ in range(STEPS):
        x, state = step(x, state)
        path.append(np.concatenate(x.slow if slow else x, None))
    return path


def assert_same(opt, loss, path, atol=1e-11):
    assert np.abs(path[-1] - np.concatenate(loss.start, None)).max() > 1e-3
    np.testing.assert_allclose(ours(opt, loss), path, rtol=0, atol=atol)


@pytest.fixture(params=[0, 1])
def loss(request):
    return Loss(request.param)


@pytest.mark.parametrize("given", [{}, {"lr": 0.1, "weight_decay": 0.1, "warmup_steps": 7}])
def test_schedule_free(loss, given):
    from schedulefree import AdamWScheduleFree, SGDScheduleFree

    pairs = (nnopt.ScheduleFreeSGD, SGDScheduleFree), (nnopt.ScheduleFreeAdamW, AdamWScheduleFree)
    for cls, theirs in pairs:
        assert_same(cls(**given), loss, in_torch(lambda x, c=theirs: c(x, **given), loss))


@pytest.mark.parametrize("given", [{}, {"lr": 0.5, "weight_decay": 0.1}])
def test_prodigy(loss, given):
    from prodigyopt import Prodigy

    assert_same(nnopt.Prodigy(**given), loss, in_torch(lambda x: Prodigy(x, **given), loss), 1e-8)


@pytest.mark.parametrize("given", [{}, {"lr": 0.3, "weight_decay": 0.1, "d": 1.2}])
def test_adafactor(given):
    from torch.optim import Adafactor

    loss = Loss(0, [(5, 3), (4,), (2, 3, 2)])
    assert_same(nnopt.Adafactor(**given), loss, in_torch(lambda x: Adafactor(x, **given), loss))


@pytest.mark.parametrize("given", [{}, {"lr": 0.1, "weight_decay": 0.1}])
def test_shampoo(loss, given):
    from pytorch_optimizer import Shampoo

    assert_same(nnopt.Shampoo(**given), loss, in_torch(lambda x: Shampoo(x, **given), loss), 1e-9)


@pytest.mark.parametrize(
    ("given", "atol"), [({}, 1e-5), ({"lr": 0.02, "precondition_frequency": 100}, 1e-6)]
)
def test_soap(given, atol):
    """Its reference factorises in float32. On an oblong matrix the first basis is arbitrary."""
    from pytorch_optimizer import SOAP

    loss = Loss(0, [(3, 3), (4,)])
    assert_same(nnopt.SOAP(**given), loss, in_torch(lambda x: SOAP(x, **given), loss), atol)


def test_lbfgs_with_no_line_search(loss):
    from torch.optim import LBFGS

    given = {"lr": 0.1, "history_size": 10}
    exact = {"max_iter": 1, "tolerance_grad": 0, "tolerance_change": 0}
    path = in_torch(lambda x: LBFGS(x, **given, **exact), loss)
    assert_same(nnopt.LBFGS(line_search=False, **given), loss, path, 1e-9)


def test_lbfgs_ends_where_scipy_does_and_every_step_meets_wolfes_conditions(loss):
    from scipy.optimize import minimize, rosen, rosen_der

    run = nnopt.run(nnopt.Problem(rosen, np.zeros(6), rosen_der), nnopt.LBFGS(), steps=80)
    best = minimize(rosen, np.zeros(6), jac=rosen_der, method="L-BFGS-B", tol=1e-14)
    np.testing.assert_allclose(run.final, best.x, atol=1e-6)
    moves = np.diff(run.path[:31], axis=0)
    before, after = (np.sum(run.grad[k : k + 30] * moves, axis=1) for k in (0, 1))
    assert (np.diff(run.loss[:31]) <= 1e-4 * before).all()
    assert (after >= 0.9 * before).all()


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_lamb_and_ademamix(loss, decay):
    import optax

    for cls, theirs in (nnopt.LAMB, optax.lamb), (nnopt.AdEMAMix, optax.contrib.ademamix):
        given = {"weight_decay": decay} if decay else {}
        assert_same(cls(0.01, **given), loss, in_optax(theirs(0.01, **given), loss))


def test_sam_and_lookahead(loss):
    import jax
    import optax

    uphill = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
    extra = lambda f, x: {"grad_fn": lambda at, _: jax.grad(f)(at)}  # noqa: E731
    bases = [(nnopt.Adam(0.05), optax.adam(0.05)), (nnopt.Momentum(0.1), optax.sgd(0.1, 0.9))]
    for base, theirs in bases:
        sam = optax.contrib.sam(theirs, uphill, opaque_mode=True)
        assert_same(nnopt.SAM(base), loss, in_optax(sam, loss, extra))
        path = in_optax(optax.lookahead(theirs, 5, 0.5), loss, slow=True)
        assert_same(nnopt.Lookahead(base), loss, path)


def test_polyak_and_backtracking(loss):
    import jax
    import optax

    path = in_optax(optax.polyak_sgd(), loss, lambda f, x: {"value": f(x)})
    assert_same(nnopt.Polyak(), loss, path)
    path = in_optax(optax.polyak_sgd(5, f_min=12), loss, lambda f, x: {"value": 12 + f(x) / 100})
    lowered = lambda tree: 12 + loss(tree) / 100  # noqa: E731
    lowered.start, lowered.grad = loss.start, loss.grad
    # Once the cap no longer binds, each step magnifies rounding.
    np.testing.assert_allclose(ours(nnopt.Polyak(5, f_min=12), lowered)[:12], path[:12], 0, 1e-11)
    for lr in (1.0, 8.0):
        search = optax.scale_by_backtracking_linesearch(15, max_learning_rate=lr)
        extra = lambda f, x: {"value": f(x), "grad": jax.grad(f)(x), "value_fn": f}  # noqa: E731
        opt = nnopt.Backtracking(lr)
        opt.init = lambda x: {"a": 1.0}  # Optax starts there, whatever its largest rate
        assert_same(opt, loss, in_optax(optax.chain(optax.sgd(1), search), loss, extra), 1e-7)


def test_newton(loss):
    import jax

    def f(x):
        return loss.on(jax.numpy, [x])

    x, path, hessian = np.concatenate(loss.start, None), [], jax.jit(jax.hessian(f))
    for _ in range(STEPS):
        x = x - 0.5 * np.linalg.solve(hessian(x) + 0.1 * np.eye(x.size), loss.grad([x])[0])
        path.append(x)
    assert_same(nnopt.Newton(0.5, damping=0.1), loss, path, 1e-8)


def test_the_newer_schedules():
    import optax
    import torch

    def factors(scheduler, *args, count=100, **keywords):
        opt = torch.optim.SGD([torch.zeros(1)], 1.0, momentum=0.9)
        clock, found = getattr(torch.optim.lr_scheduler, scheduler)(opt, *args, **keywords), []
        for _ in range(count):
            found += clock.get_last_lr()
            opt.step(), clock.step()
        return found

    ramp, made = optax.linear_schedule, nnopt.schedules
    joined = optax.join_schedules([ramp(0, 1, 10), ramp(1, 0.1, 20, 50)], [10])
    for schedule, expected in {
        made.LinearDecay(60, 0.1): factors("LinearLR", 1.0, 0.1, 60),
        made.OneCycle(100): factors("OneCycleLR", 1.0, 100),
        made.OneCycle(100, 0.125): factors("OneCycleLR", 1.0, 100, pct_start=0.125),
        made.CosineRestarts(7): factors("CosineAnnealingWarmRestarts", 7),
        made.CosineRestarts(2, 3, 0.1): factors(
            "CosineAnnealingWarmRestarts", 2, 3, 0.1, count=800
        ),
        made.WarmupStableDecay(10, 50, 20, 0.1): [joined(np.float64(n)) for n in range(100)],
    }.items():
        np.testing.assert_allclose([*map(schedule, range(len(expected)))], expected, atol=1e-12)


@pytest.mark.parametrize("given", [{}, {"lr": 0.05, "weight_decay": 0.1}])
def test_adopt_and_mars(loss, given):
    from pytorch_optimizer import ADOPT, MARS

    assert_same(nnopt.ADOPT(**given), loss, in_torch(lambda x: ADOPT(x, **given), loss))
    given = given | {"eps": 1e-30}  # the peer adds it before the bias correction, the paper after
    theirs = in_torch(lambda x: MARS(x, optimize_1d=True, **given), loss)
    assert_same(nnopt.MARS(**given), loss, theirs, 1e-9)


@pytest.mark.parametrize("given", [{}, {"lr": 0.05, "weight_decay": 0.1}])
def test_normuon(given, monkeypatch):
    import torch
    from pytorch_optimizer import NorMuon

    theirs = sys.modules[NorMuon.__module__].zero_power_via_newton_schulz_5
    monkeypatch.setattr(theirs, "__defaults__", (*theirs.__defaults__[:-1], torch.float64))
    loss = Loss(0, [(5, 3), (2, 6), (3, 2, 2)])
    path = in_torch(
        lambda x: NorMuon([{"params": x, "use_muon": True}], foreach=False, **given), loss
    )
    assert_same(nnopt.NorMuon(**given), loss, path, 1e-9)


def test_cautious_adamw(loss):
    """The peer scales by size / (kept + 1), and the paper's code by size / kept, as we do."""
    import torch
    from pytorch_optimizer import MARS

    def scaled_as_in_the_paper(update, grad):
        mask = (update * grad > 0).to(grad.dtype)
        update.mul_(mask / mask.mean().clamp(min=1e-3))

    def make(x):
        peer = torch.optim.AdamW(x, 0.2, weight_decay=0)
        step = peer.step

        def cautious(closure):
            before = [leaf.detach().clone() for leaf in x]
            step(closure)
            for leaf, old in zip(x, before, strict=True):
                update = old - leaf.detach()
                scaled_as_in_the_paper(update, leaf.grad)
                leaf.data.copy_(old - update)

        peer.step = cautious
        return peer

    assert_same(nnopt.Cautious(nnopt.AdamW(0.2, weight_decay=0)), loss, in_torch(make, loss))
    # The same parts of a step are dropped as by the peer's own mask.
    x, g = np.zeros(200), np.random.default_rng(0).normal(size=(2, 200))
    opt, update = nnopt.Cautious(nnopt.Momentum(1.0)), torch.tensor(0.9 * g[0] + g[1])
    opt.step(x, g[0])
    before = x.copy()
    opt.step(x, g[1])
    MARS.apply_cautious(update, torch.tensor(g[1]))
    np.testing.assert_allclose(before - x, update, rtol=0.01)


@pytest.mark.parametrize("given", [{}, {"lr": 0.02, "weight_decay": 0.1}])
def test_sophia(loss, given):
    """The peer gets the estimates from our random directions."""
    import torch
    from pytorch_optimizer import SophiaH

    estimates = []

    def hvp(tree, along):
        _, product = torch.autograd.functional.hvp(
            lambda *x: loss.on(torch, x), *(tuple(map(torch.tensor, t)) for t in (tree, along))
        )
        estimates.append([torch.tensor(u) * h for u, h in zip(along, product, strict=True)])
        return [h.numpy() for h in product]

    loss.hvp = hvp
    opt = nnopt.Sophia(rho=3.0, **given)
    ours(opt.replace(), loss)
    assert len(estimates) == STEPS // 10
    known = iter(estimates[:])

    def make(x):
        peer, steps = SophiaH(x, p=3.0, **given), itertools.count()
        step = peer.step

        def with_estimate(closure):
            closure()
            step(hessian=None if next(steps) % 10 else next(known))

        peer.step = with_estimate
        return peer

    assert_same(opt, loss, in_torch(make, loss), 1e-9)
