"""Formulas as people type or paste them."""

import math
from math import cos, exp, pi, sin

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt

x, y = 0.7, -1.3
SPELLINGS = {
    x**2 + 10 * y**2: [
        "x^2+10y^2",
        "x**2 + 10*y**2",
        "x² + 10y²",
        "X^2 + 10 Y^2",
        "x^{2}+10·y^(2)",
    ],
    x * y: ["x y", "xy", "x×y", "f(x, y) = x*y", "z = x y", "\ufeff z=(x)(y)\r\n", "𝑥\u00a0𝑦"],
    2 * (x + 1): ["2(x+1)", "2[x + 1]", "lambda x, y: 2*(x+1)", "（x＋1）*2"],
    abs(x) + abs(y): ["|x| + |y|", "abs(x)+np.abs(y)", "| |x| + |y| |"],
    abs(x) * abs(y) * 2: ["2|x||y|", "|2x y|"],
    math.log(x): ["ln(x)", "log x", "math.log(x)", "LN(X)"],
    pi * x + math.e: ["pi x + e", "πx+e", "np.pi*x + np.e"],
    1e-3 * x: ["1e-3x", "1E−3 * x", ".001x"],
    2 * math.e - x: ["2e - x", "2e-x"],
    sin(x) - y: ["np.sin(x) − y", "sin x – y", "sinx-y"],
    cos(2 * pi * x) * cos(y): ["cos 2πx cos y", "cos(2pi x)cos(y)"],
    sin(x) ** 2: ["sin²x", "sin^2(x)", "sin(x)^2"],
    -(x**2): ["-x^2", "−x²"],
    x**-2: ["x^-2", "x⁻²", "1/x/x"],
    2**x**2: ["2^x^2"],
    exp(-x) * y: ["e^-x y", "exp(-x)y"],
    x**0.5 / 2: ["√x/2", "½sqrt(x)", "x^0.5 ÷ 2"],
    x: ["max(x, y)", "where(x < 1, x, y)", "relu(x)", "(x > 0) x"],
}


@pytest.mark.parametrize(("text", "value"), [(t, v) for v, ts in SPELLINGS.items() for t in ts])
def test_spellings(text, value):
    assert nnopt.Surface(text)(x, y) == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        ("", 0, "empty"),
        ("x^2 +", 5, "ends too soon"),
        ("x + (y", 4, "never closed"),
        ("x + y)", 5, r"Unexpected '\)'"),
        ("x + * y", 4, r"Unexpected '\*'"),
        ("1 + sni(x)", 4, "Did you mean 'sin'"),
        ("x + w", 4, "variables are x, y"),
        ("x2 + y2", 0, r"write x\^2"),
        ("x1^2 + y", 0, r"'x1'. The variables are x, y"),
        *((f"1 + tan{power}(x)", 4, "two things") for power in ("^-1", "^(-1)", "⁻¹")),
        ("x 2", 2, "operator is missing"),
        ("0,5x", 1, "decimals with a point"),
        ("max(x)", 0, "takes 2"),
        (r"2\frak{x}", 1, "Unknown name"),
        ("1e999x", 0, "too large"),
        ("__import__('os').getcwd()", 0, "Unknown name"),
        ("x.real", 2, "Unknown name"),
    ],
)
def test_a_bad_formula_is_pointed_at(text, at, message):
    with pytest.raises(ValueError, match=message) as caught:
        nnopt.Surface(text)
    assert str(caught.value).splitlines()[-1] == "  " + " " * at + "^"


def test_the_stated_limits():
    assert nnopt.Surface("+".join("x" * 1000) + " ").grad(1, 1).tolist() == [1000, 0]
    assert nnopt.Surface("sin(" * 100 + "x" + ")" * 100).hessian(0, 0)[0, 0] == 0
    with pytest.raises(ValueError, match="limit is 2,000"):
        nnopt.Surface("x" + " " * 2000)
    for deep in ("(" * 101 + "x" + ")" * 101, "-" * 500 + "x", "x^" * 500 + "x", "x<" * 500 + "x"):
        with pytest.raises(ValueError, match="100 levels"):
            nnopt.Surface(deep)


@given(
    st.text(max_size=12)
    | st.lists(st.sampled_from([*"xy2.e^*/-|(),²√ <", "sin", "max"])).map("".join)
)
def test_any_text_is_a_surface_or_a_formula_error(text):
    try:
        surface = nnopt.Surface(text)
    except nnopt.Error as error:
        assert 0 <= error.position <= len(text)
    else:
        assert nnopt.run(surface, nnopt.SGD(), steps=2).path.shape == (3, 2)


FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5", "pi"]),
    lambda inner: (
        st.tuples(
            st.sampled_from(["({}+{})", "({}-{})", "{}*{}", "-{}*sin({})"]), inner, inner
        ).map(lambda t: t[0].format(*t[1:]))
        | inner.map("({})**2".format)
    ),
    max_leaves=8,
)


@given(FORMULAS)
def test_python_reads_its_own_syntax_alike_and_matplotlib_can_typeset_it(text):
    from matplotlib.mathtext import MathTextParser

    surface = nnopt.Surface(text)
    assert surface(x, y) == pytest.approx(eval(text), rel=1e-12, abs=1e-12)
    assert MathTextParser("path").parse(f"${surface.latex}$").width > 0
