"""One whole step of one array: what the engine does first, and then the optimizer's own rule.

This code runs on symbols when a rule is traced, and on whole arrays when it can't be.
"""

import inspect
import re
import zlib
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.errors import RuleError, caret_hint, suggestion
from nnopt._base.seeding import present_seed
from nnopt._engine.objective import Regularised

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer

RUNNING: ContextVar["Optimizer | None"] = ContextVar("running", default=None)
"""The optimizer whose `update` is being called."""


def signature_of(
    cls: Any, keywords: tuple[str, ...] = ("f", "rng")
) -> tuple[tuple[str, ...], set[str]]:
    """The names between g and t in `update`, and which of the `keywords` it takes."""
    parameters = list(inspect.signature(cls.update).parameters.values())
    listed = ", ".join(p.name for p in parameters)
    taken = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name in keywords}
    parameters = [p for p in parameters if p.name not in taken]
    plain = all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    names = [p.name for p in parameters]
    swapped = names[1:2] in (["g"], ["grad"])
    if not plain or swapped or len(names) < 4 or names[-1] != "t":
        hint = ""
        if names[-2:-1] == ["t"] and names[-1] in keywords:
            hint = f" To get {names[-1]}, end with (t, *, {names[-1]})."
        raise RuleError(
            f"{cls.__name__}.update must take (self, x, g, any state slots, t), with t last, "
            f"but it takes ({listed}).{hint}"
        )
    return tuple(names[3:-1]), taken


def generator(opt: "Optimizer", tensor: object, t: int) -> np.random.Generator:
    """The `rng` of one step of one tensor. Nothing is carried over, so nothing needs saving."""
    place = zlib.crc32(str(tensor).encode())
    return np.random.default_rng([opt.settings["rng_seed"], present_seed(), place, t])


def starts_by_itself(opt: "Optimizer") -> bool:
    """Whether the user wrote its `init`. Ours are plain arithmetic on the settings."""
    return not type(opt).init.__module__.startswith("nnopt.") or opt._inside is not None


def first_values(opt: "Optimizer", x: Any) -> Mapping[str, Any]:
    """What `init` gives, checked."""
    values = checked_starts(opt.name, opt.init(x), opt._slots)
    return {opt._solution: x, **values} if opt._solution else values


def checked_starts(name: str, values: Any, slots: Sequence[str]) -> Mapping[str, Any]:
    """First values for some of the slots."""
    if not isinstance(values, Mapping):
        raise RuleError(f"{name}.init must return a dict from slot names to first values.")
    if unknown := values.keys() - slots:
        slot = unknown.pop()
        raise RuleError(
            f"{name}.init returns {slot!r}, which is not among the slots that update takes. "
            + suggestion(slot, slots)
        )
    return values


def call_update(opt: "Optimizer", *args: Any, **keywords: Any) -> tuple[Any, ...]:
    """What `update` returns, checked."""
    try:
        results = opt.update(*args, **keywords)
    except NameError as error:
        raise RuleError(
            f"{opt.name}.update: {error}. If that is a state slot, list it between g and t; "
            "if it is a setting, write self. before it."
        ) from error
    except TypeError as error:
        if hint := caret_hint(error):
            raise RuleError(f"{opt.name}.update uses ^.{hint}") from error
        if not re.search(r"converted to Python scalars|must be Tensor", str(error)):
            raise
        raise RuleError(
            f"{opt.name}.update: {error}. A rule gets NumPy or CuPy arrays, so use np.sqrt and the "
            "like, not those of math or torch."
        ) from error
    return checked_results(opt.name, results, opt._slots)


def checked_results(name: str, results: Any, slots: Sequence[str]) -> tuple[Any, ...]:
    """The new x and a value for each slot."""
    if not isinstance(results, tuple | list):
        results = () if results is None else (results,)
    if len(results) != 1 + len(slots) or any(result is None for result in results):
        count = sum(result is not None for result in results)
        hint = "" if count else " Is the return statement missing?"
        if 0 < count <= len(slots):
            hint = " Is a slot forgotten?"
        raise RuleError(
            f"{name}.update must return {1 + len(slots)} value(s), "
            f"({', '.join(['x', *slots])}), but it returned {count}.{hint}"
        )
    return tuple(results)


def clip_factor(clip_norm: Any, rescale_grad: Any, norm: Any, xp: Any = np) -> Any:
    """The factor that enforces `clip_norm` on gradients of that `norm`, once they are rescaled."""
    return xp.minimum(clip_norm / abs(rescale_grad * norm), 1)


def prepared(opt: "Optimizer", x: Any, g: Any, clip: Any) -> tuple[Any, Any]:
    """x and g as the rule gets them. `clip` is the factor that enforces `clip_norm`."""
    if opt.rescale_grad != 1:
        g = opt.rescale_grad * g
    if opt.clip_norm:
        g = clip * g
    if opt.clip_value:
        g = np.minimum(np.maximum(g, -opt.clip_value), opt.clip_value)
    if opt.weight_decay:
        if opt.decay == "coupled":
            g = g + opt.weight_decay * x
        elif opt.decay == "decoupled":
            x = (1 - opt.lr * opt.weight_decay) * x
        elif opt.decay == "unscaled":
            x = (1 - opt.weight_decay) * x
    return x, g


def whole_step(
    opt: "Optimizer",
    x: Any,
    g: Any,
    slots: Sequence[Any],
    t: Any,
    clip: Any,
    f: Any = None,
    rng: np.random.Generator | None = None,
) -> tuple[Any, ...]:
    """The new x and the new slots."""
    decay = opt.weight_decay if opt.decay == "coupled" else 0
    if opt._takes_f and (decay or opt.rescale_grad != 1):
        f = Regularised(f, opt.rescale_grad, decay)
    x, g = prepared(opt, x, g, clip)
    keywords = {"f": f} if opt._takes_f else {}
    if opt._takes_rng:
        keywords["rng"] = rng
    token = RUNNING.set(opt)
    try:
        return call_update(opt, x, g, *slots, t, **keywords)
    finally:
        RUNNING.reset(token)


def looked_up(opt: "Optimizer", x: Any, g: Any, f: Any) -> Any:
    """The gradient that a wrapper such as SAM puts in g's place, before all else."""
    if opt.rescale_grad < 0:  # it climbs
        return -opt._gradient(x, -g, Regularised(f, -1, 0))
    return opt._gradient(x, g, f)


def lone_step(
    opt: "Optimizer", x: Any, g: Any, slots: Sequence[Any], t: Any, clip: Any, f: Any
) -> tuple[Any, ...]:
    """`whole_step` with `looked_up`, for an array that is all the parameters."""
    if opt._looks_first:
        g = looked_up(opt, x, g, f)
        if opt.clip_norm:
            clip = clip_factor(opt.clip_norm, opt.rescale_grad, np.linalg.norm(g))
    return whole_step(opt, x, g, slots, t, clip, f)
