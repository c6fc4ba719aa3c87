"""Read an optimizer from a word such as "adam:lr=0.1,beta1=0.8"."""

import pkgutil
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from nnopt._base import checks
from nnopt._base.errors import (
    InputError,
    InputTypeError,
    MissingFileError,
    MissingPackageError,
    UnknownNameError,
    suggestion,
)
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import FOR_HIDDEN_MATRICES, rule_named
from nnopt._engine.schedules import SCHEDULES
from nnopt._experiments.baselines import as_in_papers, is_network
from nnopt._interop.optax_entrant import from_optax
from nnopt._interop.torch_entrant import from_torch


def value_from(text: str) -> Any:
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False}.get(text.lower())
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _schedule(text: str) -> Any:

    name, _, numbers = text.rstrip(")").partition("(")
    known = {n.lower(): cls for n, cls in SCHEDULES.items() if n not in ("Sequence", "Function")}
    cls: Any = known[checks.choice("schedule", name.lower(), known)]
    try:
        return cls(*(value_from(part.strip()) for part in numbers.split(",") if part.strip()))
    except TypeError as error:
        problem = str(error).replace(".__init__()", "")
        raise InputError(f"The schedule {text!r} is wrong: {problem}") from None


def defined(file: Path, name: str) -> Any:
    """Run a Python file, and take one of its names."""
    if not file.is_file():
        raise MissingFileError(f"There is no file {file}.")
    sys.path.insert(0, str(file.resolve().parent))  # as when it runs as a script
    found = runpy.run_path(str(file), run_name=file.stem)
    if name not in found:
        known = [key for key, value in found.items() if callable(value) and key[0] != "_"]
        raise UnknownNameError(f"{file} defines no {name!r}. {suggestion(name, known)}")
    return found[name]


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ImportError as error:
        raise MissingPackageError(f"{name} can't be imported: {error}.") from None
    except (AttributeError, ValueError) as error:
        raise UnknownNameError(f"There is no {name}: {error}.") from None


def _made(thing: Any, settings: dict[str, Any]) -> Optimizer:
    """From a class or an instance of ours, or whatever makes one of PyTorch's or Optax's."""
    if isinstance(thing, Optimizer):
        return thing.replace(**settings)
    if isinstance(thing, type) and issubclass(thing, Optimizer):
        return thing(**settings)
    torch = sys.modules.get("torch")
    if torch and issubclass(
        thing if isinstance(thing, type) else type(thing), torch.optim.Optimizer
    ):
        return from_torch(thing, **settings)
    is_maker = callable(thing) and not isinstance(thing, type)
    if "optax" not in sys.modules or not (is_maker or hasattr(thing, "update")):
        raise InputTypeError(
            f"{thing!r:.80} is no optimizer. Give a subclass of nnopt.Optimizer or of "
            "torch.optim.Optimizer, or an Optax transformation or a function that makes one."
        )
    return from_optax(thing, **settings)


def optimizer_from(text: str, problem: Any = None, steps: Any = 500) -> Any:
    """From "name:setting=value,setting=value". A Python file is run, and nothing else evaluated.

    With a `problem` and `steps`, a learning rate that is not given is one that suits that run.
    """
    name, _, listed = text.partition(":")
    if own := re.fullmatch(r"(.+\.py):(\w+)(?::(.*))?", text):
        thing, listed = defined(Path(own[1]), own[2]), own[3] or ""
    elif name.endswith(".py"):
        raise InputError(f"Say which rule of the file to take, as in {name}:MyRule.")
    else:
        thing = _imported(name) if "." in name else rule_named(name)
    settings: dict[str, Any] = {}
    for item in filter(None, map(str.strip, re.split(r"[,:](?![^(]*\))", listed))):
        key, _, value = (part.strip() for part in item.partition("="))
        if not (key and value):
            raise InputError(f"In {text!r}, write each setting as name=value, as in adam:lr=0.1.")
        if key in settings:
            raise InputError(f"{text!r} gives {key} twice.")
        settings[key] = _schedule(value) if key == "schedule" else value_from(value)
    optimizer = _made(thing, settings)
    has_rate = "lr" in optimizer._given or optimizer._has_parts
    if (
        any(thing is cls for cls in FOR_HIDDEN_MATRICES)
        and problem is not None
        and is_network(problem)
    ):
        optimizer = as_in_papers(optimizer)
    if has_rate or steps is None or problem is None:
        return optimizer
    return optimizer.replace(lr=problem.rate_for(optimizer, steps))
