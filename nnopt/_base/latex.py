"""A table as LaTeX that needs no package, and fits a column of a paper or else its text width."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nnopt._base.cells import cell_text, is_bold
from nnopt._base.errors import InputError
from nnopt._base.escaping import latex_text

# In points: a column of a two-column article, and the text of a one-column article.
_COLUMN, _TEXT = 217, 340
_GAP = 8  # between two columns
_MOST_LINES = 44  # in one float, which can't break across pages
# What is tried in turn: the size of the type, the widest cell, and the width to fit.
_FITS = (
    (9, 170, _COLUMN),
    (8, 120, _COLUMN),
    (9, 170, _TEXT),
    *((8, w, _TEXT) for w in (120, 90, 60)),
)


def _width(text: str, size: int) -> float:
    """In points, and never too small for Computer Modern or Times."""

    def ems(letter: str) -> float:
        if letter.isascii() and letter.isdigit():
            return 0.5
        if letter in ".±":  # the spaces around ± are narrower than others, which makes up for it
            return 0.28 if letter == "." else 0.56
        if letter in " ,:;'ijl!|":
            return 0.34
        if letter in "frst()[]-":
            return 0.42
        if letter in "mwMW%@_<>=+&#" or not letter.isascii():
            return 1.0 if letter in "MW" or not letter.isascii() else 0.85
        return 0.8 if letter.isupper() else 0.53

    return 1.065 * size * sum(map(ems, text))


def _wrapped(text: str, size: int, most: float) -> list[str]:
    """Broken at spaces and brackets, and inside a word only if it is too long by itself."""
    lines = [""]
    for word in re.findall(r"[^\s(]*\(|[^\s(]+\s*|\s+", text):
        for piece in [word] if _width(word.rstrip(), size) <= most else word:
            if lines[-1] and _width((lines[-1] + piece).rstrip(), size) > most:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _number(text: str) -> str:
    """In mathematics: 1e-05 becomes a power of ten."""
    text = re.sub(r"e\+?(-?)0*(\d+)$", r"{\\times}10^{\1\2}", text)
    text = re.sub(r"^1\{\\times\}", "", text.replace("±", r"\pm").replace("inf", r"\infty"))
    return "$" + text.replace("nan", r"\mathrm{NaN}") + "$"


class _Cell(NamedTuple):
    lines: list[str]  # of LaTeX
    width: float

    @classmethod
    def of(cls, cell: Any, size: int, most: float) -> "_Cell":
        text = " ".join(cell_text(cell).split())
        if not isinstance(cell, float | int) or isinstance(cell, bool):
            lines = _wrapped(text, size, most)
            return cls([*map(latex_text, lines)], max(_width(line, size) for line in lines))
        lines = [text]
        if _width(text, size) > most:
            lines = text.replace(" ± ", "\n±").split("\n")
        width = max(_width(re.sub(r"e(?=[-+\d])", "×10", line), size) for line in lines)
        if is_bold(cell):
            return cls([rf"\textbf{{\boldmath{_number(line)}}}" for line in lines], 1.16 * width)
        return cls([*map(_number, lines)], width)

    def code(self, side: str, anchor: str) -> str:
        if len(self.lines) == 1:
            return self.lines[0]
        body = r" \\ ".join(self.lines)
        return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def _columns(
    header: Sequence[str], rows: Sequence[Sequence[Any]], size: int, most: float
) -> list[list[_Cell]]:
    """Each begins with its heading, which wraps unless the cells below it are as wide."""
    found = []
    for i, name in enumerate(header):
        body = [_Cell.of(row[i], size, most) for row in rows]
        longest_word = max((_width(word, size) for word in name.split()), default=0)
        room = max(50, min(longest_word, most), *(cell.width for cell in body))
        found.append([_Cell.of(name, size, room), *body])
    return found


def _blocks(widths: Sequence[float], keys: int) -> list[list[int]]:
    """Columns that fit side by side. Each block repeats the first `keys` columns."""
    blocks = [list(range(keys))]
    for i in range(keys, len(widths)):
        if blocks[-1][keys:] and sum(widths[j] for j in [*blocks[-1], i]) > _TEXT:
            blocks.append(list(range(keys)))
        blocks[-1].append(i)
    return blocks


def _tabulars(
    columns: Sequence[Sequence[_Cell]], sides: str, most: int
) -> Iterator[tuple[str, int]]:
    """Each with its height in lines. Each repeats the headings."""

    def line(row: Sequence[_Cell], anchor: str) -> str:
        cells = (cell.code(side, anchor) for cell, side in zip(row, sides, strict=True))
        return " & ".join(cells) + r" \\"

    def height(row: Sequence[_Cell]) -> int:
        return max(len(cell.lines) for cell in row)

    header, *rows = zip(*columns, strict=True)
    pieces: list[list[Sequence[_Cell]]] = [[]]
    for row in rows:
        if pieces[-1] and sum(map(height, [header, *pieces[-1], row])) > most:
            pieces.append([])
        pieces[-1].append(row)
    for piece in pieces:
        opening = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", line(header, "b"), r"\hline"]
        body = [line(row, "t") for row in piece]
        yield (
            "\n".join([*opening, *body, r"\hline", r"\end{tabular}"]),
            1 + sum(map(height, [header, *piece])),
        )


def _breakable(caption: str) -> str:
    """TeX can't hyphenate a long formula or label, which would then run into the margin."""
    words = (re.findall(".{1,10}", word) if len(word) > 20 else [word] for word in caption.split())
    return " ".join(r"\allowbreak{}".join(map(latex_text, pieces)) for pieces in words)


def latex_table(
    header: Sequence[str],
    rows: Sequence[Sequence[Any]],
    sides: str,
    caption: str,
    label: str,
) -> str:
    """`sides` has "l" or "r" for each column. What does not fit is wrapped, and then split."""
    if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
        raise InputError(f"A label has letters, digits and : . - _ only, not {label!r}.")
    for size, most, room in _FITS:
        columns = _columns(header, rows, size, most)
        widths = [_GAP + max(cell.width for cell in column) for column in columns]
        if sum(widths) <= room:
            break
    keys = min(sides.find("l") + 1, 2) or 1  # those that name the row, such as rank and optimizer
    kind, letters = ("table", 30) if sum(widths) <= _COLUMN else ("table*", 45)
    most_lines = max(_MOST_LINES - len(caption) // letters, 8)  # the caption needs room too
    floats: list[list[str]] = [[]]
    used = 0
    for block in _blocks(widths, min(keys, len(widths))):
        own_sides = "".join(sides[i] for i in block)
        for tabular, lines in _tabulars([columns[i] for i in block], own_sides, most_lines):
            if floats[-1] and used + lines > most_lines:
                floats.append([])
                used = 0
            floats[-1].append(tabular)
            used += lines

    look = (
        rf"\fontsize{{{size}}}{{{size + 2.5}}}\selectfont\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}"
    )
    found = []
    for i, tabulars in enumerate(floats):
        title = rf"\sloppy\caption{{{_breakable(caption)}}}\label{{{label}}}"
        if i:
            title = rf"{{\small Table~\ref{{{label}}}, continued.}}\par"
        body = "{" + look + "\n" + "\n\\par\\medskip\n".join(tabulars) + r"\par}"
        found.append(
            "\n".join(
                [
                    rf"\begin{{{kind}}}[tp]",
                    r"\centering",
                    title,
                    r"\smallskip",
                    body,
                    rf"\end{{{kind}}}",
                ]
            )
        )
    return "\n\\clearpage\n".join(found) if found[8:] else "\n".join(found)
