"""Pickle work for another process, with any classes and functions defined in a notebook."""

from typing import Any

from nnopt._base.errors import InputTypeError


def dumps(work: Any) -> bytes:
    """Bytes for `pickle.loads`."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(work))
    except Exception as error:
        raise InputTypeError(
            f"The optimizer or the surface can't be sent to another process: {error}. "
            "Use a ThreadPoolExecutor, or no executor."
        ) from error
