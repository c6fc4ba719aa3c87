"""What is known of a built-in rule, and can't be derived from its lines: one record for each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnopt._engine import rules
from nnopt._engine.variants import correction, root, share

State = Mapping[str, Any]


class Twin(NamedTuple):
    """The same rule in `torch.optim`."""

    name: str
    slots: Mapping[str, str] = {}  # its names for ours
    arguments: Mapping[str, Any] = {}  # those that make it this rule


class Facts(NamedTuple):
    """None stands for what the rule lacks, or what is not known of it."""

    limit: Callable[[Any], float] | None = None  # see `stability_limit`
    divisor: Callable[[Any, State, int], Any] | None = None  # of a step, from the state at step t
    twin: Twin | None = None


def _averaging(o: Any) -> float:
    return float((2 + 2 * o.beta1) / (1 - o.beta1))


def _corrected(slot: str) -> Callable[[Any, State, int], Any]:
    def divisor(o: Any, state: State, t: int) -> Any:
        part = correction(o, o.beta2, t) if "bias_correction" in o.settings else 1 - o.beta2**t
        if "eps_at" not in o.settings:
            return np.sqrt(state[slot] / part) + o.eps
        return root(o, state[slot] if o.settings.get("max_corrected") else state[slot] / part, part)

    return divisor


def _variance(o: Any, state: State) -> Any:
    return np.maximum(state["v"] - state["a"] ** 2, 0) if o.centered else state["v"]


_ADAM = {"m": "exp_avg", "v": "exp_avg_sq"}
_BUFFER = {"b": "momentum_buffer"}
FACTS = {
    "SGD": Facts(lambda o: 2, twin=Twin("SGD")),
    "Momentum": Facts(lambda o: (2 + 2 * o.momentum) / share(o, t=2), twin=Twin("SGD", _BUFFER)),
    "Nesterov": Facts(
        lambda o: (2 + 2 * o.momentum) / (1 + 2 * o.momentum),
        twin=Twin("SGD", _BUFFER, {"nesterov": True}),
    ),
    "Adagrad": Facts(lambda o: 2, lambda o, s, t: root(o, s["s"]), Twin("Adagrad", {"s": "sum"})),
    "RMSprop": Facts(
        lambda o: 2 + 2 * o.momentum,
        lambda o, s, t: root(o, _variance(o, s)),
        Twin("RMSprop", {"v": "square_avg", "a": "grad_avg", **_BUFFER}),
    ),
    "Adadelta": Facts(
        lambda o: 2,
        lambda o, s, t: np.sqrt((s["v"] + o.eps) / (s["u"] + o.eps)),
        Twin("Adadelta", {"v": "square_avg", "u": "acc_delta"}),
    ),
    "Adam": Facts(_averaging, _corrected("v"), Twin("Adam", _ADAM)),
    "AdamW": Facts(_averaging, _corrected("v"), Twin("Adam", _ADAM)),
    "AMSGrad": Facts(
        _averaging,
        _corrected("v_max"),
        Twin("Adam", {**_ADAM, "v_max": "max_exp_avg_sq"}, {"amsgrad": True}),
    ),
    "Adamax": Facts(
        _averaging,
        lambda o, s, t: s["u"] + o.eps * (o.eps_at == "outside"),
        Twin("Adamax", {"m": "exp_avg", "u": "exp_inf"}),
    ),
    "NAdam": Facts(None, _corrected("v"), Twin("NAdam", {**_ADAM, "mu_product": "mu_product"})),
    "RAdam": Facts(None, _corrected("v"), Twin("RAdam", _ADAM)),
    "AdaBelief": Facts(_averaging, _corrected("v")),
    "Muon": Facts(twin=Twin("Muon", _BUFFER)),
}
TWINS = {name: facts.twin for name, facts in FACTS.items() if facts.twin}
_BY_UPDATE = {rules.RULES[name].update: facts for name, facts in FACTS.items()}


def facts_of(optimizer: Any) -> Facts:
    """By its `update`, so that a subclass with a rule of its own is not taken for its parent."""
    return _BY_UPDATE.get(type(optimizer).update, Facts())


def is_adaptive(optimizer: Any) -> bool:
    """Whether it divides its steps by a known diagonal preconditioner."""
    return facts_of(optimizer).divisor is not None


def stability_limit(optimizer: Any) -> float | None:
    """The rate times the (preconditioned) sharpness above which a quadratic makes it diverge.

    It holds for full batches, after the start-up, without clipping or weight decay. None where no
    such number is known.
    """
    limit = facts_of(optimizer).limit
    if limit is None or optimizer.rescale_grad <= 0:
        return None
    return float(limit(optimizer) / optimizer.rescale_grad)
