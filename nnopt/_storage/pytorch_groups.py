"""Any rule's settings as a PyTorch parameter group, and its state as tensors and plain values."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnopt._base import nest
from nnopt._base.errors import FormatError, InputError
from nnopt._base.words import plain_name
from nnopt._devices.base import is_tensor
from nnopt._devices.on_torch import wide_type
from nnopt._engine.as_data import generator_from
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.rules import RULES
from nnopt._engine.settings import MEANING
from nnopt._engine.state import ITERATE, WHOLE
from nnopt._engine.torch_twins import TWINS
from nnopt._engine.tracing import own_attributes
from nnopt._storage.pytorch_names import our_settings, their_group, twin_of
from nnopt._storage.pytorch_options import GLOBAL, SWITCHES

PART = "part"  # in a parameter group, the key of its part of a Partition
MASTER = "master weights"  # in the state, the float32 copy of a half-precision parameter
LAST = "last weights"  # in the state of a rule with a solution, what the last step left
_PLAIN = (bool, int, float, str, type(None))
_RULE, _KEPT = "nnopt_rule", "nnopt_attributes"


def exact_twin(opt: Optimizer) -> str | None:
    """As `twin_of`, if the slots also mean what PyTorch means by them."""
    rule, keys = twin_of(opt), (*MEANING, "eps_at", "bias_correction", "threshold")
    usual = RULES[rule]().settings if rule else {}
    return rule if all(opt.settings.get(key) == usual.get(key) for key in keys) else None


def slot_keys(opt: Optimizer) -> dict[str, str]:
    """Each slot's key in the state: PyTorch's if it has this optimizer, and else its name."""
    theirs = TWINS[rule].slots if (rule := exact_twin(opt)) else {}
    keys = {name: theirs.get(name, "step_" if name == "step" else name) for name in opt._slots}
    keys |= {name + WHOLE: key + WHOLE for name, key in keys.items()}
    return keys | ({ITERATE: LAST} if opt._solution else {})


def group_of(opt: Optimizer) -> dict[str, Any]:
    """Its settings, with `betas` for beta1 and beta2, as PyTorch's schedulers expect."""
    group = {name: value for name, value in opt.settings.items() if name not in GLOBAL}
    if {"beta1", "beta2"} <= group.keys() and "betas" not in group:
        group["betas"] = group.pop("beta1"), group.pop("beta2")
    return group | ({"steps": opt.steps, "epochs": opt.epochs} if opt.schedule else {})


