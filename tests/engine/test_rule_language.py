"""Joint rules, `f`, solutions, state of any shape and sums: in a step, and in every function."""

import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nnopt
from tests.public import RULES


class Normalised(nnopt.Optimizer, joint=True):
    def update(self, x, g, t):
        return x - self.lr * g / np.linalg.norm(g)


class Extragradient(nnopt.Optimizer):
    def update(self, x, g, t, *, f):
        return x - self.lr * f.grad(x - self.lr * g)


class Averaged(nnopt.Optimizer, solution="mean"):
    def update(self, x, g, mean, t):
        x = x - self.lr * g
        return x, mean + (x - mean) / t


class FullAdagrad(nnopt.Optimizer, joint=True):
    def init(self, x):
        return {"A": np.eye(x.size)}

    def update(self, x, g, A, t):
        A = A + np.outer(g, g)
        return x - self.lr * np.linalg.solve(A, g), A


class Cauchy(nnopt.Optimizer):
    def update(self, x, g, t, *, f):
        return x - self.lr * (g @ g) / (abs(g @ f.hvp(x, g)) + 1e-9) * g


OWN = [Normalised, Extragradient, Averaged, FullAdagrad, Cauchy]
NEWER = "ScheduleFreeSGD ScheduleFreeAdamW Prodigy LAMB Adafactor AdEMAMix Shampoo SOAP Muon"
NEWER += " Polyak Backtracking Newton LBFGS"
ALL = [
    *(cls(0.03) for cls in OWN),
    *(RULES[name](0.03) for name in NEWER.split()),
    nnopt.SAM(nnopt.Adam(0.03)),
    nnopt.Lookahead(nnopt.RMSprop(0.03), k=3),
    nnopt.SAM(nnopt.ScheduleFreeSGD(0.03)),
    nnopt.Lookahead(nnopt.SAM(Normalised(0.03))),
]
each = pytest.mark.parametrize("opt", ALL, ids=[opt.name for opt in ALL])
BUMPY = nnopt.Surface("x^2/2 + 2 y^2 + x y / 2 + sin(x) / 3", start=(1.5, -1.0))
X = np.random.default_rng(0).normal(size=(24, 2))
LABELS = (X[:, 0] * X[:, 1] > 0).astype(int)


def tree():
    return {"w": np.array([[3.0, 0.5], [1.0, -2.0], [0.3, 1.0]]), "b": np.array([4.0, -1.0])}


def quartic(p):
    return sum((leaf**2 / 2 + leaf**4 / 40).sum() for leaf in p.values())


quartic.grad = lambda p: {name: leaf + leaf**3 / 10 for name, leaf in p.items()}


def flat(p):
    return np.concatenate([p["w"], p["b"]], None)


def stepped(opt, params, steps):
    for _ in range(steps):
        opt.step(params, quartic.grad(params), f=quartic)
    return params


def untraced(opt):
    base = untraced(opt._base) if opt._inside else None
    if base:
        return opt._wrapper(base, **{name: getattr(opt, name) for name in opt._own})
    return type(opt.name, (type(opt),), {"fuse": False})(**opt._given)


def test_a_joint_norm_covers_every_tensor(any_device):
    params = any_device.put({"a": np.array([3.0]), "b": np.array([[0.0, 4.0]])})
    (opt := Normalised(1.0)).step(params, nnopt.tree.copy(params))
    assert opt.execution.path == "fused"
    np.testing.assert_allclose(
        np.concatenate([*any_device.get(params).values()], None), [2.4, 0, 3.2]
    )


def test_closed_forms_on_a_bowl():
    bowl, k = "(x^2 + 4 y^2)/2", np.arange(1, 7)[:, None]
    curvatures = np.array([1, 4])
    run = nnopt.run(bowl, Extragradient(0.1), (1, 1), 6)
    np.testing.assert_allclose(run.path[1:], (1 - 0.1 * curvatures + (0.1 * curvatures) ** 2) ** k)
    assert run.evaluations.tolist() == [0, 2, 4, 6, 8, 10, 12]
    run, descent = nnopt.run(bowl, Averaged(0.1), (1, 1), 6), (1 - 0.1 * curvatures) ** k
    np.testing.assert_allclose(run.state["iterate"][1:], descent)
    np.testing.assert_allclose(run.path[1:], descent.cumsum(axis=0) / k)
    np.testing.assert_allclose(run.loss, run.path**2 @ curvatures / 2)
    np.testing.assert_allclose(nnopt.run(bowl, nnopt.Newton(), (1, 1), 1).final, 0, atol=1e-15)


