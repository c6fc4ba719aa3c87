"""The adapter for `torch.optim` and Optax optimizers. Their keywords become hyperparameters."""

import functools
import inspect
import math
import numbers
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from nnopt._base.aliases import Tree
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, RuleError
from nnopt._engine import settings
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import RULES
from nnopt._engine.settings import Setting
from nnopt._experiments.config import Checkpoint
from nnopt._experiments.steppers import ForeignOptimizer, Step
from nnopt._interop.stepper import LibraryStepper
from nnopt._problems.layout import Layout

# Hyperparameters with these names usually lie between 0 and 1.
_FRACTION = re.compile(r"beta\d?|b\d|momentum|dampening|rho|alpha|decay_")
_RATE_NAMES = ("lr", "learning_rate")


def _our_name(keyword: str) -> str:
    """Return nnopt's name for a library's keyword. A name that nnopt uses gets an underscore."""
    if keyword in _RATE_NAMES:
        return "lr"
    return keyword + "_" if keyword != "weight_decay" and hasattr(Optimizer, keyword) else keyword


def _is_plain(value: object) -> bool:
    """Return whether the value is a string or a finite number."""
    return isinstance(value, str) or (isinstance(value, numbers.Real) and math.isfinite(value))


def _our_names(keywords: Collection[str]) -> dict[str, str]:
    """Map a library's keywords to nnopt's names. Optax's b1 becomes beta1, if that name is free."""
    has_betas = any(re.fullmatch(r"beta[\ds]", key) for key in keywords)
    return {
        key: f"beta{key[1]}" if not has_betas and re.fullmatch(r"b\d", key) else _our_name(key)
        for key in keywords
    }


def _setting(name: str, default: Any, given: Any, hint: object) -> Setting:
    """Infer a hyperparameter's type and range from its default, given value and type hint."""
    default = default if _is_plain(default) else None
    if name in Adapter._fields:
        field = Adapter._fields[name]
        return field._replace(default=field.default if default is None else float(default))
    value = default if given is None else given
    if value is None and _FRACTION.fullmatch(name):  # off by default, as Optax's momentum is
        return Setting(name, None, "other", 0, 1)
    if not isinstance(value, numbers.Real) or math.isinf(value):
        return Setting(name, default, "other")
    if isinstance(value, bool):
        return Setting(name, default, "bool" if default is not None else "other")
    is_whole = isinstance(value, numbers.Integral) and not isinstance(default, float)
    # Optax's ArrayLike names both types, so only a hint for floats alone rules out an integer.
    names_int, names_float = (re.search(rf"\b{kind}\b", str(hint)) for kind in ("int", "float"))
    if is_whole and default is None and names_int and not _FRACTION.fullmatch(name):
        return Setting(name, None, "other")  # passed on unchanged, such as a random key of 0
    if names_int and not names_float:
        is_integer = is_whole
    elif names_float and not names_int:
        is_integer = False
    else:  # the hint does not decide, and a 0 is usually meant as 0.0
        is_integer = is_whole and value != 0
    if is_integer:
        return Setting(name, default, "int" if default is not None else "other")
    limits = (0, 1) if _FRACTION.fullmatch(name) and 0 <= float(value) < 1 else ()
    return Setting(name, float(value if default is None else default), "float", *limits)


