"""Schedules: a factor on the learning rate, by the steps or epochs gone by."""

from nnopt._engine.schedules import (
    Constant,
    Cosine,
    Exponential,
    Function,
    Schedule,
    Sequence,
    StepDecay,
    Warmup,
)

__all__ = [
    "Constant",
    "Cosine",
    "Exponential",
    "Function",
    "Schedule",
    "Sequence",
    "StepDecay",
    "Warmup",
]
