"""The `nnopt` command. A subcommand is a module with `add_parser` and `run`."""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from nnopt._base.errors import Error, FormulaError, InputError
from nnopt._base.version import __version__
from nnopt._cli import bench, check, compare, course, info, lab, listing, show, site

COMMANDS = (lab, compare, bench, listing, show, course, site, info, check)

_EXAMPLES = """\
examples:
  nnopt lab
  nnopt compare rosenbrock adam:lr=0.1 sgd --steps 500 -o race.png
  nnopt compare "x^2 + 10y^2" --tune -o race.pdf -o race.npz
  nnopt bench my_rule.py:MyRule -o report.html
  nnopt show race.npz
  nnopt list
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(**options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _parsed(words: list[str]) -> Any:
    parser = _Parser(
        prog="nnopt",
        description="See, teach and compare neural-network optimizers.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"nnopt {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in COMMANDS:
        module.add_parser(commands).set_defaults(run=module.run)
    if words and words[0] in ("compare", "bench"):
        # Only a parser without subcommands lets options stand between the other words.
        return commands.choices[words[0]].parse_intermixed_args(compare.guarded(words[1:]))
    if words and words[0] == "lab":
        return lab.parsed(commands.choices["lab"], words[1:])
    return parser.parse_args(words)


def _say(kind: str, problem: object) -> None:
    text = str(problem)
    if isinstance(problem, FormulaError):  # its further lines point at the place
        text = text.partition("\n")[0]
        if not re.search(r"character|position|column", text):
            text += f" (at character {problem.position + 1} of the formula)"
    print(f"nnopt: {kind}: {' '.join(text.split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0 for success, 2 for a mistake, and 130 after Ctrl-C."""
    # After `>&-` there is none, but files can still be written.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may know no Greek
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # one library's word to another
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            arguments = _parsed(list(sys.argv[1:] if argv is None else argv))
            status = arguments.run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(status or 0)
