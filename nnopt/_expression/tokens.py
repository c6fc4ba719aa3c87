"""Cut a formula into tokens, whether it is plain text, Python, MATLAB or LaTeX."""

import re
import unicodedata
from typing import NamedTuple, NoReturn

from nnopt._base.errors import FormulaError
from nnopt._expression.typeset import GREEK

_SPELLINGS = {"**": "^", "≤": "<=", "≥": ">=", "÷": "/", "∕": "/", "∣": "|", "ˆ": "^", ":=": "="}
_SPELLINGS |= dict.fromkeys("−–—‐‑", "-") | dict.fromkeys("×·⋅∙∗", "*")
_SPELLINGS |= {".^": "^", ".*": "*", "./": "/"}
_COMMANDS = {"cdot": "*", "times": "*", "ast": "*", "div": "/", "lt": "<", "gt": ">"}
_COMMANDS |= {"le": "<=", "leq": "<=", "ge": ">=", "geq": ">=", "{": "(", "}": ")"}
_COMMANDS |= {"vert": "|", "mid": "|", "lvert": "⟨", "rvert": "⟩", "sqrt": r"\sqrt"}
_COMMANDS |= {"lfloor": "⌊", "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉"}
_COMMANDS |= dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), r"\frac")
_WRITTEN_OUT = "Write its terms out, as in x_1^2 + x_2^2, or give a Python function of one vector."
_REFUSED = dict.fromkeys(("sum", "prod", "dots", "ldots", "cdots", "|", "lVert"), _WRITTEN_OUT)
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_FRACTIONS = "½⅓⅔¼¾"
_TOKEN = re.compile(
    r"""(?P<skip>[\s\u200b\ufeff$&~]+|(?:np|numpy|math|torch|jnp)\.(?=[a-z])
        |\\(?:[,;:!\s\\()\[\]]|(?:begin|end)\{(?:equation|align|aligned|split)\*?\})
        |\\(?:q?quad|(?:display|text)style|[bB]igg?[lr]?|(?:left|right)(?!\s*\|))(?![a-zA-Z]))
    |(?P<bar>\\(?:left|right)\s*\|)
    |\\(?:math[a-z]{2,3}|text|operatorname|boldsymbol|bm|vec)\s*\{\s*\\?(?P<styled>\w+)\s*\}
    |\\(?P<command>[a-zA-Z]+|[{}|])
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)
    |(?P<raised>[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)
    |(?P<subscript>_\s*\{\s*\w+\s*\})
    |(?P<word>(?![⁰¹²³⁴⁵⁶⁷⁸⁹½⅓⅔¼¾ˆ])[^\W\d](?:(?![⁰¹²³⁴⁵⁶⁷⁸⁹½⅓⅔¼¾ˆ]|_\s*\{)\w)*)
    |(?P<sign>\*\*|<=|>=|==|:=|\.[*/^]|.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """`at` is its place in the text."""

    kind: str  # number, raised, sign, end, or word, which later becomes a name or a function
    text: str
    at: int

    def is_sign(self, *signs: str) -> bool:
        """Whether it is one of these."""
        return self.kind == "sign" and self.text in signs


def fail(text: str, at: int, problem: str) -> NoReturn:
    """Raise a FormulaError that points at a place."""
    first = max(0, at - 40)
    shown = re.sub(r"\s", " ", text[first : at + 40])
    error = FormulaError(f"{problem}\n  {shown}\n  {' ' * (at - first)}^")
    error.position = at
    raise error


def _command(text: str, name: str, at: int) -> Token:
    if name in _REFUSED:
        fail(text, at, f"\\{name} can't be read. {_REFUSED[name]}")
    if name in _COMMANDS:
        return Token("sign", _COMMANDS[name], at)
    return Token("word", GREEK.get(name.removeprefix("var"), name), at)


def _without_ending(tokens: list[Token]) -> list[Token]:
    """Without the punctuation of a sentence, or the braces in which Wikipedia sets an equation."""
    while tokens:
        if tokens[-1].is_sign(".", ",", ";"):
            tokens = tokens[:-1]
        elif tokens[0].is_sign("{") and tokens[-1].is_sign("}") and _are_one_pair(tokens):
            tokens = tokens[1:-1]
        else:
            break
    return tokens


def _are_one_pair(tokens: list[Token]) -> bool:
    depth = 0
    for token in tokens[:-1]:
        depth += token.is_sign("{") - token.is_sign("}")
        if not depth:
            return False
    return depth == 1


def tokens_of(text: str) -> list[Token]:
    """All but the end. A word keeps its subscript, as in x_1."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        kind, piece, at = match.lastgroup, match.group(), match.start()
        if kind in ("word", "subscript"):
            piece = re.sub(r"[\s{}]", "", piece)
            if piece[0] == "_" and tokens and tokens[-1].kind == "word":
                _, stem, at = tokens.pop()
                piece = stem + piece
            tokens.append(Token("word", piece, at))
        elif kind in ("command", "styled"):
            word = match[kind]
            tokens.append(
                _command(text, word, at) if kind == "command" else Token("word", word, at)
            )
        elif kind == "bar":
            tokens.append(Token("sign", "⟨" if "left" in piece else "⟩", at))
        elif kind == "number":
            tokens.append(Token("number", piece.replace("−", "-"), at))
        elif kind == "raised":
            tokens.append(Token("raised", piece.translate(_RAISED), at))
        elif piece in _FRACTIONS:
            tokens.append(Token("number", repr(unicodedata.numeric(piece)), at))
        elif piece == "√":
            tokens.append(Token("function", "sqrt", at))
        elif kind == "sign":  # NFKC undoes full-width forms
            tokens.append(
                Token("sign", _SPELLINGS.get(piece, unicodedata.normalize("NFKC", piece)), at)
            )
    return _without_ending(tokens)
