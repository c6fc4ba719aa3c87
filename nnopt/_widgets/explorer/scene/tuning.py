"""Tune the optimizers of a scene."""

import warnings

from nnopt._experiments.tuning.tune import tune
from nnopt._widgets.explorer.scene.scene import Scene


def tuned(scene: Scene) -> Scene:
    """With the best learning rate for each optimizer that is on and is no fork."""
    for entrant in scene.racing:
        if entrant.parent is not None:
            continue
        with warnings.catch_warnings():
            # The explorer says what was searched, and a rate at its edge can be dragged further.
            warnings.simplefilter("ignore", UserWarning)
            # It tunes for the very run that it draws.
            options = scene.keywords(entrant)
            options |= dict.fromkeys(("seeds", "tuning_seeds"), (options.get("seed", 0),))
            race = tune(
                scene.problem, [entrant.optimizer], metric="loss", progress=False, **options
            )
        scene = scene.with_tuned_rate(entrant.key, race[0].optimizer.lr)
    return scene
