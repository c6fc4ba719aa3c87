"""Tell the user's own code from that of libraries."""

import platform
import sys


def package_of(module: object) -> str:
    """The first part of a module's name."""
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Whether the module of that name is ours, Python's, or part of an installed package."""
    package = package_of(module)
    file = "" if package == "__main__" else getattr(sys.modules.get(package), "__file__", "")
    return package == "nnopt" or package in sys.stdlib_module_names or "-packages" in str(file)


def versions() -> str:
    """Of Python and of those libraries that have been loaded, as a sentence."""
    names = ("nnopt", "numpy", "numba", "sklearn", "torch", "jax", "optax", "cupy")
    loaded = (f"{n} {sys.modules[n].__version__}" for n in names if sys.modules.get(n))
    system = f"{platform.system()} ({platform.machine()})"
    return f"Python {platform.python_version()}, {', '.join(loaded)}, on {system}."
