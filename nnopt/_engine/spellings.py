"""Answer a keyword that comes from another library with ours."""

from collections.abc import Collection

from nnopt._base.errors import suggestion

# Other libraries' keywords: ours for the same thing, or else the way to get it.
_SPELLINGS = {
    **{"learning_rate": "lr", "eta": "lr", "step_size": "lr", "epsilon": "eps"},
    **{"b1": "beta1", "b2": "beta2", "beta_1": "beta1", "beta_2": "beta2", "mu": "momentum"},
    **{"initial_accumulator_value": "initial_accumulator", "rho": "alpha", "alpha": "rho"},
    **{"clipvalue": "clip_value", "clip_grad": "clip_value", "wd": "weight_decay"},
    **{"global_clipnorm": "clip_norm", "max_norm": "clip_norm", "scheduler": "schedule"},
}
_HABITS = {
    "betas": "Here they are beta1 and beta2.",
    "momentum": "For SGD with momentum, write Momentum(lr, momentum=0.9).",
    "dampening": "Only Momentum has it: Momentum(lr, momentum=0.9, dampening=0.1).",
    "nesterov": "Write Nesterov(lr, momentum=0.9), or NAdam(lr) for Adam's form of it.",
    "amsgrad": "Write AMSGrad(lr).",
    "decoupled_weight_decay": 'Write decay="decoupled".',
    "maximize": "To climb, write rescale_grad=-1.",
    "lr_decay": "Write schedule=nnopt.schedules.Function(lambda n: 1 / (1 + n * lr_decay)).",
    "adjust_lr_fn": "Give each matrix a group with its own lr.",
    **dict.fromkeys(("capturable", "differentiable"), "A step runs outside PyTorch's graphs."),
    "params": "Give the parameters to each step: opt.step(params, grads).",
    "zero_grad": "The gradients are yours to clear: with PyTorch, call model.zero_grad().",
    "param_groups": "Assign opt.lr to change the rate, and use one optimizer for each group.",
    **dict.fromkeys(("fused", "foreach"), "Leave it out: steps are fused whenever they can be."),
}


def unknown_setting(owner: str, name: str, fields: Collection[str]) -> str:
    """The message for a keyword that `owner` does not take."""
    if _SPELLINGS.get(name) in fields:
        hint = f"Did you mean {_SPELLINGS[name]!r}?"
    elif name == "momentum" and "beta1" in fields:
        hint = "Did you mean 'beta1'?"
    else:
        hint = _HABITS.get(name) or suggestion(name, fields)
    return f"{owner} has no setting {name!r}. {hint}"
