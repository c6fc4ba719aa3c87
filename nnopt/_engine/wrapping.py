"""An optimizer around another. The pair has a class of its own, with the settings and slots of
both, so that all else can take it for one rule."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from nnopt._base.errors import InputTypeError
from nnopt._engine import jax_settings, settings
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.partition import Partition
from nnopt._engine.tracing import own_attributes
from nnopt._engine.whole_step import call_update, first_values

_PREFIX = "base_"


def _outward(name: str, own: Any) -> str:
    """The wrapper's name for something of the base's."""
    stem = name
    while stem.startswith(_PREFIX):
        stem = stem.removeprefix(_PREFIX)
    return _PREFIX + name if stem in own else name


def _of_base(values: Mapping[str, Any], own: Any) -> dict[str, Any]:
    """The reverse, without the wrapper's own."""
    return {
        name.removeprefix(_PREFIX) if _outward(name, own) != name else name: value
        for name, value in values.items()
        if name not in own
    }


class Wrapper(Optimizer):
    """A subclass lists its settings and `_slots`, and writes `_look` or `_after`."""

    decay = "coupled"  # an instance takes its base's

    _slots: ClassVar[tuple[str, ...]] = ()
    _inside: ClassVar[type[Optimizer]]
    _wrapper: ClassVar[type["Wrapper"]]  # the class that the user calls
    _own: ClassVar[tuple[str, ...]]  # its settings
    _base: Optimizer

    def _look(self, x: Value, g: Value, f: Any) -> Value:
        """The gradient for the base. x and g are all the parameters, as one vector."""
        return g

    def _after(self, x: Value, *slots_and_t: Value) -> Step:
        """The new x and the wrapper's new slots, from the x that the base has reached."""
        return (x,)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "_is_copy" in vars(cls):
            return
        if "_wrapper" not in vars(cls):
            cls._wrapper = cls
            cls._own = tuple(name for name in cls._fields if name not in Wrapper._fields)
        new = inspect.Parameter
        defaults = {"base": None} | {name: cls._fields[name].default for name in cls._own}
        first = [new(name, new.POSITIONAL_OR_KEYWORD, default=v) for name, v in defaults.items()]
        cls.__signature__ = inspect.Signature([*first, new("settings", new.VAR_KEYWORD)])  # type: ignore[attr-defined]

    def __new__(cls, /, base: Any = None, *own: Any, **given: Any) -> Self:
        if isinstance(base, Partition):  # it goes around each part
            mine = {name: given.pop(name) for name in cls._own if name in given}
            wrapped: Any = base._wrapped(lambda part: cls._wrapper(part, *own, **mine))
            return wrapped.replace(**given)  # type: ignore[no-any-return]
        kind = base if isinstance(base, type) else type(base)
        return super().__new__(_around(cls._wrapper, kind) if issubclass(kind, Optimizer) else cls)  # type: ignore[return-value, arg-type]

    def __init__(self, /, base: Any = None, *own: Any, **given: Any) -> None:
        if len(own) > len(self._own) or given.keys() & self._own[: len(own)]:
            raise InputTypeError(f"{self.name} takes base, {', '.join(self._own)}, each once.")
        is_from_optax = jax_settings.is_function(base) or getattr(base, "shape", None) == ()
        if isinstance(base, float | int) or is_from_optax:  # lr, as every optimizer takes first
            base, given = None, given | {"lr": base}
        base = self._inside if base is None else base
        base = base() if isinstance(base, type) and issubclass(base, Optimizer) else base
        if not isinstance(base, Optimizer):
            raise InputTypeError(
                f"{self.name} goes around an nnopt optimizer, as in "
                f"{self._wrapper.__name__}(nnopt.Adam(0.01)), not around {base!r:.60}."
            )
        given = jax_settings.checked(
            self.name, dict(zip(self._own, own, strict=False)) | given, self._fields
        )
        self._base = base = base.replace(**_of_base(given, self._own))
        values = {name: self._fields[name].default for name in self._own}
        values |= {
            _outward(n, self._own): v for n, v in (base.settings | own_attributes(base)).items()
        }
        given = {_outward(name, self._own): value for name, value in base._given.items()} | given
        vars(self).update(values | given, _given=given)

    def replace(self, **changes: Any) -> Self:
        """A fresh, unstepped optimizer like this one, with some settings changed."""
        changes = jax_settings.checked(self.name, changes, self._fields)
        return type(self)(self._base, **self._given | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._wrapper, (self._base,), vars(self)

    def _inner(self) -> Optimizer:
        """The base, with the settings as they are now, which may be symbols."""
        inner = object.__new__(self._inside)
        vars(inner).update(_of_base(vars(self), self._own), _given={"decay": self.decay})
        return inner

    def _gradient(self, x: Value, g: Value, f: Any) -> Value:
        return self._inner()._gradient(x, self._look(x, g, f), f)

    def init(self, x: Value) -> Mapping[str, Any]:
        added = self._wrapper._slots
        starts = {_outward(name, added): v for name, v in first_values(self._inner(), x).items()}
        return dict.fromkeys(added, x) | starts

    def update(self, x: Value, g: Value, *rest: Value, **f: Any) -> Step:
        inner, count = self._inner(), len(self._inside._slots)
        before = dict(vars(inner))
        x, *slots = call_update(inner, x, g, *rest[:count], rest[-1], **f)
        for name, value in vars(inner).items():  # a user's rule may keep state on self
            if value is not before.get(name, inner) and name != "_given":
                vars(self)[_outward(name, self._own)] = value
        x, *added = self._after(x, *rest[count:])
        return x, *slots, *added

    def _current_base(self) -> Optimizer:
        return self._base.replace(**_of_base(self._given, self._own))

    def __repr__(self) -> str:
        own = (f"{name}={getattr(self, name)!r}" for name in self._own if name in self._given)
        return f"{self._wrapper.__name__}({', '.join([repr(self._current_base()), *own])})"


@functools.cache
def _around(wrapper: type[Wrapper], inside: type[Optimizer]) -> type[Wrapper]:
    if inside is wrapper._inside:
        return wrapper
    if not inside._has_rule:
        raise InputTypeError(
            f"{wrapper.__name__} needs the rule of its base, so it can't go around another "
            "library's optimizer. Take nnopt's own, or write the rule as an nnopt.Optimizer."
        )
    body = {"__module__": wrapper.__module__, "__doc__": wrapper.__doc__, "_wrapper": wrapper}
    cls: Any = type(f"{wrapper.__name__}({inside.__name__})", (wrapper,), body)
    renamed = (f._replace(name=_outward(f.name, wrapper._own)) for f in inside._fields.values())
    fields = {field.name: field for field in renamed}
    fields |= {name: wrapper._fields[name] for name in wrapper._own}
    settings.assign(cls, fields)
    cls._slots = (*(_outward(name, wrapper._slots) for name in inside._slots), *wrapper._slots)
    cls._solution = _outward(inside._solution, wrapper._slots) or wrapper._solution
    cls._inside, cls._looks_first = inside, wrapper._looks_first or inside._looks_first
    for name in ("fuse", "_joint", "_takes_f", "_finds_rate"):
        setattr(cls, name, getattr(inside, name))
    cls._needs_f = cls._takes_f or cls._looks_first
    made: type[Wrapper] = cls
    return made
