"""A small table that prints as text, HTML, Markdown, LaTeX or CSV. Its cells stay text."""

import csv
import html
import io
import itertools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nnopt._base import checks
from nnopt._base.atomic import write_text
from nnopt._base.cells import Estimate, cell_text, is_bold
from nnopt._base.checks import Array
from nnopt._base.escaping import csv_cell, markdown_text
from nnopt._base.latex import latex_table


def _csv(header: Iterable[str], rows: Iterable[Iterable[Any]], path: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(csv_cell, row) for row in itertools.chain([header], rows))
    if path is not None:
        write_text(path, text.getvalue())
    return text.getvalue()


class Table:
    """Rows under a header, with a caption. Only CSV keeps every digit.

    A mean over seeds is a float with its standard error as the attribute `error`.
    """

    def __init__(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str = ""
    ) -> None:
        self.header = tuple(header)
        self.rows = tuple(tuple(row) for row in rows)
        self.caption = caption
        self._brief: Sequence[str] = ()  # the columns for a paper, if not all

    def columns(self) -> dict[str, list[Any]]:
        """The columns by name, as `pandas.DataFrame` takes them."""
        return {name: [row[i] for row in self.rows] for i, name in enumerate(self.header)}

    def select(self, *names: str) -> "Table":
        """A narrower table, with just these columns, in this order."""
        places = [self.header.index(checks.choice("column", name, self.header)) for name in names]
        return Table(names, ([row[i] for i in places] for row in self.rows), self.caption)

    def _numeric(self) -> list[bool]:
        columns = ([row[i] for row in self.rows] for i in range(len(self.header)))
        return [
            any(isinstance(cell, Estimate) for cell in column)
            or not any(isinstance(cell, str) for cell in column)
            for column in columns
        ]

    def _cells(self, escape: Callable[[str], str] = str, bold: str = "{}") -> list[list[str]]:
        return [
            [(bold if is_bold(cell) else "{}").format(escape(cell_text(cell))) for cell in row]
            for row in (self.header, *self.rows)
        ]

    def to_text(self) -> str:
        """Aligned columns for a terminal."""
        cells = self._cells(bold="*{}")
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = list(zip(widths, self._numeric(), strict=True))
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, (width, right) in zip(row, layout, strict=True)
            ).rstrip()
            for row in cells
        ]
        return "\n".join([*lines, self.caption.replace("Bold marks", "A star marks")]).rstrip()

    def to_html(self) -> str:
        """A `<table>` element."""
        sides = ["right" if right else "left" for right in self._numeric()]

        def line(tag: str, row: list[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{cell}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._cells(html.escape, "<b>{}</b>")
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
        header, *rows = self._cells(markdown_text, "**{}**")
        rule = ["--:" if right else "---" for right in self._numeric()]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([*lines, "", markdown_text(self.caption)]).rstrip()

    def to_latex(self, label: str | None = None) -> str:
        """A float that needs no package. It fits a column of a paper, or else the text width.

        It has the columns that a paper needs; `select` chooses others. `label` is for `\\ref`.
        """
        table = self.select(*self._brief) if self._brief else self
        sides = "".join("r" if right else "l" for right in table._numeric())
        if label is None:  # one that differs from table to table
            label = f"tab:{zlib.crc32(repr((table.header, table.caption)).encode()):08x}"
        return latex_table(table.header, table.rows, sides, table.caption, str(label))

    def to_csv(self, path: Any = None) -> str:
        """Comma-separated values, without the caption. It is also written to `path`, if given.

        Standard errors follow in further columns.
        """
        header, rows = list(self.header), [list(row) for row in self.rows]
        for i, name in enumerate(self.header):
            errors = [getattr(row[i], "error", None) for row in self.rows]
            if any(errors):
                header.append(f"standard error of {name}")
                for row, error in zip(rows, errors, strict=True):
                    row.append(error)
        return _csv(header, rows, path)

    __repr__ = to_text
    _repr_html_ = to_html


def table_of_columns(columns: Mapping[str, Sequence[Any]], caption: str = "") -> Table:
    """The reverse of `Table.columns`."""
    return Table(list(columns), zip(*columns.values(), strict=True), caption)


def table_of_rows(rows: Sequence[Mapping[str, Any]], caption: str = "") -> Table:
    """Each row names its cells, and may lack some.

    A name may start with a space to keep it apart from another. The header drops that space.
    """
    names: list[str] = []
    for row in rows:  # a new column goes after the one that it follows
        for before, name in zip([None, *row], row, strict=False):
            if name not in names:
                names.insert(names.index(before) + 1 if before else 0, name)
    cells = ([row.get(name) for name in names] for row in rows)
    return Table([name.lstrip() for name in names], cells, caption)


class HasColumns:
    """A result whose tidy `columns()` can be written as CSV."""

    def columns(self) -> dict[str, Array]:
        raise NotImplementedError

    def to_csv(self, path: Any = None) -> str:
        """`columns()` as CSV with every digit. It is also written to `path`, if given."""
        columns = self.columns()
        return _csv(columns, zip(*(c.tolist() for c in columns.values()), strict=True), path)


class ShownAsTable:
    """A result that a terminal and a notebook show as its `table()`."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.table().to_text()

    def _repr_html_(self) -> str:
        return self.table().to_html()
