"""Users' text stays text in LaTeX, Markdown and CSV."""

import math
import re
import unicodedata
from typing import Any

_MATH = {
    **{"±": "pm", "∓": "mp", "×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "∗": "ast"},
    **{"∘": "circ", "⊙": "odot", "⊕": "oplus", "⊗": "otimes", "⋆": "star", "⊤": "top"},
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∼": "sim", "≡": "equiv"},
    **{"≪": "ll", "≫": "gg", "∝": "propto", "∈": "in", "⊥": "perp", "ℓ": "ell"},
    **{"√": "surd", "∞": "infty", "∇": "nabla", "∂": "partial", "∆": "Delta"},
    **{"∑": "sum", "∏": "prod", "∫": "int", "‖": "Vert", "⟨": "langle", "⟩": "rangle"},
    **{"→": "to", "←": "gets", "↑": "uparrow", "↓": "downarrow", "⇒": "Rightarrow"},
    "ς": "varsigma",
}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "°": r"$^\circ$",
    "′": "$'$",
    "⁄": "/",
    **{sign: f"$\\{command}$" for sign, command in _MATH.items()},
    **{sign: "\\" + sign for sign in "&%$#_{}"},
}


def _latex_sign(sign: str) -> str:
    """pdfLaTeX knows accented Latin letters, but no Greek or mathematics, without a package."""
    name, plain = unicodedata.name(sign, ""), unicodedata.normalize("NFKC", sign)
    if sign in _LATEX:
        return _LATEX[sign]
    if "SUPERSCRIPT" in name or "SUBSCRIPT" in name:
        return f"${'^' if 'SUPER' in name else '_'}{{{plain.replace('−', '-')}}}$"
    if "α" <= sign <= "ω" or sign in "ΓΔΘΛΞΠΣΦΨΩ":
        word = name.split()[-1].lower().replace("lamda", "lambda")
        return "o" if word == "omicron" else f"$\\{word if sign.islower() else word.title()}$"
    return sign if plain == sign else "".join(map(_latex_sign, plain))


def _latex_letter(letter: str) -> str:
    """An accent that belongs to mathematics, as in m̂ and ẋ, is set as mathematics."""
    base, *marks = list(unicodedata.normalize("NFD", letter))
    european = len(letter) == 1 and letter <= "ž"
    if len(marks) == 1 and marks[0] in _ACCENTS and base.isalpha() and not european:
        return f"$\\{_ACCENTS[marks[0]]}{{{_latex_sign(base).strip('$')}}}$"
    return "".join(map(_latex_sign, letter))


def latex_text(text: str) -> str:
    """`text` as LaTeX that prints it literally."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    letters = re.findall(f".[{''.join(_ACCENTS)}]?", text)
    latex = "".join(map(_latex_letter, letters))
    return re.sub(r"([-'])(?=\1)", r"\1{}", latex)  # TeX would join -- into a dash


def markdown_text(text: str) -> str:
    """`text` as Markdown that prints it literally, on one line."""
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(text.split()))


def csv_cell(cell: Any) -> Any:
    """NaN is left empty. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if risky else cell
