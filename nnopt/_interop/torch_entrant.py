"""A PyTorch optimizer as an entrant."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.leg import Leg
from nnopt._interop.entrant import Wrapped
from nnopt._interop.walker import LibraryWalker


def _torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise MissingPackageError("from_torch needs PyTorch. Run pip install torch.") from error
    return torch


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if isinstance(v, numbers.Real | str | tuple | None)}


class _TorchWalker(LibraryWalker):
    def _built(self, entrant: Any, x: Array) -> tuple[Any, Any]:
        def attempt(shape: tuple[int, ...]) -> tuple[Any, Any]:
            parameter = self.torch.nn.Parameter(self.torch.from_numpy(x.reshape(shape).copy()))
            return parameter, entrant._factory([parameter], **entrant._keywords())

        try:
            return attempt((2,))
        except ValueError:  # some, such as Muon, take only matrices
            return attempt((1, 2))

    def begin(self, x: Array, earlier: Any) -> None:
        self.torch = _torch()
        self.parameter, self.theirs = self._built(self.optimizer, x)
        if not all(hasattr(self.theirs, name) for name in ("step", "state", "param_groups")):
            raise TypeError(f"it gives {type(self.theirs).__name__}, not a PyTorch optimizer")
        if earlier:
            # It may keep state anywhere, so the old object goes on, with whatever a fresh one
            # holds differently under the new settings.
            before, after = self._built(earlier.optimizer, x)[1], self.theirs
            self.parameter, self.theirs = earlier.parameter, earlier.theirs
            for part in (vars, lambda theirs: theirs.param_groups[0]):
                old, new = _plain(part(before)), _plain(part(after))
                part(self.theirs).update({k: v for k, v in new.items() if old.get(k) != v})
        elif hasattr(self.theirs, "train"):  # schedule-free optimizers have modes
            self.theirs.train()
        self.sets_rate = bool(self.optimizer.schedule or (earlier and earlier.sets_rate))
        self.takes_closure = bool(inspect.signature(self.theirs.step).parameters)

    def state(self) -> dict[str, Any]:
        found = {}
        for name, value in self.theirs.state.get(self.parameter, {}).items():
            if self.torch.is_tensor(value) and not value.is_complex():
                found[str(name)] = value.detach().double().numpy()
            elif isinstance(value, numbers.Real):
                found[str(name)] = value
        return found

    def moved(self, x: Array, g: Array, rate: float, measure: Callable[[Array], Any]) -> Array:
        torch, parameter = self.torch, self.parameter
        troubled = False

        def tensor(values: Array) -> Any:
            return torch.from_numpy(np.array(values, self.dtype).reshape(parameter.shape))

        def closure() -> Any:
            nonlocal troubled
            loss, slope = measure(parameter.detach().numpy().ravel())
            troubled |= not np.isfinite([loss, *slope]).all()
            parameter.grad = tensor(slope)
            return torch.from_numpy(np.array(loss, self.dtype))

        parameter.data.copy_(tensor(x))
        parameter.grad = tensor(g)
        if self.sets_rate and self.optimizer._takes_rate:
            self.theirs.param_groups[0]["lr"] = rate
        try:
            self.theirs.step(*[closure] * self.takes_closure)
        except Exception as error:
            if troubled or isinstance(error, ArithmeticError) or "overflow" in str(error):
                return np.full(2, np.nan)  # divergence is a result
            raise InputError(f"{self.optimizer!r} fails in its step: {error!r}") from error
        return np.array(parameter.detach().numpy()).ravel()


class _TorchEntrant(Wrapped):
    _library = "torch"

    def _walker(self, leg: Leg) -> LibraryWalker:
        return _TorchWalker(leg)


def from_torch(optimizer: Any, /, **settings: Any) -> Optimizer:
    """A PyTorch optimizer as an entrant for `run`, `compare`, `sweep`, `tune` and `explore`.

    Give its class, or any function of `(params, **settings)` that makes one. An existing
    optimizer stands for its class and settings, and is left alone. Its keywords become settings,
    with `betas` as `beta1` and `beta2`; `schedule`, `clip_norm` and the like work as for ours.
    """
    if isinstance(optimizer, _torch().optim.Optimizer):
        group, optimizer = optimizer.param_groups[0], type(optimizer)
        usual = list(inspect.signature(optimizer).parameters.values())[1:]
        own = {p.name: group[p.name] for p in usual if group.get(p.name, p.default) != p.default}
        settings = own | settings
    if not callable(optimizer) or (
        isinstance(optimizer, type) and issubclass(optimizer, Optimizer)
    ):
        raise InputTypeError(
            f"from_torch takes a class such as torch.optim.Adam, not {optimizer!r}."
        )
    return _TorchEntrant._wrap(optimizer, settings, skip=1)
