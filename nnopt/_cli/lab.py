"""`nnopt lab`: copy the notebooks to a working folder, and open JupyterLab on the tour."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnopt._base.errors import MissingPackageError

# JupyterLab's options that take no value, so that a word after one of them is our folder.
_FLAGS = ("--no-browser", "--allow-root", "--debug", "--autoreload", "--custom-css", "-y")


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "open the course in JupyterLab"
    parser = commands.add_parser(
        "lab",
        help=about,
        description=f"{about}. A notebook that you have changed is never overwritten.",
        epilog="Other options, such as --no-browser or --port 8890, go to JupyterLab.",
    )
    parser.add_argument(
        "folder",
        nargs="?",
        metavar="DIR",
        help="where your copies are kept "
        "(default: this folder if it holds a copy, and otherwise nnopt-notebooks)",
    )
    return parser


def parsed(parser: Any, words: list[str]) -> Any:
    """Our own arguments, with the rest as `others`. In `--port 8890`, 8890 is no folder."""
    ours, others = [], [""]
    for word in words:
        last = others[-1]
        is_value = last.startswith("-") and "=" not in last and last not in _FLAGS
        if word in ("-h", "--help") or not (word.startswith("-") or is_value):
            ours.append(word)
        else:
            others.append(word)
    arguments = parser.parse_args(ours)
    arguments.others = others[1:]
    return arguments


def _trust(notebooks: Iterable[Path]) -> None:
    """JupyterLab brings a saved view back only in a notebook that it trusts. These are our own."""
    import nbformat.sign

    notary = nbformat.sign.NotebookNotary()
    for path in notebooks:
        notary.sign(nbformat.read(path, nbformat.NO_CONVERT))
    notary.store.close()


def run(arguments: Any) -> int:
    """Become JupyterLab. Its token stays on."""
    from nnopt.course._copies import TOUR, holds_a_copy, write_copies

    if importlib.util.find_spec("jupyterlab") is None:
        raise MissingPackageError('JupyterLab is not installed. Run pip install "jupyterlab>=4.2".')
    usual = "." if holds_a_copy(Path.cwd()) else "nnopt-notebooks"
    folder = Path(arguments.folder or usual).expanduser().resolve()
    fresh, kept, *_ = write_copies(folder, default="folded")
    _trust(folder / name for name in fresh if name.endswith(".ipynb"))
    changed = f" {len(kept)} keep your changes." if kept else ""
    print(f"Your notebooks are in {folder}.{changed}")
    print("Press Ctrl-C twice to stop JupyterLab.", flush=True)
    first = TOUR if (folder / TOUR).exists() else ""  # a copy may have only some lessons
    command = [
        *(sys.executable, "-m", "jupyterlab"),
        *(f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{first}"),
        *arguments.others,
    ]
    if sys.platform != "win32" and os.geteuid() == 0 and "--allow-root" not in command:
        command.append("--allow-root")  # in a container there is often no other user
    # A kernel called python3 from elsewhere would not have nnopt.
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    settings = os.environ.get("JUPYTER_CONFIG_PATH"), str(Path(__file__).with_name("jupyter"))
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, settings))
    if sys.platform != "win32":  # there, exec would hand the terminal back at once
        os.execv(sys.executable, command)
    return subprocess.call(command)
