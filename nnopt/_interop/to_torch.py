"""`nnopt.to_torch`, which imports PyTorch only when it is called."""

import importlib.util
from collections.abc import Iterable
from typing import Any

from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.roles import roles_in_module, roles_of
from nnopt._engine.schedules import Schedule
from nnopt._experiments.runs.entrants import as_optimizer
from nnopt._experiments.steppers import ForeignOptimizer


def schedules_in(values: Iterable[Any]) -> list[Schedule]:
    """The schedules among `values`, and all the parts of those that are sequences."""
    found = [value for value in values if isinstance(value, Schedule)]
    for schedule in found:
        found += getattr(schedule, "schedules", ())
    return found


def as_rule(given: Any, verb: str) -> Optimizer:
    """A fresh optimizer that has a rule of its own."""
    if isinstance(given, Optimizer) and given.steps:
        raise InputError(
            f"{verb} starts afresh, and this {given.name} has taken steps. Give opt.replace(); in "
            'PyTorch, you can then load opt.state_dict(format="pytorch").'
        )
    rule = as_optimizer(given)
    for one in (rule, *rule._members()):
        if isinstance(one, ForeignOptimizer):
            raise InputTypeError(
                f"{verb} needs an nnopt rule, and {one.name} is another library's."
            )
        for schedule in schedules_in(vars(one).values()):
            schedule._clock(0, 0)  # refuses fractions of a run, whose length only the host knows
    return rule


def _groups_for(partition: Partition, params: Any) -> list[dict[str, Any]]:
    """One for each part that gets any tensors."""
    if hasattr(params, "named_parameters"):
        named, roles = dict(params.named_parameters()), roles_in_module(params)
    else:
        pairs = list(params.items() if isinstance(params, dict) else params)
        if not all(isinstance(pair, tuple) and hasattr(pair[1], "shape") for pair in pairs):
            raise InputTypeError(
                "A Partition makes the parameter groups itself, and needs the names of the "
                "tensors. Write to_torch(partition, model)."
            )
        named = dict(pairs)
        roles = roles_of({name: tuple(p.shape) for name, p in pairs})
    keys = partition._keys_for(roles)
    groups = [
        {"params": [(name, p) for name, p in named.items() if keys[name] == key], "part": key}
        for key in partition.parts
    ]
    return [group for group in groups if group["params"]]


def to_torch(optimizer: Optimizer, params: Any) -> Any:
    """A `torch.optim.Optimizer` that steps `params` with the rule and the settings of `optimizer`.

    `params` is what PyTorch's optimizers take: tensors, named tensors, or groups of them with
    settings of their own. It may also be a module. A `Partition` makes one group for each part.
    `clip_norm` covers all the groups together.
    A rule that takes `f` needs `step(closure)`. For one with a solution, `eval()` puts that into
    the parameters, and `train()` goes back.
    """
    rule = as_rule(optimizer, "to_torch")
    if not importlib.util.find_spec("torch"):
        raise MissingPackageError("to_torch needs PyTorch. Run pip install torch.")
    from nnopt._interop.torch_optimizer import TorchOptimizer

    if isinstance(rule, Partition):
        params = _groups_for(rule, params)
    elif hasattr(params, "named_parameters"):
        params = params.named_parameters()
    elif isinstance(params, dict):
        params = [params] if "params" in params else params.items()
    return TorchOptimizer(params, rule)
