"""Each library's arithmetic and defaults, as the hyperparameters that differ from our class.

The defaults of a class are those of the first library that lists it here. A class that no library
lists follows PyTorch or a package written for PyTorch, and has no other convention.
"""

import functools
import math
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import UnknownNameError

Row = dict[str, float | str]  # hyperparameters by name

_KERAS: Row = {"lr": 1e-3, "decay": "decoupled"}
_KERAS_ADAM: Row = {**_KERAS, "eps": 1e-7, "eps_at": "uncorrected"}
_INSIDE: Row = {"eps_at": "inside"}
_NO_EPS: Row = {"eps": 0.0, "eps_at": "guarded"}

CONVENTIONS: dict[str, dict[str, Row]] = {
    "pytorch": {
        "SGD": {},
        "Momentum": {},
        "Nesterov": {},
        "Adagrad": {},
        "RMSprop": {},
        "Adadelta": {},
        "Adam": {},
        "AdamW": {},
        "AMSGrad": {},
        "Adamax": {},
        "NAdam": {},
        "RAdam": {},
        "Muon": {},
    },
    "optax": {
        "SGD": {},
        "Momentum": {},
        "Nesterov": {},
        "Adagrad": {"initial_accumulator": 0.1, "eps": 1e-7, **_INSIDE},
        "RMSprop": {"alpha": 0.9, "lr_in_buffer": True, **_INSIDE},
        "Adadelta": {},
        "Adam": {},
        "AdamW": {"weight_decay": 1e-4},
        "AMSGrad": {"max_corrected": True},
        "Adamax": {},
        "NAdam": {"momentum_decay": 1e6},  # so fast that the momentum is constant from step 1
        "RAdam": {"eps_at": "outside", "threshold": math.nextafter(5, 0)},  # that is, r ≥ 5
        "AdaBelief": {},
        "Lion": {},
        "LAMB": {},
        "AdEMAMix": {},
        "Polyak": {},
        "Backtracking": {},
    },
    "keras": {
        "SGD": {**_KERAS, "lr": 1e-2},
        "Momentum": {**_KERAS, "lr": 1e-2, "lr_in_buffer": True},
        "Nesterov": {**_KERAS, "lr": 1e-2, "lr_in_buffer": True},
        "Adagrad": {**_KERAS, "initial_accumulator": 0.1, "eps": 1e-7, **_INSIDE},
        "RMSprop": {**_KERAS, "alpha": 0.9, "eps": 1e-7, "lr_in_buffer": True, **_INSIDE},
        "Adadelta": {**_KERAS, "rho": 0.95, "eps": 1e-7},
        "Adam": _KERAS_ADAM,
        "AdamW": {**_KERAS_ADAM, "weight_decay": 4e-3},
        "AMSGrad": _KERAS_ADAM,
        "Adamax": {**_KERAS, "eps": 1e-7, "eps_at": "outside"},
        "NAdam": {**_KERAS, "eps": 1e-7, "momentum_decay": 1.0},
        "Lion": {**_KERAS, "weight_decay": 0.0},
    },
    "nncombinator": {
        "SGD": {},
        "Momentum": {"lr_in_buffer": True},
        "Adagrad": {},
        "RMSprop": {"lr": 1e-4, "alpha": 0.9, "keep_buffer": True},
        "Adam": _INSIDE,
        "AdamW": {"weight_decay": 0.0, "decay": "unscaled", **_INSIDE},
    },
    "tensor-tree": {
        "SGD": {},
        "Momentum": {"averaged": True},
        "Adagrad": _NO_EPS,
        "RMSprop": _NO_EPS,
        "Adam": {},
    },
    "djl": {"Adadelta": {"eps": 1e-8}},
}


def is_built_in(cls: type) -> bool:
    """Return whether `cls`, and any class that it wraps, is one of the classes in `rules`.

    Such a class does not change, and keeps no hidden state.
    """
    if not cls.__module__.startswith("nnopt._engine.rules."):
        return False
    inside = getattr(cls, "_inside", None)
    return inside is None or is_built_in(inside)


def user_classes(cls: type) -> list[type]:
    """Return the classes that a user wrote, among `cls` and its bases other than `object`."""
    return [base for base in cls.__mro__[:-1] if base.__module__.partition(".")[0] != "nnopt"]


def family(cls: type) -> str | None:
    """Return the name of the built-in optimizer that `cls` is, inherits from or wraps."""
    return _family(cls)


@functools.lru_cache(maxsize=256)  # this is called for every new optimizer
def _family(cls: Any) -> str | None:
    return next((base.__name__ for base in cls._innermost().__mro__ if is_built_in(base)), None)


@functools.cache
def _conventions_with(name: str | None) -> tuple[str, ...]:
    return tuple(key for key, rows in CONVENTIONS.items() if name in rows)


def conventions_of(cls: type) -> tuple[str, ...]:
    """Return the conventions that `cls` accepts, with that of its built-in class first."""
    return _conventions_with(family(cls)) or ("pytorch",)


def check_convention(cls: type, convention: str) -> None:
    """Raise an error unless that library has the optimizer."""
    checks.choice("convention", convention, CONVENTIONS)
    accepted = conventions_of(cls)
    if convention not in accepted:
        raise UnknownNameError(
            f"The {convention!r} convention has no {cls.__name__}. It has "
            f"{', '.join(CONVENTIONS[convention])}; {cls.__name__} has {', '.join(accepted)}."
        )
