"""Decide the value of each hyperparameter that the user does not pass.

It comes from the class, unless the convention sets it. But under a class's own convention, the
values that the user wrote in that class come first.
"""

import inspect
from typing import TYPE_CHECKING, Any

from nnopt._base.codec import MissingCode
from nnopt._base.errors import RuleError
from nnopt._engine import constructors
from nnopt._engine.conventions import (
    CONVENTIONS,
    check_convention,
    conventions_of,
    family,
    user_classes,
)
from nnopt._engine.keyword_hints import OTHER_LIBRARIES_NAMES, unknown_setting
from nnopt._engine.schedules import Schedule

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def set_by_user(cls: "type[Optimizer]") -> frozenset[str]:
    """Return the hyperparameters whose defaults are written in a user's class or in a mixin."""
    names: set[str] = set()
    for base in user_classes(cls):
        names.update(vars(base).get("_user_defaults", vars(base)))
    if "__init__" in vars(cls) and constructors.has_own_init(cls):
        names.update(constructors.argument_settings(cls, {}))
    return frozenset(names & cls._fields.keys())


def default_convention(cls: "type[Optimizer]") -> str:
    """Return the convention that `cls` follows if none is passed."""
    if "convention" in cls._user_defaults:
        return str(cls._defaults["convention"])
    return conventions_of(cls)[0]


def defaults_under(cls: "type[Optimizer]", convention: str) -> dict[str, Any]:
    """Return the default of every hyperparameter under a convention."""
    row = CONVENTIONS.get(convention, {}).get(family(cls) or "", {})
    if row and convention == default_convention(cls):
        row = {name: value for name, value in row.items() if name not in cls._user_defaults}
    return cls._defaults | row | {"convention": convention}


def first_settings(opt: "Optimizer") -> dict[str, Any]:
    """Return the values of a new optimizer's hyperparameters, from its arguments and defaults."""
    cls, passed = type(opt), opt._given
    if constructors.has_own_init(cls):
        passed = constructors.passed_settings(cls, opt._init_arguments) | passed
    convention = passed.get("convention") or default_convention(cls)
    if not isinstance(cls.update, MissingCode):  # without its code, a rule's library is not known
        check_convention(cls, convention)
    return defaults_under(cls, convention) | passed | {"convention": convention}


def check_defaults_are_read(cls: "type[Optimizer]") -> None:
    """Refuse another library's name, such as `betas`, in a subclass that has no code to read it."""
    suspects = cls._user_defaults & OTHER_LIBRARIES_NAMES
    if not suspects or not family(cls):
        return
    own = user_classes(cls)
    if any(inspect.isroutine(value) for base in own for value in vars(base).values()):
        return
    built_in: Any = next(base for base in cls.__mro__ if base not in own)
    if unread := sorted(suspects - built_in._fields.keys()):
        advice = unknown_setting(built_in.__name__, unread[0], built_in._fields)
        raise RuleError(f"Nothing reads {cls.__name__}.{unread[0]}. {advice}")


def _lost_in_a_copy(opt: "Optimizer") -> dict[str, Any]:
    """Return the hyperparameters to which `opt.replace()` gives other values than `opt` has."""
    lost, copied = {}, vars(opt.replace())
    for name in opt._fields:
        default = copied.get(name)
        saved = vars(opt).get(name, default)  # the class may have gained a hyperparameter
        is_inferred = name == "decay" and "own" in (saved, default)
        is_data = isinstance(saved, int | float | str | tuple | Schedule | None)
        if name not in opt._given and is_data and not is_inferred and repr(saved) != repr(default):
            lost[name] = saved
    if lost.get("convention") not in conventions_of(type(opt)):  # as when loaded without its code
        lost.pop("convention", None)
    return lost


def keep_in_copies(opt: "Optimizer") -> None:
    """Treat restored values as given, where the class has been edited since they were saved.

    Otherwise a fork or a new run, which copies the optimizer, would get the new defaults.
    """
    if not opt._has_rule:  # a Partition, or another library's optimizer
        return
    while lost := _lost_in_a_copy(opt):  # a convention that is kept changes other defaults in turn
        vars(opt)["_given"] = opt._given | lost
