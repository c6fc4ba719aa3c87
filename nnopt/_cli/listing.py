"""`nnopt list`: the built-in surfaces and optimizers."""

import textwrap
from typing import Any

from nnopt._base.table import Table


def _surfaces() -> str:
    from nnopt._problems.surfaces.catalog import CATALOG

    return Table(
        ["surface", "what it shows"], ((k, s.teaches) for k, s in CATALOG.items())
    ).to_text()


def _optimizers() -> str:
    from nnopt._engine.rules import RULES

    rows = []
    for name, cls in RULES.items():
        own = [f for f in cls._fields.values() if f.group == "rule"]
        rows.append((name.lower(), " ".join(f"{f.name}={f.default}" for f in own)))
    common = (
        "All also take weight_decay, decay, clip_value, clip_norm, rescale_grad, schedule and "
        "convention."
    )
    return Table(["optimizer", "settings"], rows, textwrap.fill(common, 80)).to_text()


def _conventions() -> str:
    from nnopt._engine.conventions import CONVENTIONS

    rows = ((name, " ".join(rules).lower()) for name, rules in CONVENTIONS.items())
    return Table(["convention", "optimizers"], rows).to_text()


_LISTS = {"surfaces": _surfaces, "optimizers": _optimizers, "conventions": _conventions}


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "list the built-in surfaces, optimizers and conventions"
    parser = commands.add_parser("list", help=about, description=about)
    parser.add_argument("what", nargs="?", choices=_LISTS, help="by default all")
    return parser


def run(arguments: Any) -> None:
    """Print the lists."""
    print("\n\n".join(make() for name, make in _LISTS.items() if arguments.what in (None, name)))
