"""The exercises that have many right answers. Each is tried, and told what came of it."""

import warnings
from typing import Any

import numpy as np

import nnopt
from nnopt._base import checks
from nnopt.course._diagnosis import borrows_its_rule
from nnopt.course._question import Question
from nnopt.course._trials import descend

VALLEYS = "What helped in valleys, in lessons 3 and 8? What tames steep walls?"
RESCALE = "Put y = k·u into 100y²/2, and ask for a curvature of 1 in u."


def crosses_the_ravine(lr: float) -> bool | str:
    run = nnopt.run("ravine", nnopt.SGD(checks.number("The rate", lr)), steps=50)
    x, y = np.nan_to_num(abs(run.path[-1]), nan=np.inf).tolist()
    creeps = x > 20**0.5 * y
    fault = "low. It is still creeping along the ravine" if creeps else "high. It zigzags too hard"
    return run.final_loss < 1e-3 or f"{lr:g} is too {fault}: the loss ends at {run.final_loss:.2g}."


def evens_the_bowl(k: float) -> bool | str:
    verdict = Question(
        0.1,
        RESCALE,
        slips={0.01: "The curvature takes a factor k², not k.", 10: "That makes it steeper still."},
        outcome=lambda k: f"The step then multiplies u by {1 - 100 * k**2:.3g}, not by 0.",
    ).check(abs(checks.number("k", k)))
    return bool(verdict) or verdict.message


def leaves_the_cycle(lr: float) -> bool | str:
    def slope(x: Any, _: int) -> Any:
        return 25 * x - 24 * np.clip(x - 1, 0, 1)

    path = descend(nnopt.Momentum(checks.number("The rate", lr), momentum=4 / 9), slope, 3.3, 100)
    if abs(path[-1]) < 1e-6:
        return True
    if path.min() >= 0:
        return f"{lr:.4g} is too low. The ball creeps, and after 100 steps x is {path[-1]:.2g}."
    swing = abs(path[-6:]).max()
    fate = f"still swings out to {swing:.2g}" if swing < 10 else "is thrown out of the bowl"
    return f"{lr:.4g} is too high. After 100 steps the ball {fate}."


def leaves_the_ridge(noise: float) -> bool | str:
    y = abs(nnopt.run("double well", nnopt.SGD(0.1), (1.5, 0), 150, noise=noise).path[-1, 1])
    if noise > 1e-3:
        return f"{noise:g} is too high. SGD ends {y:.2g} from the ridge, but the most is 0.001."
    return bool(y > 0.1) or f"{noise:g} is too low. SGD ends {y:.2g} from the ridge, short of 0.1."


def stops_bouncing(optimizer: Any) -> bool | str:
    if not isinstance(optimizer, nnopt.RMSprop) or (optimizer.lr, optimizer.alpha) != (0.1, 0.9):
        return "Keep RMSprop(lr=0.1, alpha=0.9), and add one setting to it."
    late = descend(optimizer, lambda x, _: x, 1.0, 500)[-20:]
    if abs(late[-1]) < 1e-3:
        return True
    if late.min() > 0:
        return f"The steps have become too short: it creeps, and ends at x = {late[-1]:.2g}."
    return f"The steps are still too long: it bounces out to {abs(late).max():.2g}."


def remembers_spikes(beta2: float) -> bool | str:
    adam = nnopt.Adam(0.5, beta1=0, beta2=beta2)
    path = descend(adam, lambda _, t: 3 if t % 3 == 1 else -1, 0.0, 300)
    drift = (path[-1] - path[-4]) / 0.5
    return bool(drift < 0) or f"{beta2:g} is too low. Each three steps add {drift:.2g} η to x."


def beats_the_bar(optimizer: Any) -> bool | str:
    cls = optimizer if isinstance(optimizer, type) else type(optimizer)
    if cls.__module__.startswith("nnopt."):
        return "That one is built in. Write a class of your own."
    if issubclass(cls, nnopt.Optimizer) and borrows_its_rule(cls):
        return "Its rule is that of a built-in optimizer. Write an update method of your own."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a best rate on the edge still counts
        race = nnopt.tune("rosenbrock", [optimizer], (-2, 2), 500, progress=False)
    loss, lr = race[0].final_loss, race[0].optimizer.lr
    climbs = not loss <= race[0].loss[0] and race[0].loss[1] > race[0].loss[0]
    advice = "Even its first step goes uphill. Check the sign." if climbs else VALLEYS
    return loss < 1e-3 or f"At its best rate, {lr:.2g}, it ends at {loss:.2g}. {advice}"
