"""The exercises of the course by name, in the order of the lessons."""

import math
import warnings
from typing import Any

import numpy as np

import nnopt
from nnopt._base import checks
from nnopt.course._question import Question, Verdict
from nnopt.course._trials import descend

_VALLEYS = "What helped in valleys, in lessons 3 and 8? What tames steep walls?"
_RESCALE = "Put y = s·u into 100y²/2, and ask for a curvature of 1 in u."


def _crosses_the_ravine(lr: float) -> bool | str:
    run = nnopt.run("ravine", nnopt.SGD(checks.number("The rate", lr)), steps=50)
    x, y = np.nan_to_num(abs(run.path[-1]), nan=np.inf).tolist()
    fault = "It is still creeping along the ravine" if x > 20**0.5 * y else "It zigzags too hard"
    return run.final_loss < 1e-3 or f"{fault}: the loss ends at {run.final_loss:.2g}."


def _evens_the_bowl(s: float) -> bool | str:
    slips = {0.01: "The curvature takes a factor s², not s.", 10: "That makes it steeper still."}
    verdict = Question(0.1, _RESCALE, slips=slips).check(abs(checks.number("s", s)))
    return bool(verdict) or verdict.message


def _leaves_the_cycle(lr: float) -> bool:
    def slope(x: Any, _: int) -> Any:
        return 25 * x - 24 * np.clip(x - 1, 0, 1)

    return bool(abs(descend(nnopt.Momentum(lr, momentum=4 / 9), slope, 3.3, 100)[-1]) < 1e-6)


def _leaves_the_ridge(noise: float) -> bool:
    run = nnopt.run("double well", nnopt.SGD(0.1), (1.5, 0), 150, noise=noise)
    return noise <= 1e-3 and bool(abs(run.path[-1, 1]) > 0.1)


def _stops_bouncing(optimizer: Any) -> bool:
    if not isinstance(optimizer, nnopt.RMSprop) or (optimizer.lr, optimizer.alpha) != (0.1, 0.9):
        return False
    return bool(abs(descend(optimizer, lambda x, _: x, 1.0, 500)[-20:]).max() < 1e-3)


def _remembers_spikes(beta2: float) -> bool:
    adam = nnopt.Adam(0.5, beta1=0, beta2=beta2)
    path = descend(adam, lambda _, t: 3 if t % 3 == 1 else -1, 0.0, 300)
    return bool(path[-1] < path[-4])


def _beats_the_bar(optimizer: Any) -> bool | str:
    cls = optimizer if isinstance(optimizer, type) else type(optimizer)
    if cls.__module__.startswith("nnopt."):
        return "That one is built in. Write a class of your own."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a best rate on the edge still counts
        race = nnopt.tune("rosenbrock", [optimizer], (-2, 2), 500, progress=False)
    loss, lr = race[0].final_loss, race[0].optimizer.lr
    return loss < 1e-3 or f"At its best rate, {lr:.2g}, it ends at {loss:.2g}. {_VALLEYS}"


