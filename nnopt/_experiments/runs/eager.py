"""A trial taken one step at a time, and what can be kept of it: nothing, its ends, or its rows."""

import dataclasses
import functools
import math
import time
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.compiling import elementwise_program, is_ours
from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.state import ITERATE
from nnopt._engine.tracing import surroundings_of
from nnopt._experiments.loop import descend
from nnopt._experiments.noise import noise_rows
from nnopt._experiments.recording.recorder import Recorder, is_recorded
from nnopt._experiments.runs.planar import in_plane, planar_program
from nnopt._experiments.steppers import OnTree, slots_by_leaf, stepper_for
from nnopt._experiments.trial import Checkpoint, Trial
from nnopt._expression.surroundings import Surroundings
from nnopt._problems.forms import Traced
from nnopt._problems.layout import Layout
from nnopt._problems.problem import Problem

BUDGET = 32e6  # bytes of a run's rows
_SCORED_ROWS = 100
_CHEAP = 200_000  # samples × variables, up to which all the data are scored at every step


def program_on(problem: Problem, optimizer: Optimizer, dtype: Any) -> Program | None:
    """The whole step, unless it has no program, or the loss may change a value that it froze."""
    program = elementwise_program(optimizer)
    if program is None and problem._fused_form():
        program = (
            found
            if isinstance(found := planar_program(problem, optimizer, dtype), Program)
            else None
        )
    if program is None:
        return None
    if not is_ours(optimizer) and not isinstance(problem._fused_form(), Traced):
        reach = Surroundings(problem._source, problem._grad)
        return None if surroundings_of(optimizer).places & reach.places else program
    return program


