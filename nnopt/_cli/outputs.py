"""Write a result in the format that a file's ending asks for."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnopt._base.atomic import as_file, replacing, write_text
from nnopt._base.errors import FileError, InputError, MissingFileError
from nnopt._base.table import Table

_PICTURES = (".png", ".pdf", ".svg")
_PLAYING = (".gif", ".mp4", ".html")
_TABLES = {".md": Table.to_markdown, ".tex": Table.to_latex, ".txt": Table.to_text}
_ENDINGS = (*_PICTURES, *_PLAYING, ".csv", *_TABLES, ".npz")


def add_option(parser: Any, note: str = "") -> None:
    """Add -o."""
    about = f"write a file, once for each: {' '.join(_ENDINGS)}"
    if note:
        about += f"; {note}"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help=about)


def check(names: Sequence[str]) -> None:
    """Refuse before the work what could not be written after it."""
    for path in map(as_file, names):
        if path.suffix.lower() not in _ENDINGS:
            raise InputError(f"Can't write {path}: its name must end in {', '.join(_ENDINGS)}.")
        if not path.parent.is_dir():
            raise MissingFileError(f"Can't write {path}: there is no folder {path.parent}.")
        if path.is_dir():
            raise FileError(f"Can't write {path}: it is a folder.")


def table_text(table: Table) -> str:
    """The table, with its caption wrapped for a terminal."""
    rows = Table(table.header, table.rows).to_text()
    caption = table.to_text().removeprefix(rows).strip()
    return f"{rows}\n\n{textwrap.fill(caption, 80)}".rstrip()


def _picture(result: Any, path: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")  # there may be no display
    import matplotlib.pyplot as plt

    from nnopt import plot
    from nnopt._experiments.sweeps.result import Sweep
    from nnopt._experiments.tuning.standings import Tournament
    from nnopt.plot._figure import literal

    figure: Any
    if isinstance(result, Tournament):
        figure = plot.ranks(result).figure
    elif hasattr(result, "epochs"):
        figure = plot.training(result)
    else:
        figure = (plot.multiples if isinstance(result, Sweep) else plot.summary)(result)
    try:
        width, height = figure.get_size_inches()
        lines = textwrap.wrap(result.caption, round(15.5 * width))
        figure.set_size_inches(width, height + 0.14 * len(lines))
        # On top, where no legend is in the way.
        figure.suptitle(literal("\n".join(lines)), x=0.01, ha="left", fontsize=8)
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=200)
    finally:
        plt.close(figure)


def _playing(race: Any, path: Path) -> None:
    if path.suffix.lower() == ".html":
        from nnopt._widgets.explorer.view import explore

        view = explore(race)
        try:
            view.export_html(path)
        finally:
            view.close()
    else:
        from nnopt.plot import animate

        animate(race, path)


def write(result: Any, names: Sequence[str], about: Any = None, folder: Any = None) -> None:
    """Write a run, a race, a sweep, a tournament or a history to each file.

    `about` and `folder` are as for a tournament's `report`.
    """
    from nnopt._experiments.recording.history import History
    from nnopt._experiments.runs.race import Race
    from nnopt._experiments.runs.run import Run
    from nnopt._experiments.sweeps.result import Sweep
    from nnopt._experiments.tuning.standings import Tournament
    from nnopt._storage.files import save

    shown = Race([result]) if isinstance(result, Run) else result
    for path in map(as_file, names):
        ending = path.suffix.lower()
        if ending == ".npz":
            save(path, result)
        elif ending == ".html" and isinstance(result, Tournament):
            result.report(path, about=about, folder=folder)
            folder = None
        elif not isinstance(
            shown, Race if ending in _PLAYING else Race | Sweep | Tournament | History
        ):
            raise InputError(
                f"Can't write {path}: this {type(result).__name__} makes no {ending} file."
            )
        elif ending in _PICTURES:
            _picture(shown, path)
        elif ending in _PLAYING:
            _playing(shown, path)
        elif ending == ".csv":
            shown.to_csv(path)
        else:
            write_text(path, _TABLES[ending](shown.table()) + "\n")
    if folder is not None:  # no page was asked for, but its figures and tables were
        result.report(io.BytesIO(), about=about, folder=folder)
