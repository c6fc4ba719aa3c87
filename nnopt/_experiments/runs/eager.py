"""One run in the eager loop, and the rows that are kept of it."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.state import ITERATE
from nnopt._engine.tracing import is_ours
from nnopt._experiments.loop import Loop
from nnopt._experiments.partitioned import stepper_for
from nnopt._experiments.recording.measures import Measures
from nnopt._experiments.recording.recorder import Recorder, is_recorded
from nnopt._experiments.runs.measuring import Measuring
from nnopt._experiments.steppers import RuleStepper, slots_by_leaf
from nnopt._experiments.trial import Checkpoint, Trial
from nnopt._problems.batches import MOST_SCORED, Reader, checked_data
from nnopt._problems.forms import OfForm
from nnopt._problems.layout import Layout
from nnopt._problems.problem import Problem

BUDGET = 32e6  # bytes of a run's rows
_SCORED_ROWS = 100
_CHEAP = 200_000  # samples × variables, up to which all the data are scored at every step


def scored_samples(problem: Problem) -> int:
    """How many go into one row of a run's metrics."""
    held = (checked_data(*pair)[1] for pair in problem._held_out.items())
    count = problem._batches.count
    return sum(held, min(count, MOST_SCORED) if isinstance(problem._data, Reader) else count)


