"""Turn whatever names an optimizer into one, and give each entrant a label of its own."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.words import distinct
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import CLASSIC, rule_named
from nnopt._experiments.runs.captions import setting_text

if TYPE_CHECKING:
    from nnopt._experiments.surfaces.surface import Surface


def as_optimizer(thing: Any, surface: "Surface | None" = None) -> Optimizer:
    """A fresh optimizer. A class or a name gets the rate that suits `surface`."""
    if isinstance(thing, Optimizer):
        return thing.replace()
    cls = rule_named(thing) if isinstance(thing, str) else thing
    if not (isinstance(cls, type) and issubclass(cls, Optimizer)):
        origin = f"{getattr(thing, '__module__', '')} {type(thing).__module__}"
        wrapper = next((name for name in ("torch", "optax") if name in origin), "")
        hint = f" Wrap it with nnopt.from_{wrapper}." if wrapper else ""
        raise InputTypeError(
            f"Give an nnopt optimizer, its class or its name, not {thing!r}.{hint}"
        )
    made: Optimizer = cls() if surface is None else cls(lr=surface.rate_for(cls))
    return made


def labels_for(optimizers: Sequence[Optimizer], varied: Collection[str] = ()) -> list[str]:
    """Their names, with the settings that tell apart those of one name, but none of `varied`."""
    counts = Counter(opt.name for opt in optimizers)
    labels = []
    for opt in optimizers:
        kin = [other.settings for other in optimizers if other.name == opt.name]
        given = {name for other in optimizers if other.name == opt.name for name in other._given}
        given.difference_update(varied)
        differing = [
            setting_text(name, value)
            for name, value in (opt.settings.items() if counts[opt.name] > 1 else ())
            if name in given and any(repr(other.get(name)) != repr(value) for other in kin)
        ]
        labels.append(f"{opt.name} ({', '.join(differing)})" if differing else opt.name)
    return distinct(labels)


def entrants(
    optimizers: Any, surface: "Surface | None" = None, varied: Collection[str] = ()
) -> dict[str, Optimizer]:
    """Fresh optimizers by label, from one, a list, a dict by label, or None for the usual seven."""
    if optimizers is None:
        optimizers = CLASSIC
    elif isinstance(optimizers, str | type | Optimizer) or not isinstance(optimizers, Iterable):
        optimizers = [optimizers]
    named = isinstance(optimizers, Mapping)
    made = [as_optimizer(one, surface) for one in (optimizers.values() if named else optimizers)]
    if not made:
        raise InputError("There are no optimizers to compare.")
    labels = distinct(map(str, optimizers)) if named else labels_for(made, varied)
    return dict(zip(labels, made, strict=True))
