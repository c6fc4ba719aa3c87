"""Run a student's optimizer beside the right one and beside known slips, and name the match."""

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt.course._question import UNANSWERED, Verdict, raised
from nnopt.course._slips import ADVICE, RULES, Probe, follow
from nnopt.course._trials import path_of

_MOST_SLIPS = 3
_OTHER_NAMES = {
    "momentum": ("beta", "mu"),
    "alpha": ("rho", "beta", "beta2"),
    "beta1": ("beta_1", "b1"),
    "beta2": ("beta_2", "b2"),
    "eps": ("epsilon",),
}
# One value for each trial. None is a simple function of another, so no two slips coincide.
_VALUES = {
    "lr": (0.23, 0.0137, 1.9, 0.41),
    "momentum": (0.61, 0.937, 0.18, 0.83),
    "alpha": (0.83, 0.991, 0.37, 0.67),
    "beta1": (0.61, 0.937, 0.18, 0.83),
    "beta2": (0.87, 0.991, 0.37, 0.67),
    "eps": (0.05, 3e-7, 1.3, 0.007),
    "weight_decay": (0.17, 1.1, 0.029, 0.53),
}
Tried = Sequence[tuple[Probe, Array]]  # each trial, with the student's path in it


def _trials(rule: str) -> list[Probe]:
    """Mixed gradients; a long run with tiny and huge ones; and positive ones, whose root is
    finite even unsquared. The last starts late on the clock, where t − 1 is no longer zero."""
    waves = np.sin(np.arange(1, 41)[:, None] * [1.0, -0.7, 2.3, 0.4])
    start = np.array([1.0, -2.0, 0.5, 3.0])
    runs = (
        (start, waves[:8] * [1, 3, 0.02, 0.3], 0),
        (start[::-1] * [40, 0.1, 1, 1], waves[::-1] * [1e4, 1e-8, 1e-3, 30], 0),
        (-start, (1.2 + waves[8:16]) * [0.1, 5, 1, 40], 0),
        (start, (1.2 + waves[16:24]) * [2, 0.3, 1, 9], 3),
    )
    names = RULES[rule].settings
    return [Probe({name: _VALUES[name][i] for name in names}, *run) for i, run in enumerate(runs)]


def _close(theirs: Array, ours: Array, before: Array) -> Array:
    """To a millionth of the step, and rounding. What is not finite matches only its like."""
    room = 1e-6 * abs(ours - before) + 1e-11 * (abs(ours) + abs(before))
    return np.where(np.isfinite(ours), abs(theirs - ours) <= room, ~np.isfinite(theirs))


def _reproduces(rule: str, tried: Tried, slips: Sequence[str] = ()) -> bool:
    for trial, path in tried:
        for before, theirs, ours in zip(path, path[1:], follow(rule, trial, slips), strict=False):
            if not _close(theirs, ours, before).all():
                return False
            if not np.isfinite(theirs).all():
                break
    return True


def _accounts(rule: str, count: int) -> Iterator[tuple[str, ...]]:
    for groups in itertools.combinations(RULES[rule].groups, count):
        yield from itertools.product(*groups)


def _slips(rule: str, tried: Tried) -> tuple[str, ...]:
    """The slips that are in every one of the shortest accounts of the student's numbers."""
    for count in range(1, _MOST_SLIPS + 1):
        if found := [one for one in _accounts(rule, count) if _reproduces(rule, tried, one)]:
            return tuple(slip for slip in found[0] if all(slip in one for one in found))
    return ()


def _ignored(rule: str, tried: Tried, defaults: Mapping[str, float]) -> tuple[str, ...]:
    """The settings for which the right rule, with their defaults written in, does the same."""
    for count in range(1, len(defaults) + 1):
        for names in itertools.combinations(defaults, count):
            stuck = {name: defaults[name] for name in names}
            same = [(one._replace(settings={**one.settings, **stuck}), path) for one, path in tried]
            if _reproduces(rule, same):
                return names
    return ()


def _first_difference(rule: str, tried: Tried) -> str:
    trial, path = next(pair for pair in tried if not _reproduces(rule, [pair]))
    right = np.array([trial.start, *follow(rule, trial)])
    t, i = np.argwhere(~_close(path[1:], right[1:], path[:-1]))[0]
    settings = ", ".join(f"{name}={value}" for name, value in trial.settings.items())
    place = "Look at what one step hands to the next." if t else "Work that step out by hand."
    if not np.isfinite(path[t + 1, i]):
        place = "Look for a division by zero, the root of a negative number, or missing brackets."
    return (
        f"None of the usual slips stands out. With {settings}, step {t + 1} has "
        f"x = {right[t, i]:.4g} and g = {trial.gradients[t, i]:.4g}, and should move x by "
        f"{right[t + 1, i] - right[t, i]:.7g}; yours moves it by "
        f"{path[t + 1, i] - path[t, i]:.7g}. {place}"
    )


def _has_numbers(tried: Tried) -> bool:
    """Many faults give NaN, so only finite steps are evidence of one."""
    return any(np.isfinite(path[3]).all() for _, path in tried)


def _judge(
    rule: str, paths: Iterator[tuple[Probe, Array]], defaults: Mapping[str, float]
) -> Verdict:
    tried = evidence = list(itertools.islice(paths, 3))
    if _reproduces(rule, tried):
        return Verdict(True, f"It takes the same steps as {rule}.")
    if not _has_numbers(tried):  # only then, since a rule may rightly keep a clock of its own
        evidence = [*paths, *tried]
    if _has_numbers(evidence):
        if slips := _slips(rule, evidence):
            named = (f"{slip[0].upper()}{slip[1:]}. {ADVICE[slip]}" for slip in slips)
            return Verdict(False, " ".join(named), slips)
        if names := _ignored(rule, evidence, defaults):
            wanted = " and ".join(f"self.{name}" for name in names)
            advice = f"Setting ignored. The rule has a fixed number where it should use {wanted}."
            return Verdict(False, advice, ("setting ignored",))
    return Verdict(False, _first_difference(rule, tried))


def _path(given: Optimizer, names: Mapping[str, str], trial: Probe) -> tuple[Probe, Array]:
    tried = given.replace(**{names[name]: value for name, value in trial.settings.items()})
    mentioned = inspect.unwrap(type(tried).update).__code__.co_names
    meant_to_decay = "weight_decay" in names and "weight_decay" in mentioned
    if meant_to_decay and tried.decay == "coupled":  # the engine's would hide that it does not
        tried = tried.replace(decay="own")
    steps = len(trial.gradients)
    try:
        path = path_of(tried, lambda _, t: trial.gradients[t - 1], trial.start, steps, trial.age)
    except ZeroDivisionError:  # where NumPy would have given NaN
        path = np.vstack([trial.start, np.nan * trial.gradients])
    return trial, path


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
    names = {}
    for name in RULES[rule].settings:
        found = [own for own in (name, *_OTHER_NAMES.get(name, ())) if own in cls._fields]
        if not found:
            return Verdict(False, f"Give the class a setting, such as {name}: float = 0.5.")
        names[name] = found[0]
    try:
        given = optimizer() if optimizer is cls else optimizer
        paths = (_path(given, names, trial) for trial in _trials(rule))
        with np.errstate(all="ignore"):
            return _judge(rule, paths, {name: given.settings[own] for name, own in names.items()})
    except Exception as error:
        return raised(optimizer, error)
