"""Every way of running a rule gives what its own Python gives on NumPy arrays."""

import types

import numpy as np
import pytest
from hypothesis import assume, given, settings

import nnopt
from tests.properties.programs import RANDOM, Grammar, assert_close, defined, fresh, printed, values
from tests.sweeps.helpers import sweep_on

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion", "ignore:.*Mine.update")
STEPS = 7


def rule_text(random, dtype=np.float64, stateful=True):
    """`shown` holds a function's value, which nothing else depends on."""
    mixed = (["k", "2.0"], ["t", "t", "2"]) if dtype is np.float64 else ()
    grammar = Grammar(random, ["x", "g", "m"], *mixed)
    body = f"k = self.k\n{grammar.body(stateful)}\nshown = x * 0 + {grammar.last()}\n"
    end = "return np.where(abs(a) < 9, a, g) + x * 0, np.where(a == a, np.clip(a, -4, 4), m), shown"
    return defined("update(self, x, g, m, shown, t)", body + end)


def optimizer(source, k):
    cls = type("Mine", (nnopt.Optimizer,), {"k": 0.0, "update": fresh(source)})
    return cls(k=k, check_finite=False)


def by_numpy(source, k, x, gradients):
    """x and the slots after each step, and what was printed. It rejects a rule that raises."""
    update, state, rows = fresh(source), [x, np.zeros_like(x), np.zeros_like(x)], []
    with printed() as text:
        for t, g in enumerate(gradients, 1):
            x, *slots = (part.copy() for part in state)
            try:
                state = update(types.SimpleNamespace(k=k), x, g.copy(), *slots, t)
            except (ArithmeticError, TypeError, ValueError):
                assume(False)
            rows.append(state := [np.broadcast_to(part, x.shape).astype(x.dtype) for part in state])
    return np.array(rows), text.getvalue()


def check_steps(random, dtype, device):
    source, k = rule_text(random, dtype), random.choice([0.0, 0.5, 2.0])
    start, gradients = values(random, 60, dtype), [values(random, 60, dtype) for _ in range(STEPS)]
    expected, words = by_numpy(source, k, start, gradients)
    opt, x = optimizer(source, k), device.put(start.copy())
    assume(device.name == "cpu" or opt.execution.path == "fused")
    with printed() as text:
        for g, row in zip(gradients, expected, strict=True):
            opt.step(x, device.put(g))
            ours = device.get([x, opt.state.get("m", row[1]), opt.state["shown"]])
            assert_close(np.broadcast_arrays(*ours), row, dtype)
    assert text.getvalue() == words


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=10)
@given(RANDOM)
def test_steps(dtype, random):
    check_steps(random, dtype, nnopt.device("cpu"))


@settings(max_examples=5)
@given(RANDOM)
def test_steps_by_cuda(cuda_device, random):
    check_steps(random, random.choice([np.float32, np.float64]), cuda_device)


def until_divergence(rows):
    finite = np.isfinite(rows).all(axis=(1, 2))
    return rows if finite.all() else rows[: finite.argmin() + 1]


def on_a_plane(random):
    """A surface of constant slope, that slope at every step, and a start."""
    slope = np.array(random.choices([0.0, 1.0, -1.0, 0.5, 1e3], k=2))
    surface = nnopt.Surface(
        "a x + b y", params=dict(zip("ab", slope, strict=True)), domain=((0, 1),) * 2
    )
    return surface, [slope] * STEPS, np.array(random.choices([0.0, 1.0, -0.7, 10.0], k=2))


@settings(max_examples=500)
@given(RANDOM)
def test_runs(random):
    source, k = rule_text(random), random.choice([0.0, 0.5, 2.0])
    surface, gradients, start = on_a_plane(random)
    expected = until_divergence(by_numpy(source, k, start, gradients)[0])
    with printed():
        run = nnopt.run(surface, optimizer(source, k), start, STEPS)
    assert_close(run.path[1:][: len(expected)], expected[:, 0])
    shown = run.state["shown"].reshape(STEPS + 1, -1) + np.zeros(2)
    assert_close(shown[1:][: len(expected)], expected[:, 2])


def check_sweep(random, back_end):
    source, over = rule_text(random, stateful=False), [0.0, 0.5, 2.0, 3.0]
    surface, gradients, start = on_a_plane(random)
    cells = [until_divergence(by_numpy(source, k, start, gradients)[0]) for k in over]
    marks = range(1, STEPS + 1)
    grid = sweep_on(
        back_end, surface, optimizer(source, 0), start, {"k": over}, STEPS, record=marks
    )
    for path, rows in zip(grid.path, cells, strict=True):
        whole = len(rows) - (not np.isfinite(rows).all())
        assert_close(path[:whole], rows[:whole, 0])
        assert np.isnan(path[whole:]).all()


@settings(max_examples=60)
@given(RANDOM)
def test_sweeps(random):
    check_sweep(random, "numpy")


@settings(max_examples=3)
@given(RANDOM)
def test_compiled_sweeps(random):
    check_sweep(random, "numba")


@settings(max_examples=150)
@given(RANDOM)
def test_plain_array_arithmetic_stays_fused(random):
    opt = optimizer(rule_text(random, np.float32), 0.5)
    assert opt.execution.path == "fused", opt.execution.reason
