"""PyTorch's `state_dict()` layout, in both directions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.errors import FormatError, MissingPackageError
from nnopt._base.nest import Path, flatten
from nnopt._devices.cpu import CPU
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.rules import RULES
from nnopt._engine.state import LeafState, merged
from nnopt._storage import foreign

_LIBRARY = "pytorch"
_ADAM = {"m": "exp_avg", "v": "exp_avg_sq"}
# Our rule: PyTorch's class, the arguments that make it that rule, and its names for our slots.
_RULES: dict[str, tuple[str, dict[str, Any], dict[str, str]]] = {
    "SGD": ("SGD", {}, {}),
    "Momentum": ("SGD", {}, {"b": "momentum_buffer"}),
    "Nesterov": ("SGD", {"nesterov": True}, {"b": "momentum_buffer"}),
    "Adagrad": ("Adagrad", {}, {"s": "sum"}),
    "RMSprop": ("RMSprop", {}, {"v": "square_avg", "a": "grad_avg", "b": "momentum_buffer"}),
    "Adadelta": ("Adadelta", {}, {"v": "square_avg", "u": "acc_delta"}),
    "Adam": ("Adam", {}, _ADAM),
    "AdamW": ("Adam", {}, _ADAM),
    "AMSGrad": ("Adam", {"amsgrad": True}, {**_ADAM, "v_max": "max_exp_avg_sq"}),
    "Adamax": ("Adamax", {}, {"m": "exp_avg", "u": "exp_inf"}),
    "NAdam": ("NAdam", {}, {**_ADAM, "mu_product": "mu_product"}),
    "RAdam": ("RAdam", {}, _ADAM),
    "Muon": ("Muon", {}, {"b": "momentum_buffer"}),
}
_UNCOUNTED = ("SGD", "Muon")
_SHARED = ("lr", "weight_decay", "momentum", "dampening", "alpha", "centered", "rho", "eps")
_SETTINGS = {name: name for name in (*_SHARED, "momentum_decay", "ns_steps")}
_SETTINGS["initial_accumulator"] = "initial_accumulator_value"
# Options of PyTorch's that we lack, at the values where they do nothing.
_NEUTRAL: dict[str, list[Any]] = {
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


def _group(opt: Optimizer, rule: str, torch: Any) -> dict[str, Any]:
    ours, standard = opt.settings, RULES[rule]().settings
    kind, fixed, _ = _RULES[rule]
    options = {theirs: ours[key] for key, theirs in _SETTINGS.items() if key in ours}
    options |= fixed | {"lr": opt.current_lr}
    if "beta1" in ours:
        options["betas"] = ours["beta1"], ours["beta2"]
    if opt.rescale_grad == -1:
        options["maximize"] = True
    same = ["eps_at", "bias_correction", "threshold"]
    if kind in ("Adam", "NAdam", "RAdam") and opt.decay in ("coupled", "decoupled"):
        options["decoupled_weight_decay"] = opt.decay == "decoupled"
    elif opt.weight_decay and (rule, opt.decay) != ("SGD", "decoupled"):  # there the two are one
        same.append("decay")
    for key in (key for key in same if ours.get(key) != standard.get(key)):
        raise FormatError(
            f"PyTorch's {kind} has no {key}={ours[key]!r}, so it would go on wrongly."
        )
    made = getattr(torch.optim, kind)([torch.zeros(1, 1)], **options)
    group: dict[str, Any] = made.state_dict()["param_groups"][0]
    return group | ({"initial_lr": opt.lr} if opt.schedule else {})


def state_dict(opt: Optimizer) -> dict[str, Any]:
    """What PyTorch's `load_state_dict` takes, with the parameters numbered in leaf order."""
    rule = foreign.rule_in(opt, _LIBRARY)
    try:
        import torch
    except ImportError as error:
        raise MissingPackageError("PyTorch's layout holds tensors, so it needs PyTorch.") from error
    kind, _, names = _RULES[rule]
    paths = [path for path, mark in flatten(opt._memory.outline) if mark]
    if not paths:
        raise FormatError("PyTorch's layout lists the parameters, so take a step first.")
    leaves, state = foreign.exported(opt, _LIBRARY), {}
    for i, path in enumerate(paths):
        if (leaf := leaves.get(path)) and leaf.slots:
            state[i] = {} if kind in _UNCOUNTED else {"step": torch.tensor(float(leaf.t))}
            for name, slot in leaf.slots.items():
                state[i][names[name]] = torch.tensor(np.array(slot, leaf.dtype))
    group = _group(opt, rule, torch) | {"params": list(range(len(paths)))}
    if all(len(path) == 1 and isinstance(path[0], str) for path in paths):
        group["param_names"] = [path[0] for path in paths]
    return {"state": state, "param_groups": [group]}


