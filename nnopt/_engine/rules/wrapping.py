"""The base class of optimizers that wrap another optimizer.

Each pair of a wrapper and a base gets a class of its own, with the hyperparameters and the state
variables of both. So the rest of nnopt can treat the pair as one rule.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from nnopt._base.errors import InputTypeError, RuleError
from nnopt._engine import settings
from nnopt._engine.conventions import is_built_in
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.rules.descent import SGD
from nnopt._engine.tracing import custom_attributes
from nnopt._engine.values import BaseStep, LossFunction, Step, Value
from nnopt._engine.whole_step import (
    call_update,
    checked_initial_values,
    checked_results,
    first_values,
    signature_of,
)

_PREFIX = "base_"


def _name_in_pair(name: str, own: Collection[str]) -> str:
    """Return the pair's name for a name of the base. `own` holds the wrapper's own names."""
    stem = name
    while stem.startswith(_PREFIX):
        stem = stem.removeprefix(_PREFIX)
    return _PREFIX + name if stem in own else name


def _base_values(values: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """Return the values that belong to the base, under the base's names for them."""
    return {
        name.removeprefix(_PREFIX) if _name_in_pair(name, own) != name else name: value
        for name, value in values.items()
        if name not in own
    }


class Wrapper(Optimizer):
    """The base class of optimizers that change the step of another optimizer.

    A subclass declares its hyperparameters and writes `update`, like any `Optimizer`. Its `update`
    ends with the keyword `base`: `base(x, g)` takes one step of the wrapped optimizer and returns
    the new x. To step with the gradient at another point, as `SAM` does, write `gradient` instead
    of `update`, or both.

    Parameters
    ----------
    base : Optimizer, optional
        The nnopt optimizer to wrap, by default SGD. The wrapper uses an unstepped copy. It can't
        wrap the result of `from_torch` or `from_optax`. Given a `Partition`, it wraps each part.
    **settings
        Hyperparameters of the wrapper or of `base`.

    Notes
    -----
    The result has all the methods of `Optimizer`, and the hyperparameters and state variables of
    both optimizers. So `lr` is that of the base. If both use the same name, the base's gets the
    prefix `base_`. Clipping and weight decay are those of the base, and they come before the
    wrapper's `update`. The step is fused if both rules can be traced.

    If the class sets a hyperparameter that all optimizers have, such as `lr`, that is the default
    for its base.

    A wrapper may also use `init`, `solution=` and `rng`, as `Optimizer` describes. To load a saved
    wrapper of your own, pass its class to `nnopt.load` as `code=`.

    Examples
    --------
    >>> class Grokfast(nnopt.Wrapper):
    ...     alpha: float = 0.98
    ...     gain: float = 2.0
    ...
    ...     def update(self, x, g, average, t, *, base):
    ...         average = self.alpha * average + (1 - self.alpha) * g
    ...         return base(x, g + self.gain * average), average
    >>> Grokfast(nnopt.Adam(0.01), gain=5.0)
    Grokfast(Adam(lr=0.01), gain=5.0)
    """

    decay = "coupled"  # an instance takes the value of its base

    _slots: ClassVar[tuple[str, ...]] = ()
    _inside: ClassVar[type[Optimizer]]
    _default_base: ClassVar[type[Optimizer] | None] = None  # None means SGD
    _wrapper: ClassVar[type["Wrapper"]]  # the class that the user calls
    _own: ClassVar[tuple[str, ...]]  # the names of the wrapper's own hyperparameters
    _own_slots: ClassVar[tuple[str, ...]] = ()
    _base: Optimizer

    def gradient(self, x: Value, g: Value, f: LossFunction) -> Value:
        """Return the gradient to use in place of `g`. A subclass may override this method.

        It is called before clipping and weight decay.

        Parameters
        ----------
        x : array
            All the parameters, as one vector.
        g : array
            The gradient at `x`.
        f : callable
            The loss on this batch. You may call `f(x)` and `f.grad(x)` at any point.

        Returns
        -------
        array
            The new gradient. By default it is `g`.
        """
        return g

    def _own_update(self, x: Value, g: Value, *slots_and_t: Value, base: BaseStep) -> Value:
        return base(x, g)

    def _own_init(self, x: Value) -> Mapping[str, Value]:
        return {}

    def __init_subclass__(cls, solution: str | None = None) -> None:
        if "_is_copy" in vars(cls):
            return
        is_pair = "_wrapper" in vars(cls)
        if not is_pair:
            _adopt_methods(cls)
        super().__init_subclass__(solution=solution)
        if not is_pair:
            cls._wrapper = cls
            cls._own = tuple(name for name in cls._fields if name not in Wrapper._fields)
        defaults = {"base": None} | {name: cls._fields[name].default for name in cls._own}
        cls.__signature__ = settings.signature_with_settings(defaults)  # type: ignore[attr-defined]

    def __new__(cls, /, base: Any = None, *own: Any, **given: Any) -> Self:
        if isinstance(base, Partition):  # wrap each part
            own_settings = {name: given.pop(name) for name in cls._own if name in given}
            wrapped: Any = base._wrapped(lambda part: cls._wrapper(part, *own, **own_settings))
            return wrapped.replace(**given)  # type: ignore[no-any-return]
        if cls is Wrapper:
            raise InputTypeError("Wrapper is a base class. Write a subclass with an update method.")
        if cls._default_base and cls is cls._wrapper and not isinstance(base, Optimizer | type):
            base = cls._default_base
        kind = base if isinstance(base, type) else type(base)
        pair = _pair_class(cls._wrapper, kind) if issubclass(kind, Optimizer) else cls  # type: ignore[arg-type]
        return super().__new__(pair)  # type: ignore[return-value]

    def __init__(self, /, base: Any = None, *own: Any, **given: Any) -> None:
        if len(own) > len(self._own) or given.keys() & self._own[: len(own)]:
            raise InputTypeError(f"{self.name} takes base, {', '.join(self._own)}, each once.")
        is_from_optax = settings.is_function(base) or getattr(base, "shape", None) == ()
        if (
            isinstance(base, float | int) or is_from_optax
        ):  # like every optimizer, it takes lr first
            given = given | {"lr": base}
            base = None
        if base is None:
            base = self._inside
        if isinstance(base, type) and issubclass(base, Optimizer):
            base = base()
        if not isinstance(base, Optimizer):
            raise InputTypeError(
                f"{self.name} wraps an nnopt optimizer, as in "
                f"{self._wrapper.__name__}(nnopt.Adam(0.01)), not {base!r:.60}."
            )
        given = settings.checked(
            self.name, dict(zip(self._own, own, strict=False)) | given, self._fields
        )
        for_base = self._wrapper._user_defaults - {*self._own, *base._given}
        defaults = {name: self._wrapper._defaults[name] for name in for_base}
        self._base = base = base.replace(**defaults | _base_values(given, self._own))
        values = {name: self._fields[name].default for name in self._own}
        values |= {
            _name_in_pair(n, self._own): v
            for n, v in (base.settings | custom_attributes(base)).items()
        }
        given = {
            _name_in_pair(name, self._own): value for name, value in base._given.items()
        } | given
        vars(self).update(values | given, _given=given)

    def replace(self, **changes: Any) -> Self:
        """Return a new optimizer with some hyperparameters changed, and with no state.

        Parameters
        ----------
        **changes
            New values for hyperparameters of the wrapper or of its base.

        Returns
        -------
        Wrapper
            An optimizer of the same class that has taken no step.
        """
        changes = settings.checked(self.name, changes, self._fields)
        return type(self)(self._base, **self._given | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._wrapper, (self._base,), vars(self)

    def _inner(self) -> Optimizer:
        """Return the base with the current hyperparameters, which may be symbols."""
        inner = object.__new__(self._inside)
        vars(inner).update(_base_values(vars(self), self._own), _given={"decay": self.decay})
        return inner

    def _gradient(self, x: Value, g: Value, f: LossFunction) -> Value:
        return self._inner()._gradient(x, self.gradient(x, g, f), f)

    def init(self, x: Value) -> Mapping[str, Value]:
        """Return the initial values of the state variables of the base and of the wrapper.

        A subclass that writes `init` returns only the values of its own state variables.

        Parameters
        ----------
        x : array
            The parameter, before its first step.

        Returns
        -------
        dict
            The value of each state variable that does not start at zero.
        """
        own = self._own_slots
        starts = {_name_in_pair(name, own): v for name, v in first_values(self._inner(), x).items()}
        if solution := self._wrapper._solution:
            starts[solution] = x
        return starts | dict(checked_initial_values(self._wrapper.__name__, self._own_init(x), own))

    def update(self, x: Value, g: Value, *rest: Value, **keywords: Any) -> Step:
        """Compute one step of the wrapper and its base together.

        A subclass writes `update(self, x, g, ..., t, *, base)` with only its own state variables.
        nnopt calls that method from this one.

        Parameters
        ----------
        x : array
            The parameter.
        g : array
            Its gradient.
        *rest : array or number
            The state variables of the base, those of the wrapper, and the step `t`.
        **keywords
            The loss `f` and the random generator `rng`, if either rule takes them.

        Returns
        -------
        tuple
            The new `x`, followed by the new state variables.
        """
        inner, count = self._inner(), len(self._inside._slots)
        inner_slots, t = list(rest[:count]), rest[-1]
        before = dict(vars(inner))
        for_base = {name: keywords[name] for name in keywords if getattr(inner, f"_takes_{name}")}

        def base(x: Value, g: Value) -> Value:
            x, *inner_slots[:] = call_update(inner, x, g, *inner_slots, t, **for_base)
            return x

        for_wrapper = {"rng": keywords["rng"]} if self._wrapper._takes_rng else {}
        results = self._own_update(x, g, *rest[count:], base=base, **for_wrapper)
        x, *own_slots = checked_results(self._wrapper.__name__, results, self._own_slots)
        for name, value in vars(inner).items():  # a user's rule may keep state on self
            if value is not before.get(name, inner) and name != "_given":
                vars(self)[_name_in_pair(name, self._own)] = value
        return x, *inner_slots, *own_slots

    def _current_base(self) -> Optimizer:
        return self._base.replace(**_base_values(self._given, self._own))

    def __repr__(self) -> str:
        own = (f"{name}={getattr(self, name)!r}" for name in self._own if name in self._given)
        return f"{self._wrapper.__name__}({', '.join([repr(self._current_base()), *own])})"


Wrapper.__signature__ = settings.signature_with_settings({"base": None})  # type: ignore[attr-defined]


def _adopt_methods(cls: Any) -> None:
    """Move a subclass's `update` and `init` to the names under which the pair calls them."""
    if "update" in vars(cls):
        cls._own_slots, keywords = signature_of(cls, ("base", "rng"))
        if "base" not in keywords:
            raise RuleError(
                f"{cls.__name__}.update must end with (t, *, base). Call base(x, g) to take the "
                "step of the base optimizer."
            )
        cls._own_update, cls._takes_rng = cls.update, "rng" in keywords
        del cls.update
    if "init" in vars(cls):
        cls._own_init = cls.init
        del cls.init
    cls._inside, cls._slots = SGD, cls._own_slots
    cls._replaces_gradient = cls.gradient is not Wrapper.gradient


def _both_fuse(wrapper: type[Wrapper], inside: type[Optimizer]) -> bool | None:
    """Return `fuse` for a pair. True on one class says nothing about the other class's code."""
    if wrapper.fuse is False or inside.fuse is False:
        return False
    is_safe = [cls.fuse or is_built_in(cls) for cls in (wrapper, inside)]
    return (wrapper.fuse or inside.fuse) if all(is_safe) else None


@functools.cache
def _pair_class(wrapper: type[Wrapper], inside: type[Optimizer]) -> type[Wrapper]:
    """Build the class for a wrapper around a base of the class `inside`."""
    if inside is wrapper._inside:
        return wrapper
    if not inside._has_rule:
        raise InputTypeError(
            f"{wrapper.__name__} needs the rule of its base, so it can't wrap another "
            "library's optimizer. Use nnopt's own, or write the rule as an nnopt.Optimizer."
        )
    body = {"__module__": wrapper.__module__, "__doc__": wrapper.__doc__, "_wrapper": wrapper}
    cls: Any = type(f"{wrapper.__name__}({inside.__name__})", (wrapper,), body)
    renamed = (
        f._replace(name=_name_in_pair(f.name, wrapper._own)) for f in inside._fields.values()
    )
    fields = {field.name: field for field in renamed}
    fields |= {name: wrapper._fields[name] for name in wrapper._own}
    settings.assign(cls, fields)
    own = wrapper._own_slots
    cls._slots = (*(_name_in_pair(name, own) for name in inside._slots), *own)
    cls._solution = _name_in_pair(inside._solution, own) or wrapper._solution
    cls._takes_rng = wrapper._takes_rng or inside._takes_rng
    cls._inside, cls._replaces_gradient = (
        inside,
        wrapper._replaces_gradient or inside._replaces_gradient,
    )
    cls.fuse = _both_fuse(wrapper, inside)
    cls._joint, cls._takes_f, cls._finds_lr = inside._joint, inside._takes_f, inside._finds_lr
    cls._needs_f = cls._takes_f or cls._replaces_gradient
    pair: type[Wrapper] = cls
    return pair
