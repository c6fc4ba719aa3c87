"""The exercises of the course by name, in the order of the lessons."""

import math
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt.course import _judges as judges
from nnopt.course._question import Question, Verdict

# A question that names no precision has an exact answer. This leaves room for floating point.
EXACT = 1e-9


def _to_nearest(unit: float, answer: float) -> float:
    """The tolerance of a question that asks for its answer to the nearest `unit`."""
    return unit / 2 / answer


def _or_rounded(wrong: float, meaning: str) -> dict[float, str]:
    """A slip, also as a student would type it: with two, three or four digits."""
    return dict.fromkeys([wrong, *(float(f"{wrong:.{n}g}") for n in (2, 3, 4))], meaning)


def _at_the_limit(*coefficients: float) -> str:
    """What a proposed limit does, from the equation for the factor r."""
    r = max(np.roots(coefficients), key=abs)
    side = "dies away" if abs(r) < 1 else "grows"
    return f"There the error {side}, by a factor {abs(r):.6g} a step. At the limit that is 1."


def _cloud(lr: float, batch: int = 1, momentum: float = 0) -> str:
    """Lesson 5's variance, beside that of SGD at 0.1."""
    room = 2 + 2 * momentum - lr
    if lr <= 0 or room <= 0:
        return "At that rate the runs never settle."
    variance = lr * (1 + momentum) / (batch * (1 - momentum) * room)
    return f"The variance is then {variance:.3g}, against {0.1 / 1.9:.3g}."


def _break_even(n: float) -> str:
    cpu, gpu = 28 * n / 20e3, 20 + 28 * n / 300e3
    return f"At that size the CPU takes {cpu:.3g} µs and the GPU {gpu:.3g} µs."


