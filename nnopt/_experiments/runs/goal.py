"""What runs are judged by: a metric's last value, or the cost of bringing it to a target."""

from typing import Any, NamedTuple

import numpy as np

from nnopt._base import checks, spread
from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._experiments.runs.run import Run
from nnopt._problems.batches import data_of
from nnopt._problems.problem import Problem

# By the last word of a metric's name, whether it should be high.
_IS_HIGH = dict.fromkeys(("loss", "error", "perplexity", "mse", "rmse", "mae", "nll"), False)
_IS_HIGH |= dict.fromkeys(("accuracy", "f1", "auc", "precision", "recall", "r2"), True)


def is_high(metric: str) -> bool | None:
    """Whether a higher value is better, if the name says so."""
    return _IS_HIGH.get(metric.rpartition("_")[2].lower())


class Goal(NamedTuple):
    """Hyperparameters are chosen by `metric`, and results are ranked by `ranked_by`."""

    metric: str = "loss"
    target: float | None = None
    maximize: bool | None = None  # by default, as the name says
    reported: str = ""  # the same on the test data, if there are any

    @classmethod
    def of(cls, problem: Problem, metric: Any, target: Any) -> "Goal":
        """From a user's arguments. A target alone is for the training loss."""
        names, is_default = problem._metrics, metric is None
        if is_default:
            metric = "validation_loss" if "validation_loss" in names and target is None else "loss"
        way = ""
        if isinstance(metric, str):
            if metric.startswith(("max ", "min ")) and metric.replace(" ", "_") not in names:
                way, metric = metric[:3], metric[4:]
            metric = metric.replace(" ", "_")
        name = checks.choice("metric", metric, names)
        if data_of(name) == "test":
            raise InputError(
                f"Hyperparameters that are chosen by {name} make the test result too good. Choose "
                "them on validation data: the test result is then reported."
            )
        maximize = way == "max" if way else is_high(name)
        if maximize is None:
            raise InputError(f"Say which way is better: metric='min {name}' or 'max {name}'.")
        if target is not None:
            return cls(name, checks.number("target", target), maximize)
        on_test = "test_" + name.removeprefix("validation_")
        is_tested = on_test in names and (is_default or data_of(name))
        return cls(name, None, maximize, on_test if is_tested else "")

    @property
    def is_final_loss(self) -> bool:
        """Whether it is the lowest final training loss."""
        return self.metric == "loss" and self.target is None and self.sign > 0

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return -1 if (is_high(self.metric) if self.maximize is None else self.maximize) else 1

    @property
    def ranked_by(self) -> str:
        """The metric that is reported."""
        return self.reported or self.metric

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
        return curve_of(run, self.metric)

    def key(self, run: Run) -> tuple[float, ...]:
        """To sort runs by, best first. Those that diverged come last, the earliest last."""
        last = self.sign * final_value(run, self.ranked_by)
        cost = () if self.target is None else (float(self.cost(self.curve(run), run.evaluations)),)
        return *cost, np.inf if last != last else last, -(run.diverged_at or 0)


def curve_of(run: Run, metric: str) -> Array:
    """At each of its `loss_steps`."""
    return run.loss if metric == "loss" else run.metrics[metric]


def final_value(run: Run, metric: str) -> float:
    """NaN if the run diverged."""
    return float(curve_of(run, metric)[-1]) if run.diverged_at is None else np.nan
