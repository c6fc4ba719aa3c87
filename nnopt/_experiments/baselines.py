"""Optimizers as the literature applies them to networks."""

from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import WHOLE_SETTINGS, Partition
from nnopt._engine.rules import FOR_HIDDEN_MATRICES, AdamW
from nnopt._problems.networks.sources import OfNetwork
from nnopt._problems.problem import Problem

_ADAMW_SHARE = 0.15  # of Muon's learning rate: the usual 0.003 beside 0.02


def is_network(problem: Problem) -> bool:
    """Whether it is an MLP or a PyTorch module that has a hidden matrix."""
    has_layers = isinstance(problem._source, OfNetwork) or problem._layout.roles
    return bool(has_layers) and "matrix" in problem._layout.tensor_roles.values()


def as_in_papers(opt: Optimizer) -> Optimizer:
    """Muon only on hidden matrices, with AdamW elsewhere, and no decay on biases and norms.

    The result has the name of `opt`, and its `lr` means the same.
    """
    if isinstance(opt, Partition) or opt._needs_f or opt._joint:
        return opt
    whole = {name: getattr(opt, name) for name in WHOLE_SETTINGS if name in opt._given}
    part = opt.replace(**{name: Partition._fields[name].default for name in ("lr", *whole)})
    if type(opt) in FOR_HIDDEN_MATRICES:
        rest = AdamW(_ADAMW_SHARE)
        parts = {"matrix": part, "vector": rest.replace(weight_decay=0), "*": rest}
    elif opt.weight_decay:
        parts = {"vector": part.replace(weight_decay=0), "*": part}
    else:
        return opt
    made = Partition(parts, **whole)
    made._title, made._needs_all_keys = opt.name, False
    return made


def with_unit_rate(opt: Optimizer) -> Optimizer:
    """A Partition whose `lr` is that of its fastest part, so that one range suits all."""
    top = max(part.lr for part in opt._members())
    if not isinstance(opt, Partition) or top in (0, 1):
        return opt
    rates = {f"{key}.lr": part.lr / top for key, part in opt.parts.items()}
    return opt.replace(lr=opt.lr * top, **rates)