def scored_steps(trial: Trial, first: int, every: int | None = None) -> Collection[int]:
    """The steps at which the loss on all the data is worth its cost, and those `every` apart."""
    problem, batches = trial.problem, trial.problem._batches
    if batches.per_epoch == 1 or problem.size <= 2 or batches.count * problem.size <= _CHEAP:
        return range(first, trial.steps + 1)
    rows = _SCORED_ROWS
    if problem._is_expensive:  # let scoring cost no more than training
        rows = min(max(3 * trial.steps * batches.size // scored_samples(problem), 10), rows)
    spread = range(0, trial.steps, -(-trial.steps // rows) or 1)
    steps = sorted({*spread, *(range(0, trial.steps, every) if every else ())})
    return dict.fromkeys([first, *(step for step in steps if step > first), trial.steps])


def loop_of(trial: Trial, since: Checkpoint) -> Loop:
    """Ready to take the steps after `since`."""
    problem, opt, x = trial.problem, trial.optimizer, since.x.copy()
    if opt._solution and ITERATE in since.slots:
        x[:] = np.ravel(since.slots[ITERATE])
    stepper = stepper_for(opt, problem._layout, since, trial.seed, problem._batches.per_epoch)
    is_plain = isinstance(stepper, RuleStepper) and not (stepper.program or is_ours(opt))
    if (form := problem._fused_form()) and is_plain and form.reads_outside:
        problem, form = problem._untraced("the rule may change what it reads"), None
    problem = problem if form else problem._for_run(trial.seed, since.loss)
    rates = trial.rates(since).tolist()
    return Loop(
        x,
        OfForm(form) if form else problem._loss(),
        stepper,
        lambda step: rates[step - since.step],
        problem._batches,
        [trial.seed],
        noise=trial.noise,
        box=trial.box,
        steps_before_state=since.step - since.age,
        scores=problem._scores,
    )


def _slots(trial: Trial, loop: Loop) -> dict[str, Any]:
    """The stepper's, and the point that the rule goes on from, if another is drawn."""
    slots = loop.stepper.slots()
    return slots | {ITERATE: loop.x.copy()} if trial.optimizer._solution else slots


def ending(trial: Trial, since: Checkpoint) -> Checkpoint:
    """Take the steps after `since`, and keep only where they lead."""
    with np.errstate(all="ignore"):
        loop = loop_of(trial, since)
        for step in loop.points(since.step, trial.steps):
            if not loop.check(step):
                break
    age = since.age + trial.steps - since.step
    slots = _slots(trial, loop)
    return Checkpoint(trial.steps, loop.x, age, slots, loop.stepper, loop.point(), loop.loss)


def scores_of(trial: Trial, loop: Loop, point: Array) -> dict[str, float]:
    """Of the loop's `point`, on all the data."""
    if point is loop.x and trial.problem._data is None:
        return {"loss": loop.value}
    scores: dict[str, float] = loop.scores(point)
    return scores


def fits_whole(trial: Trial) -> bool:
    """Whether the point, the gradient and the state of every step can be kept."""
    arrays, size = 2 + (len(trial.optimizer._slots) or 2), trial.problem.size
    return size <= 2 or arrays * size * trial.dtype.itemsize * (trial.steps + 1) <= BUDGET


def new_recorder(layout: Layout, dtype: np.dtype[Any], label: str | None = None) -> Recorder:
    """One that stays within the budget, or else keeps just the first and the latest point."""
    recorder = Recorder(memory=max(BUDGET, 2 * layout.size * dtype.itemsize), label=label)
    narrow = dataclasses.replace(layout, dtypes=(dtype.name,) * len(layout.names))
    recorder._layout = layout if layout.dtype == dtype else narrow
    return recorder


def add_row(
    recorder: Recorder,
    step: int,
    loss: Any,
    x: Array,
    g: Array,
    move: Any,
    slots: Mapping[str, Any],
) -> None:
    """Record flat vectors."""
    layout = recorder._layout
    assert layout
    params, grads = (layout.holding(layout.parts(vector)) for vector in (x, g))
    update = [] if move is None else layout.parts(move)
    recorder._add(params, loss, None, grads, step, {}, update, slots_by_leaf(layout, slots))


class Rows:
    """Takes a run's steps, and keeps everything or, if there is a `recorder`, what that keeps."""

    def __init__(
        self, trial: Trial, since: Checkpoint, recorder: Recorder | None, measures: Measures
    ) -> None:
        self.trial, self.recorder = trial, recorder
        self.scored = scored_steps(trial, since.step, measures.every if measures.chosen else None)
        self.measuring = Measuring(trial, measures, since.step - since.age, self.scored)
        self.rows: list[tuple[Array, Array, dict[str, Any]]] = []
        self.scores: list[dict[str, float]] = []
        self.costs: list[tuple[int, int, float]] = []
        self.looked: dict[int, Array] = {}  # where the step that led to each row called f
        self.diverged_at: int | None = None
        self._before: Array | None = None
        self._gradient_before: Array | None = None
        self._too_large: set[str] = set()
        loop = loop_of(trial, since)
        for step in loop.points(since.step, trial.steps):
            self._keep(loop, step, step in (since.step, trial.steps))
            if self.diverged_at is not None:
                break

    def _keep(self, loop: Loop, step: int, is_end: bool) -> None:
        point, g = loop.point(), loop.g
        if point is not loop.x and point.size <= 2:  # its pictures draw the slope there
            g = loop.loss.gradient(point, loop.rows, loop.key)[1]
        if loop.stepper.points:
            self.looked[step] = np.array(loop.stepper.points)
        if is_scored := step in self.scored:
            self.scores.append(scores_of(self.trial, loop, point))
        if not loop.check(step, self.scores[-1]["loss"]):
            self.diverged_at, is_end = step, True
        if is_scored or is_end:
            self.costs.append((step, loop.evaluations, loop.seconds))
        is_kept = self.recorder is not None and (is_end or is_recorded(step))
        is_measured = step in self.measuring.steps and self.diverged_at is None
        if is_kept or is_measured:
            move = None if self._before is None else point - self._before
            slots = _slots(self.trial, loop)
        if is_measured:
            self.measuring.take(step, loop.loss, point.copy(), self._gradient_before, move, slots)
        if self.recorder is None:
            self.rows.append((point.copy(), g, self._small(loop)))
        elif is_kept:
            add_row(self.recorder, step, loop.value, point, g, move, slots)
        self._before = self._gradient_before = None
        if step + 1 in self.measuring.steps:
            self._before, self._gradient_before = point.copy(), loop.g.copy()
        elif self.recorder is not None and (step + 1 == self.trial.steps or is_recorded(step + 1)):
            self._before = point.copy()

    def _small(self, loop: Loop) -> dict[str, Any]:
        """The slots, without any that would overrun the budget alone, such as a large matrix."""
        slots, stepper = _slots(self.trial, loop), loop.stepper
        if not isinstance(stepper, RuleStepper) or stepper.program:
            return slots
        if loop.x.size <= 2 and not is_ours(self.trial.optimizer):
            return slots
        most = max(4, loop.x.size, BUDGET / 16 / (self.trial.steps + 1))
        self._too_large.update(name for name, value in slots.items() if np.size(value) > most)
        return {name: value for name, value in slots.items() if name not in self._too_large}
