"""Decide whether a user's code is safe to trace, from what it reads outside itself.

A graph freezes the values that the code read, and leaves out whatever else the code did. So only
what is known to be safe is allowed. The trace runs on a copy of the code that can reach nothing
else, so it has no effects.
"""

import builtins
import dis
import functools
import math
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from nnopt._expression.expr import Untraceable

_ABSENT = object()
_CONSTANTS = (bool, int, float, complex, str, types.NoneType, np.bool_, np.number, np.dtype, range)
_BUILTINS = """abs all any bool dict divmod enumerate float int iter len list map max min next pow
    range reversed round slice sorted sum super tuple zip"""
_NUMPY_MAKERS = """arange array asarray errstate eye finfo float32 float64 full identity ones tri
    zeros"""
_FORBIDDEN = {
    "IMPORT_NAME": "it imports {}",
    "STORE_GLOBAL": "it assigns to the global {}",
    "DELETE_GLOBAL": "it deletes the global {}",
    "STORE_ATTR": "it assigns to the attribute {}",
    "DELETE_ATTR": "it deletes the attribute {}",
    "MATCH_CLASS": "it tests the type of a value",
}
_NOT_COPIED = ("__new__", "__init_subclass__", "__setattr__", "__del__")


@functools.cache
def _pure_functions() -> set[int]:
    """The ids of the functions of Python, `math` and NumPy that only compute."""
    found = [getattr(builtins, name) for name in _BUILTINS.split()]
    found += [getattr(np, name) for name in _NUMPY_MAKERS.split()]
    found += [value for name, value in vars(math).items() if not name.startswith("_")]
    for name, value in (*vars(np).items(), *vars(np.linalg).items()):
        if isinstance(value, np.ufunc | type(np.sum)) and not name.startswith("save"):
            found.append(value)
    return set(map(id, found))


@functools.lru_cache(maxsize=1024)
def _globals_of(code: types.CodeType, free: tuple[str, ...]) -> tuple[str, ...]:
    """The global names that `code` and the code nested in it read. `free` are its closure's."""
    names, handlers = [], 0
    for step in dis.get_instructions(code):
        if step.opname in _FORBIDDEN:
            raise Untraceable(_FORBIDDEN[step.opname].format(step.argval))
        if step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in free:
            raise Untraceable(f"it assigns to the nonlocal {step.argval}")
        if step.opname == "LOAD_GLOBAL":
            names.append(step.argval)
        handlers += {"PUSH_EXC_INFO": 1, "WITH_EXCEPT_START": -1}.get(step.opname, 0)
    if handlers:  # real numbers raise errors that symbols don't
        raise Untraceable("it has a try statement")
    if special := [name for name in code.co_names if name.startswith("__")]:
        raise Untraceable(f"it uses {special[0]}")
    for nested in code.co_consts:
        if isinstance(nested, types.CodeType):
            names += _globals_of(nested, tuple(n for n in nested.co_freevars if n in free))
    return tuple(dict.fromkeys(names))


class _ReadOnlyList(list[Any]):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable("it changes a list outside itself")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse


class _Module:
    """A module whose attributes are checked when they are read."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self.__read = read

    def __getattr__(self, name: str) -> Any:
        return self.__read(name)


class _ClassAttribute:
    """An attribute that is checked when it is read."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = self._read()
        return value.__get__(instance, owner) if hasattr(type(value), "__get__") else value


def _in_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been assigned yet
        return _ABSENT


