"""Tell the user's own code from that of libraries."""

import sys


def package_of(module: object) -> str:
    """The first part of a module's name."""
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Whether the module of that name is ours, Python's, or part of an installed package."""
    package = package_of(module)
    file = "" if package == "__main__" else getattr(sys.modules.get(package), "__file__", "")
    return package == "nnopt" or package in sys.stdlib_module_names or "-packages" in str(file)
