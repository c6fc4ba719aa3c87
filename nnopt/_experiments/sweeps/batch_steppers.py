"""What moves a batch of runs: a matrix with a row for each, whose settings may differ."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._devices.base import Device
from nnopt._engine.batched_step import BatchedRule, BatchedState
from nnopt._engine.compiling import for_shape
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.program import Program, setting_values
from nnopt._engine.tracing import is_ours, stand_in
from nnopt._engine.whole_step import first_values, starts_by_itself
from nnopt._experiments.partitioned import Member, Part, PartitionStepper, parts_of
from nnopt._experiments.steppers import RuleStepper, Step, Stepper
from nnopt._experiments.sweeps.grid import Axis, place
from nnopt._experiments.trial import Checkpoint, Trial
from nnopt._problems.layout import Layout

Rules = list[BatchedRule | None]
"""For each part of the optimizer, its traced rule, or None if it takes the rows one at a time."""
Rate = Callable[[int], Any]


def parts_and_values(opt: Optimizer, layout: Layout, values: Axis) -> Iterator[tuple[Part, Axis]]:
    """Each part, with the float settings that vary. Only a Partition has more than one."""
    if isinstance(opt, Partition):
        for part in parts_of(opt, layout):
            yield part, opt._swept(part.key, values)
    else:
        swept = {name: each for name, each in values.items() if name in opt._floats}
        yield Part("", opt, layout, layout.slices), swept


def _can_take_turns(opt: Optimizer) -> bool:
    """Whether several runs can alternate their steps, since none affects another."""
    if opt._needs_f:
        return False
    return is_ours(opt) or isinstance(for_shape(opt, (2, 3), np.float64), Program)


def batch_rules(opt: Optimizer, layout: Layout) -> Rules | None:
    """None if the runs must be taken one after the other."""
    if isinstance(opt, Partition) and opt._needs_f:
        return None
    rules = []
    for part, _ in parts_and_values(opt, layout, {}):
        rules.append(BatchedRule.of(part.optimizer, part.layout.shapes))
        if not (rules[-1] or _can_take_turns(part.optimizer)):
            return None
    return rules


def _first_slots(part: Part, rule: BatchedRule, settings: Axis, x: Array) -> dict[str, Array]:
    """Like x for an array slot, and with a column for each leaf for a scalar one."""
    opt, layout = part.optimizer, part.layout
    program, twin = rule.program, stand_in(opt, {})
    first = {name: np.zeros_like(x) for name in program.arrays}
    first |= {name: np.zeros((len(x), len(rule.ends) - 1)) for name in program.scalars}
    shapes = [(layout.size,)] if opt._joint else [s for s in layout.shapes if math.prod(s)]
    for i, point in enumerate(x):
        vars(twin).update({name: float(values[i]) for name, values in settings.items()})
        for j, (low, high) in enumerate(itertools.pairwise(rule.ends)):
            given = first_values(twin, point[low:high].reshape(shapes[j]).copy())
            for name in given.keys() & program.arrays:
                first[name][i, low:high] = np.ravel(given[name])
            for name in given.keys() & program.scalars:
                first[name][i, j] = given[name]
    return first


class _AllRows(Stepper):
    """None of its runs reads another's numbers, so NaN stays in its row."""

    def __init__(
        self, part: Part, rule: BatchedRule, swept: Axis, x: Array, device: Device
    ) -> None:
        opt, first = part.optimizer, _first_slots(part, rule, swept, x)
        settings: dict[str, Any] = {key: np.float64(v) for key, v in setting_values(opt).items()}
        settings |= {opt._floats[name]: each[:, None].astype(float) for name, each in swept.items()}
        if rule.program.is_elementwise and not starts_by_itself(opt):  # the leaves are all alike
            rule = rule._replace(ends=(0, part.layout.size))
            first |= {name: first[name][:, :1] for name in rule.program.scalars}
        self.state, self._t = BatchedState(rule, device, x, first, settings), 0

    def step(self, x: Any, g: Any, step: Step) -> None:
        self._t += 1
        self.state.step(self._t, step.rate, step.loss, g, step.measure)

    def solution(self, x: Array) -> Any:
        return self.state.solution


class _RowByRow(Stepper):
    """For a rule with matrix algebra, such as Muon. The gradients still come as one batch."""

    def __init__(self, part: Part, swept: Axis, x: Array, per_epoch: int) -> None:
        self._has_solution, self._rows = bool(part.optimizer._solution), list(x)
        self._steppers = []
        for i, row in enumerate(self._rows):
            opt = part.optimizer.replace(**place(swept, i))
            self._steppers.append(RuleStepper(opt, part.layout, Checkpoint(0, row), 0, per_epoch))

    def step(self, x: Any, g: Any, step: Step) -> None:
        for i in np.flatnonzero(np.isfinite(step.loss)):
            self._steppers[i].step(self._rows[i], g[i], replace(step, loss=step.loss[i]))

    def solution(self, x: Array) -> Array:
        if not self._has_solution:
            return x
        return np.array([one.solution(row) for one, row in zip(self._steppers, x, strict=True)])


def _member(
    trial: Trial, part: Part, rule: BatchedRule | None, swept: Axis, x: Array, device: Device
) -> Member:
    opt = part.optimizer
    unscaled = trial._replace(optimizer=opt.replace(lr=1))
    factors = unscaled.rates(Checkpoint(0, x))
    lr = swept["lr"][:, None].astype(float) if "lr" in swept else np.float64(opt.lr)
    stepper: Stepper
    if rule:
        stepper = _AllRows(part, rule, swept, x, device)
        x = stepper.state.x
    else:
        stepper = _RowByRow(part, swept, x, trial.problem._batches.per_epoch)
    return Member(part, x, stepper, lambda step: lr * factors[step])


def batch_stepper(
    trial: Trial, rules: Rules, values: Mapping[str, Array], x: Array, device: Device
) -> tuple[Any, Stepper, Rate]:
    """The runs' points on the device, their stepper, and their learning rates by step."""
    opt, layout = trial.optimizer, trial.problem._layout
    members = [
        _member(trial, part, rule, swept, part.gathered(x), device)
        for (part, swept), rule in zip(
            parts_and_values(opt, layout, {**values}), rules, strict=True
        )
    ]
    if isinstance(opt, Partition):
        return device.put(x), PartitionStepper(opt, layout, members, 0), lambda _: opt.lr
    return members[0].x, members[0].stepper, members[0].rate
