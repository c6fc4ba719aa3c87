"""Write a helpful error for a keyword that comes from another library."""

from collections.abc import Collection

from nnopt._base.errors import suggestion

# Our name for each keyword of another library.
_OUR_NAMES = {
    "learning_rate": "lr",
    "eta": "lr",
    "step_size": "lr",
    "epsilon": "eps",
    "b1": "beta1",
    "b2": "beta2",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "mu": "momentum",
    "initial_accumulator_value": "initial_accumulator",
    "rho": "alpha",
    "alpha": "rho",
    "clipvalue": "clip_value",
    "clip_grad": "clip_value",
    "wd": "weight_decay",
    "global_clipnorm": "clip_norm",
    "max_norm": "clip_norm",
    "scheduler": "schedule",
}
# What to do instead, for names that have no direct equivalent.
_ADVICE = {
    "betas": "Here they are beta1 and beta2.",
    "momentum": "For SGD with momentum, write Momentum(lr, momentum=0.9).",
    "dampening": "Only Momentum has it: Momentum(lr, momentum=0.9, dampening=0.1).",
    "nesterov": "Write Nesterov(lr, momentum=0.9), or NAdam(lr) for Adam's form of it.",
    "amsgrad": "Write AMSGrad(lr).",
    "decoupled_weight_decay": 'Write decay="decoupled".',
    "maximize": "To maximize, write rescale_grad=-1.",
    "lr_decay": "Write schedule=nnopt.schedules.Function(lambda n: 1 / (1 + n * lr_decay)).",
    "adjust_lr_fn": "Give each matrix a group with its own lr.",
    **dict.fromkeys(("capturable", "differentiable"), "A step runs outside PyTorch's graphs."),
    "params": "Pass the parameters to each step: opt.step(params, grads).",
    "zero_grad": "Clear the gradients yourself. With PyTorch, call model.zero_grad().",
    "param_groups": "Assign opt.lr to change the learning rate. For groups, use a Partition.",
    **dict.fromkeys(("fused", "foreach"), "Leave it out: steps are fused whenever they can be."),
}
OTHER_LIBRARIES_NAMES = frozenset([*_OUR_NAMES, *_ADVICE])


def unknown_setting(owner: str, name: str, fields: Collection[str]) -> str:
    """Return the error message for a keyword that `owner` does not accept."""
    if _OUR_NAMES.get(name) in fields:
        hint = f"Did you mean {_OUR_NAMES[name]!r}?"
    elif name == "momentum" and "beta1" in fields:
        hint = "Did you mean 'beta1'?"
    else:
        hint = _ADVICE.get(name) or suggestion(name, fields)
    return f"{owner} has no hyperparameter {name!r}. {hint}"
