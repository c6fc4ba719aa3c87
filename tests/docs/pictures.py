"""Make the manual's pictures from its own examples: `python -m tests.docs.pictures [PAGE ...]`.

The images that directly follow a code block are that block's, and the file name says what is drawn:

    explorer*.png   a screenshot of the view that the block ends with, in JupyterLab
    report-*.png    a figure from the report that the block's `nnopt bench` writes
    *.gif           the file of that name that the block writes
    any other       the block's matplotlib figures, in order

All the pages take some minutes, and need Chromium, PyTorch, Optax and the `suite` extra.
"""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tempfile
import types
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from PIL import Image

import nnopt
from nnopt._cli.main import main
from nnopt._report import figures
from nnopt.plot._figure import png
from tests.browser.lab import Lab, chromium
from tests.browser.view import View
from tests.docs.generated import DOCS

FIGURES = DOCS / "figures"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
DPI = 80
BLOCK = re.compile(
    r"^(<!-- needs: [^\n]* -->\n)?```(\w+)\n(.*?)^```\n((?:\n*!\[[^\n]*\n)*)",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    needs_peer: bool
    language: str
    code: str
    pictures: list[str]

    def named(self, pattern):
        return [name for name in self.pictures if Path(name).match(pattern)]

    @property
    def stills(self):
        """The pictures that stand for matplotlib figures."""
        return [
            name for name in self.named("*.png") if not name.startswith(("explorer", "report-"))
        ]


def examples(text, language=None):
    return [
        Example(bool(needs), written_in, code, re.findall(r"figures/([^)]+)\)", images))
        for needs, written_in, code, images in BLOCK.findall(text)
        if language in (None, written_in)
    ]


def run(blocks, script):
    """Run the examples in the module `script`, and yield each with the figures that it drew."""
    for example in blocks:
        exec(example.code, vars(script))
        yield example, [plt.figure(number) for number in plt.get_fignums()]
        plt.close("all")


def draw_figures(text):
    script = sys.modules["example"] = types.ModuleType("example")
    for example, drawn in run(examples(text, "python"), script):
        for name, figure in zip(example.stills, drawn, strict=True):
            (FIGURES / name).write_bytes(png(figure, DPI))
        for name in example.named("*.gif"):
            shutil.copy(name, FIGURES / name)


def draw_report(text):
    """The page's first Python example is the file that its command names."""
    for example in examples(text, "sh"):
        if example.named("report-*"):
            arguments = shlex.split(example.code)[1:]
            rule_file = Path(arguments[1].partition(":")[0])
            rule_file.write_text(examples(text, "python")[0].code, "utf-8")
            main([*arguments, "-o", "result.npz"])
            result = nnopt.load("result.npz")
            ranking = figures.ranking(result, result.table("profile"))
            (FIGURES / "report-ranking.png").write_bytes(png(ranking, DPI))


def photograph_views(text):
    blocks = examples(text, "python")
    while blocks and not blocks[-1].named("explorer*"):
        blocks.pop()
    if not blocks:
        return
    with chromium() as browser, contextlib.closing(Lab(Path.cwd(), browser)) as lab:
        notebook = lab.open(viewport={"width": 1366, "height": 1100})
        for example in blocks:
            output = notebook.run(example.code)
            for name in example.named("explorer*"):
                view = View(output.locator(".nnopt").first)
                view.worked()
                notebook.page.wait_for_timeout(1500)  # for the last transition to end
                image = Image.open(io.BytesIO(view.root.screenshot())).convert("RGB")
                image.quantize().save(FIGURES / name, optimize=True)
            notebook.clear()


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        text = page.read_text("utf-8")
        if any(example.pictures for example in examples(text)):
            print(page.name, flush=True)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                draw_figures(text)
                draw_report(text)
                photograph_views(text)
