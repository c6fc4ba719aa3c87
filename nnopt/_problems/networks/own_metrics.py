"""Users' measures of a network's outputs, such as perplexity."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._base.errors import InputError, InputTypeError
from nnopt._problems.layout import to_host

Metrics = Mapping[str, Callable[[Any, Any], Any]]


def checked_metrics(metrics: Any) -> dict[str, Callable[[Any, Any], Any]]:
    """From a user's argument."""
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in metrics.items()
    ):
        raise InputTypeError("metrics must be a dict from names to functions of (output, target).")
    for name in metrics:
        if name in ("", "loss") or name.replace(" ", "_").startswith(("validation_", "test_")):
            raise InputError(
                f"A metric can't be named {name!r}. Each is recorded under its name, and with "
                "validation_ and test_ before it."
            )
    return {name.replace(" ", "_"): function for name, function in metrics.items()}


def measured(metrics: Metrics, output: Any, target: Any) -> dict[str, float]:
    """Each metric of the outputs for all the samples."""
    found = {}
    for name, function in metrics.items():
        try:
            value = to_host(function(output, target))
        except OverflowError:  # as from math.exp, once a run has diverged
            value = np.array(np.inf)
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise InputTypeError(f"The metric {name!r} must return one number, not {value!r:.60}.")
        found[name] = float(value.item())
    return found
