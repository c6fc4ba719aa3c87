"""Tune the optimizers of a scene."""

import warnings

from nnopt._experiments.tuning.tune import tune
from nnopt._widgets.explorer.scene.scene import Scene


def tuned(scene: Scene) -> tuple[Scene, list[str]]:
    """With the best learning rate for each optimizer that is on and is no fork.

    It also gives the labels of those whose best lies at the edge of the search.
    """
    on_edge = []
    for entrant in scene.racing:
        if entrant.parent is not None:
            continue
        with warnings.catch_warnings():
            # The explorer says in its own words what was searched, and what lies at the edge.
            warnings.simplefilter("ignore", UserWarning)
            # It tunes for the very run that it draws.
            options = scene.keywords(entrant)
            options |= dict.fromkeys(("seeds", "tuning_seeds"), (options.get("seed", 0),))
            race = tune(
                scene.problem, [entrant.optimizer], metric="loss", progress=False, **options
            )
        scene = scene.with_tuned_rate(entrant.key, race[0].optimizer.lr)
        if race.on_edge:
            on_edge.append(scene[entrant.key].label)
    return scene, on_edge
