"""The page of a report: its sections, and the files that it offers."""

import base64
import html
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.atomic import as_file, as_path, file_errors, replacing, write_text
from nnopt._base.codec import MissingCode
from nnopt._base.errors import MissingCodeError
from nnopt._base.table import Table, table_of_columns
from nnopt._base.words import counted
from nnopt._engine.tracing import is_ours
from nnopt._experiments.runs.ranking import NOT_APART
from nnopt._experiments.tuning.descriptions import protocol_text, workload_names
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.tables import FOR_TARGET, workload_table
from nnopt._problems.suite import CREDITS
from nnopt._problems.surfaces.catalog import as_surface
from nnopt._problems.surfaces.surface import Surface
from nnopt._report import figures
from nnopt._report.card import card
from nnopt._widgets.explorer.view import explore, page_of

_MOST_SECTIONS = 24
_TYPES = {"pdf": "application/pdf", "svg": "image/svg+xml", "csv": "text/csv", "tex": "text/plain"}
_LIMITS = (
    "These problems have at most {size:,} variables and {steps:,} steps. Rankings often change "
    "with the size of the model, the batch and the length of training, so they are no evidence "
    "about large models, nor about attention, convolutions or normalisation unless a problem has "
    "them.",
    "Cost is counted in gradient evaluations. The time and the memory of a step are not in the "
    "ranking, and that flatters a rule with costly steps.",
    "A target counts as reached the first time that the loss is seen below it, so a noisy curve "
    "can get there by a lucky dip. Read the score beside the curves and the final losses.",
    "Entrants are tuned and ranked on the training loss. A lower one need not generalise better.",
    "Only {tuned} tuned, on a grid. Every other setting is as entered. Tuning those, or a finer "
    "grid, could change the order of entrants that lie close.",
    "The intervals treat these problems as a random sample of all problems, which they are not, "
    "and no test is corrected for the number of comparisons. If a rule was developed on these "
    "problems, its results here are optimistic.",
)


def _address(name: str, content: bytes) -> str:
    return f"data:{_TYPES[name.rpartition('.')[2]]};base64,{base64.b64encode(content).decode()}"


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _not_saved(name: str | None) -> str:
    return f"the result was loaded from a file, which does not hold the code of {name}"