class Adapter(ForeignOptimizer):
    """The base class of the optimizers that `from_torch` and `from_optax` return."""

    _factory: ClassVar[Any]  # the library's class or function that makes the optimizer
    _keyword_of: ClassVar[dict[str, str]]  # the library's keyword for each hyperparameter
    _class_arguments: ClassVar[tuple[Any, ...]]  # the arguments of `_adapter_class`, for pickling
    _library: ClassVar[str]  # "torch" or "optax"
    _fallback_cache: ClassVar[dict[str, bool]]  # by the hyperparameters that are not floats
    _source: ClassVar[str]  # how the factory is written in code
    _stepper_class: ClassVar[type[LibraryStepper]]

    def _stepper(self, layout: Layout, since: Checkpoint, seed: int) -> LibraryStepper:
        return self._stepper_class(self, layout, since, seed)

    def _probe(self, shape: tuple[int, ...]) -> LibraryStepper:
        """Return a stepper for a small test array of the given shape."""
        x = np.arange(1.0, 1 + math.prod(shape))
        return self._stepper(Layout.of(x.reshape(shape)), Checkpoint(0, x), 0)

    def _lacks_matrix(self, layout: Layout) -> bool:
        if any(len(shape) > 1 for shape in layout.shapes):
            return False
        kept = {
            n: v for n, v in self._given.items() if self._fields[n].group != "engine" and n != "lr"
        }
        key = repr({n: v for n, v in kept.items() if not isinstance(v, float)})
        if key not in self._fallback_cache:
            self._fallback_cache[key] = _falls_back_to_adam(type(self)(**kept | {"lr": 0.01}))
        return self._fallback_cache[key]

    @property
    def _has_native_lr(self) -> bool:
        return "lr" in self._keyword_of

    def _keywords(self) -> dict[str, Any]:
        """Return the arguments for the factory: the learning rate, and all that the user set."""
        keywords: dict[str, Any] = {}
        for name, keyword in self._keyword_of.items():
            if keyword == "betas" and name != keyword:
                keywords[keyword] = (*keywords.get(keyword, ()), getattr(self, name))
            elif name == "lr" or name in self._given:
                keywords[keyword] = getattr(self, name)
        return keywords

    @property
    def _without_default(self) -> list[str]:
        parameters = inspect.signature(self._factory).parameters

        def has_default(keyword: str) -> bool:
            if keyword not in parameters:
                return False
            return keyword == "betas" or _is_plain(parameters[keyword].default)

        return [
            name
            for name, keyword in self._keyword_of.items()
            if name in self._given and name != "weight_decay" and not has_default(keyword)
        ]

    def _program(self) -> str:
        return f"{self._source} takes the steps itself"

    def step(self, params: Tree, grads: Tree, *, f: object = None) -> None:
        """Raise an error. To update your own parameters, use the library's optimizer directly."""
        raise RuleError(
            f"{self.name} only works in run, compare, sweep, tune, train and explore. To update "
            f"your own parameters, use {self._source} itself."
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _make_adapter, (self._class_arguments, self._given)

    def __repr__(self) -> str:
        return f"from_{self._library}({self._source}, {super().__repr__()[len(self.name) + 1 :]}"

    @classmethod
    def _wrap(cls, factory: Callable[..., object], keywords: Mapping[str, Any], skip: int) -> Self:
        """Return an nnopt optimizer for `factory`, with `keywords` as its hyperparameters.

        The factory's first `skip` arguments, such as PyTorch's `params`, are not hyperparameters.
        """
        try:
            parameters = list(inspect.signature(factory).parameters.values())[skip:]
        except (TypeError, ValueError):
            raise InputTypeError(f"The arguments of {factory!r} can't be read.") from None
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        our_names = _our_names(named)
        given = {}
        for key, value in keywords.items():
            name = "lr" if key in _RATE_NAMES else our_names.get(key, key)
            if name in given:
                raise InputTypeError(f"Give {name} once.")
            given[name] = value
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            # The factory takes **kwargs, so it also gets every keyword that nnopt does not know.
            known = {*our_names.values(), *settings.ENGINE}
            if "weight_decay" not in named:
                known.discard("weight_decay")
            if "betas" in named:
                known |= {"beta1", "beta2"}
            extra = [name for name in dict.fromkeys(["lr", *given]) if name not in known]
            named |= {n: inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in extra}

        fields = []
        for keyword, parameter in named.items():
            name = our_names.get(keyword) or _our_name(keyword)
            default = parameter.default
            if keyword == "betas" and isinstance(default, tuple):
                betas = given.pop("betas", default)
                if np.shape(betas) != (len(default),):
                    raise InputError(f"betas must be {len(default)} numbers, not {betas!r}.")
                for i, (usual, beta) in enumerate(zip(default, betas, strict=True), 1):
                    fields.append((keyword, _setting(f"beta{i}", usual, beta, float)))
                    if betas is not default:
                        given[f"beta{i}"] = beta
            else:
                if name == "lr" and default is None:
                    default = 1.0
                hint = parameter.annotation
                fields.append((keyword, _setting(name, default, given.get(name), hint)))
        optimizer: Self = _make_adapter((cls, factory, tuple(fields)), given)
        optimizer._probe((2,))  # so that invalid arguments raise their error here
        return optimizer


def _falls_back_to_adam(optimizer: Adapter) -> bool:
    """Return whether the optimizer is made for matrices, and treats a vector as Adam would.

    The sign of this is that all the elements of a vector move about equally, whatever their
    gradients, while the same numbers move differently when they form a matrix.
    """
    curvatures = np.array([1, 0.3, 2, 0.7])
    moves = []

    def measure(x: Array) -> tuple[float, Array]:
        return curvatures @ x**2 / 2, curvatures * x

    try:
        for shape in ((4,), (2, 2)):
            stepper = optimizer._probe(shape)
            x = np.arange(1.0, 5)
            for _ in range(3):
                loss, g = measure(x)
                stepper.step(x, g, Step(optimizer.lr, loss, measure, True))
            moves.append(x - np.arange(1.0, 5))
            if getattr(stepper, "parameters", [x])[0].ndim > len(shape):
                return False  # the stepper has reshaped the vector to a matrix
    except InputError:  # a run will report this error
        return False
    as_vector, as_matrix = moves
    is_uniform = np.allclose(as_vector, as_vector.mean(), rtol=0.2, atol=0)
    return bool(is_uniform and not np.allclose(as_vector, as_matrix, rtol=1e-6, atol=0))


def _names(factory: object) -> tuple[str, str]:
    """Return a label that no built-in optimizer has, and how the factory is written in code."""
    given = factory
    while isinstance(factory, functools.partial):
        factory = factory.func
    name = str(getattr(factory, "__name__", "entrant")).replace("<lambda>", "entrant")
    if given is not factory:  # a partial may have its own name, as optax.nadam has
        module = vars(sys.modules.get(getattr(factory, "__module__", ""), sys))
        name = next((key for key, value in module.items() if value is given), name)
    package = str(getattr(factory, "__module__", "")).partition(".")[0]
    prefixes = {
        "torch": "torch.optim.",
        "optax": "optax.",
        "pytorch_optimizer": "pytorch_optimizer.",
    }
    source = prefixes.get(package, "") + name
    if ".contrib" in str(getattr(factory, "__module__", "")) and package == "optax":
        source = f"optax.contrib.{name}"
    label = f"{package}.{name}" if package in ("torch", "optax") or name in RULES else name
    return label, source


@functools.lru_cache(maxsize=256)
def _adapter_class(
    base: type[Adapter], factory: Callable[..., object], fields: tuple[tuple[str, Setting], ...]
) -> Any:
    """Return the optimizer class for a factory.

    The class is cached, because a forked run keeps its state only if the class stays the same.
    """
    label, source = _names(factory)
    cls: Any = type(label, (base,), {"__doc__": f"The optimizer {source}."})
    library = {field.name: field for _, field in fields}
    # If the factory takes no learning rate, `lr` multiplies the whole update.
    library.setdefault("lr", Adapter._fields["lr"]._replace(default=1.0))
    engine = {name: library.get(name, field) for name, field in Adapter._fields.items()}
    if "weight_decay" in library:
        engine["decay"] = engine["decay"]._replace(default="own", choices=("own",))
    settings.assign(
        cls, {"lr": library["lr"]} | {n: f for n, f in library.items() if n not in engine} | engine
    )
    cls.__signature__ = settings.signature(cls._defaults)
    cls._factory, cls._source = staticmethod(factory), source
    cls._keyword_of = {field.name: keyword for keyword, field in fields}
    cls._class_arguments = base, factory, fields
    cls._fallback_cache = {}
    if base._library == "optax":
        cls.convention = property(lambda _: "optax")
    return cls


def _make_adapter(recipe: tuple[Any, ...], given: Mapping[str, Any]) -> Any:
    return _adapter_class(*recipe)(**given)
