"""The pieces from which results write their own captions."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._engine.conventions import CONVENTIONS, family
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.guest import Guest
from nnopt._experiments.surfaces.surface import Surface


def value_text(value: Any) -> str:
    """A setting's value, short."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def setting_text(name: str, value: Any) -> str:
    """A setting as legends and captions show it."""
    if isinstance(value, float) and 0.999 < value < 1:  # four digits could round it to 1
        return f"{name}={1 - float(f'{1 - value:.2g}'):.15g}"
    if callable(value):
        value = getattr(value, "__name__", value)
    return f"{name}={value_text(value)}"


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


def for_each(values: dict[str, str], form: str, otherwise: str = "") -> str:
    """One clause if all entrants agree, else one for each value with the labels that have it."""
    groups: dict[str, list[str]] = {}
    for label, value in values.items():
        groups.setdefault(value, []).append(label)
    if len(groups) == 1:
        return form.format(*groups) if all(groups) else otherwise
    clauses = (f"{form.format(v)} for {', '.join(labels)}" for v, labels in groups.items() if v)
    return "; ".join(clauses)


def _clipping(opt: Optimizer) -> str:
    limits = {"norm": opt.clip_norm, "value": opt.clip_value}
    return " and ".join(f"{name} {limit:g}" for name, limit in limits.items() if limit)


def _changed(opt: Optimizer, silent: Collection[str]) -> str:
    """The settings that differ from their convention's defaults and have no other clause."""
    usual = {name: field.default for name, field in opt._fields.items()}
    usual |= CONVENTIONS.get(opt.convention, {}).get(family(type(opt)) or "", {})
    usual |= dict.fromkeys(opt._without_default if isinstance(opt, Guest) else ())
    told = {*silent, "lr", "clip_norm", "clip_value", "schedule", "convention"}
    told |= {"decay"} if opt.decay == "own" and "decay" not in opt._given else set()
    told |= {"weight_decay"} if opt.weight_decay else set()
    return ", ".join(
        setting_text(name, value)
        for name, value in opt.settings.items()
        if name not in told and repr(value) != repr(usual[name])
    )


def arithmetic(
    optimizers: Mapping[str, Optimizer], varied: Collection[str] = (), told: Collection[str] = ()
) -> list[str]:
    """Clauses on clipping, conventions and each changed setting, silent on `varied` and `told`."""
    limits = {"clip_norm", "clip_value"} & {*varied}
    off = dict.fromkeys(limits | ({"weight_decay"} & {*varied}), 0.0)
    plain = {label: opt.replace(**off) if off else opt for label, opt in optimizers.items()}

    def clause(form: str, value: Callable[[Optimizer], str], otherwise: str = "") -> str:
        return for_each({label: value(opt) for label, opt in plain.items()}, form, otherwise)

    return [
        clause("gradients clipped to {}", _clipping, "" if limits else "no clipping"),
        clause("schedule {}", lambda o: repr(o.schedule) if o.schedule else ""),
        clause("weight decay {}", lambda o: f"{o.weight_decay:g}" if o.weight_decay else ""),
        clause("{}", lambda o: _changed(o, {*varied, *told})),
        clause("{}", lambda o: "lr scales the move" * (isinstance(o, Guest) and not o._takes_rate)),
        clause("{} convention", lambda o: "" if "convention" in varied else o.convention),
    ]


def conditions(box: Box | None, dtype: np.dtype[Any]) -> list[str]:
    """Clauses on the box and the precision."""
    return [f"kept inside {box}" if box else "", "float32" if dtype == np.float32 else ""]


def sentence(subject: str, clauses: Iterable[str]) -> str:
    """The clauses that are not empty, after a subject."""
    return f"{subject}: {'; '.join(filter(None, clauses))}."
