"""A user's wrapper gets all that a rule gets."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnopt

GRADS = np.random.default_rng(0).normal(size=(12, 3, 4))


class Grokfast(nnopt.Wrapper):
    alpha: float = 0.8
    gain: float = 2.0

    def update(self, x, g, m, t, *, base):  # its slot has the name of Adam's
        m = self.alpha * m + (1 - self.alpha) * g
        return base(x, g + self.gain * m), m


class Averaged(nnopt.Wrapper, solution="mean"):
    def update(self, x, g, mean, t, *, base):
        x = base(x, g)
        return x, mean + (x - mean) / (t + 1)


class Extragradient(nnopt.Wrapper):
    def gradient(self, x, g, f):
        return f.grad(x - self.lr * g)


class Anchored(nnopt.Wrapper):
    def init(self, x):
        return {"start": x}

    def update(self, x, g, start, t, *, base):
        return base(x, g + 0.5 * (x - start)), start


def stepped(opt, grads=GRADS, x=None):
    x = np.ones(grads.shape[1:]) if x is None else x
    for g in grads:
        opt.step(x, g)
    return x


def filtered(grads):
    m, found = 0, []
    for g in grads:
        m = 0.8 * m + 0.2 * g
        found.append(g + 2 * m)
    return np.array(found)


@pytest.mark.parametrize("base", [nnopt.SGD, nnopt.AdamW, nnopt.Lion, nnopt.Muon, nnopt.SOAP])
def test_the_base_steps_with_the_gradient_that_it_is_handed(base):
    assert_allclose(stepped(Grokfast(base(0.1))), stepped(base(0.1), filtered(GRADS)), rtol=1e-9)
    assert Grokfast(base()).execution.path == base().execution.path


def test_wrappers_nest_in_any_order():
    inner = stepped(nnopt.Lookahead(nnopt.Adam(0.1), k=3), filtered(filtered(GRADS)))
    nested = Grokfast(Grokfast(nnopt.Lookahead(nnopt.Adam(0.1), k=3)))
    assert_allclose(stepped(nested), inner, rtol=1e-12)
    assert set(nested.state) == {"m", "base_m", "base_base_m", "v", "slow"}
    outer = nnopt.Lookahead(Grokfast(Grokfast(nnopt.Adam(0.1))), k=3)
    assert_allclose(stepped(outer), inner, rtol=1e-12)
    assert nested.execution.path == outer.execution.path == "fused"


def test_it_may_have_a_solution_first_values_or_its_own_gradient():
    path = nnopt.run("x²/2 + y²/2", nnopt.SGD(0.1), (1, 2), 5).path
    mean = nnopt.run("x²/2 + y²/2", Averaged(nnopt.SGD(0.1)), (1, 2), 5).path
    assert_allclose(mean[-1], path.mean(axis=0))
    ahead = nnopt.run("x²/2 + y²/2", Extragradient(nnopt.SGD(0.1)), (1, 2), 5)
    assert_allclose(ahead.path[-1], np.array([1, 2]) * (1 - 0.1 + 0.01) ** 5)
    held = nnopt.run("x²/2 + y²/2", Anchored(nnopt.SGD(0.5)), (3, 6), 100)
    assert_allclose(held.path[-1], [1, 2])  # where x + (x - start) / 2 = 0


def test_it_has_equations_with_its_own_names():
    lines = {line.name: line.text for line in Grokfast(nnopt.Momentum()).equations()}
    assert {"m", "b", "x"} <= set(lines) and "α" in lines["m"]


def test_it_is_saved_and_goes_on():
    opt, file = Grokfast(nnopt.Cautious(nnopt.Adam(0.1)), gain=3.0), io.BytesIO()
    x = stepped(opt, GRADS[:5])
    opt.save(file)
    twins = [nnopt.load(io.BytesIO(file.getvalue()), code=[Grokfast]), opt.replace()]
    twins[1].load(io.BytesIO(file.getvalue()))
    twins.append(pickle.loads(pickle.dumps(opt)))
    end = stepped(opt, GRADS[5:], x.copy())
    for twin in twins:
        assert repr(twin) == repr(opt)
        assert_array_equal(stepped(twin, GRADS[5:], x.copy()), end)
    bare = nnopt.load(io.BytesIO(file.getvalue()))
    with pytest.raises(nnopt.Error, match="Grokfast"):
        bare.step(x, GRADS[0])


def test_it_is_tuned_and_explored():
    race = nnopt.tune("x² + 5y²", [Grokfast(nnopt.SGD())], steps=9, over={"gain": [0.0, 1e4]})
    assert race[0].optimizer.gain == 0
    view = nnopt.explore("x² + 5y²", [Grokfast(nnopt.Adam(0.1))], steps=5)
    names = {"Grokfast": Grokfast}
    exec(view.code(), names)
    assert_array_equal(names["race"][0].path, view.race[0].path)
    view.close()


@pytest.mark.peer
def test_it_steps_pytorchs_tensors():
    import torch

    p = torch.ones(3, 4, dtype=torch.float64, requires_grad=True)
    ours = nnopt.to_torch(Grokfast(nnopt.Adam(0.1)), [p])
    q = torch.ones(3, 4, dtype=torch.float64, requires_grad=True)
    theirs = torch.optim.Adam([q], 0.1)
    for g, changed in zip(GRADS, filtered(GRADS), strict=True):
        p.grad, q.grad = torch.tensor(g), torch.tensor(changed)
        ours.step()
        theirs.step()
    assert_allclose(p.detach(), q.detach(), rtol=1e-10)


def test_a_wrapper_with_effects_runs_as_plain_python_around_a_rule_that_vouches_for_itself():
    seen = []

    class Vouched(nnopt.Optimizer):
        fuse = True

        def update(self, x, g, t):
            return x - g

    class Logging(nnopt.Wrapper):
        def update(self, x, g, t, *, base):
            seen.append(t)
            return base(x, g)

    stepped(Logging(Vouched()))
    assert seen == list(range(1, 13))


def test_mistakes_are_named():
    with pytest.raises(nnopt.Error, match=r"must end with \(t, \*, base\)"):
        type("Bad", (nnopt.Wrapper,), {"update": lambda self, x, g, t: x})

    class Forgetful(nnopt.Wrapper):
        def update(self, x, g, m, t, *, base):
            return base(x, g)

    with pytest.raises(nnopt.Error, match=r"Forgetful.update must return 2 value\(s\), \(x, m\)"):
        stepped(Forgetful(nnopt.Adam()))
    with pytest.raises(nnopt.Error, match="base class"):
        nnopt.Wrapper(nnopt.Adam())


@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (5, 2, 3)])
def test_orthogonalize_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    G = np.random.default_rng(0).normal(size=shape)
    U, _, Vt = np.linalg.svd(G.reshape(shape[0], -1), full_matrices=False)
    core = U.T @ nnopt.orthogonalize(G).reshape(shape[0], -1) @ Vt.T
    assert_allclose(core, np.diag(np.diag(core)), atol=1e-12)
    assert 0.68 < np.diag(core).min() < np.diag(core).max() < 1.14
