"""Read an optimizer's hyperparameters from its class, and check the values that users pass."""

import functools
import inspect
import math
import numbers
import sys
import types
import typing
from collections.abc import Mapping
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from nnopt._base import checks
from nnopt._base.errors import Error, InputError, InputTypeError, RuleError
from nnopt._engine.keyword_hints import unknown_setting
from nnopt._engine.program import setting_input
from nnopt._engine.schedules import Function, Schedule

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class Range(NamedTuple):
    """The valid values of a hyperparameter in your own optimizer.

    Write `beta: Annotated[float, nnopt.Range(0, 1)] = 0.9` in the class. A value outside the range
    then raises an error.

    Parameters
    ----------
    low : float, default -inf
        The smallest valid value.
    high : float, default inf
        Every valid value is below this bound.
    """

    low: float = -math.inf
    high: float = math.inf


# Types for hyperparameters. A Fraction is at least 0 and below 1.
Fraction = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]

REQUIRED = Parameter.empty  # the default of a hyperparameter that has none
# The hyperparameters that all optimizers have, apart from lr.
ENGINE = (
    "weight_decay",
    "decay",
    "rescale_grad",
    "clip_value",
    "clip_norm",
    "schedule",
    "convention",
    "check_finite",
)
# These switches change what a state variable means.
STATE_SWITCHES = ("lr_in_buffer", "max_corrected", "averaged")
# All the switches that select the arithmetic of a library.
ARITHMETIC = (*STATE_SWITCHES, "eps_at", "keep_buffer")
_FUNCTIONS = (types.FunctionType, functools.partial)
_NONE_IS_OFF = ("weight_decay", "clip_value", "clip_norm")


class Setting(NamedTuple):
    """The declaration of one hyperparameter. A valid number is in the range [low, high)."""

    name: str
    default: Any
    kind: str  # float, int, bool, choice or other
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        """The owner of this hyperparameter: "engine", "rule", or "arithmetic" for a switch."""
        name = self.name.rpartition(".")[2]
        if name in ENGINE:
            return "engine"
        return "arithmetic" if name in ARITHMETIC else "rule"

    @property
    def is_fraction(self) -> bool:
        """Whether the range or the default suggests a value from 0 to 1, like a momentum."""
        if math.isinf(self.low) and math.isinf(self.high):
            return isinstance(self.default, float) and 0.5 <= self.default < 1
        return self.kind != "int" and self.low >= 0 and self.high <= 1

    def check(self, value: Any) -> Any:
        """Check `value`, and return it converted to the type of this hyperparameter."""
        name = self.name.rpartition(".")[2]  # without a Partition's key
        if self.kind == "float":
            is_off = value is None and name in _NONE_IS_OFF
            if name == "lr" and (callable(value) or isinstance(value, Schedule)):
                raise InputTypeError("lr must be a number. Pass a schedule as schedule=.")
            value = checks.number(self.name, 0.0 if is_off else value, self.low)
            if value >= self.high:
                raise InputError(f"{self.name} must be below {self.high:g}, not {value:g}.")
        elif self.kind == "int":
            value = checks.whole(self.name, value, self.low, self.high - 1)
        elif self.kind == "bool":
            value = checks.flag(self.name, value)
        elif self.kind == "choice":
            value = checks.choice(self.name, value, self.choices)
        elif name == "schedule" and isinstance(value, type) and issubclass(value, Schedule):
            raise InputTypeError(f"Call the schedule's class, as in {value.__name__}(100).")
        elif name == "schedule" and not isinstance(value, Schedule | None):
            raise InputTypeError(
                f"schedule must come from nnopt.schedules, not be {value!r}. Wrap a function of "
                "the step as nnopt.schedules.Function(f)."
            )
        return value


def _setting(name: str, hint: Any, default: Any) -> Setting:
    """Build the declaration of a hyperparameter from its type annotation and its default."""
    limits = Range()
    if typing.get_origin(hint) is Annotated:
        hint, *notes = typing.get_args(hint)
        limits = next((note for note in notes if isinstance(note, Range)), limits)
    if typing.get_origin(hint) is Literal:
        return Setting(name, default, "choice", choices=typing.get_args(hint))
    if hint is None or isinstance(hint, str):
        hint = float if isinstance(default, np.floating) else type(default)
    kind = hint.__name__ if hint in (float, int, bool) and default is not None else "other"
    return Setting(name, default, kind, *limits)


def _hints(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls, eval_str=True)
    except NameError:  # a postponed annotation uses a name that is not visible here
        return inspect.get_annotations(cls)


