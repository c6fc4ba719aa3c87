"""Finished trainings in place of a scene's runs. Another rate trains the network again."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from nnopt._base.errors import InputError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.schedules import Function
from nnopt._experiments.recording.history import History
from nnopt._experiments.tracks import Recorded
from nnopt._experiments.training.train import EXTRAS, train
from nnopt._widgets.explorer.scene.entrant import Entrant
from nnopt._widgets.explorer.scene.runner import Runner
from nnopt._widgets.explorer.scene.scene import Scene


def _as_it_went(old: History, rate: float) -> Optimizer:
    """A rate that was changed by hand on the way changes alike again, in proportion."""
    opt = old.optimizer.replace(lr=rate)
    if opt.schedule is not None or (old.lr == old.optimizer.lr).all():
        return opt
    factors = old.lr / old.optimizer.lr

    def as_recorded(step: int) -> float:
        return float(factors[min(step, len(factors) - 1)])

    return opt.replace(schedule=Function(as_recorded))


class Retrainer(Runner):
    """`pasts` holds what was given, by key."""

    def __init__(self, pasts: Mapping[int, Recorded], data: Any, validation: Any) -> None:
        super().__init__()
        self.pasts, self._data, self._validation = pasts, data, validation

    def can_repeat(self, past: Recorded) -> bool:
        """On other data than it was trained on, a new run could not be compared with the rest."""
        if not (self._data and isinstance(past, History)) or past.optimizer.lr <= 0:
            return False
        return math.isclose(past.network(0).loss(*self._data), past.loss[0], rel_tol=1e-5)

    def __call__(self, scene: Scene) -> dict[int, Any]:
        return {entrant.key: self.run_of(scene, entrant) for entrant in scene.racing}

    def run_of(self, scene: Scene, entrant: Entrant, known: Any = None) -> Any:
        past, rate = self.pasts[entrant.key], entrant.optimizer.lr
        if not isinstance(past, History) or rate == past.optimizer.lr:
            return past
        return self._memo.get(entrant.key, (rate,), lambda: self._again(past, rate, entrant))

    def _again(self, old: History, rate: float, entrant: Entrant) -> History:
        """From the same start, on the same batches."""
        if entrant.is_fixed:
            raise InputError(
                f"To train {entrant.label} again, give the X and y that it was trained on."
            )
        extras = EXTRAS.get(old, {})
        validation = extras.get("validation") if self._validation is None else self._validation
        if validation is None and old.validation_loss is not None:
            raise InputError(
                "Its validation curves would be lost. Give explore_training validation=."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the first training has had its say
            return train(
                old.network(0),
                self._data[0],
                self._data[1],
                _as_it_went(old, rate),
                old.epochs,
                batch_size=old.batch_size,
                validation=validation,
                seed=old.seed,
                sharpness="sharpness" in old.recorder.metrics,
                measure=extras.get("measure"),
                record_every=old._marks.get("record_every"),
                memory=old.recorder.memory,
                label=entrant.label,
                progress=False,
            )