@pytest.mark.parametrize("opt", [Extragradient(), nnopt.SAM(nnopt.Adam()), nnopt.Polyak()])
def test_without_f_the_error_shows_what_to_pass(opt):
    params = tree()
    with pytest.raises(TypeError, match=r"opt\.step\(params, grads, f=objective\)"):
        opt.step(params, tree())
    assert (opt.steps, flat(params).tolist()) == (0, flat(tree()).tolist())


@each
@pytest.mark.parametrize("more", [{}, {"noise": 0.3, "box": ((0.9, 2), (-2, 2))}])
def test_the_traced_run_is_the_rule_itself(opt, more):
    opt = opt.replace(weight_decay=0.05, clip_norm=2.0) if more else opt
    run, plain = (nnopt.run(BUMPY, one, steps=25, **more) for one in (opt, untraced(opt)))
    assert run.diverged_at is None
    np.testing.assert_allclose(run.path, plain.path, 1e-6, 1e-7)
    np.testing.assert_allclose(run.grad, plain.grad, 1e-6, 1e-6)
    assert run.evaluations.tolist() == plain.evaluations.tolist()
    for name, rows in run.state.items():
        np.testing.assert_allclose(rows, plain.state[name], 1e-5, 1e-6, err_msg=name)


@each
@pytest.mark.parametrize("start", [1.5, [1.5], [[1.5, -1.0]], {"a": 1.5, "b": -1.0}, tree()])
def test_a_run_takes_the_steps_that_step_takes(opt, start):
    def loss(p):
        return sum(np.sum(u**2 / 2 + u**4 / 40) for u in nnopt.tree.leaves(p))

    problem, opt = nnopt.Problem(loss, start), opt.replace()
    run, params = nnopt.run(problem, opt, steps=8), nnopt.tree.map(np.array, problem.start)
    for _ in range(8):
        opt.step(params, nnopt.tree.map(np.array, problem.grad(params)), f=problem)
    found = nnopt.tree.leaves(nnopt.solution(opt, params))
    np.testing.assert_allclose(run.path[-1].ravel(), np.concatenate(found, None), 1e-6, 1e-7)


@each
def test_sweeps_forks_and_files_agree_with_the_run(opt):
    rates = np.geomspace(0.01, 0.1, 24)
    network = nnopt.problems.network(nnopt.MLP([2, 3, 2]), X, LABELS, batch_size=8)
    for problem, count in ((BUMPY, 24), (network, 2)):
        terms = {"steps": 12, "noise": 0.1, "seed": 3}
        run = nnopt.run(problem, opt.replace(lr=0.01), **terms)
        cells = nnopt.sweep(problem, opt, over={"lr": rates[:count]}, **terms, progress=False)
        assert cells.loss.flat[0] == pytest.approx(run.final_loss, rel=1e-9)
        nnopt.save(file := io.BytesIO(), run)
        file.seek(0)
        loaded = nnopt.load(file, code={cls.__name__: cls for cls in OWN})
        for fork in (run.fork(5), loaded.fork(7).fork(9)):
            np.testing.assert_allclose(fork.path, run.path, 1e-9, 1e-12)
            assert fork.evaluations[-1] == run.evaluations[-1]
        np.testing.assert_array_equal(run.fork(5, nnopt.SGD(0.0)).path[-1], run.path[5])


@each
def test_a_saved_optimizer_goes_on_as_the_unbroken_one_on_any_device(opt, any_device):
    whole, first, second = (opt.replace() for _ in range(3))
    expected = stepped(whole, tree(), 12)
    params = stepped(first, any_device.put(tree()), 5)
    first.save(file := io.BytesIO())
    file.seek(0)
    second.load(file, params)
    stepped(second, params, 7)
    found = any_device.get(nnopt.solution(second, params))
    np.testing.assert_allclose(flat(found), flat(nnopt.solution(whole, expected)), 1e-7)


