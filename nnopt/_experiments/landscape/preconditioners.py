"""What adaptive optimizers divide their steps by."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine import rules
from nnopt._engine.interface import spec_of
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.variants import correction, root
from nnopt._experiments.recording.sizes import state_slots, torch_entries
from nnopt._problems.layout import Layout, to_host

State = dict[str, Any]


def _corrected(rule: Any, v: Array, t: int) -> Any:
    share = (
        correction(rule, rule.beta2, t)
        if "bias_correction" in spec_of(rule).settings
        else 1 - rule.beta2**t
    )
    if "eps_at" not in spec_of(rule).settings:
        return np.sqrt(v / share) + rule.eps
    return root(rule, v if rule.settings.get("max_corrected") else v / share, share)


def _variance(rule: Any, state: State) -> Any:
    return np.maximum(state["v"] - state["a"] ** 2, 0) if rule.centered else state["v"]


# By update method, so that a subclass with a rule of its own is not mistaken for its parent.
_DIVISORS: dict[Any, Callable[[Any, State, int], Any]] = {
    rules.Adagrad.update: lambda o, s, t: root(o, s["s"]),
    rules.RMSprop.update: lambda o, s, t: root(o, _variance(o, s)),
    rules.Adadelta.update: lambda o, s, t: np.sqrt((s["v"] + o.eps) / (s["u"] + o.eps)),
    rules.Adam.update: lambda o, s, t: _corrected(o, s["v"], t),
    rules.AMSGrad.update: lambda o, s, t: _corrected(o, s["v_max"], t),
    rules.Adamax.update: lambda o, s, t: s["u"] + o.eps * (o.eps_at == "outside"),
    rules.NAdam.update: lambda o, s, t: _corrected(o, s["v"], t),
    rules.RAdam.update: lambda o, s, t: _corrected(o, s["v"], t),
    rules.AdaBelief.update: lambda o, s, t: _corrected(o, s["v"], t),
}
_PLAIN = (rules.SGD.update, rules.Momentum.update, rules.Nesterov.update)
_TORCH_SLOTS = {
    "sum": "s",
    "square_avg": "v",
    "grad_avg": "a",
    "acc_delta": "u",
    "exp_avg_sq": "v",
    "max_exp_avg_sq": "v_max",
    "exp_inf": "u",
}


def is_adaptive(optimizer: Optimizer) -> bool:
    return type(optimizer).update in _DIVISORS


def divisor(given: Any, layout: Layout, tree: Any, slope: Callable[[], Array]) -> Array:
    """The preconditioner's diagonal as a vector. `slope()` is the gradient at `tree`."""
    if isinstance(given, Optimizer):
        parts = _ours(given, layout, tree, slope)
    elif hasattr(given, "param_groups"):
        parts = [_torch(given, *entry) for entry in torch_entries(given, layout.leaves(tree))]
    else:
        vector = layout.vector(given, "The preconditioner's arrays")
        if not (vector > 0).all():
            raise InputError("Every entry of the preconditioner must be positive.")
        return vector
    vector = np.empty(layout.size)
    for part, values in zip(layout.slices, parts, strict=True):
        vector[part] = np.reshape(values, -1)
    # With no epsilon, an entry is zero only where every gradient was: that weight does not move.
    return np.where(vector == 0, np.inf, vector)


def _unknown(name: str) -> InputError:
    return InputError(
        f"No diagonal preconditioner is known for {name}. Pass one as a tree of positive arrays."
    )


def _on_host(state: State) -> State:
    return {slot: np.asarray(to_host(value), np.float64) for slot, value in state.items()}


def _ours(optimizer: Optimizer, layout: Layout, tree: Any, slope: Callable[[], Array]) -> list[Any]:
    rule = type(optimizer).update
    if rule in _PLAIN:
        return [1.0] * len(layout.names)
    if rule not in _DIVISORS:
        raise _unknown(optimizer.name)
    if not optimizer.steps:
        # It has no state yet, so take what its first step would make.
        optimizer, gradient = optimizer.replace(check_finite=False), slope()
        point = layout.vector(tree)
        optimizer.step(*([v[part] for part in layout.slices] for v in (point, gradient)))
        slots = {slot: list(values) for slot, values in optimizer.state.items()}
    else:
        slots = state_slots(optimizer, layout, layout.leaves(tree))
    states = [dict(zip(slots, row, strict=True)) for row in zip(*slots.values(), strict=True)]
    return [
        np.inf  # a frozen parameter
        if any(value is None for value in state.values())
        else _DIVISORS[rule](optimizer, _on_host(state), optimizer.steps)
        for state in states
    ]


def _torch(optimizer: Any, group: Any, state: State) -> Any:
    """Through our rule of the same name, whose arithmetic is PyTorch's by default."""
    name, is_theirs = type(optimizer).__name__, type(optimizer).__module__.startswith("torch.optim")
    if twin := getattr(optimizer, "_twin", None):  # one from to_torch, with PyTorch's names
        name, is_theirs = twin, True
    if not is_theirs or name not in rules.RULES:
        raise _unknown(name)
    if name in ("SGD", "Momentum", "Nesterov"):
        return np.inf if group is None else 1.0
    if not any(optimizer.state.values()):
        raise InputError(f"{name} has no preconditioner before its first step.")
    if not state:
        return np.inf
    cls = rules.AMSGrad if group.get("amsgrad") else rules.RULES[name]
    if cls.update not in _DIVISORS:
        raise _unknown(name)
    settings = {"beta2": group.get("betas", (0, 0))[1], **group}
    used = {
        key: settings[key] for key in ("beta2", "eps", "centered") if key in spec_of(cls).settings
    }
    ours = {_TORCH_SLOTS[slot]: value for slot, value in state.items() if slot in _TORCH_SLOTS}
    return _DIVISORS[cls.update](cls(**used), _on_host(ours), int(state["step"]))
