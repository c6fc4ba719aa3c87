"""The setting `decay` of a rule whose class does not state it."""

from typing import TYPE_CHECKING, Any

from nnopt._engine.tracing import NoMemory
from nnopt._engine.trials import decays_by_itself

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


class ObservedDecay:
    """Unless it was given, it is "own" just if the rule's result depends on `weight_decay`."""

    def __get__(self, opt: "Optimizer | None", cls: Any) -> Any:
        default = cls._fields["decay"].default
        if opt is None:
            return default
        held = vars(opt).get("decay", default)
        if isinstance(opt._memory, NoMemory) or "decay" in opt._given:
            return held
        derived = opt._memory.derived
        if derived.decays is None:
            derived.decays = decays_by_itself(opt)
        return "own" if derived.decays else "coupled" if held == "own" else held

    def __set__(self, opt: "Optimizer", value: str) -> None:
        vars(opt)["decay"] = value
