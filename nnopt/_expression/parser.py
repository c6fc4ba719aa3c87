"""Read a formula as people type or paste it. The text is parsed and never evaluated."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import NamedTuple, NoReturn

import numpy as np

from nnopt._base.errors import FormulaError, suggestion
from nnopt._expression.graph import symbol
from nnopt._expression.symbols import FUNCTIONS, Expr, apply, constant

MAX_LENGTH = 2000
MAX_LEVELS = 100

# Name: (NumPy's function, how many arguments it takes).
_FUNCTIONS: dict[str, tuple[Callable[..., Expr], int]] = {
    **{name: (getattr(np, name), 1) for name in (*FUNCTIONS, "square", "fabs")},
    **{
        name: (getattr(np, name), 2) for name in ("arctan2", "hypot", "maximum", "minimum", "power")
    },
    "where": (lambda *args: apply("where", *args), 3),
    "relu": (lambda a: apply("max", a, 0), 1),
    "sigmoid": (lambda a: 1 / (1 + apply("exp", -a)), 1),
}
_ALIASES = {"ln": "log", "sgn": "sign", "max": "maximum", "min": "minimum", "pow": "power"}
_ALIASES |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
_FUNCTIONS |= {alias: _FUNCTIONS[name] for alias, name in _ALIASES.items()}
_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
RESERVED = frozenset({"x", "y", *_CONSTANTS, *_FUNCTIONS})

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_SPELLINGS = {"**": "^", "≤": "<=", "≥": ">=", "÷": "/", "∕": "/", "∣": "|", "ˆ": "^"}
_SPELLINGS |= dict.fromkeys("−–—‐‑", "-") | dict.fromkeys("×·⋅∙∗", "*")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_FRACTIONS = "½⅓⅔¼¾"
_HEAD = re.compile(r"\s*(?:\w+\s*(?:\(\s*[xX]\s*,\s*[yY]\s*\))?\s*:?=(?!=)|lambda x, ?y ?:)")
_TOKEN = re.compile(
    r"""(?P<skip>[\s\u200b\ufeff]+|(?:np|numpy|math|torch|jnp)\.(?=[a-z]))
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)
    |(?P<raised>[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)
    |(?P<word>(?:(?![⁰¹²³⁴⁵⁶⁷⁸⁹½⅓⅔¼¾ˆ])[^\W\d])(?:(?![⁰¹²³⁴⁵⁶⁷⁸⁹½⅓⅔¼¾ˆ])\w)*)
    |(?P<sign>\*\*|<=|>=|.)""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    kind: str  # number, raised, name, function, sign or end
    text: str
    at: int


def _fail(text: str, at: int, problem: str) -> NoReturn:
    first = max(0, at - 40)
    shown = re.sub(r"\s", " ", text[first : at + 40])
    error = FormulaError(f"{problem}\n  {shown}\n  {' ' * (at - first)}^")
    error.position = at
    raise error


def _words(text: str, word: str, at: int, variables: Collection[str]) -> list[_Token]:
    """One known name, or several run together as in `xy` or `2pix`."""
    known = sorted({*RESERVED, *variables}, key=len, reverse=True)
    tokens: list[_Token] = []
    rest = word
    while rest:
        lower = rest.lower()
        name = next((n for n in known if rest.startswith(n) or lower.startswith(n)), None)
        if name is None:
            hint = suggestion(word, known) if len(word.rstrip("0123456789")) > 1 else ""
            if not hint.startswith("Did"):
                hint = f"The variables are {', '.join(variables)}."
            if re.fullmatch(r"[xyXY][2-9]", word):
                hint = f"For a power write {word[0]}^{word[1:]}. {hint}"
            _fail(text, at, f"Unknown name {word!r}. {hint}")
        kind = "function" if name in _FUNCTIONS else "name"
        tokens.append(_Token(kind, name, at + len(word) - len(rest)))
        rest = rest[len(name) :]
    return tokens


def _tokens(text: str, variables: Collection[str]) -> list[_Token]:
    head = _HEAD.match(text.replace("\ufeff", " "))
    tokens = []
    for match in _TOKEN.finditer(text, head.end() if head else 0):
        kind, piece, at = match.lastgroup, match.group(), match.start()
        plain = unicodedata.normalize("NFKC", piece)  # italic and full-width forms
        if kind == "word":
            tokens += _words(text, piece if piece in variables else plain, at, variables)
        elif kind == "number":
            tokens.append(_Token("number", piece.replace("−", "-"), at))
        elif kind == "raised":
            tokens.append(_Token("raised", piece.translate(_RAISED), at))
        elif piece in _FRACTIONS:
            tokens.append(_Token("number", repr(unicodedata.numeric(piece)), at))
        elif piece == "√":
            tokens.append(_Token("function", "sqrt", at))
        elif kind == "sign":
            tokens.append(_Token("sign", _SPELLINGS.get(piece, plain), at))
    return [*tokens, _Token("end", "", len(text.rstrip()))]


class _Parser:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, text: str, variables: Collection[str]) -> None:
        self.text = text
        self.tokens = _tokens(text, variables)[::-1]
        self.level = 0
        self.in_bars = False

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def take(self, *signs: str) -> str:
        found = self.next.kind == "sign" and self.next.text in signs
        return self.tokens.pop().text if found else ""

    def fail(self, problem: str, token: _Token | None = None) -> NoReturn:
        _fail(self.text, (token or self.next).at, problem)

    def unexpected(self) -> NoReturn:
        hints = {
            ",": "A comma only parts a function's arguments; write decimals with a point.",
            "\\": "Write it without LaTeX commands, as in sin(x)/2.",
            "=": "Give just the right-hand side, as in x^2 + y^2.",
        }
        if self.next.kind == "end":
            self.fail("The formula ends too soon: a number, x, y or '(' should follow.")
        self.fail(f"Unexpected {self.next.text!r}. {hints.get(self.next.text, '')}".strip())

    def comparison(self) -> Expr:
        """As in mathematics and in Python, 0 < x < 1 means both 0 < x and x < 1."""
        value = left = self.sum()
        level = self.level
        while sign := self.take(*_COMPARISONS):
            self.deeper()
            test = apply(_COMPARISONS[sign], left, right := self.sum())
            value, left = test if value is left else value & test, right
        self.level = level
        return value

    def sum(self) -> Expr:
        value = self.product()
        while sign := self.take("+", "-"):
            value = apply("add" if sign == "+" else "sub", value, self.product())
        return value

    def starts_factor(self) -> bool:
        opening = self.next.text in _BRACKETS or (self.next.text == "|" and not self.in_bars)
        return opening or self.next.kind in ("name", "function")

    def product(self) -> Expr:
        value = self.factor()
        while True:
            if sign := self.take("*", "/"):
                value = apply("mul" if sign == "*" else "div", value, self.factor())
            elif self.starts_factor():
                value = value * self.factor()
            elif self.next.kind == "number":
                self.fail("An operator is missing before this number.")
            else:
                return value

    def deeper(self) -> None:
        self.level += 1
        if self.level > MAX_LEVELS + 1:  # the whole formula is not a level
            self.fail(f"The formula is nested more than {MAX_LEVELS} levels deep.")

    def factor(self) -> Expr:
        self.deeper()
        if sign := self.take("+", "-"):
            value = self.factor()
            if sign == "-":
                value = constant(-float(value.payload)) if value.op == "const" else -value
        else:
            value = self.raised(self.atom())
        self.level -= 1
        return value

    def raised(self, base: Expr) -> Expr:
        if self.next.kind == "raised":
            base = base ** float(self.tokens.pop().text)
        return base ** self.factor() if self.take("^") else base

    def atom(self) -> Expr:
        token = self.next
        if token.kind == "function":
            return self.call()
        if token.text in (*_BRACKETS, "|"):
            (value,) = self.enclosed()
            return abs(value) if token.text == "|" else value
        if token.kind not in ("number", "name"):
            self.unexpected()
        self.tokens.pop()
        if token.kind == "name" and token.text not in _CONSTANTS:
            return symbol(token.text)
        number = _CONSTANTS.get(token.text) or float(token.text)
        if math.isinf(number):
            self.fail("This number is too large.", token)
        return constant(number)

    def enclosed(self, commas: bool = False) -> list[Expr]:
        opening = self.tokens.pop()
        outside, self.in_bars = self.in_bars, opening.text == "|"
        values = [self.comparison()]
        while commas and self.take(","):
            values.append(self.comparison())
        if not self.take(_BRACKETS.get(opening.text, "|")):
            if self.next.kind == "end":
                self.fail(f"This {opening.text!r} is never closed.", opening)
            self.unexpected()
        self.in_bars = outside
        return values

    def call(self) -> Expr:
        name = self.tokens.pop()
        function, count = _FUNCTIONS[name.text]
        power = 1.0  # as in sin²x
        if self.next.kind == "raised" or self.take("^"):
            if self.next.kind not in ("raised", "number") or self.next.text.startswith("-"):
                hint = f"Write {name.text}(x)^n, or for an inverse its name, such as arcsin."
                self.fail(f"This power could mean two things. {hint}", name)
            power = float(self.tokens.pop().text)
        if self.next.text in _BRACKETS:
            args = self.enclosed(commas=True)
        else:  # as in cos 2πx; the argument ends at the next function or operator
            args = [self.factor()]
            while self.next.kind == "name":
                args[0] = args[0] * self.factor()
        if len(args) != count:
            self.fail(f"{name.text} takes {count} argument(s), not {len(args)}.", name)
        return function(*args) ** power


def parse(text: str, variables: Collection[str] = ("x", "y")) -> Expr:
    """The expression that `text` spells. A FormulaError points at the place of a fault."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}."
        )
    parser = _Parser(text, variables)
    if parser.next.kind == "end":
        parser.fail("The formula is empty. Try x^2 + 10y^2.")
    value = parser.comparison()
    if parser.next.kind != "end":
        parser.unexpected()
    return value