class _Page:
    """Its methods give HTML, and gather the downloads in `files`."""

    def __init__(self, result: Tournament, about: Sequence[str]) -> None:
        self.result, self.about = result, about
        self.files: dict[str, bytes] = {}

    def _links(self, stem: str, **contents: bytes) -> str:
        named = {f"{stem}.{ending}": content for ending, content in contents.items()}
        self.files |= named
        links = (f'<a download="{n}" href="{_address(n, c)}">{n}</a>' for n, c in named.items())
        return f'<p class="files">{" ".join(links)}</p>'

    def figure(self, stem: str, figure: Figure, words: str) -> str:
        source = _address(".svg", figures.rendered(figure, "svg"))
        links = self._links(stem, pdf=figures.rendered(figure, "pdf"))
        return f'<img alt="{html.escape(words)}" src="{source}">{links}'

    def table(self, stem: str, table: Table, captioned: bool = True) -> str:
        kept = {k: v for k, v in table.columns().items() if not k.endswith(FOR_TARGET)}
        shown = table_of_columns(kept).to_html()
        note = f'<p class="note">{html.escape(table.caption)}</p>' if captioned else ""
        links = self._links(stem, tex=table.to_latex().encode(), csv=table.to_csv().encode())
        return f'<div class="table">{shown}</div>{note}{links}'

    def _verdict(self, table: Table) -> Iterator[str]:
        columns, count = table.columns(), len(self.result._details)
        for label in self.about:
            i = columns["optimizer"].index(label)
            place = 1 + sum(score > columns["score"][i] for score in columns["score"])
            near = columns[NOT_APART][i]
            yield _text(
                "p",
                f"{label} is number {place} of {len(table.rows)}, with a score of "
                f"{columns['score'][i]:.2f} (from {columns['from'][i]:.2f} to "
                f"{columns['to'][i]:.2f}), and reaches {columns['targets reached'][i]} of "
                f"{counted(count, 'target')}. "
                + (f"These problems can't tell it from {near}." if near else ""),
            )
        seeds = len(self.result._levels.seeds)
        if edges := {
            k: n // seeds
            for k, n in zip(self.result.labels, self.result.on_edge.sum(0), strict=True)
            if n
        }:
            named = ", ".join(f"{label} on {n} of {count}" for label, n in edges.items())
            yield _text(
                "p",
                f"The best setting lies on the edge of its range for {named}, so a wider range "
                "might do better.",
            )
        if count < 5:
            yield _text(
                "p", f"With {counted(count, 'target')}, the intervals understate the uncertainty."
            )

    def ranking(self) -> Iterator[str]:
        table = self.result.table("profile")
        yield from self._verdict(table)
        yield self.figure(
            "profile", figures.ranking(self.result, table), "Scores and performance profile"
        )
        yield self.table("ranking", table)

    def limits(self) -> Iterator[str]:
        levels, trials = self.result._levels, self.result._trials
        tuned = list(dict.fromkeys(name for axis in trials.values() for name in axis))
        facts = {"size": max(one.size for one in levels.surfaces), "steps": levels.steps[-1]}
        names = " and ".join(tuned) + (" were" if tuned[1:] else " was")
        items = (_text("li", line.format(**facts, tuned=names)) for line in _LIMITS)
        yield f"<ul>{''.join(items)}</ul>"

    def rules(self) -> Iterator[str]:
        for i, label in enumerate(self.about, 1):
            opt = self.result.optimizers[label]
            yield _text("h3", label)
            if lines := opt.equations():
                for line in lines:
                    source = _address(".svg", figures.equation(line.latex))
                    yield f'<img class="equation" alt="{html.escape(line.text)}" src="{source}">'
                body = " \\\\\n".join(line.latex.replace(" = ", " &= ", 1) for line in lines)
                yield self._links(
                    f"equations-{i}", tex=f"\\begin{{align*}}\n{body}\n\\end{{align*}}\n".encode()
                )
            else:
                rule = type(opt).update
                is_missing = isinstance(rule, MissingCode)
                reason = _not_saved(rule.__name__) if is_missing else opt.execution.reason
                yield _text("p", f"It has no equations here, because {reason}.")
        yield _text("h3", "Measured properties")
        yield self.table("properties", card(self.result.optimizers))

    def problems(self) -> Iterator[str]:
        names, whole = workload_names(self.result), self.result.table("problem")
        yield _text(
            "p",
            "Left: each entrant as tuned for the final loss. Right: that loss at each rate, with "
            f"a large marker at the best. {whole.caption}",
        )
        for i, name in enumerate(names[:_MOST_SECTIONS]):
            yield _text("h3", name)
            yield self.figure(
                f"problem-{i + 1}",
                figures.workload(self.result, i),
                f"Loss curves and sensitivity to the rate on {name}",
            )
            table = workload_table(self.result, [i])
            target = self.result._details[i].target
            table.caption = f"{name}, with a target of {target:.4g}. {table.caption}"
            yield self.table(f"problem-{i + 1}", table, captioned=False)
        more = ""
        if len(names) > _MOST_SECTIONS:
            more = f"The first {_MOST_SECTIONS} of {len(names):,} are shown. "
        yield _text("p", f"{more}To download: all problems in one table, and every contest.")
        yield self._links("problems", tex=whole.to_latex().encode(), csv=whole.to_csv().encode())
        yield self._links("contests", csv=self.result.to_csv().encode())

    def race(self) -> Iterator[str]:
        first = self.result._levels.surfaces[0]
        can_draw = isinstance(first, Surface) and not isinstance(first._source, MissingCode)
        surface = first if can_draw else as_surface("rosenbrock")
        field = {}
        for label, opt in self.result.optimizers.items():
            constant = opt.replace(schedule=None)
            try:
                field[label] = constant.replace(lr=surface.rate_for(constant))
            except MissingCodeError as error:
                yield _text("p", f"{label} is left out, because {_not_saved(error.name)}.")
        if not field:
            return
        view = explore(surface, field)
        try:
            page = page_of(view)
        finally:
            view.close()
        yield _text(
            "p",
            "Drag the start or a rate. These rates make a good picture: they are not tuned, and "
            "this race is not in the ranking. A rule that can't be traced keeps the path that it "
            "had.",
        )
        yield f'<iframe title="A race in two variables" srcdoc="{html.escape(page)}"></iframe>'

    def protocol(self) -> Iterator[str]:
        result = self.result
        yield _text("p", protocol_text(result, brief=True))
        rows = [
            [
                one.name,
                one.size,
                one._batches.count if one._data is not None else None,
                one._batches.size if one._data is not None else None,
                min(one._layout.dtype, result.loss.dtype).name,
            ]
            for one in result._levels.surfaces
        ]
        yield self.table(
            "protocol", Table(["problem", "variables", "samples", "batch", "type"], rows)
        )
        tuned = {name for axis in result._trials.values() for name in axis}
        settings = [
            [
                label,
                ", ".join(
                    f"{n}={v!r}"
                    for n, v in opt.settings.items()
                    if n not in tuned
                    and (
                        opt._fields[n].group == "rule"
                        or n in opt._given
                        or (n == "weight_decay" and v)
                    )
                ),
            ]
            for label, opt in result.optimizers.items()
        ]
        yield self.table("settings", Table(["optimizer", "settings that were not tuned"], settings))
        for word, credit in CREDITS.items():
            if any(one.name.startswith(word) for one in result._levels.surfaces):
                yield _text("p", credit)
        yield _text("p", result._versions or "The versions were not recorded.")


def write_report(result: Tournament, path: Any, about: Any, folder: Any) -> None:
    """As `Tournament.report` describes it."""
    if not hasattr(path, "write"):
        as_file(path)
    if about is None:
        about = [label for label, opt in result.optimizers.items() if not is_ours(opt)]
    about = [
        checks.choice("label", one, result.labels)
        for one in ([about] if isinstance(about, str) else about)
    ]
    page, others = _Page(result, about), len(result.labels) - len(about)
    title = (
        f"{', '.join(about)} beside {counted(others, 'tuned baseline')}"
        if about and others
        else "Tuned optimizers, compared"
    )
    sections = {
        "Ranking": page.ranking,
        "What this can't show": page.limits,
        "The rule" if about else "The rules": page.rules,
        "Problem by problem": page.problems,
        "A live race": page.race,
        "Protocol and versions": page.protocol,
    }
    body = [part for name, write in sections.items() for part in (_text("h2", name), *write())]
    frame = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    head, _, tail = frame.replace("TITLE", html.escape(title)).rpartition("SECTIONS")
    write_text(path, head + "\n".join(body) + tail)
    if folder is not None:
        with file_errors("make the folder", folder := as_path(folder)):
            folder.mkdir(exist_ok=True)
        for name, content in page.files.items():
            with replacing(folder / name) as file:
                file.write(content)
