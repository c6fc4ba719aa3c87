"""The checkpoint file of a study, which is one call of `sweep`, `tune` or `tournament`.

The file holds the finished runs, and digests that identify the study. Saved files must keep
working, so the keys and all that goes into a digest must never change.
"""

import hashlib
import time
import types
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnopt._base import nest
from nnopt._base.aliases import FilePath
from nnopt._base.archive import damage_errors, read_archive, write_archive
from nnopt._base.atomic import as_file
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.tracing import has_built_in_rule
from nnopt._experiments.captions import problem_text
from nnopt._experiments.config import RunConfig
from nnopt._experiments.runs.eager import ending
from nnopt._experiments.sweeps.grid import SweepRequest
from nnopt._experiments.sweeps.outcome import Outcome
from nnopt._problems.layout import to_host
from nnopt._problems.problem import Problem

_MIN_WRITE_INTERVAL = 1.0  # seconds
# A digest ignores the last bits of each float64, because processors round powers and sines
# differently. Each file says how many bits its digests ignore.
_IGNORED_BITS = 20
# Hyperparameters that older files lack. At these values the rule does what it did without them.
_ADDED_LATER = {"d_coef": 1.0, "safeguard_warmup": False}
# The words for an error message, where the key in the file does not say enough.
_WORDS_FOR_KEY = {
    "steps, noise, box, type or metric": (
        "steps, noise, box, dtype, metric, tolerance, record or track"
    ),
    "settings to try, starts or seeds": "hyperparameter values to try, starts or seeds",
}


def _digest(ignored_bits: int, *parts: object) -> str:
    sha = hashlib.sha256()
    for _, part in nest.flatten(list(parts)):
        if ignored_bits and isinstance(part, float):
            part = np.float64(part)
        if not hasattr(part, "shape"):
            sha.update(repr(part).encode())
            continue
        array = to_host(part)
        if ignored_bits and array.dtype == np.float64:
            half = np.uint64(1 << (ignored_bits - 1))  # adding it rounds to the nearest value
            array = (array.view(np.uint64) + half) >> np.uint64(ignored_bits)
        if array.dtype.kind == "O":
            sha.update(repr(array.tolist()).encode())
        else:
            sha.update(repr(array.shape).encode() + array.tobytes())
    return sha.hexdigest()[:16]


def _bytecode(function: object) -> object:
    """Return a function's code without its line numbers, which an edit elsewhere would change."""
    code = getattr(function, "__code__", function)
    if not isinstance(code, types.CodeType):
        return code if isinstance(code, str | float | int | tuple) else None
    return code.co_code, code.co_names, [*map(_bytecode, code.co_consts)]


def _rounded(values: ArrayLike) -> list[str]:
    """Return the first values with five digits, because the last digits depend on the machine."""
    return [f"{value:.4e}" for value in np.ravel(values)[:50]]


def _problem_parts(problem: Problem) -> tuple[object, ...]:
    with np.errstate(all="ignore"):
        probes = [[*problem._scores(problem._start_for() + u).values()] for u in (0, 0.37)]
    given = [problem._data, problem._held_out.get("validation"), problem._batches.size]
    given.append(problem._start_for(1))
    if "test" in problem._held_out:
        given.append(problem._held_out["test"])
    return problem_text(problem), _bytecode(problem._source), _rounded(probes), given


def _rule_behaviour(config: RunConfig, opt: Optimizer) -> object:
    """Describe what a user's rule computes. Its code alone would miss a changed global."""
    if has_built_in_rule(opt):
        return None
    program = opt._program()
    if isinstance(program, Program):
        return program.graph
    short = config._replace(steps=3)
    first, second = (_rounded(ending(short, short.beginning()).x) for _ in range(2))
    # The result of a random rule does not identify it.
    return _bytecode(opt._innermost().update), first if first == second else False