@each
def test_a_training_resumed_from_a_file_is_the_unbroken_one(opt):
    def train(net, opt, epochs, history=None):
        return nnopt.train(
            net, X, LABELS, opt, epochs, batch_size=8, history=history, progress=False
        )

    net, twin, first = nnopt.MLP([2, 3, 2]), nnopt.MLP([2, 3, 2]), opt.replace()
    whole = train(net, opt.replace(), 4)
    nnopt.save(file := io.BytesIO(), {"history": train(twin, first, 2), "net": twin, "opt": first})
    file.seek(0)
    saved = nnopt.load(file, code={cls.__name__: cls for cls in OWN})
    np.testing.assert_array_equal(
        train(saved["net"], saved["opt"], 2, saved["history"]).loss, whole.loss
    )
    problem = nnopt.problems.network(nnopt.MLP([2, 3, 2]), X, LABELS, batch_size=8)
    assert nnopt.run(problem, opt, steps=12).final_loss == pytest.approx(whole.loss[-1], rel=1e-3)


@pytest.mark.parametrize("opt", ALL[len(OWN) : -1], ids=lambda opt: opt.name)
def test_a_zero_gradient_gives_no_nan_and_no_step_stuck_at_zero(opt):
    opt, params = opt.replace(), {name: 0 * leaf for name, leaf in tree().items()}
    assert not flat(stepped(opt, params, 3)).any()
    run = nnopt.run("x^2 + y^2", opt, (0, 0), 12)
    assert (run.diverged_at, run.final_loss) == (None, 0)
    run = nnopt.run("(x - 1)^2 + (y + 2)^2", opt, (0, 0), 40)
    assert run.final_loss < run.loss[0]


def test_backtracking_recovers_from_a_search_that_met_only_nan():
    run = nnopt.run("x - log(x) + y^2", nnopt.Backtracking(1e4, max_steps=3), (3, 1), 200)
    assert run.final_loss == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("cls", [nnopt.Shampoo, nnopt.SOAP, nnopt.Newton])
def test_on_a_surface_they_do_not_care_about_the_axes(cls):
    bowl = nnopt.Surface("(x^2 + 25 y^2)/2")
    turn = np.array([[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]])
    opt = cls(0.05, eps=1e-3) if cls is not nnopt.Newton else cls(0.05)
    upright = nnopt.run(bowl, opt, (2, 1), 30).path
    turned = nnopt.run(bowl.rotated(np.degrees(0.6)), opt, turn @ [2, 1], 30).path
    np.testing.assert_allclose(turned, upright @ turn.T, atol=1e-8)


def test_newton_leaves_a_saddle_stands_a_flat_direction_and_refuses_a_large_problem():
    np.testing.assert_allclose(nnopt.run("x^2 - y^2", nnopt.Newton(), (1, 1), 1).final, [0, 2])
    np.testing.assert_allclose(nnopt.run("(x + y)^2", nnopt.Newton(), (1, 2), 1).final, [-0.5, 0.5])
    with pytest.raises(nnopt.LimitError, match="Hessian of 3,000 variables"):
        nnopt.run(nnopt.problems.rosenbrock(3000), nnopt.Newton(), steps=1)


def test_captions_tell_of_unequal_costs():
    field = [nnopt.SGD(0.01), nnopt.SAM(nnopt.SGD(0.01)), nnopt.Newton(), nnopt.Polyak()]
    told = "evaluations for a step (1 for SGD, Polyak; 2 for SAM; 3 for Newton)"
    assert told in nnopt.compare(BUMPY, field, steps=5).caption
    assert "evaluations" not in nnopt.compare(BUMPY, field[::3], steps=5).caption
    assert told in nnopt.tune(BUMPY, field, steps=5, progress=False).caption
    ranked = nnopt.tournament([BUMPY], field, steps=5, progress=False)
    assert "extra evaluations in a step for SAM, Newton" in ranked.caption


@pytest.mark.parametrize("opt", [*(cls() for cls in OWN), nnopt.Muon(), nnopt.SOAP()])
def test_they_have_equations(opt):
    assert opt.equations()[-1].name == "x" or opt._solution


