"""What a user's code can reach outside itself, noted so that a change can be seen and undone.

A graph holds the values that globals, closures and attributes had while it was traced. So the
code must not change them, and the graph is out of date once anyone else has.
"""

import array
import contextlib
import copy
import dis
import functools
import io
import itertools
import operator
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.origins import is_library, package_of

_MOST_OBJECTS = 2000  # the nearest are watched
_MOST_BYTES = 1 << 20  # of one array
_ABSENT = object()
_ATOMS = (float, int, str, bytes, type(None), np.generic, np.ufunc)
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType | types.MethodWrapperType: ("__self__",),
    staticmethod | classmethod | functools._lru_cache_wrapper: ("__wrapped__",),
    property: ("fget", "fset"),
    functools.partial: ("func", "args", "keywords"),
}


class _Names(NamedTuple):
    """What a piece of code and the functions inside it mention."""

    codes: tuple[types.CodeType, ...]
    words: frozenset[str]
    globals: tuple[str, ...]
    imports: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> _Names:
    codes = [code]
    for each in codes:
        codes += [value for value in each.co_consts if isinstance(value, types.CodeType)]
    steps = [step for each in codes for step in dis.get_instructions(each)]
    words = {word for each in codes for word in (*each.co_names, *each.co_consts)}
    words = {word for word in words if isinstance(word, str)}
    used = words if "globals" in words else {s.argval for s in steps if "GLOBAL" in s.opname}
    imports = (step.argval for step in steps if step.opname == "IMPORT_NAME")
    return _Names(tuple(codes), frozenset(words), tuple(sorted(used)), tuple(imports))


class _Note(NamedTuple):
    name: str
    is_same: Callable[[], bool]
    restore: Callable[[], Any]


def _identical(now: Any, before: Any) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)


def _rebind(owner: Any, name: str, value: Any) -> None:
    """Set or delete a global, or an attribute without the owner's own `__setattr__`."""
    base: Any = type if isinstance(owner, type) else object
    with contextlib.suppress(KeyError, AttributeError):
        if value is _ABSENT:
            (dict.__delitem__ if type(owner) is dict else base.__delattr__)(owner, name)
        else:
            (dict.__setitem__ if type(owner) is dict else base.__setattr__)(owner, name, value)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return _ABSENT


