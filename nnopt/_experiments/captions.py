"""The caption writer: how the runs of any result were made, in one sentence."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._engine.compiling import for_shape
from nnopt._engine.conventions import CONVENTIONS, family
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.rules import FOR_HIDDEN_MATRICES
from nnopt._experiments.baselines import is_network
from nnopt._experiments.steppers import ForeignOptimizer
from nnopt._experiments.trial import Bounds
from nnopt._problems.batches import MOST_SCORED, Reader
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface

_TENSORS = {
    "matrix": "hidden matrices",
    "vector": "vectors such as biases and norms",
    "embedding": "embeddings",
    "output": "the output layer",
    "*": "the rest",
}


def value_text(value: Any) -> str:
    """A setting's value, short."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def setting_text(name: str, value: Any) -> str:
    """A setting as legends and captions show it."""
    if isinstance(value, float) and 0.999 < value < 1:  # four digits could round it to 1
        return f"{name}={1 - float(f'{1 - value:.2g}'):.15g}"
    if callable(value):
        value = getattr(value, "__name__", value)
    return f"{name}={value_text(value)}"


def point_text(point: Iterable[float]) -> str:
    """As in "(-1.2, 1)"."""
    shown = [f"{u:.4g}" for u in itertools.islice(point, 7)]
    return shown[0] if len(shown) == 1 else f"({', '.join(shown[:6] + ['...'] * len(shown[6:]))})"


def problem_text(problem: Problem) -> str:
    """Its name, with its parameters."""
    own = problem.params if isinstance(problem, Surface) else {}
    params = ", ".join(setting_text(*item) for item in own.items())
    return f"{problem.name} ({params})" if params else problem.name


def start_text(problem: Problem, start: Array) -> str:
    """A flat point. An empty one is the problem's own for each seed."""
    if not len(start):
        return "the seed's own start"
    if len(start) <= 3:
        return point_text(start)
    is_own = np.allclose(start, problem._start_for(), 1e-6, 0)
    return "the problem's start" if is_own else f"a start of norm {np.linalg.norm(start):.4g}"


def data_text(problem: Problem, seed: str) -> str:
    """The clause on batches."""
    count, size = problem._batches.count, problem._batches.size
    if problem._data is None:
        return ""
    text = f"batches of {size:,} from {count:,} samples, {seed}"
    if size == count:
        text = f"all {count:,} samples at every step"
    if isinstance(problem._data, Reader) and count > MOST_SCORED:
        text += f"; the training loss is on a fixed {MOST_SCORED:,} of them"
    return text


def seeds_vary_text(problem: Problem, has_own_start: bool, noise: float) -> str:
    """The clause on what differs from seed to seed."""
    start = "the initial weights" if problem._data is not None else "the start"
    sources = {
        start: has_own_start,
        "the order of the batches": problem._batches.per_epoch > 1,
        "dropout or other random draws": problem._is_random,
        "the noise": noise,
    }
    varied = " and ".join(name for name, holds in sources.items() if holds)
    text = f"the seeds vary {varied or 'what the optimizers draw at random'}"
    return text if has_own_start else f"{text}, and not {start}"


def _part_texts(opt: Optimizer, varied: Collection[str]) -> list[str]:
    """Which tensors get which optimizer, with the settings that are not the defaults."""
    if not isinstance(opt, Partition):
        return []
    texts: list[str] = []
    for key, part in opt.parts.items():
        tuned = [name for name in part._fields if opt._reaches(varied, key, name)]
        own = {
            "lr": f"lr × {part.lr:g}" if part.lr != 1 else "",
            "weight_decay": f"weight decay {part.weight_decay or 0:g}",
            "schedule": repr(part.schedule) if part.schedule else "",
            "": _changed(part, ["weight_decay", *tuned]),
        }
        told = ", ".join(text for name, text in own.items() if text and name not in tuned)
        tensors = _TENSORS.get(key, key) if texts or key != "*" else "all tensors"
        texts.append(f"{part.name} on {tensors}" + (f" ({told})" if told else ""))
    return texts


def _partition_clauses(optimizers: Mapping[str, Optimizer], varied: Collection[str]) -> list[str]:
    """A part that several Partitions have is named once."""
    owners: dict[str, list[str]] = {}
    for label, opt in optimizers.items():
        for text in _part_texts(opt, varied):
            owners.setdefault(text, []).append(label)
    groups: dict[tuple[str, ...], list[str]] = {}
    for text, labels in owners.items():
        groups.setdefault(tuple(labels), []).append(text)
    return [
        f"{' and '.join(labels)} use{'' if labels[1:] else 's'} {', '.join(texts)}"
        for labels, texts in sorted(groups.items(), key=lambda group: len(group[0]))
    ]


def on_vectors(problem: Problem | None, opt: Optimizer) -> bool:
    """Whether another library's optimizer is made for matrices, and gets none."""
    return (
        problem is not None
        and isinstance(opt, ForeignOptimizer)
        and opt._misses_matrices(problem._layout)
    )


def values_text(name: str, values: Array) -> str:
    """The few values of an axis, or the range of its many."""
    if len(values) <= 4 or values.dtype.kind not in "iuf":
        return f"{name} = {', '.join(map(value_text, values.tolist()))}"
    low, high = value_text(values.min().item()), value_text(values.max().item())
    return f"{len(values):,} values of {name} from {low} to {high}"


