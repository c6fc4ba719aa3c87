"""Write captions. A caption says in one sentence how the runs of a result were made."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.compiling import program_for_shape
from nnopt._engine.defaults import defaults_under
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.rules import FOR_HIDDEN_MATRICES
from nnopt._experiments.baselines import is_network
from nnopt._experiments.config import Bounds
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._problems.batches import MAX_SCORED_SAMPLES, BatchReader
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface

_ROLE_TEXTS = {
    "matrix": "hidden matrices",
    "vector": "vectors such as biases and norms",
    "embedding": "embeddings",
    "output": "the output layer",
    "*": "the rest",
}
_MAX_COORDINATES = 6


def value_text(value: object) -> str:
    """Format the value of a hyperparameter. A float gets four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def hyperparameter_text(name: str, value: object) -> str:
    """Format a hyperparameter as "name=value", for legends and captions."""
    if isinstance(value, float) and 0.999 < value < 1:  # four digits could round it to 1
        return f"{name}={1 - float(f'{1 - value:.2g}'):.15g}"
    if callable(value):
        value = getattr(value, "__name__", value)
    return f"{name}={value_text(value)}"


def point_text(point: Iterable[float]) -> str:
    """Format a point, as in "(-1.2, 1)". A long point ends with "..."."""
    shown = [f"{value:.4g}" for value in itertools.islice(point, _MAX_COORDINATES + 1)]
    if len(shown) == 1:
        return shown[0]
    if len(shown) > _MAX_COORDINATES:
        shown[-1] = "..."
    return f"({', '.join(shown)})"


def problem_text(problem: Problem) -> str:
    """Return the problem's name, followed by the parameters of its formula if it has any."""
    params = problem.params if isinstance(problem, Surface) else {}
    listed = ", ".join(hyperparameter_text(name, value) for name, value in params.items())
    return f"{problem.name} ({listed})" if listed else problem.name


def start_text(problem: Problem, start: Array) -> str:
    """Describe a flat start. An empty array means that each seed has a different start."""
    if not len(start):
        return "the seed's own start"
    if len(start) <= 3:
        return point_text(start)
    if np.allclose(start, problem._start_for(), 1e-6, 0):
        return "the problem's start"
    return f"a start of norm {np.linalg.norm(start):.4g}"


def data_text(problem: Problem, seed: str) -> str:
    """Describe the batches, or return "" if the problem has no data."""
    count, size = problem._batches.count, problem._batches.size
    if problem._data is None:
        return ""
    if size == count:
        text = f"all {count:,} samples at every step"
    else:
        text = f"batches of {size:,} from {count:,} samples, {seed}"
    if isinstance(problem._data, BatchReader) and count > MAX_SCORED_SAMPLES:
        text += f"; the training loss is on a fixed {MAX_SCORED_SAMPLES:,} of them"
    return text


def seeds_vary_text(problem: Problem, has_own_start: bool, noise: float) -> str:
    """Describe what differs from seed to seed."""
    start = "the initial weights" if problem._data is not None else "the start"
    sources = {
        start: has_own_start,
        "the order of the batches": problem._batches.per_epoch > 1,
        "dropout or other random draws": problem._is_random,
        "the noise": noise,
    }
    varied = " and ".join(name for name, varies in sources.items() if varies)
    text = f"the seeds vary {varied or 'what the optimizers draw at random'}"
    return text if has_own_start else f"{text}, and not {start}"


def _part_texts(opt: Optimizer, varied: Collection[str]) -> list[str]:
    """Describe each part of a Partition: its optimizer, tensors and changed hyperparameters."""
    if not isinstance(opt, Partition):
        return []
    texts: list[str] = []
    for key, part in opt.parts.items():
        tuned = [name for name in part._fields if opt._sets_in_part(varied, key, name)]
        details = {
            "lr": f"lr × {part.lr:g}" if part.lr != 1 else "",
            "weight_decay": f"weight decay {part.weight_decay or 0:g}",
            "schedule": repr(part.schedule) if part.schedule else "",
            "": _changed_text(part, ["weight_decay", *tuned]),
        }
        listed = ", ".join(text for name, text in details.items() if text and name not in tuned)
        tensors = "all tensors" if key == "*" and not texts else _ROLE_TEXTS.get(key, key)
        text = f"{part.name} on {tensors}"
        texts.append(f"{text} ({listed})" if listed else text)
    return texts


