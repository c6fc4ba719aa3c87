"""A share of a sweep's runs, ready to be worked on here or in another process."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.progress import Tick
from nnopt._devices.choose import device
from nnopt._experiments.compiled.loop import TRACKED, LaneLoop, tables
from nnopt._experiments.compiled.on_cuda import CudaLanes
from nnopt._experiments.compiled.on_numba import CompiledLanes
from nnopt._experiments.compiled.on_numpy import Lanes
from nnopt._experiments.compiled.trig import without_calls
from nnopt._experiments.noise import normals
from nnopt._experiments.sweeps.eager import Batched, OneByOne
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec

_STRETCH_SECONDS = 0.1  # between two chances for Ctrl-C
_LONGEST_STRETCH = 1 << 13


def lanes_class(how: str) -> type[Lanes]:
    """The back end "numpy" or "numba", or that of a card's name."""
    return {"numpy": Lanes, "numba": CompiledLanes}.get(how, CudaLanes)


class SideBySide(NamedTuple):
    """Runs that share a loop. It holds none of the user's code, but for the schedule."""

    loop: LaneLoop
    how: str
    wanted: OutcomeSpec
    fixed: Mapping[str, float]
    factor: Callable[[int], float] | None
    calls: int  # of f, in each step
    first: Array  # the lanes' points and slots
    wide: Array
    seeds: Array

    @property
    def runs(self) -> int:
        """How many there are."""
        return len(self.seeds)

    def part(self, lanes: Any) -> "SideBySide":
        """Some of the runs."""
        first, wide, seeds = (np.array(a[..., lanes], order="C") for a in self[-3:])
        return self._replace(first=first, wide=wide, seeds=seeds)

    def work(self, tick: Tick, threaded: bool = True) -> Outcome:
        """Take all their steps."""
        quick = without_calls(self.loop, self.first.dtype) if self.how == "numba" else self.loop
        outcome, lanes = self._walk(quick, tick, threaded)
        if "far" in quick.rows and len(far := np.flatnonzero(lanes.read(["far"]))):
            outcome.put(far, self.part(far)._walk(self.loop, lambda _: tick(0), threaded)[0])
        return outcome

    def _by_step(self, first: int, end: int) -> dict[str, Array]:
        steps = np.arange(first, end)
        columns = {"t": steps + 1.0}
        if self.factor:
            # The last point is measured by one more step, which the schedule need not know of.
            taken = range(first, min(end, self.wanted.marks[-1]))
            columns["factor"] = np.array([*map(self.factor, taken), 1.0][: end - first], float)
        if "nx" in self.loop.table.inputs or "ny" in self.loop.table.inputs:
            columns["nx"], columns["ny"] = normals(self.seeds[0], steps).T
        return columns

    def _walk(self, loop: LaneLoop, tick: Tick, threaded: bool) -> tuple[Outcome, Lanes]:
        dtype, marks = self.first.dtype, self.wanted.marks
        kind = lanes_class(self.how)
        where = device(self.how) if kind is CudaLanes else threaded
        lanes = kind(loop, self.first, self.wide, self.seeds, where)
        outcome = Outcome.blank(self.runs, self.wanted, dtype)

        done, stretch = 0, min(kind.first_stretch // self.runs + 1, 1024)

        def advance_to(end: int) -> None:
            nonlocal done, stretch
            while done < end:
                count, began = min(stretch, end - done), time.perf_counter()
                by_step = self._by_step(done, done + count)
                lanes.advance(done, *tables(loop, self.fixed, by_step, dtype))
                if count == stretch:
                    pace = count / max(time.perf_counter() - began, 1e-6)
                    stretch = min(int(pace * _STRETCH_SECONDS) + 1, _LONGEST_STRETCH)
                done += count
                tick(self.runs * count / (marks[-1] + 1))

        with np.errstate(all="ignore"):
            for j, mark in enumerate(marks):
                if width := self.wanted.width:
                    advance_to(mark)
                    outcome.points[:, j] = lanes.read(loop.rows[:width]).T
                advance_to(mark + 1)  # a point's loss is found by the step from it
                (outcome.losses[:, j],) = lanes.read(["at_loss"])

        (lived,) = lanes.read(["lived"])
        outcome.best_loss[:], waited = (
            lanes.read(TRACKED) if "best" in loop.rows else (np.nan, done)
        )
        outcome.arrived_at[:] = np.where(waited < done, waited, -1)
        outcome.diverged_at[:] = np.where(lived < done, lived, -1)
        if self.wanted.counts:
            outcome.evaluations[:] = np.array(marks) * (1 + self.calls)
        if lived.min() < done:
            gone = lived[:, None] <= np.array(marks)
            outcome.points[gone] = outcome.losses[gone] = np.nan
        return outcome, lanes


Task = SideBySide | Batched | OneByOne
