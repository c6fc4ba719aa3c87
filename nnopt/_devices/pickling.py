"""Pickle work for another process, with any classes and functions defined in a notebook."""

import pickle
from typing import Any

from nnopt._base.errors import InputTypeError


def dumps(work: Any) -> bytes:
    """Bytes for `pickle.loads`. Numba carries cloudpickle, which can send code by value."""
    try:
        from numba.cloudpickle import dumps as by_value
    except ImportError:
        by_value = pickle.dumps
    try:
        return bytes(by_value(work))
    except Exception as error:
        raise InputTypeError(
            f"The optimizer or the surface can't be sent to another process: {error}. "
            "Use a ThreadPoolExecutor, or no executor."
        ) from error
