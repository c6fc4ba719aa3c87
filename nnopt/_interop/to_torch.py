"""`nnopt.to_torch`, which imports PyTorch only when it is called."""

import importlib.util
from typing import Any

from nnopt._base.errors import InputError, InputTypeError, MissingPackageError
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.runs.entrants import as_optimizer
from nnopt._experiments.steppers import ForeignOptimizer


def as_rule(given: Any, verb: str) -> Optimizer:
    """A fresh optimizer that has a rule of its own."""
    if isinstance(given, Optimizer) and given.steps:
        raise InputError(
            f"{verb} starts afresh, and this {given.name} has taken steps. Give opt.replace(); in "
            'PyTorch, you can then load opt.state_dict(format="pytorch").'
        )
    if isinstance(rule := as_optimizer(given), ForeignOptimizer):
        raise InputTypeError(f"{verb} needs an nnopt rule, and {rule.name} is another library's.")
    return rule


def to_torch(optimizer: Optimizer, params: Any) -> Any:
    """A `torch.optim.Optimizer` that steps `params` with the rule and the settings of `optimizer`.

    `params` is what PyTorch's optimizers take: tensors, named tensors, or groups of them with
    settings of their own. It may also be a module. `clip_norm` covers all the groups together.
    A rule that takes `f` needs `step(closure)`. For one with a solution, `eval()` puts that into
    the parameters, and `train()` goes back.
    """
    rule = as_rule(optimizer, "to_torch")
    if not importlib.util.find_spec("torch"):
        raise MissingPackageError("to_torch needs PyTorch. Run pip install torch.")
    from nnopt._interop.torch_optimizer import TorchOptimizer

    if hasattr(params, "named_parameters"):
        params = params.named_parameters()
    elif isinstance(params, dict):
        params = [params] if "params" in params else params.items()
    return TorchOptimizer(params, rule)
