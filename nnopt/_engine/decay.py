"""Decide who applies weight decay when a user's class does not set `decay`.

If the rule reads `weight_decay`, it applies the decay itself. Otherwise the engine does.
"""

import inspect
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt._base.errors import RuleError
from nnopt._engine.constructors import has_own_init
from nnopt._engine.conventions import user_classes
from nnopt._engine.settings import without_traced
from nnopt._engine.tracing import (
    ANY_VECTOR,
    NoState,
    Operand,
    safe_copy,
    trace,
    traced_init,
    usual_operand,
)
from nnopt._engine.whole_step import RUNNING
from nnopt._expression.expr import Untraceable
from nnopt._expression.graph import Graph

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def _graph(opt: "Optimizer", like: Operand) -> Graph:
    """Trace the step without any weight decay from the engine."""
    copy = safe_copy(opt, decay="own")
    vars(copy)["weight_decay"] = copy.weight_decay or 0.01  # so that `if self.weight_decay` holds
    return trace(copy, like).graph


def _constructor_takes_decay(opt: "Optimizer") -> bool:
    cls = type(opt)
    return has_own_init(cls) and "weight_decay" in inspect.signature(cls.__init__).parameters


def _mentions_decay(code: types.CodeType) -> bool:
    """Return whether the code, or a function inside it, mentions `weight_decay`."""
    nested = [part for part in code.co_consts if isinstance(part, types.CodeType)]
    return "weight_decay" in (*code.co_names, *code.co_consts) or any(map(_mentions_decay, nested))


def _methods_with_decay(opt: "Optimizer") -> set[str]:
    """Return the names of the user's methods that mention `weight_decay`."""
    names = set()
    for cls in user_classes(type(opt)):
        for name, value in vars(cls).items():
            code = getattr(value.fget if type(value) is property else value, "__code__", None)
            if code and name != "__init__" and _mentions_decay(code):
                names.add(name)
    return names


def _applied_by(opt: "Optimizer") -> str:
    """Return "rule" or "engine", or "unknown" if the rule can't be traced for every shape."""
    shaped = [ANY_VECTOR] if opt._joint else [Operand((3, 4)), Operand((2, 2)), Operand((2,))]
    shaped = [operand._replace(dtype=np.dtype(float)) for operand in shaped]
    methods = _methods_with_decay(opt)
    is_traced = False
    for like in (usual_operand(opt), *shaped):
        try:
            graph = _graph(opt, like)
            if "p_weight_decay" in graph.inputs:
                return "rule"
            if methods and type(opt).init.__module__ != "nnopt._engine.optimizer":
                starts = traced_init(opt, like, decay="own")
                if "p_weight_decay" in Graph.of(starts.values()).inputs:
                    return "rule"
            if _constructor_takes_decay(opt):  # it may store the value under another name
                other = opt.replace(weight_decay=opt.weight_decay / 2 or 0.01)
                if _graph(other, like) != graph:
                    return "rule"
        except Untraceable:
            continue
        if like.dtype is None:
            return "engine"
        is_traced = True
    if not is_traced and opt.weight_decay and (methods or _constructor_takes_decay(opt)):
        raise _undeclared_decay_error(opt)
    return "unknown"


def _undeclared_decay_error(opt: "Optimizer") -> RuleError:
    return RuleError(
        f"{opt.name} reads weight_decay, but it can't be traced, so nnopt can't tell whether it "
        'applies the decay itself. If it does, write decay = "own" in the class. If nnopt should, '
        'write decay = "coupled" or "decoupled".'
    )


def _cached_applied_by(opt: "Optimizer") -> str:
    derived = opt._memory.derived
    if derived.decay is None:
        derived.decay = _applied_by(without_traced(opt)[0])
    return derived.decay


class DecayFromGraph:
    """A descriptor for the hyperparameter `decay`.

    Unless the user sets it, its value is "own" exactly if the traced rule reads `weight_decay`.
    """

    def __get__(self, opt: "Optimizer | None", cls: "type[Optimizer]") -> Any:
        default = cls._fields["decay"].default
        if opt is None:
            return default
        stored = vars(opt).get("decay", default)
        if isinstance(opt._memory, NoState) or "decay" in opt._given:
            return stored
        if _cached_applied_by(opt) == "rule":
            return "own"
        return "coupled" if stored == "own" else stored

    def __set__(self, opt: "Optimizer", value: str) -> None:
        vars(opt)["decay"] = value


def _is_unknown(opt: Any) -> bool:
    """Return whether neither the user nor a trace says who applies the decay."""
    if isinstance(opt._memory, NoState) or "decay" in opt._given:
        return False
    if opt._inside:
        return _is_unknown(opt._current_base())
    is_inferred = isinstance(inspect.getattr_static(opt, "decay"), DecayFromGraph)
    return is_inferred and _cached_applied_by(opt) == "unknown"


class GuardedWeightDecay:
    """A descriptor for the hyperparameter `weight_decay`.

    It raises an error if a rule that could not be traced reads it, because the decay might then be
    applied twice.
    """

    def __get__(self, opt: "Optimizer | None", cls: "type[Optimizer]") -> Any:
        default = cls._fields["weight_decay"].default
        if opt is None:
            return default
        value = vars(opt).get("weight_decay", default)
        running = RUNNING.get()
        is_in_rule = running is not None and running._memory is opt._memory
        if is_in_rule and type(value) is float and value and _is_unknown(running):
            raise _undeclared_decay_error(opt)
        return value

    def __set__(self, opt: "Optimizer", value: float) -> None:
        vars(opt)["weight_decay"] = value
