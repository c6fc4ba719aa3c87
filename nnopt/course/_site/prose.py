"""Markdown as HTML, with its equations as outlines that need neither fonts nor scripts."""

import html
import re
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import ziamath
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from nnopt._base.errors import InputError

_SIZE = 18  # of an equation's type, in the units of its outlines
_EM = 17  # so many of those units are as high as the text's type


class Prose(IPythonRenderer):  # type: ignore[misc]
    """For one page. A link to one of the `lessons` leads to its page."""

    def __init__(self, name: str, lessons: set[str]) -> None:
        super().__init__(escape=False, exclude_anchor_links=True)
        self._name, self._lessons = name, lessons
        self._glyphs: dict[str, str] = {}

    def rendered(self, text: str, attachments: Any = None) -> str:
        """The Markdown of a cell or of an output."""
        self.attachments = attachments or {}
        return str(MarkdownWithMath(renderer=self).render(text))

    def glyphs(self) -> str:
        """The shapes that the page's equations share."""
        return f'<svg class="glyphs" aria-hidden="true">{"".join(self._glyphs.values())}</svg>'

    def _equation(self, latex: str, inline: bool) -> str:
        # The typesetter knows `aligned` only under the name that it has outside an equation.
        known = re.sub(r"\\(begin|end)\{aligned\}", r"\\\1{align*}", latex)
        try:
            svg = ziamath.Latex(known, size=_SIZE, inline=inline, color="currentColor").svgxml()
        except Exception as error:  # it has no error class of its own
            raise InputError(f"In {self._name}, the equation {latex} can't be set.") from error
        for glyph in svg.findall("symbol"):
            self._glyphs.setdefault(glyph.attrib["id"], ElementTree.tostring(glyph, "unicode"))
            svg.remove(glyph)
        _, top, width, height = map(float, svg.attrib["viewBox"].split())
        svg.attrib = {"viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": latex}
        svg.attrib["class"] = "math"
        svg.attrib["style"] = (
            f"width:{width / _EM:.3f}em;height:{height / _EM:.3f}em;"
            f"vertical-align:{-(top + height) / _EM:.3f}em"
        )
        return ElementTree.tostring(svg, "unicode")

    def inline_math(self, body: str) -> str:
        return self._equation(body, inline=True)

    def block_math(self, body: str) -> str:
        # On a narrow screen, equations that stand side by side go one below the other.
        parts = [body] if "\\begin" in body else re.split(r"\\qquad(?![^{]*\})", body)
        pictures = (self._equation(part, inline=False) for part in parts if part.strip())
        return f'<span class="equation">{"".join(pictures)}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")

    def link(self, text: str, url: str, title: str | None = None) -> str:
        path, sign, place = url.partition("#")
        if unquote(path).removeprefix("./") in self._lessons:
            url = f"{path.removesuffix('.ipynb')}.html{sign}{place}"
        return str(super().link(text, url, title))


def title_of(notebook: Any, name: str) -> tuple[str, str]:
    """Its first heading, and the question in bold below that, if it has one. Both are HTML."""
    text = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    found = re.search(r"^# +(.+)(?:\n+\*\*(.+)\*\*$)?", text, re.MULTILINE)
    title, question = found.groups("") if found else (name.removesuffix(".ipynb"), "")
    return html.escape(title), html.escape(question)
