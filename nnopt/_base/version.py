"""The release number, and the versions of the libraries that a result was made with."""

import platform
import sys

__version__ = "0.1.0"


def versions() -> str:
    """Of Python and of those libraries that have been loaded, as a sentence."""
    names = ("nnopt", "numpy", "numba", "sklearn", "torch", "jax", "optax", "cupy")
    loaded = (f"{n} {sys.modules[n].__version__}" for n in names if sys.modules.get(n))
    system = f"{platform.system()} ({platform.machine()})"
    return f"Python {platform.python_version()}, {', '.join(loaded)}, on {system}."