def scored_steps(trial: Trial, first: int) -> Collection[int]:
    """The steps at which the loss on all the data is worth its cost."""
    problem, batches = trial.problem, trial.problem._batches
    if batches.per_epoch == 1 or problem.size <= 2 or batches.count * problem.size <= _CHEAP:
        return range(first, trial.steps + 1)
    spread = range(0, trial.steps, -(-trial.steps // _SCORED_ROWS) or 1)
    return dict.fromkeys([first, *(step for step in spread if step > first), trial.steps])


def watched_steps(trial: Trial) -> Collection[int]:
    """Where a sweep looks for its best loss: everywhere, unless scoring outweighs the steps."""
    scored = scored_steps(trial, 0)
    return scored if isinstance(scored, range) else (0,)


class BareJournal:
    """A journal that keeps nothing. A subclass's `note` sees every point, the last included."""

    def __init__(self, trial: Trial, since: Checkpoint) -> None:
        self.trial, self.since, self.x = trial, since, since.x.copy()
        problem, opt = trial.problem, trial.optimizer
        self._has_solution = bool(opt._solution)
        self._has_data = problem._data is not None
        if self._has_solution and ITERATE in since.slots:
            self.x[:] = np.ravel(since.slots[ITERATE])
        self.loss, self.batches = problem._loss(), problem._batches
        self.per_epoch = self.batches.per_epoch
        self.rates = trial.rates(since).tolist()
        program = program_on(problem, opt.replace(), trial.dtype)
        self.stepper = stepper_for(opt, program, problem._layout, since, trial.seed, self.per_epoch)
        self.evaluations, self.seconds = 0, 0.0
        self.diverged_at: int | None = None
        self._noise: tuple[int, Any] = 0, ()
        self._f: RuleObjective | None = None

    def taken(self) -> Self:
        """Take all the steps."""
        with np.errstate(all="ignore"):
            self._began = time.perf_counter()
            descend(self.x, range(self.since.step, self.trial.steps + 1), self.stepper, self)
        return self

    def checkpoint(self) -> Checkpoint:
        """After the last step."""
        age = self.since.age + len(self.rates)
        return Checkpoint(self.trial.steps, self.x, age, self.slots(), self.stepper, self.point())

    def slots(self) -> dict[str, Any]:
        """The stepper's, and the point that the rule goes on from, if another is drawn."""
        slots = self.stepper.slots()
        return slots | {ITERATE: self.x.copy()} if self._has_solution else slots

    def point(self) -> Array:
        """The one to draw and to score."""
        point = self.stepper.solution(self.x)
        return point if point is self.x else self._boxed(point.copy())

    def _boxed(self, x: Array) -> Array:
        if box := self.trial.box:
            np.clip(x, *np.transpose(box).astype(x.dtype), out=x)
        return x

    def _batch(self, step: int) -> tuple[Array | None, int]:
        seed = self.trial.seed
        return self.batches.rows(seed, step), (seed << 24) % 2**63 + step

    def measure(self, step: int, x: Array) -> tuple[Any, Array]:
        loss, self._true = self.loss.gradient(x, *self._batch(step))
        self.evaluations += 1
        return loss, self._noisy(step, self._true)

    def _noisy(self, step: int, g: Array) -> Array:
        trial = self.trial
        if not trial.noise:
            return g
        first, rows = self._noise
        if step - first >= len(rows):  # many steps' at once, which is far quicker
            end = min(step + 1 + 8192 // g.size, trial.steps + 1)
            first, rows = self._noise = step, noise_rows(trial.noise, trial.seed, step, end, g.size)
        return g + rows[step - first].astype(g.dtype)  # type: ignore[no-any-return]

    def objective(self, step: int, loss: Any) -> RuleObjective:
        (rows, key), form, n = self._batch(step), self.trial.problem._fused_form(), self.x.size
        f: Any = functools.partial(self.loss.value, rows=rows, key=key)
        f.grad = lambda x: self._noisy(step, self.loss.gradient(x, rows, key)[1])
        if form:
            f.hessian = lambda x: form.derivative(2, *in_plane(x)[:, None].astype(float)).reshape(
                2, 2
            )[:n, :n]
            f.hvp = lambda x, v: f.hessian(x).astype(x.dtype) @ v
        elif hasattr(self.loss, "hvp"):
            f.hvp = functools.partial(self.loss.hvp, rows=rows)
        self._f = RuleObjective(f, self.x, loss)
        return self._f

    def before(self, step: int, loss: Any, g: Array) -> tuple[float, bool] | None:
        paused, x, g = time.perf_counter(), self.x, self._true
        if not math.isfinite(loss + x @ g) and not all(
            np.isfinite(part).all() for part in (loss, x, g)
        ):
            self.diverged_at = step
        self.note(step, loss, g)
        self._began += time.perf_counter() - paused
        if step == self.trial.steps or self.diverged_at is not None:
            return None
        done = step - self.since.step
        return self.rates[done], not (self.since.age + done + 1) % self.per_epoch

    def after(self, step: int) -> None:
        self._boxed(self.x)
        self.evaluations += self._f.calls if self._f else 0
        self.seconds = time.perf_counter() - self._began

    def note(self, step: int, loss: Any, g: Array) -> None:
        """`loss` and `g` are those of the step's batch at `self.x`, with no noise."""

    def scores(self, point: Array, loss: Any) -> dict[str, float]:
        """Of the stepper's solution, on all the data."""
        if point is self.x and not self._has_data:
            return {"loss": loss}
        return self.trial.problem._scores(point)


class EndsJournal(BareJournal):
    """The points and losses at some steps, and the losses on the way if they are `watched`.

    `metric` is what stands for the loss, and `width` how many variables of a point are kept.
    """

    def __init__(
        self,
        trial: Trial,
        marks: Collection[int],
        watched: bool = False,
        metric: str = "loss",
        width: int = 0,
    ) -> None:
        super().__init__(trial, trial.beginning())
        self._marks, self._scored = {*marks}, watched_steps(trial) if watched else ()
        self._metric, self._width = metric, width
        self.points: dict[int, Array] = {}
        self.losses: dict[int, float] = {}
        self.spent: dict[int, int] = {}
        self.latest: dict[str, float] = {}

    def note(self, step: int, loss: Any, g: Array) -> None:
        if self.diverged_at is None and (step in self._marks or step in self._scored):
            point = self.point()
            self.latest = self.scores(point, loss)
            if not math.isfinite(self.latest[self._metric]):
                self.diverged_at = step
                return
            self.losses[step], self.spent[step] = self.latest[self._metric], self.evaluations - 1
            if step in self._marks:
                self.points[step] = point[: self._width].copy()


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


class RunJournal(BareJournal):
    """Everything at every step or, if there is a `recorder`, what that keeps."""

    def __init__(self, trial: Trial, since: Checkpoint, recorder: Recorder | None) -> None:
        super().__init__(trial, since)
        self.recorder, self.scored = recorder, scored_steps(trial, since.step)
        self.rows: list[tuple[Array, Array, dict[str, Any]]] = []
        self.scored_rows: list[dict[str, float]] = []
        self.costs: list[tuple[int, int, float]] = []
        self.looked: dict[int, Array] = {}  # where the step that led to each row called f
        self._before: Array | None = None
        self._too_large: set[str] = set()

    def note(self, step: int, loss: Any, g: Array) -> None:
        point, last = self.point(), self.trial.steps
        if point is not self.x and point.size <= 2:  # its pictures draw the slope there
            g = self.loss.gradient(point, *self._batch(step))[1]
        if self._f and self._f.points:
            self.looked[step] = np.array(self._f.points)
        if step in self.scored:
            self.scored_rows.append(scores := self.scores(point, loss))
            if not math.isfinite(scores["loss"]):
                self.diverged_at = step
        if step in self.scored or self.diverged_at is not None:
            self.costs.append((step, self.evaluations - 1, self.seconds))
        if self.recorder is None:
            self.rows.append((point.copy(), g, self._small(self.slots())))
            return
        if step in (self.since.step, last, self.diverged_at) or is_recorded(step):
            move = None if self._before is None else point - self._before
            add_row(self.recorder, step, loss, point, g, move, self.slots())
        self._before = point.copy() if step + 1 == last or is_recorded(step + 1) else None

    def _small(self, slots: dict[str, Any]) -> dict[str, Any]:
        """Without those, such as a matrix for a vector, that alone would overrun the budget."""
        if not isinstance(self.stepper, OnTree) or (
            self.x.size <= 2 and not is_ours(self.trial.optimizer)
        ):
            return slots
        most = max(4, self.x.size, BUDGET / 16 / (self.trial.steps + 1))
        self._too_large.update(name for name, value in slots.items() if np.size(value) > most)
        return {name: value for name, value in slots.items() if name not in self._too_large}