def _optimizer_parts(config: RunConfig) -> tuple[object, ...]:
    config = config.fitted()
    opt = config.optimizer
    rules = [_rule_behaviour(config, member) for member in opt._members()]
    hyperparameters = {}
    for name, value in opt.settings.items():
        if has_built_in_rule(opt) and name in _ADDED_LATER and _ADDED_LATER[name] == value:
            continue
        hyperparameters[name] = _bytecode(value) if isinstance(value, types.FunctionType) else value
    learning_rates = config.rates(config.beginning())[:: config.steps // 50 + 1]
    return opt.name, hyperparameters, rules, _rounded(learning_rates)


def _digests(ignored_bits: int, request: SweepRequest) -> dict[str, str]:
    """Return a digest of each aspect of a sweep, so that an error can say which one differs."""
    config, axes, spec = request
    options = config.steps, config.noise, config.box, config.dtype.name, [*spec]
    trials = [[*axis.items()] for axis in axes], config.seed, config.start
    aspects = {
        "problems": _problem_parts(config.problem),
        "steps, noise, box, type or metric": options,
        "settings to try, starts or seeds": trials,
        "optimizers or their code": _optimizer_parts(config),
    }
    return {name: _digest(ignored_bits, *parts) for name, parts in aspects.items()}


class StudyFile:
    """A checkpoint file, open for reading and writing.

    The study is identified by its first sweeps, `requests`, and by any further values in
    `identity`. An existing file must match both.
    """

    def __init__(
        self, path: FilePath, requests: Sequence[SweepRequest], identity: object = None
    ) -> None:
        self.path = as_file(path)
        self._next_write = 0.0
        self._ignored_bits = _IGNORED_BITS
        self._arrays: dict[str, Array] = {}
        saved_digests = self._read() if self.path.exists() else None
        bits = self._ignored_bits
        by_sweep = [_digests(bits, request) for request in requests]
        self._keys = {
            id(request): _digest(bits, digests)
            for request, digests in zip(requests, by_sweep, strict=True)
        }
        self._requests = requests  # keeps them alive, so that no other object gets their ids
        self._study_digests = {
            name: _digest(bits, [*dict.fromkeys(digests[name] for digests in by_sweep)])
            for name in by_sweep[0]
        }
        self._study_digests["seeds to report on or target"] = _digest(bits, identity)
        if saved_digests is not None:
            self._check_same_study(saved_digests)
        self.write()  # a path that can't be written should fail before any work is done

    def _read(self) -> dict[str, str]:
        """Take the results and the number of ignored bits from the file, and return its digests."""
        content, self._arrays = read_archive(self.path)
        if not isinstance(content, dict) or content.get("kind") != "study":
            raise FormatError(
                f"{self.path} is not a checkpoint of a sweep, a tuning or a tournament. Pass "
                "another file name as checkpoint."
            )
        with damage_errors(str(self.path)):
            data = content["data"]
            self._ignored_bits = data.get("ignored_bits", 0)
            if self._ignored_bits not in (0, _IGNORED_BITS):
                raise ValueError(f"ignored_bits is {self._ignored_bits!r:.20}")
            return dict(data["digests"]["items"])

    def _check_same_study(self, saved: dict[str, str]) -> None:
        with damage_errors(str(self.path)):
            changed = [key for key, digest in self._study_digests.items() if saved[key] != digest]
        if changed:
            what = _WORDS_FOR_KEY.get(changed[0], changed[0])
            raise FormatError(
                f"{self.path} is from another study: the {what} differ. The file was not "
                "changed. Pass another file name as checkpoint, or delete that file."
            )

    def attach(self, request: SweepRequest, template: Outcome) -> tuple[Outcome, Array]:
        """Return the saved results of a sweep, and a mask of the runs that are done.

        The caller fills in the other runs, and `write` saves those same arrays.
        """
        bits = self._ignored_bits
        key = self._keys.get(id(request)) or _digest(bits, _digests(bits, request))
        expected = {**template._asdict(), "done": np.empty(len(template.losses), bool)}
        arrays = []
        for name, like in expected.items():
            array = self._arrays.setdefault(f"{key}/{name}", np.zeros_like(like))
            if array.shape != like.shape:
                raise FormatError(
                    f"{self.path} is damaged: its arrays do not fit together. Delete it to start "
                    "again."
                )
            arrays.append(array)
        *results, done = arrays
        return Outcome(*results), done

    def write(self, only_if_due: bool = False) -> None:
        """Save the file. With `only_if_due`, writing takes at most a tenth of the total time."""
        if only_if_due and time.perf_counter() < self._next_write:
            return
        began = time.perf_counter()
        results = {name: {"kind": "array", "name": name} for name in self._arrays}
        data = {
            "digests": {"kind": "dict", "items": self._study_digests},
            "ignored_bits": self._ignored_bits,
            "results": {"kind": "dict", "items": results},
        }
        write_archive(self.path, {"kind": "study", "data": data}, self._arrays)
        self._next_write = began + max(_MIN_WRITE_INTERVAL, 10 * (time.perf_counter() - began))
