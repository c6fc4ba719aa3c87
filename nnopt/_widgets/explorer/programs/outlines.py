"""Equations as outlines, which need neither fonts nor a typesetter in the page."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
_LONGEST = 1500  # characters of LaTeX; a longer line is slow to set, and too small to read
_LETTER = r"\{(\w(?:_\{[^{}]*\})?)\}"
_QUOTIENT = re.compile(rf"= \\frac{_LETTER}{_LETTER}$")  # stacked, it would be too small
_PIXELS = 14 / 100  # for each of matplotlib's units


def _shape(vertices: Any, codes: Any) -> str:
    segments = Path(vertices, codes).iter_segments(simplify=False)
    return "".join(
        "Z" if code == Path.CLOSEPOLY else _COMMANDS[code] + " ".join(f"{u:.1f}" for u in points)
        for points, code in segments
    )


@functools.lru_cache(maxsize=512)
def _outline(latex: str) -> tuple[list[Any], list[float]] | None:
    """Each shape with its place and scale, and the box around them all."""
    try:
        font = FontProperties(math_fontfamily="cm")
        placed, glyphs, bars = text_to_path.get_glyphs_mathtext(font, f"${latex}$")
    except (ValueError, RecursionError):
        return None
    pieces: list[Any] = [(*glyphs[name], *place) for name, *place in placed if len(glyphs[name][0])]
    pieces += [(*bar, 0, 0, 1) for bar in bars]
    drawn = (np.array(v)[np.array(c) != Path.CLOSEPOLY] * k + (x, y) for v, c, x, y, k in pieces)
    points = np.concatenate(list(drawn))
    box = np.r_[points.min(axis=0) - 5, np.ptp(points, axis=0) + 10].round(1).tolist()
    return [(_shape(v, c), *np.round(place, 2).tolist()) for v, c, *place in pieces], box


def typeset_lines(symbols: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The equations among `symbols`, by their LaTeX. Lines share their glyphs, by number."""
    glyphs: dict[str, int] = {}
    lines = {}
    for symbol in (one for one in symbols if 0 < len(one.get("latex", "")) <= _LONGEST):
        # The last line is the point of the rule, so its fraction gets full size.
        shown = _QUOTIENT.sub(r"= \1\\,/\\,\2", symbol["latex"])
        shown = shown.replace(r"\frac", r"\dfrac", symbol["name"] == "x")
        if outline := _outline(shown):
            pieces = [(glyphs.setdefault(shape, len(glyphs)), *at) for shape, *at in outline[0]]
            lines[symbol["latex"]] = {"pieces": pieces, "box": outline[1]}
    return {"glyphs": list(glyphs), "lines": lines, "scale": _PIXELS}
