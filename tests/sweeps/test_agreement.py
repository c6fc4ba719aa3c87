"""A cell of a sweep is the run that `nnopt.run` makes, on every back end of the CPU."""

import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt
from tests.public import RULES
from tests.sweeps.helpers import BACK_ENDS, assert_agrees, assert_same, sweep_on

STARTS = [(-1.2, 1.0), (0.5, -0.3), (1.9, 2.5)]
EVERY = pytest.mark.parametrize("back_end", ["runs", "numpy", "numba"])


class Anchored(nnopt.Optimizer):
    """Its first state depends on a setting and on the start, and an int picks the graph."""

    lr: float = 0.01
    pull: float = 0.1
    power: int = 1

    def init(self, x):
        return {"home": self.pull * x, "size": float(np.sum(x**2))}

    def update(self, x, g, home, size, t):
        size = 0.9 * size + 0.1
        return x - self.lr / size * g - self.pull**self.power * (x - home), home, size


class Derived(nnopt.Optimizer):
    """Its __init__ works something out from the rate."""

    def __init__(self, lr=0.1):
        super().__init__(lr=lr)
        self.half = self.lr / 2

    def update(self, x, g, t):
        return x - self.half * np.tanh(g)


@pytest.mark.parametrize("name", RULES)
def test_every_rule_agrees_across_a_branch_and_through_divergence(name):
    over = {"lr": [1e-3, 0.3], "weight_decay": [0, 0.1]}
    grid = sweep_on("numpy", "rosenbrock", RULES[name](), STARTS, over, 25, record=[0, 4, 5, 25])
    assert grid.shape == (2, 2, 3)
    assert_agrees(grid, 1e-9 * (name == "Shampoo"))  # NumPy's powers round otherwise than Python's


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("back_end", ["numpy", "numba"])
def test_arithmetic_is_equal_bit_for_bit_over_a_long_horizon(back_end, dtype):
    grid = sweep_on(back_end, "himmelblau", nnopt.Adam(0.5), 3, steps=1100, dtype=dtype)
    assert grid.final.dtype == grid.loss.dtype == grid.best_loss.dtype == dtype
    assert_agrees(grid)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["Adam", "NAdam", "AdaBelief"])
def test_the_size_of_a_sweep_changes_no_bit_of_a_cell(name, dtype):
    starts = np.random.default_rng(0).uniform(-4, 4, (50_000, 2))
    options = {"steps": 500, "dtype": dtype, "progress": False, "device": "cpu"}
    large, middle, small = (
        nnopt.sweep("himmelblau", RULES[name](0.5), starts[:count], **options).final
        for count in (50_000, 2000, 3)
    )
    np.testing.assert_array_equal(large[:2000], middle)
    np.testing.assert_array_equal(large[:3], small)


class Dividing(nnopt.Optimizer):
    by: float = 1.0

    def update(self, x, g, m, t):
        m = m + g
        return x - self.lr * np.clip(m / self.by + np.exp(1e3 * g) / t, -1, 1), m


@pytest.mark.parametrize("by", [0, 1e-320, 3, 1e300])
def test_a_division_by_zero_or_of_infinity_is_not_divergence_in_itself(by):
    grid = sweep_on("numba", "x - 3y", Dividing(0.5, by=by), 3, steps=4)
    assert not grid.diverged.any()
    assert_agrees(grid)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_everything_at_once(back_end):
    opt = nnopt.NAdam(0.2, clip_norm=5, schedule=nnopt.schedules.Cosine(30))
    over = {"beta1": [0.5, 0.9], "seed": [3, 2**62], "noise": [0, 2], "lr": [0.1, 0.4]}
    surface = nnopt.surfaces.beale.rotated(30)
    grid = sweep_on(back_end, surface, opt, STARTS[:2], over, 20, box=((-2, 1), (-1, 1.5)))
    assert_agrees(grid, 1e-11)
    assert not np.allclose(grid.final[:, 0, 1], grid.final[:, 1, 1])
    np.testing.assert_array_equal(grid.final[:, 0, 0], grid.final[:, 1, 0])


@EVERY
def test_first_state_may_depend_on_settings_and_start(back_end):
    over = {"pull": [0.1, 0.3], "power": [1, 2] if back_end != "numba" else [2]}
    assert Anchored().execution.path == "fused"
    assert_agrees(sweep_on(back_end, "booth", Anchored(), STARTS, over, 10), 1e-13)


def test_settings_of_every_kind_can_be_swept():
    over = {"initial_accumulator": [0, 0.5], "eps_at": ["inside", "outside"], "eps": [0.1, 1]}
    assert_agrees(sweep_on("numpy", "booth", nnopt.Adagrad(1.0), STARTS, over, 5))
    over = {"momentum": [0, 0.5, 0, 0.9], "centered": [False, True]}
    assert_agrees(sweep_on("numpy", "booth", nnopt.RMSprop(), STARTS, over, 5))
    over = {"convention": ["pytorch", "keras"], "lr": [0.1, 0.2]}
    grid = sweep_on("numpy", "booth", nnopt.RMSprop(), STARTS, over, 5)
    assert_agrees(grid)
    assert grid.run(1, 0, 0).optimizer.alpha == 0.9
    assert_agrees(sweep_on("numpy", "booth", Derived(), STARTS, {"lr": [0.1, 0.2]}, 5), 1e-14)


