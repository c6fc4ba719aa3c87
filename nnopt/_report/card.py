"""Properties of an optimizer, measured by running it on small bowls."""

import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import Error, MissingCodeError
from nnopt._base.table import Table
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.stability import Linearised, NotLinear
from nnopt._experiments.runs.eager import ending
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.sweeps.eager import ends_of_one
from nnopt._experiments.sweeps.outcome import OutcomeSpec
from nnopt._experiments.trial import Trial
from nnopt._problems.problem import Problem

_SIDE, _STEPS, _SCALE = 4, 20, 100.0
_ALIKE = 1e-3  # of the distance moved; an eps may show below that
CAPTION = (
    f"Measured in float64 on a quadratic in a {_SIDE} × {_SIDE} matrix, over {_STEPS} steps at a "
    "small rate, with the other settings as entered. Paths count as the same if they part by "
    f"less than {_ALIKE:.1%} of the distance moved. Scale: the loss times {_SCALE:g}. Rotation: "
    "of all the variables together, or of the matrix's rows and columns. Rest: a fresh optimizer "
    "on a flat loss. Resuming: bit for bit, through a saved file, or through the state that "
    "another library's optimizer saves. The stability limit is the largest learning rate × "
    "curvature at which the step, linearised at a minimum, converges. It does not apply to a rule "
    "that takes signs or norms, or that mixes coordinates. "
    "State counts the numbers kept for a 64 × 64 matrix."
)

_random = np.random.default_rng(0)
_START, _CENTRE = _random.standard_normal((2, _SIDE**2))
_AXES, _TURN, _ROWS, _COLUMNS = (
    np.linalg.qr(_random.standard_normal((n, n)))[0] for n in (_SIDE**2,) * 2 + (_SIDE,) * 2
)
_HESSIAN = _AXES * np.geomspace(1, 10, _SIDE**2) @ _AXES.T


def _bowl(scale: float = 1.0, turn: Array | None = None) -> Problem:
    turn = np.eye(_SIDE**2) if turn is None else turn
    hessian, centre = scale * turn @ _HESSIAN @ turn.T, turn @ _CENTRE

    def grad(x: Array) -> Array:
        return np.reshape(hessian @ (x.ravel() - centre), x.shape)

    def loss(x: Array) -> Any:
        return (x.ravel() - centre) @ grad(x).ravel() / 2

    return Problem(loss, (turn @ _START).reshape(_SIDE, _SIDE), grad)


def _trial(problem: Problem, opt: Optimizer, steps: int = _STEPS) -> Trial:
    return Trial.of(problem, opt.replace(), None, steps, 0, 0, None, np.float64)


def _path(problem: Problem, opt: Optimizer, steps: int = _STEPS) -> Array:
    """NaN from where it diverged."""
    wanted = OutcomeSpec(tuple(range(steps + 1)), width=problem.size)
    return ends_of_one(_trial(problem, opt, steps), wanted).points[0]  # type: ignore[no-any-return]


def _same(path: Array, other: Array) -> bool:
    return bool(abs(path - other).max() <= _ALIKE * abs(path - path[0]).max())


def _ignores_scale(opt: Optimizer) -> str:
    return "yes" if _same(_path(_bowl(), opt), _path(_bowl(_SCALE), opt)) else "no"


def _ignores_rotation(opt: Optimizer) -> str:
    path = _path(_bowl(), opt)
    for answer, turn in (("yes", _TURN), ("of rows and columns", np.kron(_ROWS, _COLUMNS))):
        if _same(path, _path(_bowl(turn=turn), opt) @ turn):
            return answer
    return "no"


def _rests(opt: Optimizer) -> str:
    moved = abs(_path(_bowl(0), opt) - _START).max()
    if not moved <= 1e-12:
        if math.isnan(moved):
            return "no, it gives NaN"
        return "no, it decays" if opt.weight_decay else "no"
    return "yes"


def _resumes(opt: Optimizer) -> str:
    problem, half = _bowl(), _STEPS // 2
    if isinstance(opt, ForeignOptimizer):
        trial = _trial(problem, opt, _STEPS)
        first = ending(trial._replace(steps=half), trial.beginning())
        assert first.stepper
        first.stepper.reload()
        is_same = np.array_equal(ending(trial, trial.beginning()).x, ending(trial, first).x)
        return "yes" if is_same else "no"

    def stepped(optimizer: Optimizer, x: Array) -> Array:
        for _ in range(half):
            optimizer.step(x, problem.grad(x), f=problem)
        return x

    first_opt, second, file = opt.replace(), opt.replace(), io.BytesIO()
    x = stepped(first_opt, problem.start)
    first_opt.save(file)
    second.load(io.BytesIO(file.getvalue()))
    return "yes" if np.array_equal(stepped(first_opt, x.copy()), stepped(second, x)) else "no"


def _stability_limit(opt: Optimizer) -> str:
    try:
        step = Linearised(opt)
    except NotLinear:
        return "does not apply" if opt._has_rule and not opt._has_parts else "not known"
    limit = step.limit()
    return "none" if math.isinf(limit) else f"{limit:.3g}" + " (preconditioned)" * step.is_adaptive


def _state(opt: Optimizer) -> Any:
    start = np.random.default_rng(0).standard_normal((64, 64))
    weights = np.geomspace(1, 10, start.size).reshape(start.shape)
    trial = _trial(Problem(lambda x: np.sum(weights * x**2) / 2, start, lambda x: weights * x), opt)
    stepper = ending(trial, trial.beginning()).stepper
    assert stepper
    return f"{stepper.size() / start.size:.3g}"


_MEASURES: dict[str, Callable[[Optimizer], Any]] = {
    "ignores the loss's scale": _ignores_scale,
    "ignores a rotation": _ignores_rotation,
    "rests at a zero gradient": _rests,
    "resumes exactly": _resumes,
    "stability limit": _stability_limit,
    "state per parameter": _state,
}


def _calm(opt: Optimizer) -> Optimizer:
    """At a rate where it moves smoothly, so that rounding stays small."""
    return opt.replace(lr=1.0 if opt._finds_rate else 1e-3, schedule=None)


def card(optimizers: Mapping[str, Optimizer]) -> Table:
    """A row for each."""

    def answer(measure: Callable[[Optimizer], Any], opt: Optimizer) -> Any:
        try:
            with np.errstate(all="ignore"):
                return measure(_calm(opt))
        except MissingCodeError:  # it was loaded from a file
            return "needs its code"
        except Error as refusal:  # such as Newton's, of a large matrix
            return f"not measured: {refusal}"

    rows = ([k, *(answer(m, opt) for m in _MEASURES.values())] for k, opt in optimizers.items())
    return Table(["optimizer", *_MEASURES], rows, CAPTION)
