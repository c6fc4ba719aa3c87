"""Force a back end, and hold a sweep against full runs."""

import numpy as np

import nnopt
from tests.limits import limited

BACK_ENDS = {
    "runs": {"sweep_compiles_from": 10**18, "sweep_on_numpy_from": 10**18},
    "numpy": {"sweep_compiles_from": 10**18, "sweep_on_numpy_from": 0},
    "numba": {"sweep_compiles_from": 0},
}


def forced(back_end):
    """Small sweeps take the path of larger ones."""
    return limited(**BACK_ENDS[back_end])


def sweep_on(back_end, *args, **options):
    with forced(back_end):
        return nnopt.sweep(*args, **{"progress": False, "device": "cpu"} | options)


def assert_agrees(grid, rtol=0.0):
    """Every result of every cell is what its full run shows."""
    goal = grid.minima[0].loss + grid.tolerance if grid.minima else -np.inf
    for index in np.ndindex(grid.shape):
        run, close = grid.run(index), {"rtol": rtol, "atol": rtol, "err_msg": str(index)}
        end = run.diverged_at
        assert grid.diverged_at[index] == (-1 if end is None else end), index
        path, loss = run.path.copy(), run.loss.copy()
        if end is not None:
            path[end:], loss[end:] = np.nan, np.nan
        np.testing.assert_allclose(grid.final[index], path[-1], **close)
        np.testing.assert_allclose(grid.loss[index], loss[-1], **close)
        np.testing.assert_allclose(grid.path[index], path[list(grid.record)], **close)
        np.testing.assert_allclose(grid.path_loss[index], loss[list(grid.record)], **close)
        np.testing.assert_allclose(grid.best_loss[index], loss[:end].min(initial=np.inf), **close)
        arrivals = np.flatnonzero(loss <= goal)
        assert grid.steps_to_tolerance[index] == (arrivals[0] if len(arrivals) else -1), index


def assert_same(one, other):
    for name in ("final", "loss", "best_loss", "steps_to_tolerance", "diverged_at", "path"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
