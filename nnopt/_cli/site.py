"""`nnopt site`: turn the course, or a folder of notebooks, into a static web site."""

import importlib.util
from pathlib import Path
from typing import Any

from nnopt._base.errors import MissingPackageError

_NEEDED = ("nbconvert", "ipykernel", "ziamath")


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "write the course as a static web site"
    parser = commands.add_parser(
        "site",
        help=about,
        description=f"{about}. Each notebook is run once. Its views stay live in the page, and "
        "its questions are marked there.",
    )
    parser.add_argument("folder", metavar="DIR", help="where to write the site")
    parser.add_argument(
        "--notebooks", metavar="FOLDER", help="your own notebooks, in place of the course"
    )
    parser.add_argument(
        "--only",
        nargs="*",
        metavar="START",
        help="take the notebooks, your own or the course's, whose names begin so, as in 03 08",
    )
    parser.add_argument(
        "--title", default="Neural-network optimizers", help="its name (default: %(default)s)"
    )
    parser.add_argument(
        "--solutions", action="store_true", help='keep the cells that are tagged "solution"'
    )
    return parser


def run(arguments: Any) -> None:
    """Write the site, and name each page as it is done."""
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise MissingPackageError(
            f"The site needs more packages. Run pip install {' '.join(missing)}."
        )
    from nnopt.course._site.building import build_site

    target = Path(arguments.folder).expanduser()
    own = None if arguments.notebooks is None else Path(arguments.notebooks).expanduser()
    for page in build_site(target, own, arguments.only, arguments.title, arguments.solutions):
        print(f"Wrote {page} ({page.stat().st_size / 1000:,.0f} kB).", flush=True)
    print(f"Open {target / 'index.html'}, or put the folder on any web server.")