def _partition_clauses(optimizers: Mapping[str, Optimizer], varied: Collection[str]) -> list[str]:
    """Describe the parts of all Partitions. A part that several of them share is named once."""
    labels_by_text: dict[str, list[str]] = {}
    for label, opt in optimizers.items():
        for text in _part_texts(opt, varied):
            labels_by_text.setdefault(text, []).append(label)
    groups: dict[tuple[str, ...], list[str]] = {}
    for text, labels in labels_by_text.items():
        groups.setdefault(tuple(labels), []).append(text)
    return [
        f"{' and '.join(labels)} {'use' if len(labels) > 1 else 'uses'} {', '.join(texts)}"
        for labels, texts in sorted(groups.items(), key=lambda group: len(group[0]))
    ]


def lacks_matrix(problem: Problem | None, opt: Optimizer) -> bool:
    """Whether `opt` is another library's optimizer for matrices, and the problem has no matrix."""
    return (
        problem is not None
        and isinstance(opt, ForeignOptimizer)
        and opt._lacks_matrix(problem._layout)
    )


def values_text(name: str, values: Array) -> str:
    """List the values of a swept hyperparameter, or state their range if there are many."""
    if len(values) <= 4 or values.dtype.kind not in "iuf":
        return f"{name} = {', '.join(map(value_text, values.tolist()))}"
    low, high = value_text(values.min().item()), value_text(values.max().item())
    return f"{len(values):,} values of {name} from {low} to {high}"


def clause_by_label(values: dict[str, str], form: str, otherwise: str = "") -> str:
    """Fill the template `form` with each different value in a dict from labels to values.

    If all labels have the same value, the result is one clause, or `otherwise` if that value is
    empty. If they differ, each clause ends with its labels, as in "weight decay 0.1 for Adam".
    """
    groups: dict[str, list[str]] = {}
    for label, value in values.items():
        groups.setdefault(value, []).append(label)
    if len(groups) == 1:
        (value,) = groups
        return form.format(value) if value else otherwise
    return "; ".join(
        f"{form.format(value)} for {', '.join(labels)}" for value, labels in groups.items() if value
    )


def _clipping_text(opt: Optimizer) -> str:
    limits = {"norm": opt.clip_norm, "value": opt.clip_value}
    return " and ".join(f"{name} {limit:g}" for name, limit in limits.items() if limit)


def _changed_text(opt: Optimizer, omitted: Collection[str]) -> str:
    """List the hyperparameters that differ from the defaults and that no other clause names."""
    if isinstance(opt, Partition):  # _partition_clauses describes its parts
        return (
            hyperparameter_text("rescale_grad", opt.rescale_grad) if opt.rescale_grad != 1 else ""
        )
    defaults = defaults_under(type(opt), opt.convention)
    if isinstance(opt, ForeignOptimizer):
        defaults |= dict.fromkeys(opt._without_default)
    skipped = {*omitted, "lr", "clip_norm", "clip_value", "schedule", "convention"}
    if opt.decay == "own" and "decay" not in opt._given:
        skipped.add("decay")
    if opt.weight_decay:
        skipped.add("weight_decay")
    return ", ".join(
        hyperparameter_text(name, value)
        for name, value in opt.settings.items()
        if name not in skipped and repr(value) != repr(defaults[name])
    )


def _has_extra_evaluations(opt: Optimizer) -> bool:
    """Whether a step may evaluate the loss or its gradient at additional points."""
    if not opt._needs_f:
        return False
    program = program_for_shape(opt.replace(), (2,), np.float64)
    return isinstance(program, str) or program.calls > 0


