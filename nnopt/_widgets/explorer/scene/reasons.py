"""Why one optimizer wins on many variables: the measures that the explorer takes by itself."""

import dataclasses
import functools
import math

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.stability import linearised
from nnopt._experiments.recording.measures import BUILT_IN, Measure, Measures, Moment, has_matrix
from nnopt._experiments.runs.measuring import RunMoment, measured_afterwards
from nnopt._experiments.runs.run import Run
from nnopt._problems.hessians import Product
from nnopt._problems.problem import Problem

STEEP = 0.1  # of the largest curvature
LIMIT = " limit"  # ends the name of the curve that is drawn as a band beside another
_DIRECTIONS = 24
_MOST_WORK = 5e6  # samples × variables, above which second derivatives would make a slider lag


def _spectrum(times: Product, g: Array) -> tuple[Array, Array]:
    """Curvatures, and the squared gradient along the direction of each, by Lanczos's method."""
    basis, products = [g / np.linalg.norm(g)], []
    while True:
        products.append(np.asarray(times(basis[-1]), np.float64))
        Q, rest = np.array(basis), products[-1]
        for _ in range(2):  # once leaves too much rounding
            rest = rest - Q.T @ (Q @ rest)
        length = np.linalg.norm(rest)
        if len(basis) == _DIRECTIONS or not length > 1e-5 * np.linalg.norm(products[-1]):
            break
        basis.append(rest / length)
    curvatures, directions = np.linalg.eigh(Q @ np.transpose(products))
    return curvatures, (g @ g) * directions[0] ** 2


def _steep_share(moment: Moment) -> dict[str, float]:
    """A direction of curvature h, in which the slope is s, holds s² / 2h of the loss."""
    assert isinstance(moment, RunMoment)
    loss, g = moment.loss.gradient(moment.at.x, moment.rows)
    if not (loss > 0 and moment.curvature > 0 and 0 < np.linalg.norm(g) < math.inf):
        return {"": math.nan}
    curvatures, squares = _spectrum(moment.hessian, g.astype(np.float64))
    is_steep = curvatures >= STEEP * moment.curvature
    return {"": min(float(np.sum(squares[is_steep] / curvatures[is_steep]) / 2 / loss), 1.0)}


def _effective_lr(moment: Moment) -> dict[str, float]:
    """The learning rate times the factor by which the preconditioner changes the sharpness."""
    assert isinstance(moment, RunMoment)
    opt, age = moment.trial.optimizer, moment.at.age
    limit = _limit(opt)
    if not (0 < limit < math.inf and moment.curvature > 0):
        return {"": math.nan, LIMIT: math.nan}
    lr = opt._lr_after(age, age // moment.trial.problem._batches.per_epoch)
    return {"": lr * moment.preconditioned / moment.curvature, LIMIT: limit / moment.curvature}


@functools.lru_cache(maxsize=1)  # a run asks at each step that it measures
def _limit(optimizer: Optimizer) -> float:
    step = linearised(optimizer)
    return step.limit() if step else math.nan


def reasons(problem: Problem) -> dict[str, Measure]:
    """The measures that suit the problem, and cost little on it."""
    chosen = {name: BUILT_IN[name] for name in ("update_ratio", "alignment")}
    if has_matrix(problem._layout):
        chosen["effective_rank"] = BUILT_IN["effective_rank"]
    if not problem._is_expensive and problem.size * problem._batches.count <= _MOST_WORK:
        chosen["sharpness"] = BUILT_IN["sharpness"]
        chosen["steep_share"] = Measure(_steep_share, needs_hessian=True)
        chosen["effective_lr"] = Measure(_effective_lr, needs_hessian=True)
    return {name: one for name, one in chosen.items() if name not in problem._metrics}


def with_reasons(run: Run) -> Run:
    """A copy with those measures, taken from its rows. One that keeps no rows has only its own."""
    if run._recorder or not run.steps:
        return run
    wanted = Measures({n: one for n, one in reasons(run.problem).items() if n not in run.metrics})
    flat = {
        name: rows.reshape(len(rows), -1) if rows.shape == run.path.shape else rows
        for name, rows in run.state.items()
    }
    steps = [step for step in run.loss_steps.tolist() if step >= (run.forked_at or 0)]
    grads = run.grad.reshape(len(run.grad), -1)
    with np.errstate(all="ignore"):
        measuring = measured_afterwards(
            run._trial, wanted, run._born, steps, 0, run._points, grads, flat
        )
    found = measuring.columns(run.loss_steps.tolist())
    return dataclasses.replace(run, metrics={**run.metrics, **found})
