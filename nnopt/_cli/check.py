"""`nnopt check`: try the kernels on this machine's CPU and GPU."""

from typing import Any


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "try the kernels on the CPU and the GPU, and print a report"
    return commands.add_parser("check", help=about, description=about)


def run(_: Any) -> int:
    """The status is 1 if a result is wrong."""
    from nnopt._experiments.checkup import check

    print(report := check())
    return int(not report.ok)
