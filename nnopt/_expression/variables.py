"""Find a formula's variables and their order: from its head, or else from the names in it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from nnopt._base.errors import suggestion
from nnopt._expression.tokens import Token, fail
from nnopt._expression.typeset import GREEK

# Names whose order no reader would doubt.
_USUAL = ("xy", "xyz", "wb", "mb", "mc", "ab", "abc", "uv", "pq", "st", "αβ", "θφ", "μσ")
_VARIABLE = re.compile(rf"({'|'.join(GREEK)}|[^\W\d_])(?:_?([0-9]+))?")
_NUMBERED = re.compile(r"(\D+)([0-9]+)")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_DECLARE = "Name them in order in a head, such as f({}) =."


def canonical(name: str) -> str:
    """One spelling for theta_1, θ1 and θ₁."""
    name = unicodedata.normalize("NFKC", name)  # this also undoes italic forms
    match = re.fullmatch(r"(.*?)(?:_?([0-9]+))?", name, re.DOTALL)
    assert match
    return GREEK.get(match[1], match[1]) + (str(int(match[2])) if match[2] else "")


def pretty(name: str) -> str:
    """A variable as an axis shows it."""
    name = " ".join(canonical(name).split())  # a key of the parameters may hold line breaks
    match = _NUMBERED.fullmatch(name)
    return match[1] + match[2].translate(_LOWERED) if match else name


def in_order(names: Iterable[str]) -> tuple[str, ...] | None:
    """The order that goes without saying, if there is one."""
    found = {name.lower(): name for name in names}
    if usual := next((group for group in _USUAL if {*group} == found.keys()), None):
        return tuple(found[letter] for letter in usual)
    parts = [_NUMBERED.fullmatch(name) for name in found]
    if len(found) == 1 and not parts[0]:
        return tuple(found.values())
    if not all(parts) or len({part[1] for part in parts if part}) > 1:
        return None
    by_index = {int(part[2]): found[part[0]] for part in parts if part}
    first = min(by_index)
    unbroken = first in (0, 1) and max(by_index) == first + len(by_index) - 1
    return tuple(by_index[i] for i in sorted(by_index)) if unbroken else None


def _head(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    """The arguments that `f(w, b) =`, `lambda w, b:` or `@(w, b)` declares, and what follows."""
    declared: list[Token] = []
    while True:
        shape = "".join(
            "w" if t.kind == "word" else t.text[0] if t.kind == "sign" else "n" for t in tokens
        )
        is_lambda = bool(tokens) and tokens[0].text == "lambda"
        listed = r"w(?:[,;]w)*"
        match = re.match(
            rf"w{listed}:" if is_lambda and ":" in shape else rf"w(\({listed}\))?=|@\({listed}\)",
            shape,
        )
        if not match or tokens[match.end() - 1].text == "==":
            return declared, tokens
        declared = [t for t in tokens[1 : match.end()] if t.kind == "word"] or declared
        tokens = tokens[match.end() :]


def _split(word: Token, known: Mapping[str, str], guess: bool) -> list[Token] | None:
    """Names that are run together, as in `xy` or `2pix`. To `guess` is to allow new variables."""
    text = word.text if word.text in known else unicodedata.normalize("NFKC", word.text)
    spellings, names, at = sorted(known, key=len, reverse=True), [], 0
    while rest := text[at:]:
        exact = next((name for name in spellings if rest.startswith(name)), "")
        loose = next((name for name in spellings if rest.lower().startswith(name)), "")
        piece = max(exact, loose, key=len)
        name = known.get(piece, "")
        if guess and (new := _VARIABLE.match(rest)) and len(new[0]) > len(piece):
            piece, name = new[0], canonical(new[0])
        if not piece:
            return None
        names.append(Token("name", name, word.at + min(at, len(word.text) - 1)))
        at += len(piece)
    return names


def _with_indices(text: str, tokens: list[Token], functions: Collection[str]) -> list[Token]:
    """With x[0] and MATLAB's x(1) as numbered names. Elsewhere a bracket is a factor."""

    def index(i: int, brackets: str) -> str:
        if tokens[i].kind != "name" or tokens[i].text in (*functions, "pi", "π", "e"):
            return ""
        match = re.match(
            rf"{re.escape(brackets[0])}(-?[0-9]+){re.escape(brackets[1])}",
            "".join(token.text for token in tokens[i + 1 : i + 5]),
        )
        return match[1] if match else ""

    places = range(len(tokens))
    is_matlab = any(index(i, "()") in ("0", "1") for i in places)  # no one multiplies by those
    found, i = [], 0
    while i < len(tokens):
        number = index(i, "[]") or index(i, "()") * is_matlab
        if number.startswith("-"):
            fail(text, tokens[i].at, "This could be an index or a factor. Count up, or write a *.")
        found.append(
            tokens[i]._replace(text=tokens[i].text + str(int(number))) if number else tokens[i]
        )
        i += 4 if number else 1
    return found


