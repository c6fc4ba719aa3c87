"""What the notebooks of the course import: exercise checks, and plumbing that would distract."""

from nnopt.course._diagnosis import check_optimizer
from nnopt.course._exercises import check, hint
from nnopt.course._pictures import chart, live
from nnopt.course._question import Question, Verdict
from nnopt.course._trials import descend, steps_until, time_steps

__all__ = [
    "Question",
    "Verdict",
    "chart",
    "check",
    "check_optimizer",
    "descend",
    "hint",
    "live",
    "steps_until",
    "time_steps",
]
