"""Hyperparameters as Optax's users give them: a function as `lr`, and values that JAX traces."""

import functools
import sys
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nnopt._base.errors import InputTypeError
from nnopt._engine import settings
from nnopt._engine.schedules import Function

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def is_traced(value: Any) -> bool:
    """Whether it stands for a number under `jax.jit`. There is none unless JAX is imported."""
    core = sys.modules.get("jax.core")
    return core is not None and isinstance(value, core.Tracer)


def is_function(value: Any) -> bool:
    """Whether it could be an Optax schedule. A class or a model could not."""
    return isinstance(value, types.FunctionType | functools.partial)


def checked(
    owner: str, given: Mapping[str, Any], fields: Mapping[str, settings.Setting]
) -> dict[str, Any]:
    """As `settings.checked`. A traced value has no number to check, and is kept as it is."""
    if is_function(given.get("lr")):
        if given.get("schedule"):
            raise InputTypeError("Give either a function as lr, or a schedule, and not both.")
        given = {**given, "lr": 1.0, "schedule": Function(given["lr"])}
    betas = given.get("betas")
    if isinstance(betas, tuple | list) and len(betas) == 2 and any(map(is_traced, betas)):
        others = {name: value for name, value in given.items() if name != "betas"}
        given = others | {"beta1": betas[0], "beta2": betas[1]}
    floats = (name for name in given if name in fields and fields[name].kind == "float")
    traced = {name: given[name] for name in floats if is_traced(given[name])}
    plain = {name: value for name, value in given.items() if name not in traced}
    return settings.checked(owner, plain, fields) | traced


def without_traced(opt: "Optimizer") -> tuple["Optimizer", dict[str, Any]]:
    """The optimizer with numbers in place of its traced values, and those values by name."""
    traced = {name: value for name, value in opt._given.items() if is_traced(value)}
    numbers = {}
    for field in (opt._fields[name] for name in traced):
        is_required = field.default is settings.REQUIRED
        numbers[field.name] = max(field.low, 0.0) if is_required else field.default
    return opt.replace(**numbers) if traced else opt, traced
