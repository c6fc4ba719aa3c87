"""Write the pages, and the script and style sheet that they share."""

import html
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from nbconvert import HTMLExporter

from nnopt._base.atomic import file_errors, write_text
from nnopt._base.errors import FormatError, InputError, MissingFileError
from nnopt._widgets.assets import style_sheet, view_script
from nnopt.course._copies import originals
from nnopt.course._site.kernel import PIECE
from nnopt.course._site.prose import Prose, title_of
from nnopt.course._site.running import run_notebook

_HERE = Path(__file__).parent
# nbconvert would complain of each figure that has no alternative text.
_QUIET = logging.Logger(__name__, logging.ERROR)


def _read(path: Path, solutions: bool) -> Any:
    """Without its outputs, and without its solutions unless they are wanted."""
    try:
        notebook = nbformat.read(path, 4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise FormatError(f"{path.name} is not a notebook.") from error
    notebook.metadata.pop("widgets", None)
    if not solutions:
        notebook.cells = [c for c in notebook.cells if "solution" not in c.metadata.get("tags", ())]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def _page(notebook: Any, prose: Prose, /, **about: Any) -> str:
    exporter = HTMLExporter(
        template_name="basic",
        template_file="page.html.j2",
        extra_template_paths=[str(_HERE)],
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    exporter.log = _QUIET
    page, _ = exporter.from_notebook_node(notebook, {"prose": prose, "piece": PIECE, **about})
    return str(page)


def _contents(title: str, titles: dict[str, tuple[str, str]]) -> Any:
    items = (
        f'<li><a href="{quote(name.removesuffix(".ipynb"))}.html">{heading}</a> {question}</li>'
        for name, (heading, question) in titles.items()
    )
    text = f'<h1>{html.escape(title)}</h1>\n<ul class="contents">{"".join(items)}</ul>'
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])


def _lessons(folder: Path | None) -> list[Path]:
    if folder is None:
        return originals()
    paths = sorted(path for path in folder.glob("*.ipynb") if not path.name.startswith("."))
    if not paths:
        raise MissingFileError(f"There are no notebooks in {folder}.")
    return paths


def build_site(target: Path, folder: Path | None, title: str, solutions: bool) -> Iterator[Path]:
    """Write the site of the notebooks in `folder`, or of the course, and give each page in turn."""
    paths = _lessons(folder)
    if target.resolve() == paths[0].parent.resolve():
        raise InputError("The site would overwrite the notebooks. Give it a folder of its own.")
    notebooks = {path.name: _read(path, solutions) for path in paths}
    titles = {name: title_of(notebook, name) for name, notebook in notebooks.items()}
    site = html.escape(title)
    with file_errors("write", target):
        target.mkdir(parents=True, exist_ok=True)
    write_text(target / "nnopt.js", '"use strict";\n' + view_script("explorer", "question"))
    write_text(target / "nnopt.css", (_HERE / "site.css").read_text("utf-8") + style_sheet())
    contents = _page(_contents(title, titles), Prose("", set()), title=site, site=site)
    write_text(target / "index.html", contents)
    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:  # a lesson may write files, and the installation is no place for them
            folder = Path(shutil.copytree(paths[0].parent, Path(scratch, "course")))
        for name, notebook in notebooks.items():
            write_text(target / name, nbformat.writes(notebook))
            run_notebook(notebook, name, folder)
            about = {"title": titles[name][0], "site": site, "notebook": quote(name)}
            if (target / "lite").is_dir():
                about["lite"] = f"lite/notebooks/index.html?path={quote(name)}"
            page = target / f"{name.removesuffix('.ipynb')}.html"
            write_text(page, _page(notebook, Prose(name, set(notebooks)), **about))
            yield page
