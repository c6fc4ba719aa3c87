"""A file keeps what a large run's figures and tables need, and forks stay exact."""

import io

import numpy as np
import pytest

import nnopt


def reloaded(thing, **options):
    nnopt.save(file := io.BytesIO(), thing, **options)
    return nnopt.load(io.BytesIO(file.getvalue())), len(file.getvalue())


@pytest.fixture(scope="module", params=[40, 100], ids=["whole", "thinned in memory"])
def race(request):
    bowl = nnopt.problems.quadratic(12_435, 10)
    rivals = [nnopt.Adam(0.1), nnopt.Momentum(0.01), nnopt.SGD(1e20)]
    return nnopt.compare(bowl, rivals, steps=request.param, noise=0.1)


def test_the_file_is_small_and_its_tables_and_sizes_are_the_same(race):
    loaded, size = reloaded(race)
    assert size < 13 * race.problem.size * 8 * len(race) + 300_000
    assert loaded.table().to_text() == race.table().to_text()
    for new, old in zip(loaded, race, strict=True):
        np.testing.assert_equal([new.start, new.final, new.loss], [old.start, old.final, old.loss])
        np.testing.assert_equal(new.recorder.sizes, old.recorder.sizes)
        np.testing.assert_equal(new.path, old.path[np.isin(old.path_steps, new.path_steps)])
    with pytest.raises(KeyError, match="full=True"):
        loaded["Adam"].state["m"]


def test_forks_of_a_thinned_run_are_exact(race):
    run = race["Adam"]
    forks = [run, run.fork(7, lr=0.05), run.fork(7, reset=True), run.fork(3, lr=0.2, steps=4)]
    for new, old in zip(reloaded(forks)[0], forks, strict=True):
        for at, reset in (2, False), (old.steps - 1, True), (old.steps, False):
            ours, theirs = (one.fork(at, reset=reset, steps=at + 3) for one in (new, old))
            np.testing.assert_equal([ours.loss, ours.final], [theirs.loss, theirs.final])


def test_full_keeps_everything(race):
    new, old = reloaded(race["Adam"], full=True)[0], race["Adam"]
    np.testing.assert_equal(
        [new.path, new.grad, {**new.state}], [old.path, old.grad, {**old.state}]
    )


def test_a_long_run_on_a_surface_stays_whole():
    run = nnopt.run("booth", nnopt.Adam(0.1), steps=40_000)
    np.testing.assert_equal(reloaded(run)[0].state["v"], run.state["v"])