def declared(cls: type, inherited: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return the hyperparameters of `cls`.

    These are the inherited ones, and the names in its body that have an annotation, or hold a
    number or a tuple.
    """
    hints = _hints(cls)
    fields = dict(inherited)
    for name in dict.fromkeys([*vars(cls), *hints]):
        hint, default = hints.get(name), vars(cls).get(name, REQUIRED)
        if name.startswith("_") or name == "fuse" or ClassVar in (hint, typing.get_origin(hint)):
            continue
        if name in inherited and typing.get_origin(hint) not in (Annotated, Literal):
            fields[name] = inherited[name]._replace(default=default)
        elif name in hints or isinstance(default, numbers.Real | tuple):
            fields[name] = _setting(name, hint, default)
    return fields


def assign(cls: "type[Optimizer]", fields: Mapping[str, Setting]) -> None:
    """Set the hyperparameters of `cls`, with those that all optimizers share at the end."""
    cls._fields = dict(sorted(fields.items(), key=lambda item: item[1].group == "engine"))
    cls._defaults = {name: field.default for name, field in cls._fields.items()}
    cls._floats = {n: setting_input(n) for n, f in cls._fields.items() if f.kind == "float"}


def with_checked_defaults(cls: "type[Optimizer]", base: type) -> dict[str, Setting]:
    """Return the hyperparameters of `cls`, after checking their defaults and their names.

    A name must not hide an attribute of the class `base`.
    """
    fields = dict(cls._fields)
    for name, field in fields.items():
        if hasattr(base, name) and name not in ("lr", *ENGINE):
            raise RuleError(
                f"{cls.__name__} can't have a hyperparameter {name!r}: the name is taken by an "
                "attribute of Optimizer. Choose another name."
            )
        try:
            if field.default is not REQUIRED:
                fields[name] = field._replace(default=field.check(field.default))
        except Error as error:
            hint = f" {name!r} is a hyperparameter of every optimizer." if name in ENGINE else ""
            raise RuleError(f"A default of {cls.__name__} is wrong: {error}{hint}") from None
    return fields


def is_traced(value: object) -> bool:
    """Return whether `value` is a JAX tracer, which stands for a number under `jax.jit`."""
    core = sys.modules.get("jax.core")
    return core is not None and isinstance(value, core.Tracer)


def is_function(value: object) -> bool:
    """Return whether `value` is a function that could be an Optax schedule."""
    return isinstance(value, _FUNCTIONS)


def _split_betas(given: dict[str, Any]) -> None:
    if {"beta1", "beta2"} & given.keys():
        raise InputTypeError("Pass either betas, or beta1 and beta2.")
    betas = given.pop("betas")
    is_pair = len(betas) == 2 if isinstance(betas, tuple | list) else np.shape(betas) == (2,)
    if not is_pair:
        raise InputError(f"betas must be two numbers (beta1, beta2), not {betas!r}.")
    given["beta1"], given["beta2"] = betas


def checked(owner: str, given: Mapping[str, Any], fields: Mapping[str, Setting]) -> dict[str, Any]:
    """Check the given hyperparameters, and return them with nnopt's names and types.

    As in Optax, `lr` may be a function of the step, and a float may be a JAX tracer.
    """
    given = dict(given)
    if is_function(given.get("lr")):
        if given.get("schedule"):
            raise InputTypeError("Pass either a function as lr, or a schedule, but not both.")
        given["lr"], given["schedule"] = 1.0, Function(given["lr"])
    if "betas" in given and "betas" not in fields and {"beta1", "beta2"} <= fields.keys():
        _split_betas(given)
    for name, value in given.items():
        if name not in fields:
            raise InputTypeError(unknown_setting(owner, name, fields))
        if type(value) is float or fields[name].kind != "float" or not is_traced(value):
            given[name] = fields[name].check(value)
    return {name: given[name] for name in fields if name in given}


def without_traced(opt: "Optimizer") -> tuple["Optimizer", dict[str, Any]]:
    """Return `opt` with numbers in place of its JAX tracers, and those tracers by name."""
    traced = {name: value for name, value in opt._given.items() if is_traced(value)}
    placeholders = {}
    for name in traced:
        field = opt._fields[name]
        placeholders[name] = max(field.low, 0.0) if field.default is REQUIRED else field.default
    return opt.replace(**placeholders) if traced else opt, traced


def signature(defaults: Mapping[str, object]) -> inspect.Signature:
    """Return the constructor's signature, which `help` and a notebook's tooltip show."""
    parameters = []
    for name, default in defaults.items():
        kind = Parameter.POSITIONAL_OR_KEYWORD if name == "lr" else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(name, kind, default=default))
    return inspect.Signature(parameters)


def signature_with_settings(defaults: Mapping[str, object]) -> inspect.Signature:
    """Return a signature with these positional arguments, followed by `**settings`."""
    parameters = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)
        for name, default in defaults.items()
    ]
    return inspect.Signature([*parameters, Parameter("settings", Parameter.VAR_KEYWORD)])
