"""The page of a report: its sections, and the files that it offers."""

import base64
import html
from collections.abc import Collection, Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nnopt._base import checks
from nnopt._base.atomic import as_file, as_path, file_errors, replacing, write_text
from nnopt._base.cells import cell_text
from nnopt._base.codec import MissingCode
from nnopt._base.errors import MissingCodeError
from nnopt._base.table import Table
from nnopt._base.words import counted
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.tracing import is_ours
from nnopt._experiments.runs.ranking import NOT_APART, heading
from nnopt._experiments.tuning.descriptions import protocol_text, workload_names
from nnopt._experiments.tuning.standings import Tournament
from nnopt._experiments.tuning.tables import COST, FOR_TARGET, statistics_of, workload_table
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
    "can get there by a lucky dip. Read the score beside the curves and the final results.",
    "Only {tuned} tuned, on a grid. Every other setting is as entered. Tuning those, or a finer "
    "grid, could change the order of optimizers that lie close.",
    "The errors and tests on one problem cover the seeds, and not the choice of data or the luck "
    "of the tuning. They are corrected for the pairs on that problem, so among many problems one "
    "may show a false difference. For a claim about all the problems, use the score's test.",
    "The score's interval treats these problems as a random sample of all problems, which they are "
    "not. If a rule was developed on these problems, its results here are optimistic.",
)


def _address(name: str, content: bytes) -> str:
    return f"data:{_TYPES[name.rpartition('.')[2]]};base64,{base64.b64encode(content).decode()}"


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _side_by_side(*figures: str) -> str:
    return f'<div class="figures">{"".join(figures)}</div>'


def _not_saved(name: str | None) -> str:
    return f"the result was loaded from a file, which does not hold the code of {name}"


def main_rule(opt: Optimizer) -> Optimizer:
    """Of a Partition, the part that is the user's own, or else the one for hidden matrices."""
    if not isinstance(opt, Partition):
        return opt
    parts = opt.parts
    own = [part for part in parts.values() if not is_ours(part)]
    return own[0] if own else parts.get("matrix", [*parts.values()][-1])


