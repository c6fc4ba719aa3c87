"""Random rules and losses, as source text, made of the constructs that are easy to trace wrongly.

Inside an expression every operation is one that IEEE 754 rounds exactly, so two ways of computing
it take the same side of every tie. A function such as exp comes only last.
"""

import contextlib
import io
import itertools
import math

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

RANDOM = st.randoms(use_true_random=True)
PLAIN = [0.0, 0.0, 1.0, -1.0, 2.0, 0.5, -0.25, 3.0, 0.7, -1.3, 10.0, 1e3, 1e-3]
EXTREME = {np.float32: [1e-24, -1e-40, 1e25, -3e38], np.float64: [1e-170, -1e-310, 1e170, -1e308]}

NUMBERS = [
    *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / {n})", "({n} % {n})", "(-{n})"),
    *("abs({n})", "np.sqrt({n})", "np.sign({n})", "np.floor({n})", "np.ceil({n})", "(+{n})"),
    *("np.square({n})", "np.reciprocal({n})", "np.maximum({n}, {n})", "np.minimum({n}, {n})"),
    *("np.clip({n}, -1, 2)", "np.where({b}, {n}, {n})", "({b} * {n})", "({n} * 0.1)"),
    *("np.zeros_like({n})", "np.copy({n})"),
]
MIXED = ["({n} * {i})", "({n} + {i})", "np.where({i}, {n}, {n})", "np.where({b}, 0.5, {i})"]
WHOLES = [
    *("({i} + {i})", "({i} - {i})", "({i} * {i})", "({i} % 3)", "({i} % {i})", "({i} ** 2)"),
    *("({i} & 1)", "({i} | 2)", "({i} ^ 1)", "({i} // 2)", "({i} >> 1)", "(~{i})", "({b} + {i})"),
    *("np.where({b}, {i}, {i})", "np.maximum({i}, {i})", "np.reciprocal({i})", "({b} & {i})"),
    *("np.full_like({i}, 2.5)", "(({i} + 40) ** 11 % 7)", "np.power({i} + 3, 40)"),
]
BOOLEANS = [
    *("({n} < {n})", "({n} >= {n})", "({n} == {n})", "({n} != {n})", "({n} > 0)", "({b} & {b})"),
    *("({b} | {b})", "(~{b})", "({b} + {b})", "({b} * {b})", "np.logical_not({b})"),
    *("np.logical_and({n}, {b})", "np.maximum({b}, {b})", "np.where({b}, {b}, {b})"),
]
MIXED_BOOLEANS = ["({i} > 2)", "({i} == {i})", "({i} % 2 == 0)", "({b} ^ {b})"]
FUNCTIONS = "exp expm1 log log2 log10 log1p sin cos tan arcsin arctan sinh cosh tanh"
LAST = [f"np.{name}({{n}})" for name in FUNCTIONS.split()]
LAST += ["np.hypot({n}, {n})"] * 4 + ["np.power(abs({n}), {n})", "np.power({n}, 3)"]

