"""Support optimizers with their own `__init__`, whose arguments are hyperparameters too."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nnopt._engine.settings import Setting

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # positional and keyword arguments


def has_own_init(cls: "type[Optimizer]") -> bool:
    """Return whether the constructor comes from the user or from `dataclass`."""
    return not cls.__init__.__module__.startswith("nnopt._engine.")


def init_may_use_settings(cls: "type[Optimizer]") -> bool:
    """Return whether a user's constructor may have computed attributes from hyperparameters.

    Such attributes keep their values when a hyperparameter changes.
    """
    return has_own_init(cls._innermost())


def argument_settings(cls: "type[Optimizer]", known: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return a hyperparameter for each argument whose default is a number, a string or a tuple."""
    fields = {}
    for name, parameter in inspect.signature(cls.__init__).parameters.items():
        default = parameter.default
        if isinstance(default, float | int | str | tuple):
            kind = type(default).__name__ if isinstance(default, float | bool) else "other"
            fields[name] = known.get(name, Setting(name, default, kind))._replace(default=default)
    return fields


def passed_settings(cls: "type[Optimizer]", arguments: Arguments) -> dict[str, Any]:
    """Return the hyperparameters that a call of the constructor passes, without running it."""
    try:
        call = inspect.signature(cls.__init__).bind_partial(None, *arguments[0], **arguments[1])
    except TypeError:  # the constructor itself reports a wrong call
        return {}
    return {name: value for name, value in call.arguments.items() if name in cls._fields}


def with_values(
    cls: "type[Optimizer]", arguments: Arguments, values: Mapping[str, Any]
) -> Arguments:
    """Return the arguments of an earlier call, with `values` for those that `__init__` takes."""
    signature = inspect.signature(cls.__init__)
    call = signature.bind_partial(None, *arguments[0], **arguments[1])
    call.arguments.update({name: values[name] for name in signature.parameters.keys() & values})
    return call.args[1:], call.kwargs
