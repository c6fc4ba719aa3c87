"""For the few methods whose work belongs to a later layer, such as `Optimizer.save`.

The package's `__init__` says where each function lives, so that no layer names a later one.
"""

import importlib
from typing import Any

HOMES: dict[str, str] = {}


def delegate(name: str) -> Any:
    """The function of that name, imported on first use."""
    return getattr(importlib.import_module(HOMES[name]), name)
