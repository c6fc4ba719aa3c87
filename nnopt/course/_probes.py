"""The trials in which a student's optimizer is run beside the right one."""

import inspect
from collections.abc import Mapping, Sequence

import numpy as np

import nnopt
from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt.course._slips import Probe
from nnopt.course._trials import path_of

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
_KNOWN_TO_ALL = ("lr", "eps", "weight_decay")  # the other names mean something else in some rules
_POWERS = (1.7, 0.6, 2.3, 0.8, 1.3)


def probes_for_slips(names: Sequence[str]) -> list[Probe]:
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
    return [Probe({name: _VALUES[name][i] for name in names}, *run) for i, run in enumerate(runs)]


def hyperparameters(reference: Optimizer) -> list[str]:
    """Those that the trials vary. One that is zero is switched off, and a student may omit it."""
    own = (f.name for f in reference._fields.values() if f.group == "rule" and f.kind == "float")
    wanted = dict.fromkeys([*own, "weight_decay"])
    return ["lr", *(name for name in wanted if name != "lr" and getattr(reference, name))]


def _varied(reference: Optimizer, name: str, trial: int, place: int) -> float:
    """Another valid value. A power keeps a number between 0 and 1 in that range."""
    given, power = getattr(reference, name), _POWERS[(trial + place) % len(_POWERS)]
    value = given**power if 0 < given < 1 else given * power
    value = _VALUES[name][trial] if name in _KNOWN_TO_ALL else value
    field = reference._fields[name]
    return float(f"{value:.7g}") if field.low <= value < field.high else float(given)


def probes_for(reference: Optimizer) -> list[Probe]:
    """For any rule: x is a matrix that is not square, and the gradients have three sizes."""
    random, probes = np.random.default_rng(0), []
    for i, (steps, size) in enumerate([(8, 1.0), (40, 1e-4), (12, 30.0)]):
        names = enumerate(hyperparameters(reference))
        settings = {name: _varied(reference, name, i, place) for place, name in names}
        start, *gradients = random.standard_normal((1 + steps, 3, 4))
        probes.append(Probe(settings, start, size * (0.3 + np.array(gradients))))
    return probes


def _path_on_a_loss(optimizer: Optimizer, trial: Probe) -> Array:
    """The loss is convex but no bowl, and its minimum lies at the trial's first gradient."""
    centre, weights = trial.gradients[0], np.linspace(0.5, 3, 12).reshape(3, 4)

    def loss(x: Array) -> float:
        return float(np.sum(weights * np.hypot(1, x - centre) + 0.2 * (x - centre) ** 2))

    def gradient(x: Array) -> Array:
        return np.asarray((x - centre) * (weights / np.hypot(1, x - centre) + 0.4))

    problem = nnopt.Problem(loss, trial.start, grad=gradient)
    path = nnopt.run(problem, optimizer, steps=6).path
    return np.reshape(path, (-1, *trial.start.shape))


def path_in(given: Optimizer, names: Mapping[str, str], trial: Probe, on_a_loss: bool) -> Array:
    """`names` has the optimizer's own name for each of the trial's hyperparameters."""
    tried = given.replace(**{names[name]: value for name, value in trial.settings.items()})
    mentioned = inspect.unwrap(type(tried).update).__code__.co_names
    meant_to_decay = "weight_decay" in names and "weight_decay" in mentioned
    if meant_to_decay and tried.decay == "coupled":  # the engine's would hide that it does not
        tried = tried.replace(decay="own")
    if on_a_loss:
        return _path_on_a_loss(tried, trial)
    steps = len(trial.gradients)
    try:
        return path_of(tried, lambda _, t: trial.gradients[t - 1], trial.start, steps, trial.age)
    except ZeroDivisionError:  # where NumPy would have given NaN
        return np.concatenate([trial.start[None], np.nan * trial.gradients])