def _untuned_text(opt: Optimizer, tuned: Collection[str]) -> str:
    def matters(name: str, value: Any) -> bool:
        is_own = opt._fields[name].group == "rule" or name in opt._given
        return name not in tuned and (is_own or (name == "weight_decay" and bool(value)))

    return ", ".join(f"{name}={v!r}" for name, v in opt.settings.items() if matters(name, v))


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

    def figure(self, stem: str, figure: Figure | None, words: str) -> str:
        if figure is None:
            return ""
        source = _address(".svg", figures.rendered(figure, "svg"))
        links = self._links(stem, pdf=figures.rendered(figure, "pdf"))
        image = f'<img alt="{html.escape(words)}" src="{source}">'
        return f"<figure>{image}{_text('figcaption', words)}{links}</figure>"

    def _table_links(self, stem: str, table: Table) -> str:
        latex = table.to_latex(f"tab:{stem}")
        return self._links(stem, tex=latex.encode(), csv=table.to_csv().encode())

    def table(
        self,
        stem: str,
        table: Table,
        also: Sequence[str] = (),
        note: str | None = None,
        first: Sequence[str] = (),
    ) -> str:
        """It shows the columns of a paper, and `also` those. The CSV has them all.

        Those that come `first` can be read on a phone without scrolling.
        """
        names = [n for n in table.header if not table._brief or n in (*table._brief, *also)]
        names.sort(key=lambda name: name not in (table.header[0], *first))
        shown = Table(names, table.select(*names).rows).to_html()
        note = table.caption if note is None else note
        below = f'<p class="note">{html.escape(note)}</p>' if note else ""
        return f'<div class="table">{shown}</div>{below}{self._table_links(stem, table)}'

    def _verdict(self, table: Table) -> Iterator[str]:
        columns, count = table.columns(), len(self.result._details)
        for label in self.about:
            i = columns["optimizer"].index(label)
            place = 1 + sum(score > columns["score"][i] for score in columns["score"])
            low, high, near = (columns[name][i] for name in ("from", "to", NOT_APART))
            interval = "" if low is None else f" (from {low:.2f} to {high:.2f})"
            ties = f" Over these problems it is {NOT_APART} {near}." if near else ""
            yield _text(
                "p",
                f"{label} is number {place} of {len(table.rows)}, with a score of "
                f"{columns['score'][i]:.2f}{interval}, and reaches "
                f"{columns['targets reached'][i]} of {counted(count, 'target')}.{ties}",
            )
        seeds, labels = len(self.result._levels.seeds), self.result.labels
        failed = sum(np.isinf(one.tried).all(axis=1) for one in self.result._details)
        remarks = {
            "The best setting lies on the edge of its range for {}, so a wider range might do "
            "better.": self.result.on_edge.sum(axis=0) // seeds,
            "Every trial diverged or gave NaN for {}.": failed,
        }
        for text, counts in remarks.items():
            if named := [
                f"{k} on {n} of {count}" for k, n in zip(labels, counts, strict=True) if n
            ]:
                yield _text("p", text.format(", ".join(named)))

    def ranking(self) -> Iterator[str]:
        result, table = self.result, self.result.table("profile")
        yield from self._verdict(table)
        yield _side_by_side(
            self.figure("ranking", figures.ranking(result, table), "Each optimizer's score."),
            self.figure(
                "profile",
                figures.performance_profile(result),
                "The performance profile. A score is the mean height of its line.",
            ),
        )
        yield self.table("ranking", table, [NOT_APART])
        if len(result._details) <= _MOST_SECTIONS:
            yield _text("h3", "Final results")
            yield self.table("results", result.table("result"), note=statistics_of(result))

    def limits(self) -> Iterator[str]:
        levels, trials = self.result._levels, self.result._trials
        tuned = list(dict.fromkeys(name for axis in trials.values() for name in axis))
        facts = {"size": max(one.size for one in levels.surfaces), "steps": levels.steps[-1]}
        names = " and ".join(tuned) + (" were" if tuned[1:] else " was")
        items = (_text("li", line.format(**facts, tuned=names)) for line in _LIMITS)
        yield f"<ul>{''.join(items)}</ul>"

    def rules(self) -> Iterator[str]:
        for i, label in enumerate(self.about, 1):
            opt = main_rule(self.result.optimizers[label])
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
        yield self.table(
            "properties", card({k: main_rule(o) for k, o in self.result.optimizers.items()})
        )

    def _problem(self, i: int, name: str) -> Iterator[str]:
        result, stem, one = self.result, f"problem-{i + 1}", self.result._details[i]
        table = workload_table(result, [i])
        table.caption = f"{name}. {table.caption}"
        yield _text("h3", name)
        yield _side_by_side(
            self.figure(stem, figures.final_results(result, i), "The final result of each seed."),
            self.figure(
                f"{stem}-sensitivity",
                figures.sensitivity(result, i),
                "The best trial at each learning rate. A large marker is the chosen one.",
            ),
        )
        yield self.table(stem, table, ["on edge", NOT_APART], "", [heading(one.goal.ranked_by)])
        for_target = None if one.quick_loss is None else figures.curves(result, i, True)
        yield _side_by_side(
            self.figure(f"{stem}-curves", figures.curves(result, i, False), "As tuned above."),
            self.figure(f"{stem}-target", for_target, "As tuned to reach the target soonest."),
        )
        quick = table.select(
            "optimizer", *(n for n in table.header if n.endswith(FOR_TARGET)), COST
        )
        quick.caption = (
            f"{name}: the median number of gradient evaluations until the {one.goal.words} reaches "
            f"{cell_text(one.target)}, with the hyperparameters that were chosen for that."
        )
        yield self.table(f"{stem}-target", quick, first=[COST])

    def problems(self) -> Iterator[str]:
        names, whole = workload_names(self.result), self.result.table("problem")
        yield _text(
            "p",
            "Each optimizer's hyperparameters are chosen twice from the same trials: for the final "
            f"result, and for reaching the target soonest. {statistics_of(self.result)}",
        )
        for i, name in enumerate(names[:_MOST_SECTIONS]):
            yield from self._problem(i, name)
        more = ""
        if len(names) > _MOST_SECTIONS:
            more = f"The first {_MOST_SECTIONS} of {len(names):,} are shown. "
        yield _text("p", f"{more}To download: all problems in one table, and every contest.")
        yield self._table_links("problems", whole)
        yield self._links("contests", csv=self.result.to_csv().encode())

    def race(self) -> Iterator[str]:
        first = self.result._levels.surfaces[0]
        can_draw = isinstance(first, Surface) and not isinstance(first._source, MissingCode)
        surface = first if can_draw else as_surface("rosenbrock")
        field = {}
        for label, opt in self.result.optimizers.items():
            # A surface has no roles to tell apart, so a Partition shows its main rule.
            constant = main_rule(opt).replace(schedule=None)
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
            "Drag the start or a learning rate. These make a good picture: they are not tuned, and "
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
            [f"{label}, for {key}" if key else label, _untuned_text(one, tuned)]
            for label, opt in result.optimizers.items()
            for key, one in (opt.parts if isinstance(opt, Partition) else {"": opt}).items()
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
    body = [
        f'<section id="{write.__name__}">{_text("h2", name)}{"".join(write())}</section>'
        for name, write in sections.items()
    ]
    frame = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    head, _, tail = frame.replace("TITLE", html.escape(title)).rpartition("SECTIONS")
    write_text(path, head + "\n".join(body) + tail)
    if folder is not None:
        with file_errors("make the folder", folder := as_path(folder)):
            folder.mkdir(exist_ok=True)
        for name, content in page.files.items():
            with replacing(folder / name) as file:
                file.write(content)
