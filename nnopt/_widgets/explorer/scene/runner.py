"""Compute a scene's runs, and of those only the ones that an edit touched."""

from typing import Any

from nnopt._engine.optimizer import Optimizer
from nnopt._engine.settings import MEANING
from nnopt._experiments.recording.measures import Measures
from nnopt._experiments.runs.eager import fits_whole
from nnopt._experiments.runs.recording import require_room
from nnopt._experiments.runs.run import Run, run
from nnopt._experiments.trial import Trial
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.reasons import reasons
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.memo import Memo


class Runner:
    """Calling it gives the runs of the entrants that are on, by key."""

    def __init__(self) -> None:
        self._memo = Memo()
        self._asked: tuple[object, Measures] = None, Measures()  # of the race that was opened

    def __call__(self, scene: Scene) -> dict[int, Run]:
        require_room(scene.problem, [entrant.optimizer for entrant in scene.racing], scene.steps)
        runs = {entrant.key: self.run_of(scene, entrant) for entrant in scene.racing}
        self._memo.keep({entrant.key for entrant in scene.entrants}.__contains__)
        return runs

    def run_of(self, scene: Scene, entrant: Entrant, known: Run | None = None) -> Run:
        """One entrant's run. Give it as `known` if it has been computed elsewhere."""
        protocol = scene.protocol(entrant)
        parent = None if entrant.parent is None else self.run_of(scene, scene[entrant.parent])

        def compute() -> Run:
            if known is not None:
                self._asked = scene.problem, known._measures
                return known
            # A parent that is not finite even at the start leaves no past to share.
            if parent is None or parent.diverged_at == 0:
                keywords = scene.keywords(entrant) | self._measuring(scene, entrant)
                return run(scene.problem, entrant.optimizer, label=entrant.label, **keywords)
            at, reset = fork_point(entrant, parent)
            steps = protocol["steps"]
            return parent.fork(at, entrant.optimizer, reset=reset, steps=steps, label=entrant.label)

        sources = (scene.problem, entrant.optimizer, entrant.label, protocol, parent)
        return self._memo.get(entrant.key, sources, compute)

    def _measuring(self, scene: Scene, entrant: Entrant) -> dict[str, Any]:
        """What the user measured, and the reasons of a run too large to be measured afterwards."""
        problem, terms = scene.problem, scene.protocol(entrant)
        asked = self._asked[1] if self._asked[0] is problem else Measures()
        trial = Trial.of(
            problem, entrant.optimizer, None, terms["steps"], 0, 0, None, terms["dtype"]
        )
        own = {} if fits_whole(trial) else reasons(problem)
        return {"measure": own | dict(asked.chosen), "measure_every": asked.every}


def fork_point(entrant: Entrant, parent: Run) -> tuple[int, bool]:
    """The step at which a fork leaves its parent, and whether the state is wiped there.

    By now the parent may end or diverge sooner, or have a convention whose state won't do.
    """
    last = parent.steps if parent.diverged_at is None else parent.diverged_at - 1
    return max(min(entrant.at, last), 0), is_reset(entrant, parent.optimizer)


def is_reset(entrant: Entrant, before: Optimizer) -> bool:
    """Whether a fork from a run of `before` must have its state wiped."""
    old, new = before.settings, entrant.optimizer.settings
    foreign = any(old.get(name) != new.get(name) for name in MEANING)
    return entrant.reset or (foreign and type(before) is type(entrant.optimizer))