def for_each(values: dict[str, str], form: str, otherwise: str = "") -> str:
    """One clause if all entrants agree, else one for each value with the labels that have it."""
    groups: dict[str, list[str]] = {}
    for label, value in values.items():
        groups.setdefault(value, []).append(label)
    if len(groups) == 1:
        return form.format(*groups) if all(groups) else otherwise
    clauses = (f"{form.format(v)} for {', '.join(labels)}" for v, labels in groups.items() if v)
    return "; ".join(clauses)


def _clipping(opt: Optimizer) -> str:
    limits = {"norm": opt.clip_norm, "value": opt.clip_value}
    return " and ".join(f"{name} {limit:g}" for name, limit in limits.items() if limit)


def _changed(opt: Optimizer, silent: Collection[str]) -> str:
    """The settings that differ from their convention's defaults and have no other clause."""
    if isinstance(opt, Partition):  # its parts have a clause of their own
        return setting_text("rescale_grad", opt.rescale_grad) if opt.rescale_grad != 1 else ""
    usual = {name: field.default for name, field in opt._fields.items()}
    usual |= CONVENTIONS.get(opt.convention, {}).get(family(type(opt)) or "", {})
    usual |= dict.fromkeys(opt._without_default if isinstance(opt, ForeignOptimizer) else ())
    told = {*silent, "lr", "clip_norm", "clip_value", "schedule", "convention"}
    told |= {"decay"} if opt.decay == "own" and "decay" not in opt._given else set()
    told |= {"weight_decay"} if opt.weight_decay else set()
    return ", ".join(
        setting_text(name, value)
        for name, value in opt.settings.items()
        if name not in told and repr(value) != repr(usual[name])
    )


def _spends_more(opt: Optimizer) -> bool:
    if not opt._needs_f:
        return False
    program = for_shape(opt.replace(), (2,), np.float64)
    return isinstance(program, str) or program.calls > 0


def _arithmetic(
    problem: Problem | None,
    optimizers: Mapping[str, Optimizer],
    varied: Collection[str],
    told: Collection[str],
) -> list[str]:
    """Clauses on clipping, conventions and each changed setting, silent on `varied` and `told`."""
    limits = {"clip_norm", "clip_value"} & {*varied}
    off = dict.fromkeys(limits, 0.0)
    plain = {label: opt.replace(**off) if off else opt for label, opt in optimizers.items()}

    def decay(opt: Optimizer) -> str:
        is_told = "weight_decay" in varied or isinstance(opt, Partition)
        return f"{opt.weight_decay:g}" if opt.weight_decay and not is_told else ""

    def is_muon_alone(opt: Optimizer) -> bool:
        return type(opt) in FOR_HIDDEN_MATRICES and problem is not None and is_network(problem)

    def clause(form: str, value: Callable[[Optimizer], str], otherwise: str = "") -> str:
        return for_each({label: value(opt) for label, opt in plain.items()}, form, otherwise)

    def remark(text: str, holds: Callable[[Optimizer], bool]) -> str:
        return clause("{}", lambda opt: text if holds(opt) else "")

    return [
        clause("gradients clipped to {}", _clipping, "" if limits else "no clipping"),
        clause(
            "schedule {}",
            lambda o: repr(o.schedule) if o.schedule and "schedule" not in varied else "",
        ),
        clause("weight decay {}", decay),
        *_partition_clauses(plain, varied),
        remark("Muon on every tensor, and not only on hidden matrices", is_muon_alone),
        clause("{}", lambda o: _changed(o, {*varied, *told})),
        remark(
            "lr scales the move", lambda o: isinstance(o, ForeignOptimizer) and not o._takes_rate
        ),
        remark("no matrix, so a fallback like Adam", lambda o: on_vectors(problem, o)),
        remark("extra evaluations in a step", lambda o: "f" not in told and _spends_more(o)),
        clause("{} convention", lambda o: "" if "convention" in varied else o.convention),
    ]


def _box_text(box: Bounds | None) -> str:
    if not box:
        return ""
    return "a box" if len(box) > 3 else str(box[0] if len(box) == 1 else box)


class Setup(NamedTuple):
    """How one optimizer was run."""

    optimizer: Optimizer
    clauses: Sequence[str]  # on its steps, starts and batches; empty ones are left out
    noise: str | None = None  # "" if there was none, and None if that goes without saying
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
    """What all the labels share is said once, and the rest with the labels that it holds for.

    The caller itself speaks of the settings that are `varied` or `told`.
    """

    def clause(form: str, texts: Iterable[str], otherwise: str = "") -> str:
        return for_each(dict(zip(setups, texts, strict=True)), form, otherwise)

    has_batches = has_batches or (problem is not None and problem._is_seeded)
    optimizers, openings, noises, boxes, dtypes = zip(*setups.values(), strict=True)
    clauses = [clause("{}", texts) for texts in zip(*openings, strict=True)]
    if None not in noises:
        clauses.append(clause("{}", noises, "" if has_batches else "no noise"))
    clauses.append(clause("kept inside {}", map(_box_text, boxes)))
    clauses.append(clause("{}", ("float32" if one == np.float32 else "" for one in dtypes)))
    clauses += _arithmetic(problem, dict(zip(setups, optimizers, strict=True)), varied, told)
    return f"{subject}: {'; '.join(filter(None, [*clauses, *closing]))}."