# Each changes `a`, or something else, in a way that symbols could miss. `u` is an argument.
STATEMENTS = [
    "a = a + {n}",
    "a *= 0.5",
    "old = a\na += {n}\na = a - old * k",
    "old = np.copy(a)\na += {n}\na = a - old * k",
    "halve(a)",
    "halve({u})",
    "parts = []\nparts.append({n})\nparts.append(a)\na = sum(parts)",
    "try:\n    a = a + 1 / ({i} - 6)\nexcept ZeroDivisionError:\n    a = a - 1",
    "try:\n    a = a + 1 / (k - 2)\nexcept ArithmeticError:\n    a = a - 1",
    "try:\n    a = a + np.sum(np.array([1.0, 2.0]) * np.max(a))\nexcept Exception:\n    a = a * 0",
    "try:\n    a = a * {n}\nexcept Exception:\n    a = np.inf",
    "try:\n    with np.errstate(invalid='raise'):\n        a = np.sqrt(a + 2000)\n"
    "except FloatingPointError:\n    a = np.ones_like(a)",
    "with np.errstate(all='ignore'):\n    a = a / (k + 1)",
    "if isinstance({u}, (float, np.ndarray)):\n    a = a + 1",
    "if isinstance({i}, int):\n    a = a * 2",
    "if np.isscalar(k) and k > 1:\n    a = -a",
    "if type(k) is float and k == 2:\n    a = a + 3",
    "if type({i}) is int:\n    a = np.where({i} == 6, 0, a)",
    "if isinstance({u}, list):\n    a = a[0]",
]
STATEFUL = [
    "CALLS.append(1)\na = a + len(CALLS)",
    "COUNT['n'] += 1\na = a + (COUNT['n'] > 5)",
    "a = a + tick() % 3",
    "Box.n += 1\na = a + Box.n // 4",
    "TOTAL[...] += 1\na = a + (TOTAL[0] == 6)",
    "a = a + next(TICKS)",
    "a = a + (RNG.uniform() < 0.2)",
    "print('here')",
]
PRELUDE = """
CALLS, COUNT, TOTAL, TICKS = [], {'n': 0}, np.zeros(1), itertools.count()
RNG = np.random.default_rng(1)
class Box:
    n = 0
def halve(value):
    value *= 0.5
def counter(n=0):
    def tick():
        nonlocal n
        n += 1
        return n
    return tick
tick = counter()
"""


class Grammar:
    """Without `wholes`, all values keep the type of the arrays, as they must in float32."""

    def __init__(self, random, arrays, scalars=(), wholes=()):
        self.random, self.arrays = random, arrays
        self.leaves = {
            "n": [*arrays, *arrays, *scalars],
            "i": wholes,
            "b": [f"({name} > 0)" for name in (*arrays, *wholes)],
            "u": arrays,
        }
        self.forms = {
            "n": NUMBERS + MIXED * bool(wholes),
            "i": WHOLES,
            "b": BOOLEANS + MIXED_BOOLEANS * bool(wholes),
        }

    def filled(self, form, depth):
        first, *rest = form.replace("{n}", "\0n").replace("{i}", "\0i").split("\0")
        text = first + "".join(self.part(piece[0], depth) + piece[1:] for piece in rest)
        for kind in "bu":
            while f"{{{kind}}}" in text:
                text = text.replace(f"{{{kind}}}", self.part(kind, depth), 1)
        return text

    def part(self, kind, depth):
        if kind == "u" or not depth or self.random.random() < (0.6 if kind == "i" else 0.2):
            return self.random.choice(self.leaves[kind])
        return self.filled(self.random.choice(self.forms[kind]), depth - 1)

    def body(self, stateful):
        """Lines that leave an array in `a`."""
        lines = [self.filled("a = {u} * 1.5 + {n}", 3)]
        if self.leaves["i"]:
            choices = STATEMENTS + STATEFUL * stateful
            chosen = self.random.choices(choices, k=self.random.choice([0, 1, 1, 2]))
            lines += [self.filled(form, 1) for form in chosen]
        return "\n".join(lines)

    def last(self):
        return self.filled(self.random.choice(LAST), 1)


def defined(head, body):
    source = f"def {head}:\n    " + body.replace("\n", "\n    ")
    note(source)
    return source


def fresh(source):
    """The function in `source`, with globals of its own."""
    names = {"__name__": "generated", "np": np, "math": math, "itertools": itertools}
    exec(PRELUDE + source, names)
    return list(names.values())[-1]


def values(random, count, dtype=np.float64):
    """Zeros, ties, powers of ten and extreme sizes."""
    return np.array(random.choices(PLAIN + EXTREME[dtype], k=count), dtype)


@contextlib.contextmanager
def printed():
    with contextlib.redirect_stdout(io.StringIO()) as text, np.errstate(all="ignore"):
        yield text


def assert_close(ours, expected, dtype=np.float64):
    """To a few roundings. An infinity's sign may rest on that of a whole 0, which has none."""
    ours, expected = (np.where(np.isinf(part), np.inf, part) for part in (ours, expected))
    info = np.finfo(dtype)
    np.testing.assert_allclose(ours, expected, rtol=16 * info.eps, atol=info.tiny)
