"""The pieces from which results write their own captions."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.entrants import setting_text
from nnopt._experiments.runs.race import arithmetic_text
from nnopt._experiments.surfaces.surface import Surface


def counted(count: int, noun: str) -> str:
    """As in "1 start" and "4,096 starts"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def value_text(value: Any) -> str:
    """A setting's value, short."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def point_text(point: Iterable[float]) -> str:
    """As in "(-1.2, 1)"."""
    return f"({', '.join(f'{u:.4g}' for u in point)})"


def surface_text(surface: Surface) -> str:
    """Its name, with its parameters."""
    params = ", ".join(setting_text(*item) for item in surface.params.items())
    return f"{surface.name} ({params})" if params else surface.name


def values_text(name: str, values: Array) -> str:
    """The few values of an axis, or the range of its many."""
    if len(values) <= 4 or values.dtype.kind not in "iuf":
        return f"{name} = {', '.join(map(value_text, values.tolist()))}"
    low, high = value_text(values.min().item()), value_text(values.max().item())
    return f"{len(values):,} values of {name} from {low} to {high}"


def conditions(
    optimizers: Mapping[str, Optimizer],
    box: Box | None,
    dtype: np.dtype[Any],
    varied: Collection[str] = (),
    told: Collection[str] = (),
) -> list[str]:
    """Clauses on the box, the precision and the arithmetic, silent on `varied` and `told`."""
    off = {name: 0.0 for name in ("clip_norm", "clip_value", "weight_decay") if name in varied}
    plain = {label: opt.replace(**off) for label, opt in optimizers.items()}
    clauses = arithmetic_text(plain, {*varied, *told}).split("; ")
    if off.keys() - {"weight_decay"}:
        clauses = [clause for clause in clauses if clause != "no clipping"]
    if "convention" in varied:
        clauses = [clause for clause in clauses if " convention" not in clause]
    return [f"kept inside {box}" if box else "", "float32" * (dtype == np.float32), *clauses]


def sentence(subject: str, clauses: Iterable[str]) -> str:
    """The clauses that are not empty, after a subject."""
    return f"{subject}: {'; '.join(filter(None, clauses))}."
