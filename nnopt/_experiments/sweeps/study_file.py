"""The finished runs of a long study, kept in a file from which it can go on."""

import hashlib
import time
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.archive import damage_errors, read_archive, write_archive
from nnopt._base.atomic import as_file
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.tracing import is_ours
from nnopt._experiments.captions import problem_text
from nnopt._experiments.runs.eager import ending
from nnopt._experiments.sweeps.grid import Axis
from nnopt._experiments.sweeps.outcome import Outcome, OutcomeSpec
from nnopt._experiments.trial import Trial
from nnopt._problems.layout import to_host
from nnopt._problems.problem import Problem

Order = tuple[Trial, Sequence[Axis], OutcomeSpec]  # one sweep
_SECONDS = 1.0  # at least, between two writes


def _digest(*parts: Any) -> str:
    found = hashlib.sha256()
    for _, part in nest.flatten(list(parts)):
        if hasattr(part, "shape") and (part := to_host(part)).dtype.kind != "O":
            found.update(repr(part.shape).encode() + part.tobytes())
        else:
            found.update(repr(part.tolist() if hasattr(part, "shape") else part).encode())
    return found.hexdigest()[:16]


def _code(function: Any) -> Any:
    """Without its place in a file, which an edit elsewhere moves."""
    code = getattr(function, "__code__", function)
    if not isinstance(code, types.CodeType):
        return code if isinstance(code, str | float | int | tuple) else None
    return code.co_code, code.co_names, [*map(_code, code.co_consts)]


def _rounded(values: Any) -> list[str]:
    return [f"{value:.4e}" for value in np.ravel(values)[:50]]  # another machine rounds otherwise


def _of_problem(problem: Problem) -> str:
    with np.errstate(all="ignore"):
        probes = [[*problem._scores(problem._start_for() + u).values()] for u in (0, 0.37)]
    given = [problem._data, problem._held_out.get("validation"), problem._batches.size]
    given.append(problem._start_for(1))
    if "test" in problem._held_out:
        given.append(problem._held_out["test"])
    return _digest(problem_text(problem), _code(problem._source), _rounded(probes), given)


def _of_rule(trial: Trial, opt: Optimizer) -> Any:
    """What its code does, which a changed global may alter."""
    if is_ours(opt):
        return None
    if isinstance(program := opt._program(), Program):
        return program.graph
    short = trial._replace(steps=3)
    ends = [_rounded(ending(short, short.beginning()).x) for _ in range(2)]
    return _code(opt._innermost().update), ends[0] == ends[1] and ends[0]  # it may be random


# Settings that older files lack, with the values at which the rule does what it did then.
_NEWER = {"d_coef": 1.0, "safeguard_warmup": False}


def _of_entrant(trial: Trial) -> str:
    trial = trial.fitted()
    opt: Optimizer = trial.optimizer
    rules = [_of_rule(trial, member) for member in opt._members()]
    settings = {
        name: _code(v) if isinstance(v, types.FunctionType) else v
        for name, v in opt.settings.items()
        if not (is_ours(opt) and _NEWER.get(name, ...) == v)
    }
    return _digest(
        opt.name,
        settings,
        rules,
        _rounded(trial.rates(trial.beginning())[:: trial.steps // 50 + 1]),
    )


def _described(order: Order) -> dict[str, str]:
    trial, axes, wanted = order
    return {
        "problems": _of_problem(trial.problem),
        "steps, noise, box, type or metric": _digest(
            trial.steps, trial.noise, trial.box, trial.dtype.name, [*wanted]
        ),
        "settings to try, starts or seeds": _digest(
            [[*axis.items()] for axis in axes], trial.seed, trial.start
        ),
        "optimizers or their code": _of_entrant(trial),
    }


class StudyFile:
    """The first sweeps, and further `terms`, say which study it is."""

    def __init__(self, path: Any, orders: Sequence[Order], terms: Any = None) -> None:
        self.path, self._due = as_file(path), 0.0
        described = [_described(order) for order in orders]
        self._keys = {
            id(order): _digest(each) for order, each in zip(orders, described, strict=True)
        }
        self._orders = orders  # so that their ids stay taken
        self._study = {
            name: _digest([*dict.fromkeys(each[name] for each in described)])
            for name in described[0]
        }
        self._study["seeds to report on or target"] = _digest(terms)
        self._arrays: dict[str, Array] = {}
        if self.path.exists():
            self._read()
        self.write()  # now, so that a path that can't be written costs no work

    def _read(self) -> None:
        content, self._arrays = read_archive(self.path)
        if not isinstance(content, dict) or content.get("kind") != "study":
            raise FormatError(f"{self.path} holds no study's trials. Give checkpoint another name.")
        with damage_errors(str(self.path)):
            theirs = content["data"]["digests"]["items"]
            differing = [name for name, own in self._study.items() if theirs[name] != own]
        if differing:
            what = differing[0].replace(" or metric", ", metric, tolerance, record or track")
            raise FormatError(
                f"{self.path} is from another study: the {what} differ. It is left as it "
                "is. Give checkpoint another name, or delete that file."
            )

    def attach(self, order: Order, blank: Outcome) -> tuple[Outcome, Array]:
        """The results so far and which runs have them, for the caller to fill in further."""
        key, found = self._keys.get(id(order)) or _digest(_described(order)), []
        fresh = {**blank._asdict(), "done": np.empty(len(blank.losses), bool)}
        for name, array in fresh.items():
            found.append(self._arrays.setdefault(f"{key}/{name}", np.zeros_like(array)))
            if found[-1].shape != array.shape:
                raise FormatError(f"{self.path} is damaged: its arrays do not fit together.")
        return Outcome(*found[:-1]), found[-1]

    def write(self, only_if_due: bool = False) -> None:
        """Writing takes at most a tenth of the time."""
        if not only_if_due or time.perf_counter() >= self._due:
            began, data = time.perf_counter(), {"digests": self._study}
            data["results"] = {name: {"kind": "array", "name": name} for name in self._arrays}  # type: ignore[misc]
            data = {name: {"kind": "dict", "items": items} for name, items in data.items()}  # type: ignore[dict-item]
            write_archive(self.path, {"kind": "study", "data": data}, self._arrays)
            self._due = began + max(_SECONDS, 10 * (time.perf_counter() - began))
