"""Users' text stays text in LaTeX, Markdown and CSV."""

import math
import re
import unicodedata
from typing import Any

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "°": r"$^\circ$",
    **{"√": r"$\surd$", "·": r"$\cdot$", "÷": r"$\div$", "∞": r"$\infty$", "⁄": "/"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "→": r"$\to$"},
    **{sign: "\\" + sign for sign in "&%$#_{}"},
}


def _latex_sign(sign: str) -> str:
    """pdfLaTeX knows accented Latin letters, but no Greek or mathematics, without a package."""
    name, plain = unicodedata.name(sign, ""), unicodedata.normalize("NFKC", sign)
    if sign in _LATEX:
        return _LATEX[sign]
    if name.startswith(("SUPERSCRIPT", "SUBSCRIPT")):
        return f"${'^' if name.startswith('SUPER') else '_'}{{{plain.replace('−', '-')}}}$"
    if "α" <= sign <= "ω" or sign in "ΓΔΘΛΞΠΣΦΨΩ":
        word = name.split()[-1].lower().replace("lamda", "lambda")
        return "o" if word == "omicron" else f"$\\{word if sign.islower() else word.title()}$"
    return sign if plain == sign else "".join(map(_latex_sign, plain))


def latex_text(text: str) -> str:
    """`text` as LaTeX that prints it literally."""
    return "".join(map(_latex_sign, " ".join(text.split())))


def markdown_text(text: str) -> str:
    """`text` as Markdown that prints it literally, on one line."""
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(text.split()))


def csv_cell(cell: Any) -> Any:
    """NaN is left empty. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if risky else cell