class Surroundings:
    """The values within reach of `roots`, as they are now.

    The search follows the user's own functions and classes, and the names that they mention. It
    does not enter a library's code.
    """

    def __init__(self, *roots: Any) -> None:
        self.words: set[str] = set()
        """The names and texts in that code, and the texts that it can reach."""
        self.codes: set[types.CodeType] = set()
        self.places: set[Any] = set()
        """Where it can keep data. Two pieces of code with a place in common can communicate."""
        self.unwatched = ""
        """What lies within reach, and could change unseen or for good."""
        self._notes: list[_Note] = []
        # The user's own code may be installed like a library.
        code = (root for root in roots if isinstance(root, type | types.FunctionType))
        self._own = {package_of(root.__module__) for root in code} - {"nnopt", "numpy"}
        self._spaces: list[tuple[Mapping[str, Any], set[str]]] = []  # with the names followed
        self._waiting = deque(("its own state", root) for root in roots)
        seen: dict[int, Any] = {}
        while self._waiting and len(seen) < _MOST_OBJECTS:
            name, value = self._waiting.popleft()
            if type(value) is str:  # it may be given to getattr
                self.words.add(value)
            elif id(value) not in seen and not issubclass(type(value), _ATOMS):
                seen[id(value)] = value
                self._visit(name, value)
            if not self._waiting:
                self._follow_attributes()
        self._waiting.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # it means nothing in another process

    def changed(self) -> str:
        """The name of something that is no longer as it was, or ""."""
        for name, is_same, _ in self._notes:
            if not is_same():
                return name
        return ""

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Undo what the block changes."""
        try:
            yield
        finally:
            for note in self._notes:
                if not note.is_same():
                    note.restore()

    def _is_users(self, module: object) -> bool:
        return package_of(module) in self._own or not is_library(module)

    def _follow(self, name: str, values: Iterable[Any]) -> None:
        self._waiting += zip(itertools.repeat(name, _MOST_OBJECTS), values, strict=False)

    def _found(self, space: Any, name: str, value: Any) -> None:
        self._waiting.append((name, value))
        if not (callable(value) or isinstance(value, types.ModuleType)):
            self.places.add((id(space), name))

    def _follow_attributes(self) -> None:
        for space, followed in self._spaces:
            for name in self.words - followed:
                if space is vars(np) and name == "random":
                    self._waiting.append((name, np.random))  # NumPy imports it on first use
                elif name in space:
                    self._found(space, name, space[name])
            followed |= self.words

    def _binding(self, owner: Any, key: str, name: str) -> None:
        """Note a global, a closure's variable or a slot."""
        read = functools.partial(_attribute, owner, key)
        if type(owner) is dict:
            read = functools.partial(owner.get, key, _ABSENT)
        old = read()
        self._notes.append(_Note(name, lambda: read() is old, lambda: _rebind(owner, key, old)))
        if old is not _ABSENT:
            self._found(owner, name, old)

    def _namespace(self, name: str, owner: Any, whole: bool = True) -> None:
        """Note the attributes of an instance, function, class or module, or those mentioned."""
        space = vars(owner)
        old = dict(space)
        values, now = list(old.values()), space.values()

        def differing() -> list[str]:
            keys = {*old, *space} if whole else self.words
            return [key for key in keys if space.get(key, _ABSENT) is not old.get(key, _ABSENT)]

        def restore() -> None:
            for key in differing():
                _rebind(owner, key, old.get(key, _ABSENT))

        self._notes.append(_Note(name, lambda: _identical(now, values) or not differing(), restore))
        self._spaces.append((space, set()))

    def _function(self, function: types.FunctionType) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        if not self._is_users(function.__globals__.get("__name__")):  # it may decorate the user's
            self._follow(code.co_name, (_attribute(cell, "cell_contents") for cell in cells))
            return
        names = _names(code)
        self.words |= names.words
        self.codes.update(names.codes)
        for name, cell in zip(code.co_freevars, cells, strict=True):
            self._binding(cell, "cell_contents", name)
        for name in names.globals:
            self._binding(function.__globals__, name, name)
        for name in names.imports:
            self._follow(name, map(sys.modules.get, (name, package_of(name))))
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._follow(f"a default argument of {code.co_name}", defaults)
        self._namespace(f"an attribute of {code.co_name}", function)

    def _data(self, name: str, value: Any) -> None:
        """Note the content of a container, an array or a random generator."""
        numpy_random = sys.modules.get("numpy.random")
        generators: tuple[type, ...] = (random.Random,)
        if numpy_random:
            generators += numpy_random.RandomState, numpy_random.BitGenerator
            value = value.bit_generator if isinstance(value, numpy_random.Generator) else value
        if isinstance(value, dict | list | set | deque):
            now = value.values() if isinstance(value, dict) else value
            items, old = list(now), dict(value) if isinstance(value, dict) else list(value)
            note = _Note(name, lambda: _identical(now, items), lambda: _refill(value, old))
            self._follow(name, items)
        elif isinstance(value, np.ndarray | array.array | bytearray):
            if np.asarray(value).nbytes > _MOST_BYTES:
                self.unwatched = f"{name}, an array too large to watch"
                return
            saved, raw = copy.copy(value), np.asarray(value).tobytes()
            whole = ... if isinstance(value, np.ndarray) else slice(None)
            write = functools.partial(operator.setitem, value, whole, saved)
            note = _Note(name, lambda: np.asarray(value).tobytes() == raw, write)
        elif isinstance(value, generators) and not isinstance(value, random.SystemRandom):
            source: Any = value
            state = pickle.dumps(source.__getstate__())
            note = _Note(
                "the state of a random generator",
                lambda: pickle.dumps(source.__getstate__()) == state,
                lambda: source.__setstate__(pickle.loads(state)),
            )
        else:
            return
        self._notes.append(note)
        self.places.add(id(value))

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._function(value)
        elif issubclass(kind, types.ModuleType):
            if self._is_users(value.__name__):
                self._namespace(f"an attribute of {value.__name__}", value)
            else:
                self._spaces.append((vars(value), set()))
        elif issubclass(kind, type):
            if self._is_users(value.__module__):
                self._namespace(f"an attribute of {value.__name__}", value)
                special = (v for key, v in vars(value).items() if key[:2] == "__" and callable(v))
                self._follow(name, (*value.__bases__, *special))  # these are called unmentioned
        elif kind is tuple:
            self._follow(name, value)
        else:
            self._data(name, value)
            self._instance(name, value)

    def _instance(self, name: str, value: Any) -> None:
        kind = type(value)
        parts = next((keys for k, keys in _WRAPPERS.items() if issubclass(kind, k)), ())
        self._follow(name, (getattr(value, key, None) for key in parts))
        self._follow(name, value if issubclass(kind, tuple) else ())
        if users := self._is_users(kind.__module__):
            self._waiting.append((name, kind))
            for key in (key for base in kind.__mro__ for key in vars(base).get("__slots__", ())):
                self._binding(value, key, name)
        elif hasattr(kind, "__next__") and not issubclass(kind, io.IOBase):
            self.unwatched = f"{name}, an iterator"
        if isinstance(held := _attribute(value, "__dict__"), dict):
            self._namespace(name, value, whole=users)  # a library's object may keep caches
            if package_of(kind.__module__) == "nnopt":  # a schedule may hold the user's function
                self._follow(name, (v for v in held.values() if callable(v) or type(v) is tuple))
