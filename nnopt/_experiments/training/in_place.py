"""The user's own optimizer in `train`, on the user's own network."""

from typing import Any

from nnopt._base import nest
from nnopt._devices.choose import device_of
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.state import ITERATE
from nnopt._experiments.steppers import Step, Stepper


class InPlace(Stepper):
    """It steps `point`. If the rule has a solution, the network holds that instead, and the
    optimizer's state holds the point, for the next call."""

    def __init__(self, optimizer: Optimizer, params: Any) -> None:
        self.optimizer, self.params = optimizer, params
        self.takes_f = optimizer._needs_f
        self.point = nest.map_with_paths(self._resumed, params) if optimizer._solution else params

    def _resumed(self, path: nest.Path, leaf: Any) -> Any:
        state = self.optimizer._memory.leaves.get(path)
        with device_of(leaf) as device:
            if state is None or ITERATE not in state.slots or state.shape != leaf.shape:
                return leaf.copy()
            is_untouched = (device.put(state.slots[self.optimizer._solution]) == leaf).all()
            return (device.put(state.slots[ITERATE]) if is_untouched else leaf).copy()

    def step(self, x: Any, g: Any, step: Step) -> None:
        opt, memory = self.optimizer, self.optimizer._memory
        with memory.lock:  # a save sees both clocks, or neither
            opt.step(x, g, **({"f": step.f} if self.takes_f else {}))
            if step.ends_epoch:
                opt.next_epoch()
            if opt._solution:
                for path, shown, point in nest.pair_leaves(self.params, x, ("params", "x")):
                    slots = memory.leaves[path].slots
                    shown[...], slots[ITERATE] = slots[opt._solution], point