QUESTIONS = {
    "ravine rate": Question(
        judges.crosses_the_ravine,
        "Longer steps are faster along the ravine, until the zigzag takes over.",
    ),
    "steep cliff": Question(
        0.2,
        "The limit is 2/L, where L is the largest second derivative.",
        slips={
            0.4: "The curvature of 5y² is its second derivative, which is not 5.",
            **_or_rounded(1 / 3, "That is the limit for x. The steeper direction fails first."),
            0.1: "At 1/L, y is solved in one step. The cliff lies further on.",
        },
        tolerance=EXACT,
        outcome=lambda lr: f"Each step then multiplies y by {1 - 10 * lr:.3g}.",
    ),
    "quartic cliff": Question(
        0.5,
        "Find the rate at which the first step lands at −2, just as high up the other side.",
        slips=_or_rounded(
            1 / 6, "That is 2/f″(2). But the curvature falls as the step crosses the valley."
        ),
        tolerance=_to_nearest(0.01, 0.5),
        outcome=lambda lr: f"The first step then goes from 2 to {2 - 8 * lr:.3g}.",
    ),
    "worse bowl": Question(
        6908,
        "Solve rᵗ = 10⁻⁶ for t, with r = (κ − 1)/(κ + 1).",
        slips={13809: "That is the count at η = 1/L. The best rate is almost twice as large."},
        tolerance=0.02,
        outcome=lambda t: f"So many steps multiply the error by {(999 / 1001) ** t:.2g}.",
    ),
    "rescale": Question(judges.evens_the_bowl, judges.RESCALE),
    "averaged limit": Question(
        38,
        "The average is (1 − μ) times the sum, so η(1 − μ) takes the place of η.",
        slips={3.8: "That is the limit for the sum.", 0.38: "Smaller steps allow a larger rate."},
        tolerance=EXACT,
        outcome=lambda k: _at_the_limit(1, 0.1 * k - 1.9, 0.9),
    ),
    "nesterov limit": Question(
        3.8 / 2.8,
        "At the limit x flips its sign at every step: put r = −1 into the equation.",
        slips={3.8: "That is the heavy ball's limit.", 2: "That is plain descent's limit."},
        tolerance=_to_nearest(0.01, 3.8 / 2.8),
        outcome=lambda k: _at_the_limit(1, 1.9 * (k - 1), 0.9 * (1 - k)),
    ),
    "break the cycle": Question(
        judges.leaves_the_cycle,
        "The cycle needs a step long enough to fly over the shallow stretch.",
    ),
    "larger batch": Question(
        8 / 23,
        "Solve η/(4(2 − η)) = 0.1/1.9.",
        slips={0.4: "That is the linear scaling rule, which ignores the factor 2 − ηh. Go on."},
        tolerance=_to_nearest(0.01, 8 / 23),
        outcome=lambda lr: _cloud(lr, batch=4),
    ),
    "momentum cloud": Question(
        3.8 / 362,
        "Momentum takes steps that are 1/(1 − μ) times as long.",
        slips={0.1: "At the same rate, momentum's cloud has about ten times the variance."},
        tolerance=0.05,
        outcome=lambda lr: _cloud(lr, momentum=0.9),
    ),
    "escape time": Question(
        49,
        "y grows by a factor 1.1 at each step, and has to grow a hundredfold.",
        slips={
            73: "That takes y to 1. It counts as gone at 0.1.",
            **_or_rounded(math.log(100) / math.log(1.1), "Round up to a whole step."),
        },
        tolerance=EXACT,
        outcome=lambda t: f"After so many steps y is {1e-3 * 1.1**t:.4g}.",
    ),
    "shake loose": Question(
        judges.leaves_the_ridge,
        "A noise of size σ acts like an offset of about σ/5. Stay below 0.001.",
    ),
    "no bounce": Question(
        judges.stops_bouncing,
        "Keep RMSprop(lr=0.1, alpha=0.9), and add to it: shrink the numerator over time, or "
        "keep the denominator from shrinking.",
    ),
    "uncorrected step": Question(
        1,
        "After one step m = (1 − β₁)g and v = (1 − β₂)g².",
        slips={
            10: "v is under a square root.",
            **_or_rounded(math.sqrt(10), "That is for β₂ = 0.999."),
        },
        tolerance=EXACT,
        outcome=lambda step: f"With m = 0.1g, it would take v = {(0.1 / step) ** 2:.3g}g².",
    ),
    "matching decay": Question(
        1,
        "At rest the buffer holds 1/(1 − μ) times whatever joins the gradient.",
        slips={
            0.1: "That is so for plain descent. Momentum amplifies the L2 term.",
            0.01: "It is the L2 term that momentum amplifies, so the other must be larger.",
        },
        tolerance=EXACT,
        outcome=lambda decay: f"On the slope it rests at {-30 / decay:.3g}, and L2 at -30.",
    ),
    "long memory": Question(
        judges.remembers_spikes, "v must still remember the spike two steps later. Raise β₂."
    ),
    "more rows": Question(
        0.25,
        "Do the signs of Xᵀz change? Then put w = τ·sign(Xᵀz) into one training row.",
        tolerance=EXACT,
        outcome=lambda score: f"A positive training row would then score {4 * score:.3g}, not 1.",
    ),
    "parameter count": Question(
        2410,
        "Each layer has a weight for every pair of input and output, and a bias for each output.",
        slips={2368: "That counts the weights. Add the biases."},
        tolerance=0,
        outcome=lambda n: f"The last layer has 330, which would leave {n - 330:g} for the first.",
    ),
    "first loss": Question(
        math.log(10),
        "The loss is −ln p, where p is the probability given to the right digit.",
        slips={1: "Take the natural logarithm.", 0.9: "That is the share of errors, not the loss."},
        tolerance=0.05,  # so that the measured loss counts too
        outcome=lambda loss: f"It would give the right digit p = {math.exp(-loss):.2g}.",
    ),
    "shadow loss": Question(
        1,
        "The shadow has z = 0.",
        slips={5: "That is the true loss. What is its shadow's?"},
        tolerance=EXACT,
        outcome=lambda loss: f"That contour is a circle of radius {math.sqrt(loss):.3g}.",
    ),
    "adam edge": Question(
        6,
        "Adam's m is averaged momentum, whose limit you found in lesson 3.",
        slips={3: "That is the limit for a sum. m is an average.", 38: "That is for β₁ = 0.9."},
        tolerance=EXACT,
        outcome=lambda k: _at_the_limit(1, 0.5 * k - 1.5, 0.5),
    ),
    "no minimum left": Question(
        1,
        "On xy = 1 the sharpness is x² + 1/x². How small can that be?",
        slips={2: "Now take 2/L."},
        tolerance=EXACT,
        outcome=lambda lr: f"That rate allows every minimum of sharpness below {2 / lr:.3g}.",
    ),
    "grid spacing": Question(
        10 ** (7 / 60),
        "Count the powers of ten, and the gaps between the rates.",
        slips={10 ** (7 / 61): "Between 61 rates there are 60 gaps."},
        tolerance=_to_nearest(0.001, 10 ** (7 / 60)),
        outcome=lambda factor: f"From 10⁻⁶, the 61st rate would be {1e-6 * factor**60:.3g}.",
    ),
    "own optimizer": Question(judges.beats_the_bar, judges.VALLEYS),
    "checkpoint size": Question(
        12,
        "Count the arrays that must be saved, at four bytes a number.",
        slips={
            4: "That is the parameters alone.",
            8: "Adam keeps two arrays beside them.",
            16: "The gradient need not be saved.",
            **_or_rounded(
                12e9 / 2**30, "The count is right, in GiB of 2³⁰ bytes. Give it in units of 10⁹."
            ),
            12e9: "The count is right, in bytes. Give it in units of 10⁹.",
        },
        tolerance=EXACT,
        outcome=lambda gigabytes: f"It would be {gigabytes:.3g} bytes for each parameter.",
    ),
    "keras epsilon": Question(
        1e-7 / math.sqrt(1e-3),
        "Keras divides ε by √(1 − β₂ᵗ), together with √v.",
        slips={1e-4: "The correction is under a square root.", 1e-7: "That holds only as t grows."},
        tolerance=_to_nearest(1e-7, 1e-7 / math.sqrt(1e-3)),
        outcome=lambda eps: f"At g = 10⁻⁶, the step is {1e-6 / (1e-6 + eps):.2g} η against 0.24 η.",
    ),
    "momentum traffic": Question(
        20,
        "List the arrays that are read, then those that are written.",
        slips={12: "Those are the reads. Add the writes.", 24: "The gradient is not written."},
        tolerance=EXACT,
        outcome=lambda size: f"It would be {size / 4:g} numbers of four bytes.",
    ),
    "break-even": Question(
        20e-6 / (28 / 20e9 - 28 / 300e9),
        "Set the two times equal. Each parameter moves 28 bytes.",
        slips={20e-6 / (1 / 20e9 - 1 / 300e9): "That is in bytes. Each parameter moves 28."},
        tolerance=_to_nearest(1000, 15_306),
        outcome=_break_even,
    ),
    "flat bottom": Question(
        2 / 3,
        "The step is f′/f″, with f′ = 4x³ and f″ = 12x².",
        slips={
            **_or_rounded(1 / 3, "That is the share that the step takes away. What is left?"),
            0: "One step is enough only on a parabola.",
            3 / 4: "That is x − f/f′, which seeks a zero of f. We seek a zero of f′.",
        },
        tolerance=_to_nearest(0.01, 2 / 3),
        outcome=lambda r: f"At x = 1, where f′ = 4, it would need f″ = {4 / (1 - r):.3g}.",
    ),
    "secant step": Question(
        0.5,
        "The curvature is the change in the gradient, divided by the change in x.",
        slips={
            -22: "Divide the gradient by the curvature. Do not multiply.",
            1.5: "That is the length of the step. Where does it lead from 2?",
            3.5: "That is uphill.",
        },
        tolerance=EXACT,
        outcome=lambda x: f"The line through the two gradients gives {4 * x - 2:.3g} there, not 0.",
    ),
    "shampoo state": Question(
        32**2 + 64**2,
        "GGᵀ is square, with a row for each row of G. GᵀG has one for each column.",
        slips={
            2048**2: "That is the full matrix, which Shampoo avoids.",
            2 * 2048: "That is Adam's m and v. These two matrices are square.",
            96: "That is their diagonals alone.",
        },
        tolerance=0,
        outcome=lambda n: f"It would be {n / 2048:.3g} numbers for each weight.",
    ),
    "muon step": Question(
        -1,
        "Write G as UΣVᵀ, with no negative number in Σ. Then leave Σ out.",
        slips={
            1: "Singular values are never negative, so the sign stays in U or V.",
            -0.01: "That scales the whole matrix. Each singular value becomes 1 by itself.",
        },
        tolerance=EXACT,
        outcome=lambda entry: f"It would give the step a singular value of {abs(entry):.3g}.",
    ),
    "polyak factor": Question(
        0.5,
        "The step is f/g, with f = hx²/2 and g = hx.",
        slips={0: "That is where the parabola is least. The step goes where the tangent is 0."},
        tolerance=EXACT,
        outcome=lambda r: f"There the tangent stands at {2 * r - 1:.3g} times the loss, not at 0.",
    ),
    "wrong floor": Question(
        10.05,
        "The step is (f − f_min)/g. At x = 0.1, what are f and g?",
        slips={
            0.05: "That is with the true least loss, 1.",
            100.5: "That is the rate. Multiply it by the gradient.",
            9.95: "That is how far from 0 it lands.",
        },
        tolerance=_to_nearest(0.01, 10.05),
        outcome=lambda step: f"Along the tangent, that step lowers the loss by {0.1 * step:.4g}.",
    ),
    "sam bounce": Question(
        0.1 * 4 * 0.2 / (2 - 0.1 * 4),
        "For x > 0 the gradient is taken at x + ρ. Ask that the step lead to −x.",
        slips={
            0.1 * 4 * 0.2: "That is the step from 0. The bounce goes from x to −x.",
            0.1: "That is the whole width of the bounce, from −x to x.",
            -0.05: "That is the other end of the bounce. Give the positive one.",
        },
        tolerance=EXACT,
        outcome=lambda x: f"From there the step leads to {x - 0.4 * (x + 0.2 * np.sign(x)):.3g}.",
    ),
    "same network": Question(
        16 + 1 / 16,
        "On xy = 1 the sharpness is x² + y².",
        slips={
            2: "The function is the same, but the curvature is not.",
            4.25: "Square them.",
            16: "That is x² alone. Add y².",
        },
        tolerance=_to_nearest(0.01, 16 + 1 / 16),
        outcome=lambda sharpness: f"Descent would be stable there up to η = {2 / sharpness:.3g}.",
    ),
    "examples used": Question(
        256 * 200 / (16 * 300),
        "The examples used are the steps times the batch size.",
        slips={16: "That is for each step. The larger batch takes fewer.", 1.5: "Those are steps."},
        tolerance=_to_nearest(0.1, 32 / 3),
        outcome=lambda ratio: f"At B = 256, so many examples would last {ratio * 18.75:.3g} steps.",
    ),
    "warm-up step": Question(
        10,
        "The rate at step t is 0.25·t/100. Set it equal to 2/L.",
        slips={5: "That is where it reaches 1/L.", 11: "That is the first step beyond the edge."},
        tolerance=EXACT,
        outcome=lambda t: f"At that step ηL is {0.25 * min(t, 100) / 100 * 80:.3g}.",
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