QUESTIONS = {
    "ravine rate": Question(
        _crosses_the_ravine,
        "Longer steps are faster along the ravine, until the zigzag takes over.",
    ),
    "steep cliff": Question(
        0.2,
        "The limit is 2/L, where L is the largest second derivative.",
        slips={
            0.4: "The curvature of 5y² is its second derivative, which is not 5.",
            1 / 3: "That is the limit for x. The steeper direction fails first.",
            0.1: "At 1/L, y is solved in one step. The cliff lies further on.",
        },
    ),
    "quartic cliff": Question(
        0.5,
        "Find the rate at which the first step lands at −2, just as high up the other side.",
        slips={1 / 6: "That is 2/f″(2). But the curvature falls as the step crosses the valley."},
        tolerance=0.03,
    ),
    "worse bowl": Question(
        6908,
        "Solve ρᵗ = 10⁻⁶ for t, with ρ = (κ − 1)/(κ + 1).",
        slips={13809: "That is the count at η = 1/L. The best rate is almost twice as large."},
    ),
    "rescale": Question(_evens_the_bowl, _RESCALE),
    "averaged limit": Question(
        38,
        "The average is (1 − β) times the sum, so η(1 − β) takes the place of η.",
        slips={3.8: "That is the limit for the sum.", 0.38: "Smaller steps allow a larger rate."},
    ),
    "nesterov limit": Question(
        3.8 / 2.8,
        "At the limit x flips its sign at every step: put r = −1 into the equation.",
        slips={3.8: "That is the heavy ball's limit.", 2: "That is plain descent's limit."},
    ),
    "break the cycle": Question(
        _leaves_the_cycle, "The cycle needs a step long enough to fly over the shallow stretch."
    ),
    "larger batch": Question(
        8 / 23,
        "Solve η/(4(2 − η)) = 0.1/1.9.",
        slips={0.4: "That is the linear scaling rule, which ignores the factor 2 − ηλ. Go on."},
    ),
    "momentum cloud": Question(
        3.8 / 362,
        "Momentum takes steps that are 1/(1 − β) times as long.",
        slips={0.1: "At the same rate, momentum's cloud has about ten times the variance."},
        tolerance=0.06,
    ),
    "escape time": Question(
        49,
        "y grows by a factor 1.1 at each step, and has to grow a hundredfold.",
        slips={73: "That takes y to 1. It counts as gone at 0.1."},
        tolerance=0.021,
    ),
    "shake loose": Question(
        _leaves_the_ridge, "A noise of size σ acts like an offset of about σ/5. Stay below 0.001."
    ),
    "no bounce": Question(
        _stops_bouncing,
        "Keep RMSprop(lr=0.1, alpha=0.9), and add to it: shrink the numerator over time, or "
        "keep the denominator from shrinking.",
    ),
    "uncorrected step": Question(
        1,
        "After one step m = (1 − β₁)g and v = (1 − β₂)g².",
        slips={10: "v is under a square root.", math.sqrt(10): "That is for β₂ = 0.999."},
    ),
    "matching decay": Question(
        1,
        "At rest the buffer holds 1/(1 − β) times whatever joins the gradient.",
        slips={
            0.1: "That is so for plain descent. Momentum amplifies the L2 term.",
            0.01: "It is the L2 term that momentum amplifies, so the other must be larger.",
        },
    ),
    "long memory": Question(
        _remembers_spikes, "v must still remember the spike two steps later. Raise β₂."
    ),
    "more rows": Question(
        0.25, "Do the signs of Xᵀy change? Then put w = τ·sign(Xᵀy) into one training row."
    ),
    "parameter count": Question(
        2410,
        "Each layer has a weight for every pair of input and output, and a bias for each output.",
        slips={2368: "That counts the weights. Add the biases."},
        tolerance=0,
    ),
    "first loss": Question(
        math.log(10),
        "The loss is −ln p, where p is the probability given to the right digit.",
        slips={1: "Take the natural logarithm.", 0.9: "That is the share of errors, not the loss."},
        tolerance=0.05,  # so that the measured loss counts too
    ),
    "shadow loss": Question(
        1, "The shadow has z = 0.", slips={5: "That is the true loss. What is its shadow's?"}
    ),
    "adam edge": Question(
        6,
        "Adam's m is averaged momentum, whose limit you found in lesson 3.",
        slips={3: "That is the limit for a sum. m is an average.", 38: "That is for β₁ = 0.9."},
    ),
    "no minimum left": Question(
        1,
        "On xy = 1 the sharpness is x² + 1/x². How small can that be?",
        slips={2: "Now take 2/L."},
    ),
    "grid spacing": Question(
        10 ** (7 / 60), "Sixty equal factors span seven powers of ten.", tolerance=0.01
    ),
    "own optimizer": Question(_beats_the_bar, _VALLEYS),
    "checkpoint size": Question(
        12,
        "Count the arrays that must be saved, at four bytes a number.",
        slips={4: "That is the parameters alone.", 8: "Adam keeps two arrays beside them."},
    ),
    "keras epsilon": Question(
        1e-7 / math.sqrt(1e-3),
        "Keras divides ε by √(1 − β₂ᵗ), together with √v.",
        slips={1e-4: "The correction is under a square root.", 1e-7: "That holds only as t grows."},
    ),
    "momentum traffic": Question(
        20,
        "List the arrays that are read, then those that are written.",
        slips={12: "Those are the reads. Add the writes.", 24: "The gradient is not written."},
    ),
    "break-even": Question(
        20e-6 / (28 / 20e9 - 28 / 300e9),
        "Set the two times equal. Each parameter moves 28 bytes.",
        slips={20e-6 / (1 / 20e9 - 1 / 300e9): "That is in bytes. Each parameter moves 28."},
        tolerance=0.08,
    ),
}


def _question(name: str) -> Question:
    return QUESTIONS[checks.choice("exercise", name, QUESTIONS)]


def check(exercise: str, answer: Any) -> Verdict:
    """The reply to an answer to one of the course's exercises.

    >>> check("steep cliff", 0.2)
    ✓ Correct.
    """
    return _question(exercise).check(answer)


def hint(exercise: str) -> str:
    """A hint for one of the course's exercises."""
    return _question(exercise).hint
