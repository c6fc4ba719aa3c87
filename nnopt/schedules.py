"""Schedules: a factor on the learning rate, by the steps or epochs gone by."""

from nnopt._engine.schedules import (
    Constant,
    Cosine,
    CosineRestarts,
    Exponential,
    Function,
    LinearDecay,
    OneCycle,
    Schedule,
    Sequence,
    StepDecay,
    Warmup,
    WarmupStableDecay,
)

__all__ = [
    "Constant",
    "Cosine",
    "CosineRestarts",
    "Exponential",
    "Function",
    "LinearDecay",
    "OneCycle",
    "Schedule",
    "Sequence",
    "StepDecay",
    "Warmup",
    "WarmupStableDecay",
]
