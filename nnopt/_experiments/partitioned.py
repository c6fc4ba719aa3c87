"""A Partition in the eager loop: each part moves its own columns with a stepper of its own."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnopt._engine.objective import RuleObjective
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition, perturbing_part
from nnopt._engine.whole_step import clip_factor, looked_up
from nnopt._experiments.steppers import (
    ForeignOptimizer,
    RuleStepper,
    Step,
    Stepper,
    flat_slots,
    slots_by_leaf,
)
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.layout import Layout


class Part(NamedTuple):
    """Some of the tensors, and their optimizer. The whole gradient is clipped before it steps."""

    key: str
    optimizer: Optimizer
    layout: Layout
    columns: tuple[slice, ...]  # of the whole vector

    def gathered(self, whole: Any) -> Any:
        """A copy of its columns."""
        return np.concatenate([whole[..., columns] for columns in self.columns], axis=-1)

    def scatter(self, own: Any, whole: Any) -> None:
        """The reverse."""
        for columns, source in zip(self.columns, self.layout.slices, strict=True):
            whole[..., columns] = own[..., source]


def parts_of(opt: Partition, layout: Layout) -> list[Part]:
    """Those that get any tensors."""
    keys, found = opt._keys_for(layout.tensor_roles), []
    for key, part in opt._scaled_parts().items():
        is_mine = [keys[name] == key for name in layout.names]
        if any(is_mine):
            own = layout.subset(is_mine)
            columns = tuple(itertools.compress(layout.slices, is_mine))
            found.append(Part(key, part.replace(clip_norm=0), own, columns))
    return found


class Member(NamedTuple):
    """A part at work."""

    part: Part
    x: Any  # its columns, which its stepper moves in place
    stepper: Stepper
    rate: Callable[[int], Any]  # after so many steps


class PartitionStepper(Stepper):
    """It moves one vector, or a row for each run if the members' steppers do."""

    def __init__(self, opt: Partition, layout: Layout, members: Sequence[Member], age: int) -> None:
        self.optimizer, self.layout, self.members, self._age = opt, layout, members, age
        self.takes_f = opt._looks_first
        self._perturbing = perturbing_part({m.part.key: m.part.optimizer for m in members})
        for member in members:  # SAM perturbs all the tensors together, and only once
            member.stepper.takes_f = False

    def step(self, x: Any, g: Any, step: Step) -> None:
        opt = self.optimizer
        if self.takes_f:
            f = RuleObjective(step.f, x, step.loss)
            g = looked_up(self._perturbing, x, g, f).astype(g.dtype)
            self.calls, self.points = f.calls, f.points
        if opt.clip_norm:
            norm = np.linalg.norm(g.astype(np.float64), axis=-1, keepdims=True)
            g = g * clip_factor(opt.clip_norm, opt.rescale_grad, norm).astype(g.dtype)
        for member in self.members:
            member.x[...] = member.part.gathered(x)  # a box may have moved it
            own = replace(step, rate=member.rate(self._age), measure=_measure(member.part, x, step))
            member.stepper.step(member.x, member.part.gathered(g), own)
        for member in self.members:
            member.part.scatter(member.x, x)
        self._age += 1

    def slots(self) -> dict[str, Any]:
        names = self.layout.names
        found: dict[str, dict[str, Any]] = {}
        for part, _, stepper, _ in self.members:
            for slot, values in slots_by_leaf(part.layout, stepper.slots()).items():
                found.setdefault(slot, {}).update(zip(part.layout.names, values, strict=True))
        return flat_slots(self.layout, {s: list(map(own.get, names)) for s, own in found.items()})

    def solution(self, x: Any) -> Any:
        point = x
        for part, own, stepper, _ in self.members:
            if (solution := stepper.solution(own)) is not own:
                point = x.copy() if point is x else point
                part.scatter(solution, point)
        return point


def _measure(part: Part, x: Any, step: Step) -> Callable[[Any], tuple[Any, Any]]:
    """The loss and the part's gradient where the part alone has moved."""

    def measure(own: Any) -> tuple[Any, Any]:
        point = x.copy()
        part.scatter(own, point)
        loss, g = step.measure(point)
        return loss, part.gathered(g)

    return measure


def _member(part: Part, since: Checkpoint, earlier: Any, seed: int, per_epoch: int) -> Member:
    opt, x = part.optimizer, part.gathered(since.x)
    own = Checkpoint(since.step, x, since.age, earlier.slots() if earlier else {}, earlier)

    def rate(steps: int) -> float:
        return opt._lr_after(steps, steps // per_epoch)

    return Member(part, x, stepper_for(opt, part.layout, own, seed, per_epoch), rate)


def stepper_for(
    opt: Optimizer, layout: Layout, since: Checkpoint, seed: int = 0, per_epoch: int = 1
) -> Stepper:
    """For one flat vector, with any kind of optimizer. `opt` stays as it is."""
    if isinstance(opt, ForeignOptimizer):
        return opt._stepper(layout, since, seed)
    if not isinstance(opt, Partition):
        return RuleStepper(opt, layout, since, seed, per_epoch)
    before = since.stepper.members if isinstance(since.stepper, PartitionStepper) else ()
    earlier = {member.part.key: member.stepper for member in before}
    members = [
        _member(part, since, earlier.get(part.key), seed, per_epoch)
        for part in parts_of(opt, layout)
    ]
    return PartitionStepper(opt, layout, members, since.age)
