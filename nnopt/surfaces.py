"""The sixteen built-in surfaces, and quadratics made to measure."""

from typing import TYPE_CHECKING

from nnopt._base.errors import UnknownNameError, suggestion
from nnopt._problems.surfaces.catalog import (
    CATALOG,
    ackley,
    beale,
    booth,
    branin,
    double_well,
    easom,
    goldstein_price,
    himmelblau,
    muller_brown,
    product,
    quadratic,
    rastrigin,
    ravine,
    rosenbrock,
    sharp_and_flat,
    six_hump_camel,
    styblinski_tang,
)

__all__ = [
    "ackley",
    "beale",
    "booth",
    "branin",
    "double_well",
    "easom",
    "goldstein_price",
    "himmelblau",
    "muller_brown",
    "names",
    "product",
    "quadratic",
    "rastrigin",
    "ravine",
    "rosenbrock",
    "sharp_and_flat",
    "six_hump_camel",
    "styblinski_tang",
]


def names() -> list[str]:
    """The names of the built-in surfaces, simplest first."""
    return list(CATALOG)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise UnknownNameError(f"Unknown surface {name!r}. {suggestion(name, CATALOG)}")
