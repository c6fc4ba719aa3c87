"""What runs are judged by: a metric's last value, or the cost of bringing it to a target."""

from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks, spread
from nnopt._base.checks import Array
from nnopt._experiments.runs.run import Run
from nnopt._problems.problem import Problem


class Goal(NamedTuple):
    """An accuracy should be high, and all else low."""

    metric: str = "loss"
    target: float | None = None

    @classmethod
    def of(cls, problem: Problem, metric: Any, target: Any) -> "Goal":
        """From a user's arguments."""
        name = metric.replace(" ", "_") if isinstance(metric, str) else metric
        name = checks.choice("metric", name, problem._metrics)
        return cls(name, None if target is None else checks.number("target", target))

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return -1 if self.metric.endswith("accuracy") else 1

    @property
    def words(self) -> str:
        """The metric, as tables and axes name it."""
        return self.metric.replace("_", " ")

    @property
    def text(self) -> str:
        """For a caption."""
        if self.target is None:
            return f"final {self.words}"
        return f"evaluations until the {self.words} reaches {self.target:.4g}"

    def badness(self, values: Array) -> Array:
        """Lower is better, and NaN is worst."""
        return np.where(np.isnan(values), np.inf, self.sign * values)

    def quartiles(self, values: Array) -> list[Array]:
        """Along the first axis, from the better side to the worse. A failure counts as worst."""
        return [self.sign * q for q in spread.quartiles(self.sign * values)]

    def cost(self, curves: Array, spent: Array) -> Array:
        """What was `spent` when each curve, along the last axis, first reached the target."""
        assert self.target is not None
        there = self.badness(curves) <= self.sign * self.target
        return np.asarray(np.where(there, spent, np.inf).min(axis=-1))

    def curve(self, run: Run) -> Array:
        """The metric at each of its `loss_steps`."""
        return run.loss if self.metric == "loss" else run.metrics[self.metric]

    def key(self, run: Run) -> tuple[float, ...]:
        """To sort runs by, best first. Those that diverged come last, the earliest last."""
        curve = self.curve(run)
        last = float(self.badness(curve[-1])) if run.diverged_at is None else np.inf
        cost = () if self.target is None else (float(self.cost(curve, run.evaluations)),)
        return *cost, last, -(run.diverged_at or 0)