def _one_group(groups: Any) -> dict[str, Any]:
    lists = ("params", "param_names")
    whole = dict(groups[0])
    for group in groups[1:]:
        for key in (key for key in whole if key not in lists and group.get(key) != whole[key]):
            raise FormatError(f"The parameter groups differ in {key}. Use an optimizer for each.")
        whole |= {key: [*whole[key], *group[key]] for key in lists if key in whole}
    return whole


def _settings(opt: Optimizer, rule: str, group: Mapping[str, Any]) -> dict[str, Any]:
    kind = next((kind for key, kind in _TELLING.items() if key in group), "an unknown optimizer")
    saved = "AMSGrad" if group.get("amsgrad") else kind
    if kind == "SGD" and (group["momentum"] or rule == "Momentum"):
        saved = "Nesterov" if group["nesterov"] else "Momentum"
    if saved != rule.removesuffix("W"):
        raise FormatError(f"This is the state of PyTorch's {saved}, not of {opt.name}.")
    for key, neutral in (_NEUTRAL | ({"nesterov": [True]} if kind == "Muon" else {})).items():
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


def _places(opt: Optimizer, group: Mapping[str, Any], params: Any) -> tuple[list[Path], Any]:
    """Our path for each of PyTorch's parameters, by name if both sides have names."""
    names, count = group.get("param_names"), len(group["params"])
    outline = opt._memory.outline if params is None else merged(None, params)
    if outline is None:
        outline = dict.fromkeys(names, True) if names else [True] * count
    paths = [path for path, mark in flatten(outline) if mark]
    if len(paths) != count:
        raise FormatError(f"The state is for {count} parameters, and there are {len(paths)}.")
    if names and set(paths) == {(name,) for name in names}:
        paths = [(name,) for name in names]
    return paths, outline


def load(opt: Optimizer, saved: Mapping[str, Any], params: Any, steps: int | None) -> Optimizer:
    """An optimizer like `opt` that goes on from PyTorch's `state_dict()`."""
    rule = foreign.rule_in(opt, _LIBRARY)
    kind, _, names = _RULES[rule]
    group = _one_group(saved["param_groups"])
    new = opt.replace(**_settings(opt, rule, group))
    new._memory.epochs = opt.epochs
    paths, outline = _places(opt, group, params)
    leaves = {}
    for index, path in zip(group["params"], paths, strict=True):
        entry = saved["state"].get(index, {})
        slots = {
            k: np.array(CPU.get(entry[v])) for k, v in names.items() if entry.get(v) is not None
        }
        if slots:
            first = next(iter(slots.values()))
            scalars = {k: float(v) for k, v in slots.items() if k == "mu_product"}
            if any(slots[k].shape != first.shape for k in slots.keys() - scalars):
                raise FormatError(f"The slots of parameter {index} differ in shape.")
            t = int(entry.get("step", 0))
            leaves[path] = LeafState(first.shape, first.dtype, t, slots | scalars)
    new._memory = foreign.imported(new, _LIBRARY, leaves, outline, steps, kind not in _UNCOUNTED)
    scheduled = new.schedule and "initial_lr" in group
    if scheduled and not math.isclose(new.current_lr, group["lr"], rel_tol=1e-6, abs_tol=1e-15):
        raise FormatError(
            f"PyTorch's rate stands at {group['lr']:g}, but this schedule gives {new.current_lr:g} "
            f"at step {new.steps} and epoch {new.epochs}. Use the same schedule, and if it counts "
            "epochs, first call opt.next_epoch() once for each that is past."
        )
    return new