def _unknown(word: str, known: Iterable[str], declared: Sequence[str]) -> str:
    hint = suggestion(word, known) if len(word.rstrip("0123456789")) > 1 else ""
    if hint.startswith("Did"):
        return f"Unknown name {word!r}. {hint}"
    hint = f"The variables are {', '.join(declared or 'xy')}."
    hint += "" if declared else f" Or are there others? {_DECLARE.format('w, b')}"
    if re.fullmatch(r"[xyXY][2-9]", word):
        hint = f"For a power write {word[0]}^{word[1:]}. {hint}"
    else:
        hint += " A constant needs its value, as in Surface(formula, params={'k': 10})."
    return f"Unknown name {word!r}. {hint}"


def _declared(text: str, head: Sequence[Token], params: Collection[str]) -> list[str]:
    constants = {canonical(name) for name in params}
    names = [name for token in head if (name := canonical(token.text)) not in constants]
    if len(set(names)) < len(names):
        fail(text, head[0].at, "The head names a variable twice.")
    return ["x", "y"] if [name.lower() for name in names] == ["x", "y"] else names


def _spellings(name: str) -> set[str]:
    match = re.fullmatch(r"(.*?)([0-9]*)", canonical(name))
    assert match
    stems = {match[1], *(word for word, letter in GREEK.items() if letter == match[1])}
    joints = ("", "_") if match[2] else ("",)
    return {stem + joint + match[2] for stem in stems for joint in joints}


def resolved(
    text: str,
    tokens: list[Token],
    functions: Collection[str],
    constants: Collection[str],
    params: Collection[str],
) -> tuple[list[Token], tuple[str, ...]]:
    """The tokens after the head, with each word as names and functions; and the variables."""
    head, tokens = _head(tokens)
    declared = _declared(text, head, params)
    known = {spelling: name for name in params for spelling in _spellings(name)}
    known |= {name: name for name in (*functions, *constants, *params)}
    known |= {f"log_{base}": f"log{base}" for base in (2, 10)} | {"log_e": "log"}
    known |= {spelling: name for name in declared or "xy" for spelling in _spellings(name)}

    named, strange = [], []
    for token in tokens:
        pieces = _split(token, known, guess=False) if token.kind == "word" else [token]
        if pieces is None:
            strange.append(token)
        named += pieces or _split(token, known, guess=True) or [token._replace(kind="name")]
    named = _with_indices(text, named, functions)
    fixed = {*functions, *constants, *params}.difference(declared)
    used = {t.text: t for t in reversed(named) if t.kind == "name" and t.text not in fixed}

    variables: tuple[str, ...] | None = tuple(declared or "xy")
    if not used.keys() <= {*(declared or "xy")}:
        variables = in_order(used)
        stems = {name.rstrip("0123456789") for name in used}
        odd = [t for t in strange if not _split(t, known, guess=True)]
        if (
            odd
            or len({*map(str.lower, used)}) < len(used)
            or (declared and stems != {*declared[:1]})
            or declared[1:]
        ):
            variables = None
    if variables is None:
        if strange:
            # In "θ1² + κθ2²", θ1 is a fine name, and the longer word holds the stranger.
            culprit = max(strange, key=lambda token: len(token.text.rstrip("0123456789")))
            fail(text, culprit.at, _unknown(culprit.text, known, declared))
        listed = ", ".join(sorted(used))
        problem = f"With its indices, the formula has the variables {listed}, in no clear order."
        place = min(token.at for name, token in used.items() if name[-1].isdigit())
        fail(text, place, f"{problem} Index one name from 0 or 1, or write a * for a product.")
    calls = {*functions}.difference(variables)
    return [
        t._replace(kind="function") if t.kind == "name" and t.text in calls else t for t in named
    ], variables
