"""Python that makes a surface again."""

from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.catalog import CATALOG
from nnopt._problems.surfaces.surface import Surface


def source_code(surface: Problem) -> str | None:
    """Python that makes `surface` again, or None if it comes from a function."""
    if not isinstance(surface, Surface):
        formula, start = surface._source, surface._first.reshape(surface._layout.shape).tolist()
        return f"nnopt.Problem({formula!r}, {start!r})" if isinstance(formula, str) else None
    if surface.formula is None or surface._grad:
        return None
    if surface._key:
        made, code = CATALOG[surface._key], f"nnopt.surfaces.{surface._key}"
    else:
        made = Surface(surface.formula, params=surface.params)
        params = f", params={surface.params!r}" if surface.params else ""
        code = f"nnopt.Surface({surface.formula!r}{params})"
    for move, arguments in surface._moves:
        made, code = getattr(made, move)(*arguments), f"{code}.{move}{arguments!r}"
    changes = [
        f"{key}={getattr(surface, key)!r}"
        for key in ("domain", "start", "name")
        if getattr(surface, key) != getattr(made, key)
        or (key == "domain" and surface._bounded > made._bounded)
    ]
    return f"{code}.replace({', '.join(changes)})" if changes else code
