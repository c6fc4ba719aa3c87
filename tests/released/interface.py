"""The public interface as plain data. `python -m tests.released.interface VERSION` records it."""

import argparse
import inspect
import json
import re
import sys
from pathlib import Path

import nnopt
from nnopt._cli.main import COMMANDS
from tests.docs.generated import BUILT_BY_USERS, HANDED_OVER, attributes

HERE = Path(__file__).parent


def parameters(function):
    """Each as its name, its kind and its default, which is None if it has none."""

    def default(value):
        return re.sub(r" at 0x\w+", "", repr(value))

    return [
        [p.name, p.kind.name, None if p.default is p.empty else default(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]


def members(cls):
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("nnopt"):
            found |= dict.fromkeys(attributes(base))
            found |= dict.fromkeys(name for name in vars(base) if name[0] != "_")
    for name in found:
        if inspect.isroutine(inspect.getattr_static(cls, name, None)):
            method = getattr(cls, name)
            found[name] = parameters(method) if callable(method) else None
    return found


def constructor(name, cls):
    if issubclass(cls, nnopt.Optimizer | tuple):
        return parameters(cls)
    built = name in (*BUILT_BY_USERS, "explore", "Explorer") or "schedules" in cls.__module__
    return parameters(cls.__init__) if built else None


def interface():
    """By dotted name, the parameters of whatever can be called, and None for the rest."""
    found = {}
    modules = [m for name in nnopt.__all__ if inspect.ismodule(m := getattr(nnopt, name))]
    classes = {cls.__name__: cls for cls in HANDED_OVER}
    for module in (nnopt, *modules):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(thing) if inspect.isfunction(thing) else None
            if inspect.isclass(thing):
                found[path], classes[path] = constructor(name, thing), thing
    for path, cls in classes.items():
        found |= {f"{path}.{name}": value for name, value in members(cls).items()}
    commands = argparse.ArgumentParser().add_subparsers()
    for parser in (module.add_parser(commands) for module in COMMANDS):
        words = (word for a in parser._actions for word in a.option_strings or [a.dest])
        found |= {f"nnopt {parser.prog.split()[-1]} {word}": None for word in words}
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    (HERE / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
