"""What a sweep can vary: an optimizer's settings, and the numbers of its schedules.

Those are named as in "schedule.warmup".
"""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from nnopt._base.errors import InputError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.schedules import Schedule
from nnopt._engine.settings import Setting


def _schedule_numbers(opt: Optimizer) -> dict[str, Any]:
    found = {}
    for name, schedule in opt.settings.items():
        if isinstance(schedule, Schedule):
            for key, value in vars(schedule).items():
                if isinstance(value, numbers.Real):
                    found[f"{name}.{key}"] = value
    return found


def values_of(opt: Optimizer) -> dict[str, Any]:
    """By name."""
    return opt.settings | _schedule_numbers(opt)


def fields_of(opt: Optimizer) -> dict[str, Setting]:
    """By name."""
    own = _schedule_numbers(opt).items()
    return opt._fields | {n: Setting(n, value, type(value).__name__, 0) for n, value in own}


def with_values(opt: Optimizer, values: Mapping[str, Any]) -> Optimizer:
    """A fresh copy of `opt`. A schedule is replaced first, and then its numbers."""
    opt = opt.replace(**{name: value for name, value in values.items() if name in opt._fields})
    changes: dict[str, dict[str, Any]] = {}
    for name in values.keys() - opt._fields.keys():
        owner, _, key = name.rpartition(".")
        if name not in _schedule_numbers(opt):
            raise InputError(f"The {owner} {getattr(opt, owner)!r} has no number {key!r} to vary.")
        changes.setdefault(owner, {})[key] = values[name]
    new = {name: dataclasses.replace(getattr(opt, name), **own) for name, own in changes.items()}
    return opt.replace(**new) if new else opt
