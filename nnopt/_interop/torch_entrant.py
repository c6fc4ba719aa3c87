"""A PyTorch optimizer as an entrant."""

import contextlib
import copy
import inspect
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._base.seeding import seeded, step_key
from nnopt._engine.optimizer import Optimizer
from nnopt._interop.entrant import Wrapped
from nnopt._interop.stepper import LibraryStepper, Measure


def _torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise MissingPackageError("from_torch needs PyTorch. Run pip install torch.") from error
    return torch


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if isinstance(v, numbers.Real | str | tuple | None)}


@contextlib.contextmanager
def _seeded(torch: Any, key: int) -> Iterator[None]:
    """An optimizer that draws random numbers repeats itself, and leaves the user's as they are."""
    with seeded(key):
        state = torch.get_rng_state()
        try:
            torch.default_generator.manual_seed(key)
            yield
        finally:
            torch.set_rng_state(state)


class _TorchStepper(LibraryStepper):
    def _seeded(self) -> Any:
        return _seeded(self.torch, step_key(self.seed, self.taken))

    def _built(self, entrant: Any, x: Array) -> tuple[list[Any], Any]:
        def attempt(leaves: Any) -> tuple[list[Any], Any]:
            made = [self.torch.nn.Parameter(self.torch.from_numpy(leaf.copy())) for leaf in leaves]
            with self._seeded():
                return made, entrant._factory(made[:], **entrant._keywords())

        try:
            return attempt(self.layout.parts(x))
        except ValueError:  # some, such as Muon, take only matrices
            leaves = map(np.atleast_2d, self.layout.parts(x))
            return attempt(leaf.reshape(len(leaf), -1) for leaf in leaves)

    def begin(self, x: Array, earlier: Any) -> None:
        self.torch = _torch()
        self.parameters, self.theirs = self._built(self.optimizer, x)
        if not all(hasattr(self.theirs, name) for name in ("step", "state", "param_groups")):
            raise TypeError(f"it gives {type(self.theirs).__name__}, not a PyTorch optimizer")
        self.has_modes = hasattr(self.theirs, "train") and hasattr(self.theirs, "eval")
        if earlier:
            # It may keep state anywhere, so the old object goes on, with whatever a fresh one
            # holds differently under the new settings.
            before, after = self._built(earlier.optimizer, x)[1], self.theirs
            self.parameters, self.theirs = earlier.parameters, earlier.theirs
            parts = ([vars(one), *one.param_groups] for one in (before, after, self.theirs))
            for old, new, kept in zip(*parts, strict=False):
                kept.update({k: v for k, v in _plain(new).items() if _plain(old).get(k) != v})
        elif self.has_modes:
            self.theirs.train()
        self.sets_rate = bool(self.optimizer.schedule or (earlier and earlier.sets_rate))
        self.takes_closure = bool(inspect.signature(self.theirs.step).parameters)

    def state(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for i, parameter in enumerate(self.parameters):
            for name, value in self.theirs.state.get(parameter, {}).items():
                if self.torch.is_tensor(value) and not value.is_complex():
                    value = value.detach().double().numpy()
                if isinstance(value, np.ndarray | numbers.Real):
                    found.setdefault(str(name), [None] * len(self.parameters))[i] = value
        return found

    def size(self) -> int:
        leaves = (leaf for _, leaf in nest.flatten([*self.theirs.state.values()]))
        return sum(leaf.numel() for leaf in leaves if self.torch.is_tensor(leaf))

    def reload(self) -> None:
        saved = copy.deepcopy(self.theirs.state_dict())
        self.parameters, self.theirs = self._built(self.optimizer, self._vector())
        self.theirs.load_state_dict(saved)

    def _tensors(self, vector: Array) -> Iterator[tuple[Any, Any]]:
        parts = self.layout.parts(np.array(vector, self.dtype))
        for parameter, part in zip(self.parameters, parts, strict=True):
            yield parameter, self.torch.from_numpy(part).reshape(parameter.shape)

    def _put(self, x: Array) -> None:
        for parameter, values in self._tensors(x):
            parameter.data.copy_(values)

    def _vector(self) -> Array:
        return np.concatenate([parameter.detach().numpy() for parameter in self.parameters], None)

    def solution(self, x: Array) -> Array:
        """A schedule-free optimizer has modes, and its `eval()` moves to the point to keep."""
        if not self.has_modes:
            return x
        self._put(x)
        self.theirs.eval()
        found = self._vector()
        self.theirs.train()
        return found

    def moved(self, x: Array, g: Array, rate: float, measure: Measure) -> Array:
        troubled = False

        def give(slope: Array) -> None:
            for parameter, values in self._tensors(slope):
                parameter.grad = values

        def closure() -> Any:
            nonlocal troubled
            loss, slope = measure(self._vector())
            troubled |= not (np.isfinite(loss) and np.isfinite(slope).all())
            give(slope)
            return self.torch.from_numpy(np.array(loss, self.dtype))

        self._put(x)
        give(g)
        for group in (
            self.theirs.param_groups if self.sets_rate and self.optimizer._takes_rate else ()
        ):
            group["lr"] = rate
        try:
            with self._seeded():
                self.theirs.step(*[closure] * self.takes_closure)
        except Exception as error:
            if troubled or isinstance(error, ArithmeticError) or "overflow" in str(error):
                return np.full_like(x, np.nan)  # divergence is a result
            raise InputError(f"{self.optimizer!r} fails in its step: {error!r}") from error
        return self._vector()


class _TorchEntrant(Wrapped):
    _library, _stepper_class = "torch", _TorchStepper


def _settings_of(made: Any) -> dict[str, Any]:
    """Those that differ from its defaults, whether it keeps them in its groups or on itself."""
    groups, found = made.param_groups, {}
    for p in list(inspect.signature(type(made)).parameters.values())[1:]:
        if p.name in groups[0]:
            value = groups[0][p.name]
            if any(repr(group.get(p.name)) != repr(value) for group in groups):
                warnings.warn(
                    f"The groups differ in {p.name}. The first group's is taken.", stacklevel=3
                )
        else:
            value = _plain(vars(made)).get(p.name, p.default)
        if value is not p.default and repr(value) != repr(p.default):
            found[p.name] = value
    return found


def _warn_of_lost(made: Any, entrant: Wrapped) -> None:
    """A setting may be kept under another name, or only as something derived from it."""
    twin = _plain(vars(entrant._probe((2, 2)).theirs))
    lost = [name for name, value in _plain(vars(made)).items() if twin.get(name, value) != value]
    if lost and not made.state:
        warnings.warn(
            f"The entrant differs from this {type(made).__name__} in {', '.join(lost)}. Give the "
            "class with its settings as keywords instead.",
            stacklevel=3,
        )


def from_torch(optimizer: Any, /, **settings: Any) -> Optimizer:
    """A PyTorch optimizer as an entrant for `run`, `compare`, `sweep`, `tune` and `explore`.

    Give its class, or any function of `(params, **settings)` that makes one. An existing
    optimizer stands for its class and settings, and is left alone. Its keywords become settings,
    with `betas` as `beta1` and `beta2`; `schedule`, `clip_norm` and the like work as for ours.
    """
    if isinstance(optimizer, _torch().optim.Optimizer):
        own = _settings_of(optimizer)
        _warn_of_lost(optimizer, _TorchEntrant._wrap(type(optimizer), own, skip=1))
        optimizer, settings = type(optimizer), own | settings
    if not callable(optimizer) or (
        isinstance(optimizer, type) and issubclass(optimizer, Optimizer)
    ):
        raise InputTypeError(
            f"from_torch takes a class such as torch.optim.Adam, not {optimizer!r}."
        )
    return _TorchEntrant._wrap(optimizer, settings, skip=1)
