"""`nnopt show`: say what a saved file holds."""

import reprlib
import textwrap
import unicodedata
from collections.abc import Mapping
from typing import Any

from nnopt._cli import outputs

_EPILOG = """\
examples:
  nnopt show race.npz
  nnopt show sweep.npz -o map.pdf -o cells.csv
"""


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "print what a saved file holds, or convert it"
    parser = commands.add_parser("show", help=about, description=about, epilog=_EPILOG)
    parser.add_argument("file", help="written by nnopt.save, or by -o NAME.npz")
    outputs.add_option(parser)
    return parser


def described(thing: Any) -> str:
    """A table for a result, and a line for each leaf of anything else."""
    import numpy as np

    from nnopt._engine.optimizer import Optimizer
    from nnopt._experiments.runs.race import Race
    from nnopt._experiments.runs.run import Run
    from nnopt._experiments.sweeps.result import Sweep, summary_of
    from nnopt._experiments.tuning.standings import Tournament

    if isinstance(thing, Run):
        thing = Race([thing])
    if isinstance(thing, Race | Sweep | Tournament):
        heading = f"{summary_of(thing)}. The best:\n\n" if isinstance(thing, Sweep) else ""
        return heading + outputs.table_text(thing.table())
    if isinstance(thing, Optimizer):
        state = f"\n{described(dict(thing.state))}" if thing.state else ""
        return f"{thing!r} after {thing.steps:,} steps{state}"
    if isinstance(thing, np.ndarray):
        return f"{thing.dtype} array of shape {thing.shape}"
    if isinstance(thing, Mapping | list | tuple) and thing:
        lines = []
        for key, item in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
            text = described(item)
            nested = "\n" in text or isinstance(item, Mapping | list | tuple)
            lines.append(f"{key}:\n{textwrap.indent(text, '  ')}" if nested else f"{key}: {text}")
        return "\n".join(lines)
    return reprlib.repr(thing) if isinstance(thing, str) else repr(thing)


def run(arguments: Any) -> None:
    """Load, write the files, and describe."""
    from nnopt._storage.files import load

    outputs.check(arguments.output)
    thing = load(arguments.file)
    outputs.write(thing, arguments.output)
    # A label from someone else's file must not steer the terminal.
    signs = described(thing)
    print("".join("?" if unicodedata.category(c) == "Cc" and c != "\n" else c for c in signs))
