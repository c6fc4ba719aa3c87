"""What the other layers may know of an optimizer, beyond what its users do.

These are functions because any plain attribute of `Optimizer` could clash with a user's setting.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Program
from nnopt._engine.schedules import Schedule
from nnopt._engine.settings import Setting
from nnopt._engine.state import Memory
from nnopt._engine.wrapping import Wrapper


class RuleSpec(NamedTuple):
    """What an optimizer's class declares."""

    settings: Mapping[str, Setting]
    floats: Mapping[str, str]  # the float settings, and their names in graphs
    slots: tuple[str, ...]
    solution: str  # the slot to draw and score, if not x
    joint: bool
    takes_f: bool  # whether `update` does
    looks_first: bool  # whether g is taken elsewhere before `update`, as by SAM
    finds_rate: bool  # whether an lr of 1 suits nearly every problem

    @property
    def needs_f(self) -> bool:
        """Whether a step evaluates the loss."""
        return self.takes_f or self.looks_first


def spec_of(opt: Optimizer | type[Optimizer]) -> RuleSpec:
    return RuleSpec(
        opt._fields,
        opt._floats,
        opt._slots,
        opt._solution,
        opt._joint,
        opt._takes_f,
        opt._looks_first,
        opt._finds_rate,
    )


def given_settings(opt: Optimizer) -> Mapping[str, Any]:
    """Those that the user chose, and that no convention overrides."""
    return opt._given


def memory_of(opt: Optimizer) -> Memory:
    return opt._memory


def set_memory(opt: Optimizer, memory: Memory) -> None:
    opt._memory = memory


def program_of(opt: Optimizer) -> Program | str:
    """Its traced rule for tensors of any shape, or why there is none."""
    return opt._program()


def base_of(wrapper: Wrapper) -> Optimizer:
    """The optimizer inside, with the settings as they are now."""
    return wrapper._current_base()


def innermost(opt: Optimizer) -> type[Optimizer]:
    """The class inside all wrappers."""
    return opt._innermost()


def factor_at(schedule: Schedule, steps: int, epochs: int) -> float:
    """The factor on the rate, by whichever of the two clocks the schedule reads."""
    return schedule._factor(steps, epochs)
