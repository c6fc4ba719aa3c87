"""Read an optimizer from a word such as "adam:lr=0.1,beta1=0.8"."""

import re
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import InputError
from nnopt._engine.rules import rule_named
from nnopt._engine.schedules import SCHEDULES


def value_from(text: str) -> Any:
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False}.get(text.lower())
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _schedule(text: str) -> Any:

    name, _, numbers = text.rstrip(")").partition("(")
    known = {n.lower(): cls for n, cls in SCHEDULES.items() if n not in ("Sequence", "Function")}
    cls: Any = known[checks.choice("schedule", name.lower(), known)]
    try:
        return cls(*(value_from(part.strip()) for part in numbers.split(",") if part.strip()))
    except TypeError as error:
        problem = str(error).replace(".__init__()", "")
        raise InputError(f"The schedule {text!r} is wrong: {problem}") from None


def optimizer_from(text: str, surface: Any) -> Any:
    """From "name:setting=value,setting=value". Nothing in it is evaluated."""

    name, _, listed = text.partition(":")
    cls, settings = rule_named(name), {}
    for item in filter(None, map(str.strip, re.split(r"[,:](?![^(]*\))", listed))):
        key, _, value = (part.strip() for part in item.partition("="))
        if not (key and value):
            raise InputError(f"In {text!r}, write each setting as name=value, as in adam:lr=0.1.")
        if key in settings:
            raise InputError(f"{text!r} gives {key} twice.")
        settings[key] = _schedule(value) if key == "schedule" else value_from(value)
    optimizer = cls(**settings)
    if "lr" in settings or surface is None:
        return optimizer
    return optimizer.replace(lr=surface.rate_for(optimizer))
