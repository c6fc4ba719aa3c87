"""Another library's optimizer in the guise of ours, with its keywords as settings."""

import functools
import inspect
import math
import numbers
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from nnopt._base.errors import InputError, InputTypeError, RuleError
from nnopt._engine import settings
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import RULES
from nnopt._engine.settings import Setting
from nnopt._experiments.steppers import ForeignOptimizer, Step
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.layout import Layout

_FRACTION = re.compile(r"beta\d?|b\d|momentum|dampening|rho|alpha|decay_")
_RATE_NAMES = ("lr", "learning_rate")


def _our_name(theirs: str) -> str:
    """Their keyword, with an underscore after it if the engine has taken the name."""
    if theirs in _RATE_NAMES:
        return "lr"
    return theirs + "_" if theirs != "weight_decay" and hasattr(Optimizer, theirs) else theirs


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, numbers.Real) and math.isfinite(value))


def _our_names(keywords: Collection[str]) -> dict[str, str]:
    """Ours for each of their keywords. Optax's b1 is beta1, unless there are betas besides."""
    free = not any(re.fullmatch(r"beta[\ds]", key) for key in keywords)
    return {
        key: f"beta{key[1]}" if free and re.fullmatch(r"b\d", key) else _our_name(key)
        for key in keywords
    }


def _setting(name: str, default: Any, given: Any, hint: Any) -> Setting:
    default = default if _is_plain(default) else None
    if name in Wrapped._fields:
        field = Wrapped._fields[name]
        return field._replace(default=field.default if default is None else float(default))
    value = default if given is None else given
    if value is None and _FRACTION.fullmatch(name):  # off by default, as Optax's momentum is
        return Setting(name, None, "other", 0, 1)
    if not isinstance(value, numbers.Real) or math.isinf(value):
        return Setting(name, default, "other")
    if isinstance(value, bool):
        return Setting(name, default, "bool" if default is not None else "other")
    whole = isinstance(value, numbers.Integral) and not isinstance(default, float)
    # Optax's ArrayLike names every type, so only a hint that is just for floats counts against it.
    names_int, names_float = (re.search(rf"\b{kind}\b", str(hint)) for kind in ("int", "float"))
    if whole and default is None and names_int and not _FRACTION.fullmatch(name):
        return Setting(name, None, "other")  # as it was given, such as a random key of 0
    if whole and (value if names_float else value or names_int) and (names_int or not names_float):
        return Setting(name, default, "int" if default is not None else "other")
    limits = (0, 1) if _FRACTION.fullmatch(name) and 0 <= float(value) < 1 else ()
    return Setting(name, float(value if default is None else default), "float", *limits)