def _optimizer_clauses(
    problem: Problem | None,
    optimizers: Mapping[str, Optimizer],
    varied: Collection[str],
    told: Collection[str],
) -> list[str]:
    """Describe clipping, conventions and changed hyperparameters, except `varied` and `told`."""
    varied_clipping = {"clip_norm", "clip_value"} & {*varied}
    if varied_clipping:
        switched_off = dict.fromkeys(varied_clipping, 0.0)
        optimizers = {label: opt.replace(**switched_off) for label, opt in optimizers.items()}

    def schedule_text(opt: Optimizer) -> str:
        return repr(opt.schedule) if opt.schedule and "schedule" not in varied else ""

    def decay_text(opt: Optimizer) -> str:
        is_named_elsewhere = "weight_decay" in varied or isinstance(opt, Partition)
        return f"{opt.weight_decay:g}" if opt.weight_decay and not is_named_elsewhere else ""

    def is_muon_alone(opt: Optimizer) -> bool:
        return type(opt) in FOR_HIDDEN_MATRICES and problem is not None and is_network(problem)

    def has_no_native_lr(opt: Optimizer) -> bool:
        return isinstance(opt, ForeignOptimizer) and not opt._has_native_lr

    def evaluates_more(opt: Optimizer) -> bool:
        return "f" not in told and _has_extra_evaluations(opt)

    def clause(form: str, text_of: Callable[[Optimizer], str], otherwise: str = "") -> str:
        return clause_by_label(
            {label: text_of(opt) for label, opt in optimizers.items()}, form, otherwise
        )

    def remark(text: str, applies: Callable[[Optimizer], bool]) -> str:
        return clause("{}", lambda opt: text if applies(opt) else "")

    return [
        clause("gradients clipped to {}", _clipping_text, "" if varied_clipping else "no clipping"),
        clause("schedule {}", schedule_text),
        clause("weight decay {}", decay_text),
        *_partition_clauses(optimizers, varied),
        remark("Muon on every tensor, and not only on hidden matrices", is_muon_alone),
        clause("{}", lambda opt: _changed_text(opt, {*varied, *told})),
        remark("lr scales the update", has_no_native_lr),
        remark("no matrix, so a fallback like Adam", lambda opt: lacks_matrix(problem, opt)),
        remark("extra evaluations in a step", evaluates_more),
        clause("{} convention", lambda opt: "" if "convention" in varied else opt.convention),
    ]


def _box_text(box: Bounds | None) -> str:
    if not box:
        return ""
    if len(box) > 3:
        return "a box"
    return str(box[0] if len(box) == 1 else box)


class Setup(NamedTuple):
    """How one optimizer was run."""

    optimizer: Optimizer
    clauses: Sequence[str]  # about the steps, starts and batches; empty ones are left out
    noise: str | None = None  # "" if there was no noise; None leaves noise out of the caption
    box: Bounds | None = None
    dtype: np.dtype[Any] | None = None


def caption(
    subject: str,
    problem: Problem | None,
    setups: Mapping[str, Setup],
    varied: Collection[str] = (),
    told: Collection[str] = (),
    closing: Iterable[str] = (),
    has_batches: bool = False,
) -> str:
    """Return the caption for some optimizers, whose `setups` are given by label.

    A fact that holds for all optimizers is stated once. Any other fact names its optimizers.
    The hyperparameters in `varied` and `told` are left out, because the caller describes them.
    "f" in `told` leaves out the remark on extra evaluations. The `closing` clauses come last.
    """

    def clause(form: str, texts: Iterable[str], otherwise: str = "") -> str:
        return clause_by_label(dict(zip(setups, texts, strict=True)), form, otherwise)

    has_batches = has_batches or (problem is not None and problem._is_seeded)
    optimizers, openings, noises, boxes, dtypes = zip(*setups.values(), strict=True)
    clauses = [clause("{}", texts) for texts in zip(*openings, strict=True)]
    if None not in noises:
        clauses.append(clause("{}", noises, "" if has_batches else "no noise"))
    clauses.append(clause("kept inside {}", map(_box_text, boxes)))
    clauses.append(clause("{}", ("float32" if dtype == np.float32 else "" for dtype in dtypes)))
    clauses += _optimizer_clauses(problem, dict(zip(setups, optimizers, strict=True)), varied, told)
    return f"{subject}: {'; '.join(filter(None, [*clauses, *closing]))}."
