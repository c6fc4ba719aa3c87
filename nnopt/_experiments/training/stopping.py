"""One press of Stop ends a whole loop or notebook cell of trainings.

The training that is interrupted returns its history, so it falls to the next one to raise.
"""

import itertools
import sys
import traceback
import types
from typing import NamedTuple

from nnopt._base.origins import is_library
from nnopt._experiments.recording.history import History


class _Call(NamedTuple):
    """Where `train` was called."""

    lines: dict[types.FrameType, int]  # in the user's own code, from the inside outward
    cell: int | None  # the notebook's count of cells, if one is running


_interrupted: list[tuple[_Call, History]] = []  # the last training, if it was


def this_call() -> _Call:
    """For `train` to call."""
    stack = traceback.walk_stack(sys._getframe(2))
    lines = dict(
        itertools.takewhile(lambda at: not is_library(at[0].f_globals.get("__name__")), stack)
    )
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    in_cell = any(frame.f_code.co_name == "<module>" for frame in lines)  # not in a callback
    return _Call(lines, shell.execution_count if shell and in_cell else None)


def note_interrupt(call: _Call, history: History) -> None:
    """Remember that the user has pressed Stop."""
    _interrupted[:] = [(call, history)]


def stop_if_interrupted(call: _Call, resumed: History | None) -> None:
    """Raise in the cell or the loop that was interrupted, unless the call resumes that training."""
    while _interrupted:
        earlier, history = _interrupted.pop()
        shared = next((frame for frame in call.lines if frame in earlier.lines), None)
        looped = shared is not None and call.lines[shared] == earlier.lines[shared]
        same_cell = call.cell is not None and call.cell == earlier.cell
        if (looped or same_cell) and not (resumed and resumed.interrupted):
            stop = KeyboardInterrupt(
                "The training before this one was interrupted, so this one did not start. Its "
                "history is this error's .history, which in a notebook is sys.last_value.history."
            )
            stop.history = history  # type: ignore[attr-defined]
            raise stop
