"""Run a student's optimizer beside the right one and beside known slips, and name the match."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.tracing import surroundings_of
from nnopt.course._question import UNANSWERED, Verdict, raised
from nnopt.course._slips import ADVICE, RULES, follow
from nnopt.course._trials import descend

_MOST_SLIPS = 3
_START = np.array([1.0, -2.0, 0.5, 3.0])
_GRADIENTS = np.sin(np.arange(1, 9)[:, None] * [1.0, -0.7, 2.3, 0.4]) * [1, 3, 0.02, 0.3]
_OTHER_NAMES = {
    "momentum": ("beta", "mu"),
    "alpha": ("rho", "beta", "beta2"),
    "beta1": ("beta_1", "b1"),
    "beta2": ("beta_2", "b2"),
    "eps": ("epsilon",),
}


def _same(path: Array, other: Array) -> bool:
    return bool(np.allclose(path, other, rtol=1e-9, atol=1e-6, equal_nan=True))


def _combinations(rule: str) -> Iterator[tuple[str, ...]]:
    """No slip, then each one, then each pair, so that the simplest account is found first."""
    for count in range(_MOST_SLIPS + 1):
        for groups in itertools.combinations(RULES[rule].groups, count):
            yield from itertools.product(*groups)


def _ignored(rule: str, path: Array, defaults: Mapping[str, float]) -> tuple[str, ...]:
    """The settings for which the right rule, with their defaults written in, gives `path`."""
    trial = RULES[rule].settings
    for count in range(1, len(trial) + 1):
        for names in itertools.combinations(trial, count):
            # So small an epsilon can't be told from none, which is a slip of its own.
            stuck = trial | {name: defaults[name] for name in names}
            if names != ("eps",) and _same(path, follow(rule, stuck, (), _START, _GRADIENTS)):
                return names
    return ()


def _first_difference(rule: str, path: Array) -> str:
    trial = RULES[rule].settings
    right = follow(rule, trial, (), _START, _GRADIENTS)
    t, i = np.argwhere(~np.isclose(path, right, rtol=1e-9, atol=1e-6))[0]
    settings = ", ".join(f"{name}={value}" for name, value in trial.items())
    place = "Work that step out by hand." if t == 1 else "Look at what one step hands to the next."
    return (
        f"It matches none of the usual slips. With {settings}, step {t} has x = "
        f"{right[t - 1, i]:.4g} and g = {_GRADIENTS[t - 1, i]:.4g}, and should lead to "
        f"{right[t, i]:.6g}; yours leads to {path[t, i]:.6g}. {place}"
    )


def _judge(rule: str, path: Array, defaults: Mapping[str, float]) -> Verdict:
    for slips in _combinations(rule):
        if not _same(path, follow(rule, RULES[rule].settings, slips, _START, _GRADIENTS)):
            continue
        if not slips:
            return Verdict(True, f"It takes the same steps as {rule}.")
        named = (f"{slip[0].upper()}{slip[1:]}. {ADVICE[slip]}" for slip in slips)
        return Verdict(False, " ".join(named), slips)
    if names := _ignored(rule, path, defaults):
        wanted = " and ".join(f"self.{name}" for name in names)
        advice = f"Setting ignored. The rule has a fixed number where it should use {wanted}."
        return Verdict(False, advice, ("setting ignored",))
    return Verdict(False, _first_difference(rule, path))


def check_optimizer(optimizer: Any, rule: str) -> Verdict:
    """Try a student's optimizer, or its class, as `rule`, and name its slips if it has any.

    `rule` is "Momentum", "Adagrad", "RMSprop", "Adam" or "AdamW", with PyTorch's arithmetic.
    A fault in the student's code is reported and not raised, so that Run All goes on.

    >>> import nnopt
    >>> check_optimizer(nnopt.Adam(bias_correction=False), "Adam").slips
    ('no bias correction',)
    """
    spelt = {name.lower(): name for name in RULES}
    rule = checks.choice("rule", spelt.get(str(rule).lower(), rule), RULES)
    if optimizer is None or optimizer is ...:
        return UNANSWERED
    cls = optimizer if isinstance(optimizer, type) else type(optimizer)
    if not issubclass(cls, Optimizer):
        return Verdict(False, f"Write a subclass of nnopt.Optimizer, which {cls.__name__} is not.")
    trial, names = RULES[rule].settings, {}
    for name in trial:
        found = [own for own in (name, *_OTHER_NAMES.get(name, ())) if own in cls._fields]
        if not found:
            return Verdict(False, f"Give the class a setting, such as {name}: float = 0.5.")
        names[name] = found[0]
    try:
        given = optimizer() if optimizer is cls else optimizer
        tried = given.replace(**{names[name]: value for name, value in trial.items()})
        meant_to_decay = "weight_decay" in trial and "weight_decay" in surroundings_of(tried).words
        if meant_to_decay and tried.decay == "coupled":  # the engine's would hide that it does not
            tried = tried.replace(decay="own")
        path = descend(tried, lambda _, t: _GRADIENTS[t - 1], _START, len(_GRADIENTS))
    except Exception as error:
        if isinstance(error, ZeroDivisionError) and "beta1" in trial:
            path = np.full((len(_GRADIENTS) + 1, len(_START)), np.nan)  # as NumPy would have it
            path[0] = _START
        else:
            return raised(optimizer, error)
    with np.errstate(all="ignore"):
        return _judge(rule, path, {name: given.settings[own] for name, own in names.items()})
