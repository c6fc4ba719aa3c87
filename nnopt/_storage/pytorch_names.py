"""The optimizers that PyTorch has too: its names for their settings."""

from collections.abc import Mapping
from typing import Any

from nnopt._base.errors import FormatError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import RULES
from nnopt._engine.rules.wrapping import Wrapper
from nnopt._engine.torch_twins import TWINS
from nnopt._storage import foreign

LIBRARY = "pytorch"
UNCOUNTED = ("SGD", "Muon")
_SHARED = ("lr", "weight_decay", "momentum", "dampening", "alpha", "centered", "rho", "eps")
_SETTINGS = {name: name for name in (*_SHARED, "momentum_decay", "ns_steps")}
_SETTINGS["initial_accumulator"] = "initial_accumulator_value"
# Options of PyTorch's that we lack, at the values where they do nothing.
NEUTRAL: dict[str, list[Any]] = {
    "lr_decay": [0],
    "adjust_lr_fn": [None, "original"],
    "ns_coefficients": [(3.4445, -4.775, 2.0315), [3.4445, -4.775, 2.0315]],
}
# A key that only one class has, given those before it.
_TELLING = {
    **{"ns_steps": "Muon", "dampening": "SGD", "lr_decay": "Adagrad", "alpha": "RMSprop"},
    **{"rho": "Adadelta", "amsgrad": "Adam", "momentum_decay": "NAdam"},
    **{"decoupled_weight_decay": "RAdam", "betas": "Adamax"},
}


def twin_of(opt: Optimizer) -> str | None:
    """The built-in rule that `opt` is, if PyTorch has it."""
    try:
        return None if isinstance(opt, Wrapper) else foreign.rule_in(opt, LIBRARY)
    except FormatError:
        return None


def their_group(opt: Optimizer, rule: str, torch: Any) -> dict[str, Any]:
    """The group with which PyTorch's optimizer goes on as `opt` would."""
    ours, standard = opt.settings, RULES[rule]().settings
    kind, _, fixed = TWINS[rule]
    options = {theirs: ours[key] for key, theirs in _SETTINGS.items() if key in ours}
    options |= dict(fixed) | {"lr": opt.current_lr}
    if "beta1" in ours:
        options["betas"] = ours["beta1"], ours["beta2"]
    if opt.rescale_grad == -1:
        options["maximize"] = True
    same = ["eps_at", "bias_correction", "threshold"]
    if kind in ("Adam", "NAdam", "RAdam") and opt.decay in ("coupled", "decoupled"):
        options["decoupled_weight_decay"] = opt.decay == "decoupled"
    elif opt.weight_decay and (rule, opt.decay) != ("SGD", "decoupled"):  # there the two are one
        same.append("decay")
    for key in same:
        if ours.get(key) != standard.get(key):
            raise FormatError(
                f"PyTorch's {kind} has no {key}={ours[key]!r}, so it would go on wrongly."
            )
    made = getattr(torch.optim, kind)([torch.zeros(1, 1)])
    group: dict[str, Any] = made.state_dict()["param_groups"][0] | options
    return group | ({"initial_lr": opt.lr} if opt.schedule else {})


def our_settings(opt: Optimizer, rule: str, group: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse."""
    kind = next((kind for key, kind in _TELLING.items() if key in group), "an unknown optimizer")
    saved = "AMSGrad" if group.get("amsgrad") else kind
    if kind == "SGD" and (group["momentum"] or rule != "SGD"):
        saved = "Nesterov" if group["nesterov"] else "Momentum"
    if saved != rule.removesuffix("W"):
        raise FormatError(f"This is the state of PyTorch's {saved}, not of {opt.name}.")
    for key, neutral in (NEUTRAL | ({"nesterov": [True]} if kind == "Muon" else {})).items():
        if group.get(key, neutral[0]) not in neutral:
            raise FormatError(f"The state uses {key}={group[key]!r}, which {opt.name} lacks.")
    settings = {
        k: group[theirs] for k, theirs in _SETTINGS.items() if k in opt._fields and theirs in group
    }
    if "betas" in group:
        settings["beta1"], settings["beta2"] = group["betas"]
    if "decoupled_weight_decay" in group:
        settings["decay"] = "decoupled" if group["decoupled_weight_decay"] else "coupled"
    if group.get("maximize"):
        settings["rescale_grad"] = -abs(opt.rescale_grad)
    if opt.schedule:  # the group's lr has been scheduled already
        settings["lr"] = group.get("initial_lr", opt.lr)
    return settings
