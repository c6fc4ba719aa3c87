"""Hold Ctrl-C back until a piece of work is whole."""

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any


class Uninterrupted:
    """An interrupt inside this block takes effect when the block ends.

    For a loop, enter it once and set `holding` around each piece, then call `release`: changing
    the signal handler costs more than a small training step can spare.

    Around a user's code, which may never end, a second press should not wait: `patient=False`.
    """

    def __init__(self, holding: bool = True, patient: bool = True) -> None:
        self.holding, self._patient = holding, patient
        self.pressed = self._pending = False
        self._previous: Any = None
        self._block: FrameType | None = None

    def __enter__(self) -> "Uninterrupted":
        # Python delivers signals to the main thread alone.
        if threading.current_thread() is threading.main_thread():
            previous = signal.getsignal(signal.SIGINT)
            if callable(previous):
                self._previous, self._block = previous, sys._getframe(1)
                signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *error: object) -> None:
        self.holding = True
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)
        self._block = None
        self.release()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # An error from another signal's handler may have cut short `__enter__` or `__exit__`.
        left = all(caller is not self._block for caller, _ in traceback.walk_stack(frame))
        insists = self._pending and not self._patient
        # Pending until the handler returns: Python drops an error that lands in a finaliser.
        self.pressed = self._pending = True
        if left or insists or not self.holding:
            self._previous(number, frame)
            self._pending = False

    def release(self) -> None:
        """Stop holding, and deliver an interrupt that was held."""
        self.holding = False
        if self._pending:
            self._pending = False
            self._previous(signal.SIGINT, None)