@pytest.mark.parametrize("cls", [nnopt.LAMB, nnopt.Prodigy, Normalised])
def test_sums_need_no_temporary_array(cls):
    opt, x, g = cls(), *np.ones((2, 1 << 20), np.float32)
    opt.step(x, g)
    tracemalloc.start()
    opt.step(x, g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


entries = st.sampled_from([0.0, 1.0, -1.0, 2.0]) | st.floats(-9, 9).map(lambda u: round(u, 3))


@given(st.tuples(entries, entries, entries, entries))
@example((-0.0, 0.0, 1.0, 0.0))
def test_the_closed_forms_of_two_by_two_algebra_are_numpys(numbers):
    from nnopt._expression.expansion import _UP_TO_TWO, cells
    from nnopt._expression.graph import Graph, symbol
    from nnopt._expression.printers import evaluator

    def traced(name, letters):
        found = cells(_UP_TO_TWO[name](cells([*map(symbol, letters)], (2, 2))))
        values = evaluator(Graph.of(found.ravel()))(dict(zip("abcd", numbers, strict=True)))
        return np.reshape(values, found.shape)

    a, b, c, _ = numbers
    values, vectors = np.linalg.eigh([[a, b], [b, c]])
    np.testing.assert_allclose(traced("eigenvalues", "abbc"), values, atol=1e-12)
    np.testing.assert_allclose(traced("eigenvectors", "abbc"), vectors, atol=1e-12)
    for name, expected in zip(
        ("qr_q", "qr_r"), np.linalg.qr(np.reshape(numbers, (2, 2))), strict=True
    ):
        np.testing.assert_allclose(traced(name, "abcd"), expected, atol=1e-12)


def test_a_tie_of_zeros_keeps_the_sign_that_numpy_gives():
    class Tied(nnopt.Optimizer):
        def update(self, x, g, t):
            return np.arctan(1 / np.minimum(x, g)) + np.arctan(1 / np.maximum(x, g)) / 4

    x, g = np.array([0.0, -0.0]), np.array([-0.0, 0.0])
    with np.errstate(all="ignore"):
        expected = Tied().update(x, g, 1)
    Tied().step(x, g)
    np.testing.assert_allclose(x, expected)


NUMBERS = ["np.sum({})", "np.mean({})", "np.linalg.norm({})", "abs({}).max()", "np.min({})"]
NUMBERS += ["np.vdot({}, g)", "np.sum({} > 0)", "({}).size", "np.linalg.norm(np.ravel({}), 1)"]
FORMS = ["{} * ({})", "{} / (1 + abs({}))", "{} - ({})", "({} if {} > 0.37 else m)"]
terms = st.recursive(
    st.sampled_from(["x", "g", "m", "np.tanh(g + t)"]),
    lambda inner: st.builds(
        lambda form, a, number, b: f"({form.format(a, number.format(b))})",
        *(st.sampled_from(FORMS), inner, st.sampled_from(NUMBERS), inner),
    ),
    max_leaves=4,
)


@given(terms, st.booleans())
def test_any_rule_with_sums_gives_what_numpy_gives(term, joint):
    update = eval(f"lambda self, x, g, m, t: (x - np.tanh({term}) / 9, (m + g) / 2)")
    opt = type("Mine", (nnopt.Optimizer,), {"update": update}, joint=joint)()

    def by_numpy(x, slope):
        m = 0 * x
        for t in (1, 2, 3):
            x, m = update(None, x, slope(x), m, t)
        return x

    parts = [flat(tree())] if joint else tree().values()
    expected = np.concatenate([by_numpy(x, lambda u: u + u**3 / 10) for x in parts], None)
    np.testing.assert_allclose(flat(stepped(opt, tree(), 3)), expected, 1e-11)
    expected = by_numpy(np.array(BUMPY.start), BUMPY.grad)
    np.testing.assert_allclose(nnopt.run(BUMPY, opt, steps=3).final, expected, 1e-11)


def test_an_if_shows_in_the_equation_where_it_was_written():
    class Differences(nnopt.Optimizer):
        def update(self, x, g, n, prev, t):
            d = g - prev if t > 1 else 0 * g
            n = 0.9 * n + d**2
            u = g / np.sqrt(n + 1)
            return x - self.lr * u, n, g

    assert {line.name: line.text for line in Differences().equations()} == {
        "prev": "prevₜ = gₜ",
        "d": "d = gₜ − prevₜ₋₁ if t > 1, else 0·gₜ",
        "n": "nₜ = 0.9·nₜ₋₁ + d²",
        "u": "u = gₜ/√(nₜ + 1)",
        "x": "xₜ = xₜ₋₁ − η·u",
    }


def test_a_slot_of_sums_stays_a_scalar_in_a_run_of_many_variables():
    class AdagradNorm(nnopt.Optimizer, joint=True):
        def update(self, x, g, G, t):
            G = G + np.sum(g * g)
            return x - self.lr * g / np.sqrt(G), G

    run = nnopt.run(lambda x: np.sum(x**2), AdagradNorm(0.1), np.ones(5), steps=6)
    np.testing.assert_allclose(run.state["G"], np.r_[0, (run.grad[:-1] ** 2).sum(1).cumsum()])
    np.testing.assert_array_equal(run.fork(3).path, run.path)
