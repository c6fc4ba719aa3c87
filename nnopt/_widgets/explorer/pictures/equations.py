"""A rule's equations as outlines, which need neither fonts nor a typesetter in the page."""

import functools
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from nnopt._engine.equations import Equation
from nnopt._engine.optimizer import Optimizer

_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
_LONGEST = 1500  # characters of LaTeX; a longer line is slow to set, and too small to read


@functools.lru_cache(maxsize=256)
def _outline(latex: str) -> dict[str, Any]:
    font = FontProperties(size=14, math_fontfamily="cm")
    try:
        path = TextPath((0, 0), f"${latex}$", prop=font, usetex=False)
    except (ValueError, RecursionError):
        return {}
    pieces, points = [], []
    for vertices, code in path.iter_segments(simplify=False):
        if code == Path.CLOSEPOLY:
            pieces.append("Z")
            continue
        flipped = vertices.reshape(-1, 2) * (1, -1)
        points.extend(flipped)
        pieces.append(_COMMANDS[code] + " ".join(f"{value:.2f}" for value in flipped.flat))
    xs, ys = zip(*points, strict=True)
    box = [min(xs) - 1, min(ys) - 1, max(xs) - min(xs) + 2, max(ys) - min(ys) + 2]
    return {"shape": "".join(pieces), "box": [round(float(value), 2) for value in box]}


def _displayed(line: Equation) -> str:
    """The last line is the point of the rule, so its fraction gets full size."""
    return line.latex.replace(r"\frac", r"\dfrac", 1) if line.name == "x" else line.latex


def typeset_rule(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each line's name and text, and where it can be set, its SVG `shape` and `box`."""
    return [
        {"name": line.name, "text": line.text}
        | (_outline(_displayed(line)) if len(line.latex) <= _LONGEST else {})
        for line in optimizer.equations()
    ]