class Wrapped(ForeignOptimizer):
    """The base of the classes that `from_torch` and `from_optax` make."""

    _factory: ClassVar[Any]
    _theirs: ClassVar[dict[str, str]]  # their keyword for each setting that they get
    _recipe: ClassVar[tuple[Any, ...]]
    _library: ClassVar[str]
    _likes_matrices: ClassVar[dict[str, bool]]  # for the settings that are no floats
    _source: ClassVar[str]
    _stepper_class: ClassVar[Any]

    def _stepper(self, layout: Layout, since: Checkpoint, seed: int) -> Any:
        return self._stepper_class(self, layout, since, seed)

    def _probe(self, shape: tuple[int, ...]) -> Any:
        x = np.arange(1.0, 1 + math.prod(shape))
        return self._stepper(Layout.of(x.reshape(shape)), Checkpoint(0, x), 0)

    def _misses_matrices(self, layout: Layout) -> bool:
        if any(len(shape) > 1 for shape in layout.shapes):
            return False
        kept = {
            n: v for n, v in self._given.items() if self._fields[n].group != "engine" and n != "lr"
        }
        key = repr({n: v for n, v in kept.items() if not isinstance(v, float)})
        if key not in self._likes_matrices:
            self._likes_matrices[key] = _likes_matrices(type(self)(**kept | {"lr": 0.01}))
        return self._likes_matrices[key]

    @property
    def _takes_rate(self) -> bool:
        return "lr" in self._theirs

    def _keywords(self) -> dict[str, Any]:
        """What the library's constructor gets: the rate, and all else that the user gave."""
        found: dict[str, Any] = {}
        for name, theirs in self._theirs.items():
            if theirs == "betas" and name != theirs:
                found[theirs] = (*found.get(theirs, ()), getattr(self, name))
            elif name == "lr" or name in self._given:
                found[theirs] = getattr(self, name)
        return found

    @property
    def _without_default(self) -> list[str]:
        known = inspect.signature(self._factory).parameters
        return [
            name
            for name, theirs in self._theirs.items()
            if name in self._given
            and name != "weight_decay"
            and (theirs not in known or not (theirs == "betas" or _is_plain(known[theirs].default)))
        ]

    def _program(self) -> str:
        return f"{self._source} takes the steps itself"

    def step(self, params: Any, grads: Any, *, f: Any = None) -> None:
        """Refused: its library steps a user's own parameters better."""
        raise RuleError(
            f"{self.name} is an entrant for run, compare, sweep, tune, train and explore. To step "
            f"parameters of your own, use {self._source} itself."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _again, (self._recipe, self._given)

    def __repr__(self) -> str:
        return f"from_{self._library}({self._source}, {super().__repr__()[len(self.name) + 1 :]}"

    @classmethod
    def _wrap(cls, factory: Any, keywords: Mapping[str, Any], skip: int) -> Self:
        """An instance of the class made for `factory`, whose first `skip` arguments are ours."""
        try:
            listed = list(inspect.signature(factory).parameters.values())[skip:]
        except (TypeError, ValueError):
            raise InputTypeError(f"The arguments of {factory!r} can't be read.") from None
        named = {p.name: p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        ours, given = _our_names(named), {}
        for key, value in keywords.items():
            name = "lr" if key in _RATE_NAMES else ours.get(key, key)
            if name in given:
                raise InputTypeError(f"Give {name} once.")
            given[name] = value
        if any(p.kind is p.VAR_KEYWORD for p in listed):
            known = {*ours.values(), *settings.ENGINE}
            known -= {"weight_decay"} - named.keys()
            known |= {"beta1", "beta2"} if "betas" in named else set()
            extra = [name for name in dict.fromkeys(["lr", *given]) if name not in known]
            named |= {n: inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in extra}

        fields = []
        for theirs, parameter in named.items():
            name, default = ours.get(theirs) or _our_name(theirs), parameter.default
            if theirs == "betas" and isinstance(default, tuple):
                betas = given.pop("betas", default)
                if np.shape(betas) != (len(default),):
                    raise InputError(f"betas must be {len(default)} numbers, not {betas!r}.")
                for i, (usual, beta) in enumerate(zip(default, betas, strict=True), 1):
                    fields.append((theirs, _setting(f"beta{i}", usual, beta, float)))
                    given |= {f"beta{i}": beta} if betas is not default else {}
            else:
                default = 1.0 if name == "lr" and default is None else default
                hint = parameter.annotation
                fields.append((theirs, _setting(name, default, given.get(name), hint)))
        made: Self = _again((cls, factory, tuple(fields)), given)
        made._probe((2,))  # so it fails now
        return made


def _likes_matrices(entrant: Wrapped) -> bool:
    """Whether a vector moves as under Adam, alike whatever its slopes, and a matrix does not."""
    curvatures, ends = np.array([1, 0.3, 2, 0.7]), []

    def measure(x: Any) -> tuple[Any, Any]:
        return curvatures @ x**2 / 2, curvatures * x

    try:
        for shape in ((4,), (2, 2)):
            stepper, x = entrant._probe(shape), np.arange(1.0, 5)
            for _ in range(3):
                loss, g = measure(x)
                stepper.step(x, g, Step(entrant.lr, loss, measure, True))
            ends.append(x - np.arange(1.0, 5))
            if getattr(stepper, "parameters", [x])[0].ndim > len(
                shape
            ):  # it makes its own matrices
                return False
    except InputError:  # a run will tell of it
        return False
    return bool(
        np.allclose(ends[0], ends[0].mean(), 0.2, 0) and not np.allclose(ends[0], ends[1], 1e-6, 0)
    )


def _names(factory: Any) -> tuple[str, str]:
    """A label that no built-in optimizer has, and the way to write the factory in code."""
    given = factory
    while isinstance(factory, functools.partial):
        factory = factory.func
    own = str(getattr(factory, "__name__", "entrant")).replace("<lambda>", "entrant")
    if given is not factory:  # optax.nadam is such a variant of optax.adam
        module = vars(sys.modules.get(getattr(factory, "__module__", ""), sys))
        own = next((name for name, value in module.items() if value is given), own)
    package = str(getattr(factory, "__module__", "")).partition(".")[0]
    home = {"torch": "torch.optim.", "optax": "optax.", "pytorch_optimizer": "pytorch_optimizer."}
    source = home.get(package, "") + own
    if ".contrib" in str(getattr(factory, "__module__", "")) and package == "optax":
        source = f"optax.contrib.{own}"
    return (f"{package}.{own}" if package in ("torch", "optax") or own in RULES else own), source


@functools.lru_cache(maxsize=256)
def _class(base: type[Wrapped], factory: Any, fields: tuple[tuple[str, Setting], ...]) -> Any:
    """One class for each factory, since a fork keeps its state only within a class."""
    label, source = _names(factory)
    cls: Any = type(label, (base,), {"__doc__": f"The optimizer {source}."})
    own = {field.name: field for _, field in fields}
    # Where the library takes no rate, ours scales its whole move.
    own.setdefault("lr", Wrapped._fields["lr"]._replace(default=1.0))
    engine = {name: own.get(name, field) for name, field in Wrapped._fields.items()}
    if "weight_decay" in own:
        engine["decay"] = engine["decay"]._replace(default="own", choices=("own",))
    settings.assign(
        cls, {"lr": own["lr"]} | {n: f for n, f in own.items() if n not in engine} | engine
    )
    cls.__signature__ = settings.signature(cls._fields)
    cls._factory, cls._source = staticmethod(factory), source
    cls._theirs = {field.name: theirs for theirs, field in fields}
    cls._recipe, cls._likes_matrices = (base, factory, fields), {}
    if base._library == "optax":
        cls.convention = property(lambda _: "optax")
    return cls


def _again(recipe: tuple[Any, ...], given: Mapping[str, Any]) -> Any:
    return _class(*recipe)(**given)
