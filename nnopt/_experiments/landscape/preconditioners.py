"""What adaptive optimizers divide their steps by."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._engine import rules
from nnopt._engine.facts import FACTS, State, facts_of
from nnopt._engine.optimizer import Optimizer
from nnopt._experiments.recording.sizes import state_slots, torch_entries
from nnopt._experiments.runs.forks import checkpoint
from nnopt._experiments.runs.run import Run
from nnopt._problems.layout import Layout, to_host

_PLAIN = (rules.SGD.update, rules.Momentum.update, rules.Nesterov.update)


def divisor(given: Any, layout: Layout, tree: Any) -> Array:
    """The preconditioner's diagonal as a vector."""
    if isinstance(given, Optimizer):
        parts = _ours(given, layout, tree)
    elif isinstance(given, Run):
        parts = layout.leaves(given.problem._tree(_at_the_end(given)), "The run's parameters")
    elif hasattr(given, "param_groups"):
        parts = [_torch(given, *entry) for entry in torch_entries(given, layout.leaves(tree))]
    else:
        vector = layout.vector(given, "The preconditioner's arrays")
        if not (vector > 0).all():
            raise InputError("Every entry of the preconditioner must be positive.")
        return vector
    vector = np.empty(layout.size)
    for part, values in zip(layout.slices, parts, strict=True):
        vector[part] = np.reshape(to_host(values), -1)
    # With no epsilon, an entry is zero only where every gradient was: that weight does not move.
    return np.where(vector == 0, np.inf, vector)


def _unknown(name: str) -> InputError:
    return InputError(
        f"No diagonal preconditioner is known for {name}. Pass one as a tree of positive arrays."
    )


def _on_host(state: State) -> State:
    return {slot: np.asarray(to_host(value), np.float64) for slot, value in state.items()}


def _divisor_of(optimizer: Optimizer, steps: int) -> Callable[[Any, State, int], Any]:
    if not (of_state := facts_of(optimizer).divisor):
        raise _unknown(optimizer.name)
    if not steps:
        raise InputError(
            f"{optimizer.name} has no preconditioner before its first step, and this one has taken "
            "none. run and compare step a copy, so pass their result: preconditioner=run. After "
            "train, pass the optimizer that you gave it."
        )
    return of_state


def _at_the_end(run: Run) -> Array:
    if type(run.optimizer).update in _PLAIN:
        return np.ones(run.problem.size)
    of_state = _divisor_of(run.optimizer, run.steps - run._born)
    if run.diverged_at is not None:
        return np.full(run.problem.size, np.nan)
    end = checkpoint(run, run.steps, fresh=False)
    return np.array(of_state(run.optimizer, _on_host(dict(end.slots)), end.age))


def _ours(optimizer: Optimizer, layout: Layout, tree: Any) -> list[Any]:
    if type(optimizer).update in _PLAIN:
        return [1.0] * len(layout.names)
    of_state = _divisor_of(optimizer, optimizer.steps)
    slots = state_slots(optimizer, layout, layout.leaves(tree))
    states = [dict(zip(slots, row, strict=True)) for row in zip(*slots.values(), strict=True)]
    return [
        np.inf  # a frozen parameter
        if any(value is None for value in state.values())
        else of_state(optimizer, _on_host(state), optimizer.steps)
        for state in states
    ]


def _torch(optimizer: Any, group: Any, state: State) -> Any:
    """Through our rule of the same name, whose arithmetic is PyTorch's by default."""
    name, is_theirs = type(optimizer).__name__, type(optimizer).__module__.startswith("torch.optim")
    if twin := getattr(optimizer, "pytorch_twin", None):  # one from to_torch, with PyTorch's names
        name, is_theirs = twin, True
    if not is_theirs or name not in rules.RULES:
        raise _unknown(name)
    if name in ("SGD", "Momentum", "Nesterov"):
        return np.inf if group is None else 1.0
    if not any(optimizer.state.values()):
        raise InputError(f"{name} has no preconditioner before its first step.")
    if not state:
        return np.inf
    rule = "AMSGrad" if group.get("amsgrad") else name
    cls, facts = rules.RULES[rule], FACTS.get(rule)
    if not (facts and facts.divisor and facts.twin):
        raise _unknown(name)
    settings = {"beta2": group.get("betas", (0, 0))[1], **group}
    used = {key: settings[key] for key in ("beta2", "eps", "centered") if key in cls._fields}
    ours = {slot: state[theirs] for slot, theirs in facts.twin.slots.items() if theirs in state}
    return facts.divisor(cls(**used), _on_host(ours), int(state["step"]))