class Outside:
    """Makes safe copies of users' code, and remembers what those read.

    Arrays, lists and dicts may be read only if `with_data`. A change inside them can't be seen
    cheaply, so they suit a graph that lasts for one call of `run`, `sweep` or the like.
    """

    def __init__(self, with_data: bool) -> None:
        self.with_data = with_data
        self.reads_values = False
        """Whether the code reads anything but functions and modules."""
        self._reads: list[tuple[str, Callable[[], Any], Any]] = []
        self._copies: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return types.NoneType, ()  # it means nothing in another process

    def changed(self) -> str:
        """The name of something that has been given another value since it was read, or ""."""
        for name, read, value in self._reads:
            now = read()
            if now is not value and not (type(now) is type(value) in (int, float) and now == value):
                return name
        return ""

    def _read(self, name: str, read: Callable[[], Any]) -> Any:
        self._reads.append((name, read, value := read()))
        return value

    def safe(self, name: str, value: Any) -> Any:
        """`value` itself, or a copy that can do no harm. Untraceable says if there is neither."""
        kind = type(value)
        if id(value) in _pure_functions():
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, type) and value.__module__ == "builtins":
            if issubclass(value, Exception):  # to raise, since nothing may be caught
                return value
        elif issubclass(kind, _CONSTANTS):
            self.reads_values = True
            return value
        elif isinstance(value, types.ModuleType):
            return _Module(functools.partial(self._of_module, name, value))
        elif kind is types.FunctionType and not str(value.__module__).startswith("numpy"):
            return self._function(value)
        elif kind in (staticmethod, classmethod):
            return kind(self.safe(name, value.__func__))
        elif kind is functools.partial:
            keywords = {key: self.safe(name, part) for key, part in value.keywords.items()}
            return kind(*self.safe(name, (value.func, *value.args)), **keywords)
        elif kind is tuple:
            return tuple(self.safe(name, part) for part in value)
        elif kind in (np.ndarray, list, dict):
            return self._data(name, value)
        raise Untraceable(f"it uses {name}, which is not known to be safe")

    def _data(self, name: str, value: Any) -> Any:
        if not self.with_data:
            raise Untraceable(f"it reads {name}, whose content may change between steps")
        self.reads_values = True
        if isinstance(value, dict):
            return types.MappingProxyType({k: self.safe(name, part) for k, part in value.items()})
        if isinstance(value, list):
            return _ReadOnlyList(self.safe(name, part) for part in value)
        if value.dtype.hasobject:
            raise Untraceable(f"it reads {name}, an array of objects")
        view = value.view()
        view.flags.writeable = False
        return view

    def _of_module(self, name: str, module: types.ModuleType, key: str) -> Any:
        if module in (np, math) and isinstance(number := getattr(module, key), float | None):
            return number  # a constant, such as np.pi
        read = functools.partial(getattr, module, key)
        value = read() if module in (np, np.linalg, math) else self._read(f"{name}.{key}", read)
        return self.safe(f"{name}.{key}", value)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        code, space = function.__code__, {"__name__": function.__module__}
        cells = tuple(types.CellType() for _ in code.co_freevars)
        copy = types.FunctionType(code, space, function.__name__, None, cells)
        earlier = dict(self._copies)
        self._copies[id(function)] = copy  # before its parts, since it may call itself
        try:
            self._fill(copy, function)
        except Untraceable:
            self._copies = earlier
            raise
        return copy

    def _fill(self, copy: types.FunctionType, function: types.FunctionType) -> None:
        """Give the copy safe globals, closure and defaults."""
        code, space, cells = function.__code__, copy.__globals__, copy.__closure__ or ()
        self._read(code.co_name, lambda: function.__code__)
        for name in _globals_of(code, code.co_freevars):
            value = self._read(name, functools.partial(function.__globals__.get, name, _ABSENT))
            value = getattr(builtins, name, _ABSENT) if value is _ABSENT else value
            if value is not _ABSENT:
                space[name] = self.safe(name, value)
        for name, ours, theirs in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            if (value := self._read(name, functools.partial(_in_cell, theirs))) is not _ABSENT:
                ours.cell_contents = self.safe(name, value)
        what = f"a default argument of {code.co_name}"
        copy.__defaults__ = self.safe(what, function.__defaults__ or ())
        defaults = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {key: self.safe(what, value) for key, value in defaults.items()}

    def safe_class(
        self, cls: type, is_ours: Callable[[type], bool], kept: Callable[[type], Mapping[str, Any]]
    ) -> type:
        """A copy of a user's class and its bases, with `kept(base)` as attributes of our own."""
        if id(cls) not in self._copies and (cls is object or is_ours(cls)):
            self._copies |= {id(base): base for base in cls.__mro__}
        if id(cls) not in self._copies:
            bases = tuple(self.safe_class(base, is_ours, kept) for base in cls.__bases__)
            # A new attribute may hide one that the class has inherited.
            self._read(f"the class {cls.__name__}", vars(cls).__len__)
            body: dict[str, Any] = {"__module__": cls.__module__}
            for key, value in vars(cls).items():
                is_method = isinstance(value, types.FunctionType) and key not in _NOT_COPIED
                if is_method or not key.startswith("__"):
                    body[key] = self._attribute(cls, key, value)
            self._copies[id(cls)] = type(cls.__name__, bases, body | dict(kept(cls)))
        copy: type = self._copies[id(cls)]
        return copy

    def _attribute(self, cls: type, key: str, value: Any) -> Any:
        @functools.cache
        def read() -> Any:
            now = self._read(f"self.{key}", functools.partial(vars(cls).get, key))
            return self.safe(f"self.{key}", now.fget if type(now) is property else now)

        if hasattr(type(value), "__set__"):  # like a property, it comes before the instance's own
            return property(lambda instance: read()(instance))
        return _ClassAttribute(read)

    def safe_callable(self, name: str, function: Any) -> Any:
        """As `safe`, where a method or a callable object may also read its own attributes."""
        is_method = isinstance(function, types.MethodType)
        owner = function.__self__ if is_method else function
        if not isinstance(type(owner).__call__, types.FunctionType) and not is_method:
            return self.safe(name, function)
        cls = self.safe_class(type(owner), lambda _: False, lambda _: {})
        copy: Any = object.__new__(cls)
        for key, value in getattr(owner, "__dict__", {}).items():
            vars(copy)[key] = self.safe(f"self.{key}", value)
        return types.MethodType(self.safe(name, function.__func__), copy) if is_method else copy
