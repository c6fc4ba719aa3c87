"""Compile every kind of table with a real LaTeX: `python -m tests.release.latex`.

It needs pdflatex and pdffonts, which Debian has in texlive-latex-base and poppler-utils.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import nnopt

CLASSES = ("", "twocolumn", "12pt", "a4paper,11pt")
FAULTS = ("Overfull", "too large", "multiply defined", "undefined")
LABELS = ["Adam", "W" * 40, "a_b & 50% #1 {x} ~ ^ \\ $", "m̂ ∇ β₁ ≤ 10⁻³", "a long name " * 6]


def write_files(folder):
    def moons():
        return nnopt.MLP([2, 6, 2])

    train, held_out = nnopt.datasets.split(*nnopt.datasets.moons(60))
    network = nnopt.problems.network(
        moons, *train, batch_size=8, validation=held_out, test=held_out
    )
    field = {label: nnopt.Adam(beta1=0.2 * i) for i, label in enumerate(LABELS)}
    over = {"lr": (1e-3, 1), "schedule": [None, nnopt.schedules.Cosine(1, warmup=0.1, per="run")]}
    bowls = [nnopt.problems.quadratic(5, condition) for condition in (2, 10, 100)]
    study = nnopt.tournament([*bowls, network], field, steps=(20, 200), over=over, budget=4)
    study.report(folder / "report.html", folder=folder)
    tuned = nnopt.tune(network, [*field.values(), "muon"], steps=20, over=over, budget=4)
    tables = [study.table(by) for by in ("optimizer", "contest", "factor")]
    tables += [tuned.table(), tuned.table().select(*tuned.table().header)]
    tables.append(nnopt.compare("rosenbrock", [nnopt.SGD(1), *field.values()]).table())
    tables.append(nnopt.sweep("booth", "adam", 12, {"lr": [0.1, 1]}, 20).table(200))
    for i, table in enumerate(tables):
        (folder / f"table-{i}.tex").write_text(table.to_latex(), "utf-8")
    nnopt.plot.scores(tuned).figure.savefig(folder / "scores.pdf")


def check(folder):
    inputs = [file.name for file in sorted(folder.glob("*.tex")) if "equations" not in file.name]
    for figure in folder.glob("*.pdf"):
        assert "Type 3" not in subprocess.check_output(["pdffonts", figure], text=True), figure
    body = "\n".join(rf"Text.\input{{{name}}}\clearpage" for name in inputs)
    for options in CLASSES:
        page = rf"\documentclass[{options}]{{article}}\begin{{document}}{body}\end{{document}}"
        (folder / "paper.ltx").write_text(page, "utf-8")
        for _ in range(2):  # the second run resolves the references
            command = ["pdflatex", "-interaction=nonstopmode", "paper.ltx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        faults = [line for line in done.stdout.splitlines() if any(f in line for f in FAULTS)]
        assert done.returncode == 0 and not faults, (options, faults or done.stdout[-2000:])
        print(f"article[{options}]: {len(inputs)} tables fit")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as name:
        write_files(Path(name))
        check(Path(name))
