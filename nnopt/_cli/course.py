"""`nnopt course`: write a copy of the course to hand out or to host."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnopt._base.errors import InputError

if TYPE_CHECKING:
    from nnopt.course._copies import Copied


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "write a copy of the course for a class"
    parser = commands.add_parser(
        "course",
        help=about,
        description=f"{about}. A file that was changed is never overwritten, and a folder keeps "
        "its source, its edition and its choice of lessons unless you ask for others.",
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
    parser.add_argument(
        "--lessons",
        metavar="FOLDER",
        help="add your own notebooks, and the files beside them, from this folder",
    )
    parser.add_argument(
        "--only",
        nargs="*",
        metavar="START",
        help="take only the notebooks whose names begin so, as in --only 03 08",
    )
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument(
        "--homework",
        metavar="NAME",
        help="write an nbgrader assignment to DIR/source/NAME, with a point for each exercise",
    )
    kinds.add_argument(
        "--lite",
        action="store_true",
        help="build JupyterLite in DIR/lite, which runs the notebooks in the student's browser; "
        "it needs a wheel as --source",
    )
    return parser


def _own_folder(given: str | None) -> Path | None:
    """In the project's folder, `notebooks` may have changed since nnopt was installed."""
    from nnopt.course._copies import TOUR, originals

    if given is not None:
        return Path(given).expanduser()
    here = Path("notebooks")
    is_project = (here / TOUR).is_file() and Path("nnopt", "course").is_dir()
    return here if is_project and here.resolve() != originals()[0].parent else None


def _say_kept(kept: list[str]) -> None:
    if kept:
        print(f"Left alone, since they were changed: {', '.join(kept)}")


def run(arguments: Any) -> None:
    """Write the copy, and say what is left to do."""
    from nnopt.course._copies import Lessons, Solutions, write_copies
    from nnopt.course._homework import write_homework
    from nnopt.course._lite import build_lite
    from nnopt.course._sources import PipSource, read_source

    folder, own, name = arguments.folder, _own_folder(arguments.lessons), arguments.homework
    given = None if arguments.source is None else read_source(arguments.source)
    editions: dict[bool, Solutions] = {True: "filled", False: "removed"}
    asked, lessons = editions.get(arguments.solutions), Lessons(own, arguments.only or ())
    if name is not None:
        if asked:
            raise InputError("Homework has one edition: nbgrader takes the solutions out itself.")
        points, kept = write_homework(folder, name, lessons, given or PipSource())
        print(f"Wrote an assignment of {points} points to {Path(folder, 'source', name)}.")
        _say_kept(kept)
        print(f"Next, in {folder}: nbgrader generate_assignment {name}")
    elif arguments.lite:
        names = build_lite(folder, given or PipSource(), lessons, asked or "removed")
        print(f"Built JupyterLite with {len(names)} notebooks. Put {folder} on a web server, and")
        print(f"link to lite/notebooks/index.html?path={names[0]}")
    else:
        copied = write_copies(folder, asked, given, default="removed", own=own, only=arguments.only)
        _report(folder, copied, bool(asked))


def _report(folder: str, copied: "Copied", asked: bool) -> None:
    from nnopt.course._copies import place_in_repository

    fresh, kept, solutions, source = copied
    count = sum(name.endswith(".ipynb") for name in fresh)
    kind = "without" if solutions == "removed" else "with"
    print(f"Wrote {count} notebooks {kind} solutions to {folder}.")
    if not asked and kind == "with":
        print("That is the edition that it held. For students, add --no-solutions.")
    if beside := [name for name in fresh if not name.endswith(".ipynb")]:
        print(f"Beside them: {', '.join(beside)}")
    _say_kept(kept)
    if source.file:
        print(f"Hand out {source.file.name} too. On Colab, students upload it in the Files pane.")
    elif source.repository:
        place = f"{place_in_repository(folder)}/ on {source.ref} of {source.repository}"
        print(f"The badges work once these files are pushed to {place}.")
    elif not source.requirement:
        print("With no --source, they run only where nnopt is installed.")
