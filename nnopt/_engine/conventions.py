"""Each library's arithmetic and defaults, as the settings in which it differs from the class.

A class's own defaults are those of the first library that has a row for it. One that has no row
anywhere follows PyTorch or a package written for it, and offers no other convention.
"""

import functools
import math
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import UnknownNameError

Row = dict[str, Any]

_KERAS: Row = {"lr": 1e-3, "decay": "decoupled"}
_KERAS_ADAM: Row = {**_KERAS, "eps": 1e-7, "eps_at": "uncorrected"}
_INSIDE: Row = {"eps_at": "inside"}
_NO_EPS: Row = {"eps": 0.0, "eps_at": "guarded"}

CONVENTIONS: dict[str, dict[str, Row]] = {
    "pytorch": {
        name: {}
        for name in (
            *("SGD", "Momentum", "Nesterov", "Adagrad", "RMSprop", "Adadelta", "Adam", "AdamW"),
            *("AMSGrad", "Adamax", "NAdam", "RAdam", "Muon"),
        )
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
        **{name: {} for name in ("Lion", "LAMB", "AdEMAMix", "Polyak", "Backtracking")},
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


def is_built_in(cls: Any) -> bool:
    """Whether it is one of the classes in `rules`, and so can't change or keep hidden state."""
    is_ours = cls.__module__.startswith("nnopt._engine.rules.")
    return bool(is_ours and (not cls._inside or is_built_in(cls._inside)))


def family(cls: Any) -> str | None:
    """The name of the built-in optimizer that `cls` is, derives from, or is a wrapper around."""
    return _family(cls)


@functools.lru_cache(maxsize=256)  # every new optimizer asks
def _family(cls: Any) -> str | None:
    return next((base.__name__ for base in cls._innermost().__mro__ if is_built_in(base)), None)


@functools.cache
def _offering(name: str | None) -> tuple[str, ...]:
    return tuple(key for key, rows in CONVENTIONS.items() if name in rows)


def conventions_of(cls: type) -> tuple[str, ...]:
    """The conventions that `cls` takes, its default first."""
    return _offering(family(cls)) or ("pytorch",)


def row(cls: type, convention: Any) -> Row:
    """The defaults that `convention` gives `cls`."""
    checks.choice("convention", convention, CONVENTIONS)
    if convention not in (own := conventions_of(cls)):
        raise UnknownNameError(
            f"The {convention!r} convention has no {cls.__name__}. It has "
            f"{', '.join(CONVENTIONS[convention])}; {cls.__name__} has {', '.join(own)}."
        )
    return CONVENTIONS[convention].get(family(cls) or "", {})
