"""A small table that prints as text, HTML, Markdown, LaTeX or CSV. Its cells stay text."""

import csv
import html
import io
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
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
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if risky else cell


def _shown(cell: Any) -> str:
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return f"{cell:.4g}"
    return "" if cell is None else str(cell)


class Table:
    """Rows under a header, with a caption. Only CSV keeps every digit."""

    def __init__(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str = ""
    ) -> None:
        self.header = tuple(header)
        self.rows = tuple(tuple(row) for row in rows)
        self.caption = caption

    def columns(self) -> dict[str, list[Any]]:
        """The columns by name, as `pandas.DataFrame` takes them."""
        return {name: [row[i] for row in self.rows] for i, name in enumerate(self.header)}

    def _numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header))
        ]

    def _cells(self) -> list[list[str]]:
        return [[_shown(cell) for cell in row] for row in (self.header, *self.rows)]

    def to_text(self) -> str:
        """Aligned columns for a terminal."""
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = list(zip(widths, self._numeric(), strict=True))
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, (width, right) in zip(row, layout, strict=True)
            ).rstrip()
            for row in cells
        ]
        return "\n".join([*lines, self.caption]).rstrip()

    def to_html(self) -> str:
        """A `<table>` element."""
        sides = ["right" if right else "left" for right in self._numeric()]

        def line(tag: str, row: list[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._cells()
        caption = self.caption and (
            '<caption style="caption-side:bottom;text-align:left">'
            f"{html.escape(self.caption)}</caption>"
        )
        body = "".join(line("td", row) for row in rows)
        # These classes stop MathJax from typesetting a label that holds dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">{caption}'
            f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
        )

    def to_markdown(self) -> str:
        """A pipe table, with the caption below it."""
        header, *rows = ([markdown_text(cell) for cell in row] for row in self._cells())
        rule = ["--:" if right else "---" for right in self._numeric()]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([*lines, "", markdown_text(self.caption)]).rstrip()

    def to_latex(self) -> str:
        """A `table` environment that needs no package."""
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in self._cells())
        sides = "".join("r" if right else "l" for right in self._numeric())
        caption = [rf"\caption{{{latex_text(self.caption)}}}"] if self.caption else []
        opening = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{{sides}}}", r"\hline"]
        closing = [r"\hline", r"\end{tabular}", *caption, r"\end{table}"]
        return "\n".join([*opening, header, r"\hline", *rows, *closing])

    def to_csv(self) -> str:
        """Comma-separated values, without the caption."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(map(csv_cell, row) for row in (self.header, *self.rows))
        return text.getvalue()

    __repr__ = to_text
    _repr_html_ = to_html
