"""Classes that write their own `__init__`, as in PyTorch: its arguments are settings too."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

from nnopt._engine.settings import REQUIRED, Setting

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def has_own_init(cls: Any) -> bool:
    """Whether the user wrote the constructor, or `dataclass` did."""
    return bool(not cls.__init__.__module__.startswith("nnopt._engine."))


def derives_from_settings(cls: Any) -> bool:
    """Whether a constructor may have worked out attributes from the settings as they were."""
    return has_own_init(cls._innermost())


def argument_settings(cls: Any, known: Mapping[str, Setting]) -> dict[str, Setting]:
    """A setting for each argument that defaults to a number, a word or a tuple."""
    found = {}
    for name, parameter in inspect.signature(cls.__init__).parameters.items():
        default = parameter.default
        if isinstance(default, float | int | str | tuple):
            kind = type(default).__name__ if isinstance(default, float | bool) else "other"
            found[name] = known.get(name, Setting(name, default, kind))._replace(default=default)
    return found


def first_settings(cls: Any, arguments: Arguments) -> dict[str, Any]:
    """The settings as this call of the constructor gives them, whatever it does with them."""
    values = {name: field.default for name, field in cls._fields.items()}
    with contextlib.suppress(TypeError):  # a wrong call is the constructor's to refuse
        call = inspect.signature(cls.__init__).bind_partial(None, *arguments[0], **arguments[1])
        values |= {name: call.arguments[name] for name in values.keys() & call.arguments}
    return {name: value for name, value in values.items() if value is not REQUIRED}


def with_values(cls: Any, arguments: Arguments, values: Mapping[str, Any]) -> Arguments:
    """The arguments of an earlier call, with `values` for those that the constructor names."""
    signature = inspect.signature(cls.__init__)
    call = signature.bind_partial(None, *arguments[0], **arguments[1])
    call.arguments.update({name: values[name] for name in signature.parameters.keys() & values})
    return call.args[1:], call.kwargs
