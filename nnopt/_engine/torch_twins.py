"""The built-in rules that `torch.optim` has too, and its names for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Twin(NamedTuple):
    """The same rule in `torch.optim`."""

    name: str
    slots: Mapping[str, str] = {}  # its names for ours
    arguments: Mapping[str, Any] = {}  # those that make it this rule


_ADAM = {"m": "exp_avg", "v": "exp_avg_sq"}
_BUFFER = {"b": "momentum_buffer"}
TWINS = {
    "SGD": Twin("SGD"),
    "Momentum": Twin("SGD", _BUFFER),
    "Nesterov": Twin("SGD", _BUFFER, {"nesterov": True}),
    "Adagrad": Twin("Adagrad", {"s": "sum"}),
    "RMSprop": Twin("RMSprop", {"v": "square_avg", "a": "grad_avg", **_BUFFER}),
    "Adadelta": Twin("Adadelta", {"v": "square_avg", "u": "acc_delta"}),
    "Adam": Twin("Adam", _ADAM),
    "AdamW": Twin("Adam", _ADAM),
    "AMSGrad": Twin("Adam", {**_ADAM, "v_max": "max_exp_avg_sq"}, {"amsgrad": True}),
    "Adamax": Twin("Adamax", {"m": "exp_avg", "u": "exp_inf"}),
    "NAdam": Twin("NAdam", {**_ADAM, "mu_product": "mu_product"}),
    "RAdam": Twin("RAdam", _ADAM),
    "Muon": Twin("Muon", _BUFFER),
}
