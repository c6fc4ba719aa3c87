"""Call a user's code on symbols, and see whether it does anything that a graph would leave out."""

import contextvars
import gc
import itertools
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from nnopt._base.errors import RuleError
from nnopt._base.origins import package_of
from nnopt._expression.surroundings import Surroundings
from nnopt._expression.symbols import Tracer, Untraceable
from nnopt._expression.typed import Provoked, TypedTracer

T = TypeVar("T")
DIFFERS = "it does not compute the same thing on real numbers, or at every call"

# The compiled modules whose functions only compute. Any other may read a clock or write a file.
_PURE = {"builtins", "numpy", "math", "cmath", "itertools", "collections", "sys", "re", "array"}
_PURE |= {"_abc", "_bisect", "_collections", "_contextvars", "_functools", "_heapq", "_operator"}
_PURE |= {"_sre", "_struct", "_thread", "_warnings", "_weakref"}
_EFFECTS = {"print": "it prints", "input": "it asks for input", "warn": "it warns"}
_EFFECTS |= {"urandom": "it draws random numbers"}


class _Stopped(BaseException):
    """Ends a call before its effect. `except Exception` does not catch it."""


def _effect(function: Any) -> str:
    """What a compiled function would do beside computing, or ""."""
    name, module = function.__name__, function.__module__
    if module is None:  # a method
        owner = function.__self__
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = next((kind.__module__ for kind in kinds if name in vars(kind)), "builtins")
    impure = package_of(module) not in _PURE
    return _EFFECTS.get(name) or f"it calls {module.lstrip('_')}.{name}" * impure


def _hooked(
    get: Callable[[], Any], put: Callable[[Any], None], hook: Any, call: Callable[[], T]
) -> T:
    """`call()` under one of Python's hooks. If a profiler or debugger has it, in a new thread."""

    def work() -> T:
        collecting = gc.isenabled()
        try:
            gc.disable()  # what a finaliser does is not the doing of this call
            put(hook)
            return call()
        finally:
            put(None)
            if collecting:
                gc.enable()

    if get() is None:
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, work).result()


def _is_aside(frame: types.FrameType) -> bool:
    """Whether it is part of an import or a signal handler, and not of the code being watched."""
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in range(1, signal.NSIG)}
    stack = (caller.f_code for caller, _ in traceback.walk_stack(frame))
    codes = itertools.takewhile(
        lambda code: code.co_filename != _hooked.__code__.co_filename, stack
    )
    return any(
        code in handlers or code.co_filename.startswith("<frozen importlib") for code in codes
    )


def without_effects(call: Callable[[], T], surroundings: Surroundings) -> T:
    """`call()`, unless it prints, reads a clock or the like, or changes its surroundings."""
    effects: list[str] = []

    def hook(frame: types.FrameType, event: str, function: Any) -> None:
        if event == "c_call" and frame.f_globals.get("__package__") != __package__:
            effect = _effect(function)
            if effect and not _is_aside(frame):
                effects.append(effect)
                raise _Stopped

    def refuse_effects() -> None:
        if name := surroundings.changed():
            effects.append(f"it changes {name}")
        if effects:
            raise Untraceable(effects[0]) from None

    try:
        result = _hooked(sys.getprofile, sys.setprofile, hook, call)
    except (Exception, _Stopped):
        refuse_effects()
        raise
    refuse_effects()
    return result


@contextmanager
def refusals(tracer: Tracer) -> Iterator[None]:
    """Around a call on symbols: end it with the first reason why it can't be traced."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (RuleError, Provoked):
        raise
    except Exception as error:  # if the code is simply wrong, a call on real values will say so
        reason = str(error) if isinstance(error, Untraceable) else f"on symbols it raises {error!r}"
        raise Untraceable(tracer.refusal or reason) from error
    if tracer.refusal:
        raise Untraceable(tracer.refusal)


def _instructions(call: Callable[[], Any], surroundings: Surroundings) -> list[Any]:
    """The way that `call` takes through the user's code."""
    taken: list[Any] = []

    def hook(frame: types.FrameType, event: str, _: Any) -> Any:
        if frame.f_code not in surroundings.codes:
            return None
        frame.f_trace, frame.f_trace_opcodes = hook, True
        if event == "opcode":
            taken.append((frame.f_code, frame.f_lasti))
        return hook

    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame has asked
    _hooked(sys.gettrace, sys.settrace, hook, call)
    return taken


def check_branches(
    tracer: TypedTracer,
    on_symbols: Callable[[int], Any],
    on_numbers: Callable[[], Any],
    surroundings: Surroundings,
) -> None:
    """Refuse code that could take another way on real values than `tracer` saw it take.

    `on_symbols(n)` traces it again, and provokes an error in operation n.
    """
    if any(code.co_exceptiontable for code in surroundings.codes):
        for risk in tracer.risks.values():
            try:
                without_effects(lambda risk=risk: on_symbols(risk), surroundings)  # type: ignore[misc]
            except Provoked:
                continue
            raise Untraceable("it catches an error that only real numbers raise")
    if "type" in surroundings.words:  # unlike isinstance, it sees through a symbol
        real = _instructions(on_numbers, surroundings)
        if real != _instructions(lambda: on_symbols(-1), surroundings)[: len(real)]:
            raise Untraceable("it tests the type of a value")


def agree(traced: Any, real: Any) -> bool:
    """Whether two arrays are equal but for rounding. Python's complex roots count as NaN."""
    real = np.where(np.imag(real) == 0, np.real(real), np.nan)
    return bool(np.isclose(traced, real, 1e-9, 0, equal_nan=True).all())


@contextmanager
def on_trial(surroundings: Surroundings) -> Iterator[None]:
    """Around all calls that the user did not ask for: they leave nothing behind."""
    if surroundings.unwatched:
        raise Untraceable(f"it reads {surroundings.unwatched}")
    with surroundings.restored(), np.errstate(all="ignore"):
        try:
            yield
        except (RuleError, Untraceable):
            raise
        except Exception as error:
            raise Untraceable(f"on trial values it raises {error!r}") from error
        if name := surroundings.changed():
            raise Untraceable(f"it changes {name}")
