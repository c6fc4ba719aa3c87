"""Run a student's optimizer beside the right one and beside known slips, and name the match."""

import inspect
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine import rules
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules.wrapping import Wrapper
from nnopt.course._probes import hyperparameters, path_in, probes_for, probes_for_slips
from nnopt.course._question import UNANSWERED, Verdict, raised
from nnopt.course._slips import ADVICE, RULES, Probe, follow

_MOST_SLIPS = 3
_OTHER_NAMES = {
    "momentum": ("beta", "mu"),
    "alpha": ("rho", "beta", "beta2"),
    "beta1": ("beta_1", "b1"),
    "beta2": ("beta_2", "b2"),
    "eps": ("epsilon",),
}
Tried = Sequence[tuple[Probe, Array]]  # each trial, with the student's path in it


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


def _difference(trial: Probe, path: Array, right: Array, on_a_loss: bool = False) -> str:
    """The first step at which the student's path leaves the right one, if there is any."""
    wrong = np.argwhere(~_close(path[1:], right[1:], path[:-1]))
    if not len(wrong):
        return ""
    t, *element = wrong[0]
    before, after = (t, *element), (t + 1, *element)
    settings = ", ".join(f"{name}={value}" for name, value in trial.settings.items())
    gradient = "" if on_a_loss else f" and g = {trial.gradients[before]:.4g}"
    place = "Look at what one step hands to the next." if t else "Work that step out by hand."
    if not np.isfinite(path[after]):
        place = "Look for a division by zero, the root of a negative number, or missing brackets."
    return (
        f"With {settings}, step {t + 1} has x = {right[before]:.4g}{gradient}, and should move x "
        f"by {right[after] - right[before]:.7g}; yours moves it by "
        f"{path[after] - path[before]:.7g}. {place}"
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
    trial, path = next(pair for pair in tried if not _reproduces(rule, [pair]))
    difference = _difference(trial, path, np.array([trial.start, *follow(rule, trial)]))
    return Verdict(False, f"None of the usual slips stands out. {difference}")


def _right_paths(reference: Optimizer) -> Tried:
    """A fault here is the instructor's, so it is raised, and is not marked as the student's."""
    names = {name: name for name in hyperparameters(reference)}
    tried = [(p, path_in(reference, names, p, reference._needs_f)) for p in probes_for(reference)]
    if not _has_numbers(tried):
        raise InputError(f"The reference, {reference.name}, gives NaN in every trial.")
    return tried


def _compare(
    given: Optimizer, names: Mapping[str, str], reference: Optimizer, right: Tried
) -> Verdict:
    """For a rule whose slips are not known."""
    shared = (name for name, field in reference._fields.items() if field.group == "rule")
    alike = [name for name in (*shared, "weight_decay") if name in given._fields]
    given = given.replace(**{name: getattr(reference, name) for name in alike if name not in names})
    for trial, right_path in right:
        path = path_in(given, names, trial, reference._needs_f)
        if difference := _difference(trial, path, right_path, reference._needs_f):
            return Verdict(False, difference)
    return Verdict(True, f"It takes the same steps as {reference.name}.")


def borrows_its_rule(cls: type[Optimizer], *others: type[Optimizer]) -> bool:
    """Whether its `update` is that of a built-in optimizer or of one of `others`, or calls it."""
    lenders = (*rules.RULES.values(), *others)
    if issubclass(cls, Wrapper):  # its base may be built in, unless that is the answer itself
        wrappers = tuple(one._wrapper for one in lenders if issubclass(one, Wrapper))
        is_around_it = any(cls._inside.update is other.update for other in others)
        return issubclass(cls, wrappers) or is_around_it
    for owner in cls.__mro__[: cls.__mro__.index(Optimizer)]:
        if (update := vars(owner).get("update")) is None:
            continue
        is_built_in = str(update.__module__).startswith("nnopt.")
        if is_built_in or any(update is other.update for other in others):
            return True
        mentioned = inspect.unwrap(update).__code__.co_names
        if "update" not in mentioned:
            return False
        if any(lender.__name__ in mentioned for lender in lenders if lender is not owner):
            return True
    return False


def _reference(rule: Any) -> Optimizer:
    rule = rules.rule_named(rule) if isinstance(rule, str) else rule
    rule = rule() if isinstance(rule, type) and issubclass(rule, Optimizer) else rule
    if not isinstance(rule, Optimizer) or rule._has_parts:
        raise InputTypeError(f"rule must be one optimizer, its class or its name, not {rule!r}.")
    return rule


def _has_known_slips(reference: Optimizer) -> bool:
    cls = type(reference)
    is_one_of_them = cls.__name__ in RULES and rules.RULES[cls.__name__] is cls
    return is_one_of_them and reference.settings == cls(lr=reference.lr).settings


def _marked(optimizer: Any, reference: Optimizer) -> Verdict:
    is_known = _has_known_slips(reference)
    right = () if is_known else _right_paths(reference)
    if optimizer is None or optimizer is ...:
        return UNANSWERED
    cls = optimizer if isinstance(optimizer, type) else type(optimizer)
    if not issubclass(cls, Optimizer):
        return Verdict(False, f"Write a subclass of nnopt.Optimizer, which {cls.__name__} is not.")
    try:
        given = optimizer() if optimizer is cls else optimizer
        names = {}
        wanted = RULES[reference.name].settings if is_known else hyperparameters(reference)
        for name in wanted:
            others = (other for other in _OTHER_NAMES.get(name, ()) if other not in wanted)
            found = [own for own in (name, *others) if own in given._fields]
            if not found:
                example = f"{name}: float = {getattr(reference, name)}"
                return Verdict(False, f"Give the class a setting, such as {example}.")
            names[name] = found[0]
        if is_known:
            paths = ((p, path_in(given, names, p, False)) for p in probes_for_slips(wanted))
            defaults = {name: given.settings[own] for name, own in names.items()}
            verdict = _judge(reference.name, paths, defaults)
        else:
            verdict = _compare(given, names, reference, right)
        if verdict and borrows_its_rule(type(given), type(reference)):
            advice = "Subclass nnopt.Optimizer, and write the rule in its update method."
            return Verdict(False, f"Its steps are right, but its rule is inherited. {advice}")
    except Exception as error:
        return raised(optimizer, error)
    return verdict


def check_optimizer(optimizer: Any, rule: Any) -> Verdict:
    """Run a student's optimizer, or its class, beside `rule`, and say where they differ.

    `rule` is any optimizer, its class, or the name of a built-in one. For Momentum, Adagrad,
    RMSprop, Adam and AdamW the reply names the known mistakes. A class that inherits its rule
    does not pass. A fault in the student's code is reported and not raised, so that Run All goes
    on.

    >>> import nnopt
    >>> check_optimizer(nnopt.Adam(bias_correction=False), "Adam").slips
    ('no bias correction',)
    """
    reference = _reference(rule)
    # The reply names the fault, so the engine's warning of it would only distract.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return _marked(optimizer, reference)
