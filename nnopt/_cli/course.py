"""`nnopt course`: write a copy of the course to hand out or to host."""

import argparse
from typing import Any


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "write a copy of the course for a class"
    parser = commands.add_parser(
        "course",
        help=about,
        description=f"{about}. A file that was changed is never overwritten, and a folder keeps "
        "its source and its edition unless you ask for others.",
    )
    parser.add_argument("folder", metavar="DIR", help="where to write the notebooks")
    parser.add_argument(
        "--source",
        metavar="URL_OR_WHEEL",
        help="where the notebooks install nnopt from if it is missing, as on Colab; "
        "a GitHub address also adds launch badges",
    )
    parser.add_argument(
        "--solutions",
        action=argparse.BooleanOptionalAction,
        help="fill in the solutions, or take them out; a new folder has none",
    )
    return parser


def run(arguments: Any) -> None:
    """Write the copy, and say what is left to do."""
    from nnopt.course._copies import Solutions, place_in_repository, write_copies
    from nnopt.course._sources import read_source

    folder = arguments.folder
    given = None if arguments.source is None else read_source(arguments.source)
    editions: dict[bool, Solutions] = {True: "filled", False: "removed"}
    asked = editions.get(arguments.solutions)
    fresh, kept, solutions, source = write_copies(folder, asked, given, default="removed")
    count = sum(name.endswith(".ipynb") for name in fresh)
    kind = "without" if solutions == "removed" else "with"
    print(f"Wrote {count} notebooks {kind} solutions to {folder}.")
    if not asked and kind == "with":
        print("That is the edition that it held. For students, add --no-solutions.")
    if beside := [name for name in fresh if not name.endswith(".ipynb")]:
        print(f"Beside them: {', '.join(beside)}")
    if kept:
        print(f"Left alone, since they were changed: {', '.join(kept)}")
    if source.file:
        print(f"Hand out {source.file.name} too. On Colab, students upload it in the Files pane.")
    elif source.repository:
        place = f"{place_in_repository(folder)}/ on {source.ref} of {source.repository}"
        print(f"The badges work once these files are pushed to {place}.")
    elif not source.requirement:
        print("With no --source, they run only where nnopt is installed.")