def settings_in(opt: Optimizer, group: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse."""
    found = {name: group[name] for name in opt._fields if name in group and name not in GLOBAL}
    if "betas" in group and "betas" not in opt._fields and "beta1" in opt._fields:
        if np.shape(group["betas"]) != (2,):
            raise InputError(
                f"betas must be (beta1, beta2), not {group['betas']!r}. Give any other setting "
                "under its own name."
            )
        found["beta1"], found["beta2"] = group["betas"]
    theirs = group.keys() - opt._fields.keys()
    if "maximize" in theirs and group["maximize"]:
        found["rescale_grad"] = -abs(found["rescale_grad"])
    if "decoupled_weight_decay" in theirs:
        found["decay"] = "decoupled" if group["decoupled_weight_decay"] else "coupled"
    if "initial_accumulator_value" in theirs:
        found["initial_accumulator"] = group["initial_accumulator_value"]
    return {k: v.item() if getattr(v, "shape", 1) == () else v for k, v in found.items()}


def _plain(value: Any) -> Any:
    """What `torch.load` accepts by default, with a mark on what must be turned back."""
    if isinstance(value, np.random.Generator):
        return {"numpy generator": nest.map_leaves(_plain, dict(value.bit_generator.state))}
    if isinstance(value, np.ndarray):
        return {"numpy array": sys.modules["torch"].from_numpy(value.copy())}
    return value.item() if isinstance(value, np.generic) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and "numpy array" in value:
        return value["numpy array"].cpu().numpy().copy()
    if isinstance(value, dict) and "numpy generator" in value:
        return generator_from(_restored(value["numpy generator"]), None)
    pairs = nest.children(value)
    return value if pairs is None else nest.rebuild(value, [_restored(child) for _, child in pairs])


def saved_group(opt: Optimizer, group: Mapping[str, Any]) -> dict[str, Any]:
    """With what PyTorch's own optimizer needs, if it has this one. Functions are left out."""
    kept = {name: value for name, value in own_attributes(opt).items() if not callable(value)}
    found = {
        name: nest.map_leaves(_plain, value)
        for name, value in ({**group, _RULE: opt.name} | ({_KEPT: kept} if kept else {})).items()
        if name not in opt._fields or isinstance(value, _PLAIN) or not callable(value)
    }
    if rule := exact_twin(opt):
        try:
            return their_group(opt, rule, sys.modules["torch"]) | found
        except FormatError:  # a kind of decay that PyTorch lacks
            pass
    return found


def saved_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    """PyTorch's own optimizers want these numbers as tensors."""
    torch = sys.modules["torch"]
    kinds = {"step": torch.float32 if entry.get("step", 0) < 1 << 24 else torch.float64}
    kinds["mu_product"] = torch.float64
    return {
        k: torch.tensor(float(v), dtype=kinds[k]) if k in kinds else v for k, v in entry.items()
    }


def attributes_in(group: Mapping[str, Any]) -> dict[str, Any]:
    """What the rule kept on self."""
    return dict(_restored(group.get(_KEPT, {})))


def saved_settings(opt: Optimizer, group: Mapping[str, Any]) -> dict[str, Any]:
    """From a group that PyTorch or `saved_group` wrote. Another optimizer's is refused."""
    rule, name = exact_twin(opt), group.get(_RULE)
    if name is not None and name != opt.name and not (rule and "foreach" in group):
        raise FormatError(f"This is the state of {name}, not of {opt.name}.")
    if name is None and not rule:
        raise FormatError(
            f"This is the state of one of PyTorch's optimizers, and none of those is {opt!r}."
        )
    ours = settings_in(opt, _restored({**group})) if name else {}
    is_theirs = rule and (name is None or "foreach" in group or "ns_coefficients" in group)
    theirs = our_settings(opt.replace(schedule=None), rule, group) if rule and is_theirs else {}
    return theirs | ours


def loaded_group(
    opt: Optimizer, saved: Mapping[str, Any], own: Mapping[str, Any], state: Mapping[Any, Any]
) -> dict[str, Any]:
    """`own` with the saved settings, and the saved numbers of its parameters, in its order."""
    settings = settings_in(opt, own) | saved_settings(opt, saved)
    # What a scheduler or the user has put there goes on, but not PyTorch's options.
    theirs = (
        their_group(RULES[rule](), rule, sys.modules["torch"]) if (rule := exact_twin(opt)) else {}
    )
    dropped = {*theirs, _RULE, _KEPT, "param_names", PART}.difference(SWITCHES)
    group = {key: value for key, value in saved.items() if key not in dropped}
    group |= {PART: own[PART]} if PART in own else {}
    clocks = {"steps": max((int(entry.get("step", 0)) for entry in state.values()), default=0)}
    group = group_of(opt) | clocks | group if opt.schedule else group
    group |= {
        k: v for k, v in group_of(opt.replace(**settings)).items() if k in settings or k == "betas"
    }
    group |= {name: saved[name].clone() for name in settings if is_tensor(saved.get(name))}
    if len(saved["params"]) != len(own["params"]):
        raise FormatError(
            f"A saved group has {len(saved['params'])} parameters, and this one "
            f"{len(own['params'])}."
        )
    order = paired(saved.get("param_names"), own.get("param_names")) or range(len(own["params"]))
    return group | {"params": [saved["params"][i] for i in order]}


def loaded_entry(
    opt: Optimizer, p: Any, entry: Mapping[str, Any], name_of: Callable[[Any], str]
) -> dict[str, Any]:
    """A copy of the saved state of the parameter p, on its device, in float32 at least."""
    torch, program, keys = sys.modules["torch"], opt._program(), slot_keys(opt)
    arrays = [keys[slot] for slot in program.arrays] if isinstance(program, Program) else []
    # PyTorch's SGD counts no steps, and all that matters there is that the first is past.
    found: dict[str, Any] = {"step": int(entry.get("step", 1))}
    for key, value in entry.items():
        if key == "step" or value is None:
            continue
        value = torch.tensor(value) if isinstance(value, np.ndarray) else value  # nnopt.load's
        if torch.is_tensor(value):
            if key in (*arrays, MASTER, LAST) and value.shape != p.shape:
                raise FormatError(
                    f"{name_of(p)} has the shape {tuple(p.shape)}, but its saved {key} has "
                    f"{tuple(value.shape)}."
                )
            value = value.detach().to(p.device, wide_type(p), copy=True).contiguous()
        found[key] = value
    return found


def paired(saved: Sequence[str] | None, own: Sequence[str] | None) -> list[int] | None:
    """Where each of `own` lies among `saved`, or None unless both sides have names."""
    if not (saved and own):
        return None
    for clean in (str, plain_name):
        places = {clean(name): i for i, name in enumerate(saved)}
        if len(places) == len(saved) and places.keys() == {*map(clean, own)}:
            return [places[clean(name)] for name in own]
    name = min(places.keys() ^ {*map(plain_name, own)}, default=saved[0])
    fault = "is saved, but is not among the parameters" if name in places else "has no saved state"
    raise FormatError(
        f"The parameter {name!r} {fault}. State is paired by name: to pair it by position "
        "instead, delete 'param_names' from the saved groups."
    )


def optimizer_in(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state dict, or the only one in a checkpoint such as Lightning's."""
    found = optimizers_in(saved)
    if len(found) != 1:
        raise FormatError(f"This holds the state of {len(found)} optimizers. Give that of one.")
    return found[0]


def optimizers_in(saved: Any) -> list[Mapping[str, Any]]:
    """All that are laid out as PyTorch's, at any depth."""
    if isinstance(saved, Mapping) and "param_groups" in saved:
        return [saved]
    return [one for _, child in nest.children(saved) or () for one in optimizers_in(child)]
