"""A surface gives its function's values, and JAX's derivatives wherever there are any."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, note, settings

import nnopt
from tests.properties.programs import RANDOM, Grammar, assert_close, defined, fresh, printed, values

FRAME = {"domain": ((-3, 3), (-3, 3)), "start": (0.5, 1)}


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@settings(max_examples=400)
@given(RANDOM)
def test_values(random):
    grammar = Grammar(random, ["x", "y"], ["k", "2.0"], ["2", "np.where(x > 0, 6, 1)"])
    end = random.choice(["a", "a", f"a * 0 + {grammar.last()}"])
    source = defined("f(x, y, k)", f"{grammar.body(stateful=True)}\nreturn {end}")
    k, x, y = random.choice([0.0, 0.5, 2.0]), values(random, 30), values(random, 30)
    plain, own = fresh(source), fresh(source)
    with printed():
        try:
            expected = [float(plain(u, v, k)) for u, v in zip(x, y, strict=True)]
            surface = nnopt.Surface(own, params={"k": k}, **FRAME)
        except (ArithmeticError, TypeError, ValueError):
            assume(False)
        own.__globals__.update({**fresh(source).__globals__, "f": own})  # the first calls counted
        assert_close(surface(x, y), expected)


# Each is smooth. Where there are two, nnopt gets the first, and JAX a plainer way to write it.
SMOOTH = [
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "{0} ** 2", "{0} ** 3", "np.sin({0})"),
    *(
        "np.cos({0})",
        "np.tanh({0})",
        "np.arctan({0})",
        "np.exp(-{0} ** 2)",
        "np.expm1(np.sin({0}))",
    ),
    *(
        "np.sqrt(1 + {0} ** 2)",
        "(2 + {0} ** 2 + {1} ** 2) ** -0.5",
        "(1 + {0} ** 2) ** np.sin({1})",
    ),
    *(
        "np.log1p({0} ** 2)",
        "np.log10(1 + {0} ** 2)",
        "np.log2(3 + np.cos({0}))",
        ("np.hypot({0}, 2)", "np.sqrt({0} ** 2 + 4)"),
    ),
    *("{0} / (1 + {1} ** 2)", "np.arctan2({0}, 2 + np.cos({1}))", "np.arcsin(np.sin({0}) / 2)"),
]
KINKED = [
    ("(np.maximum({0}, 0) - np.maximum(-{0}, 0))", "{0}"),
    ("(np.maximum({0}, {1}) + np.minimum({0}, {1}))", "({0} + {1})"),
    ("(np.sign({0}) * abs({0}))", "{0}"),
    ("(np.where({0} > 0, {0}, 0) + ({0} < 0) * {0})", "{0}"),
    ("(np.maximum({0}, 0) + np.log1p(np.exp(-abs({0}))))", "nn.softplus({0})"),
    ("abs({0}) ** 2", "{0} ** 2"),
    ("np.hypot({0}, {1}) ** 2", "({0} ** 2 + {1} ** 2)"),
    ("np.sqrt({0} ** 2 + {1} ** 2) ** 2", "({0} ** 2 + {1} ** 2)"),
]
TAILS = [
    ("1 / (1 + np.exp(-{0}))", "nn.sigmoid({0})"),
    ("(1 + np.exp(-{0})) ** -2", "nn.sigmoid({0}) ** 2"),
    ("{0} / (1 + np.exp(-{0}))", "{0} * nn.sigmoid({0})"),
    ("1 / (1 + 2 ** -{0})", "nn.sigmoid({0} * np.log(2.0))"),
    ("np.log(1 + np.exp({0}))", "nn.softplus({0})"),
    ("np.exp({0}) / (1 + np.exp({0}))", "nn.sigmoid({0})"),
    ("1 / np.cosh({0}) ** 2", "4 * nn.sigmoid(2 * {0}) * nn.sigmoid(-2 * {0})"),
    ("np.exp(-np.exp({0}))", "np.exp(-np.exp(np.minimum({0}, 50)))"),
    ("np.tanh(np.sinh({0}))", "np.tanh(np.sinh(np.clip({0}, -50, 50)))"),
]


def both_ways(random, forms, parts):
    form = random.choice(forms)
    pair = (form, form) if isinstance(form, str) else form
    return [f"({text.format(*(part[i] for part in parts))})" for i, text in enumerate(pair)]


def smooth(random, depth, leaves=(["x"] * 2, ["y"] * 2)):
    if not depth:
        return random.choice(leaves)
    return both_ways(random, SMOOTH, [smooth(random, depth - 1, leaves) for _ in range(2)])


def check_derivatives(texts, x, y, tolerance=1e-9):
    import jax

    note(texts[0])
    surface = nnopt.Surface(eval(f"lambda x, y: {texts[0]}"), **FRAME)
    assert surface.execution.path == "fused", surface.execution.reason
    f = eval(f"lambda x, y: {texts[1]}", {"np": jax.numpy, "nn": jax.nn})
    gradient = jax.jacfwd(lambda point: f(*point))
    both = jax.vmap(lambda point: (gradient(point), jax.jacfwd(gradient)(point)))
    expected = both(np.stack([x, y], -1))
    finite = np.isfinite(surface(x, y))
    for ours, theirs in zip((surface.grad(x, y), surface.hessian(x, y)), expected, strict=True):
        ours, theirs = ours[finite], np.asarray(theirs)[finite]
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * abs(theirs).max(initial=1))


GRID = [part.ravel() for part in np.meshgrid(*[[0.0, 1.0, -1.0, 0.1, 2.0]] * 2)]
LINEAR = [[text] * 2 for text in ("x", "y", "(x - y)", "(2 * x + y)", "(1 - y)")]


@pytest.mark.peer
@settings(max_examples=25)
@given(RANDOM)
def test_derivatives_at_rest(random):
    check_derivatives(smooth(random, random.choice([1, 2, 3])), *GRID)


@pytest.mark.peer
@settings(max_examples=25)
@given(RANDOM)
def test_derivatives_where_kinks_cancel(random):
    leaves = [both_ways(random, KINKED, random.sample(LINEAR, 2)) for _ in range(2)]
    check_derivatives(smooth(random, random.choice([0, 1]), leaves), *GRID, tolerance=1e-6)


@pytest.mark.peer
@settings(max_examples=25)
@given(RANDOM)
def test_derivatives_far_out_in_the_tails(random):
    gain = random.choice([1, 3, 200])
    tail = both_ways(random, TAILS, [[f"({gain} * x + y)"] * 2])
    texts = both_ways(random, ["{0}", "{0} * y", "np.sin({0}) + y ** 2", "({0} - 1) ** 2"], [tail])
    far = np.array([0, 20, 354, 356, 703, 708, 709.5, 711, 800, 1023, 1e4, 1e12])
    x = np.r_[far, -far, 0.5] / gain
    check_derivatives(texts, x, np.full(len(x), 0.25), tolerance=1e-7)


# As typed, and in Python.
SPELLINGS = [
    *(("({0} + {1})",) * 2, ("[{0} − {1}]", "({0} - {1})"), ("({0})({1})", "(({0}) * ({1}))")),
    *(("(2({0}))", "(2 * {0})"), ("({0} ÷ {1})", "({0} / {1})"), ("(-{0}^2)", "(-{0} ** 2)")),
    *(
        ("({0}² - {1} - 1)", "({0} ** 2 - {1} - 1)"),
        ("(|{0}|)", "abs({0})"),
        ("(√{0})", "np.sqrt({0})"),
    ),
    *(("({0} / {1} / 2)",) * 2, ("({0} - -{1})",) * 2, ("relu({0})", "np.maximum({0}, 0)")),
    *(("min({0}, {1})", "np.minimum({0}, {1})"), ("floor({0})", "np.floor({0})")),
    *(("({0} < {1})", "np.float64({0} < {1})"), ("(0 ≤ {0} < {1})", "np.float64(0 <= {0} < {1})")),
    ("(({0} > 0) + ({1} > 0))", "(np.float64({0} > 0) + np.float64({1} > 0))"),
    ("where({0} >= 1, {1}, 2)", "np.float64({1} if {0} >= 1 else 2)"),
]
FUNCTIONS = [("{0}",) * 2, ("hypot({0}, {1})", "np.hypot({0}, {1})"), ("ln {0}", "np.log({0})")]
FUNCTIONS += [("log10({0})", "np.log10({0})"), ("sigmoid({0})", "1 / (1 + np.exp(-{0}))")]
ATOMS = [["x"] * 2, ["Y", "y"], ["0", "np.float64(0)"], ["1e3", "np.float64(1e3)"], ["π", "PI"]]


def formula(random, depth):
    if not depth:
        return random.choices(ATOMS, [4, 4, 1, 1, 1])[0]
    return both_ways(random, SPELLINGS, [formula(random, random.randrange(depth)) for _ in "ab"])


@settings(max_examples=300)
@given(RANDOM)
def test_a_typed_formula_is_read_as_python_reads_it(random):
    typed, python = both_ways(random, FUNCTIONS, [formula(random, 4), formula(random, 1)])
    note(typed)
    x, y = values(random, 20), values(random, 20)
    f = eval(f"lambda x, y: {python}", {"np": np, "PI": np.float64(math.pi)})
    surface = nnopt.Surface(typed, **FRAME)
    with np.errstate(all="ignore"):
        expected = [f(u, v) for u, v in zip(x, y, strict=True)]
    assert_close(surface(x, y), expected)
    assert_close(nnopt.run(surface, nnopt.SGD(), (x[0], y[0]), 0).loss, expected[:1])
    assert surface.latex and surface.hessian(x, y).shape == (20, 2, 2)