def test_many_starts_for_each_setting_land_in_the_right_cells():
    over = {"beta1": [0.2, 0.9], "lr": [0.1, 0.5], "beta2": [0.9, 0.99]}
    arguments = "himmelblau", nnopt.Adam(), 33, over, 8
    fast, plain = sweep_on("numba", *arguments), sweep_on("numpy", *arguments)
    np.testing.assert_allclose(fast.final, plain.final, rtol=1e-12, atol=1e-12)
    np.testing.assert_array_equal(fast.final[1, 0, 1, 32, 5], fast.run(1, 0, 1, 32, 5).path[-1])


@pytest.mark.parametrize("back_end", ["runs", "numpy"])
@pytest.mark.parametrize(
    ("formula", "opt", "start", "step"),
    [
        ("log(x) + y^2", nnopt.SGD(0.1), (-1, 0), 0),  # the loss
        ("sqrt(x) + y^2", nnopt.SGD(0.1), (0, 1), 0),  # the gradient alone
        ("1e160 x + y^2", nnopt.RMSprop(0.1), (0, 1), 1),  # a slot alone
        ("x^2 + 1e10 tanh(y)", nnopt.SGD(1e300), (0, 0), 1),  # the point alone
        ("x^2 + y^2", nnopt.Momentum(1e200), (1, 1), 1),
    ],
)
def test_the_first_value_that_is_not_finite_ends_the_run(back_end, formula, opt, start, step):
    grid = sweep_on(back_end, formula, opt, [start], steps=4, record=range(5))
    assert grid.diverged_at.tolist() == [step]
    assert_agrees(grid)


@EVERY
def test_divergence_at_the_very_last_step_counts(back_end):
    # With this rate the loss is 1.9e226 at step 4 and infinite at 5.
    ends = [sweep_on(back_end, "rosenbrock", nnopt.SGD(0.1), [(-1.2, 1)], steps=n) for n in (4, 5)]
    assert [grid.diverged_at[0] for grid in ends] == [-1, 5]
    assert ends[0].loss[0] == pytest.approx(1.9e226, rel=0.05)
    assert np.isnan(ends[1].final).all() and ends[1].best_loss[0] == pytest.approx(24.2)


def test_a_first_slot_that_is_not_finite_is_divergence_at_the_start():
    class Spoilt(nnopt.Momentum):
        def init(self, x):
            return {"b": 1 / x}

    with np.errstate(divide="ignore"):
        grid = sweep_on("numpy", "booth", Spoilt(), [(0, 1), (1, 1)], steps=2)
    assert grid.diverged_at.tolist() == [0, -1]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-4)])
def test_sines_agree_near_and_far(dtype, rtol):
    starts = [(0.3, -4.2), (2.5, 1.0), (1e7 + 0.25, 0.1), (0.2, -3e15), (1e30, 0)]
    grid = sweep_on(
        "numba", "sin(3x) + cos(2y) tanh(x)", nnopt.SGD(0.1), starts, None, 6, dtype=dtype
    )
    assert_agrees(grid, rtol)


def test_untraceable_rules_and_surfaces():
    def kinked(x, y):
        return math.hypot(x, y) if x > 0 else x * x + abs(y)

    assert nnopt.Surface(kinked).execution.path == nnopt.Muon().execution.path == "array"
    grid = sweep_on("numba", kinked, nnopt.SGD(0.5), [(3, 4), (-1, 2)], steps=1)
    np.testing.assert_allclose(grid.final, [(2.7, 3.6), (0, 1.5)], atol=1e-9)
    over = {"ns_steps": [1, 5], "seed": [0, 1]}
    assert_agrees(sweep_on("numba", "booth", nnopt.Muon(0.1), STARTS, over, 4, noise=1))


@given(
    rates=st.lists(st.floats(1e-5, 1e3), min_size=1, max_size=3),
    momenta=st.lists(st.sampled_from([0, 0.3, 0.99]), min_size=1, max_size=3),
    start=st.tuples(st.floats(-9, 9), st.floats(-9, 9)),
    steps=st.integers(0, 12),
    noise=st.sampled_from([0, 0.5]),
)
def test_side_by_side_is_one_by_one(rates, momenta, start, steps, noise):
    arguments = (
        "beale",
        nnopt.Momentum(dampening=0.5),
        start,
        {"momentum": momenta, "lr": rates},
        steps,
    )
    assert_same(*(sweep_on(way, *arguments, noise=noise, seed=7) for way in ("numpy", "runs")))


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_an_untracked_sweep_has_the_same_ends_and_lacks_only_the_way_there(back_end):
    options = {"over": {"lr": [1e-3, 0.1]}, "steps": 30, "record": [0, 3, 4, 30]}
    tracked, bare = (
        sweep_on(back_end, "rosenbrock", nnopt.Momentum(), 5, track=track, **options)
        for track in (True, False)
    )
    assert 0 < bare.diverged.sum() < bare.loss.size
    nnopt.save(file := io.BytesIO(), bare)
    for grid in (bare, nnopt.load(io.BytesIO(file.getvalue()))):
        assert grid.best_loss is None and grid.steps_to_tolerance is None
        for name in ("final", "loss", "diverged_at", "path", "path_loss", "basin"):
            np.testing.assert_allclose(getattr(grid, name), getattr(tracked, name), rtol=1e-9)
    assert tracked.columns().keys() - bare.columns().keys() == {"best_loss", "steps_to_tolerance"}
    assert "within" not in repr(bare) + bare._repr_html_()


def test_an_untracked_sweep_draws_its_ends_and_says_what_it_lacks():
    over = {"lr": [0.01, 0.1], "momentum": [0, 0.5]}
    bare = sweep_on("numpy", "ravine", nnopt.Momentum(), over=over, steps=5, track=False)
    assert nnopt.plot.settings_map(bare).has_data()
    with pytest.raises(nnopt.Error, match="track=False"):
        nnopt.plot.settings_map(bare, value="best_loss")
