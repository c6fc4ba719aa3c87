"""A study that is interrupted or killed goes on from its file to the same result."""

import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt
from nnopt._experiments.sweeps import eager, runner
from tests.storage.test_archive import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore:The best hyperparameter value lies")
GAIN = 1.0


class Scaled(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * GAIN * g


class Untraced(Scaled):
    fuse = False


def study(checkpoint=None, flip=False, **changes):
    X, y = nnopt.datasets.moons(30)
    y[0] ^= flip
    problem = nnopt.problems.logistic(X, y, intercept=True, batch_size=5)
    options = {"optimizers": [Scaled, Untraced, "adam"], "steps": 12, "budget": 5, "seeds": 2}
    return nnopt.tournament(problem, checkpoint=checkpoint, progress=False, **options | changes)


def assert_same(a, b):
    np.testing.assert_equal((a.loss, a.costs, a.targets), (b.loss, b.costs, b.targets))


@pytest.fixture
def jobs(monkeypatch, limit):
    """The runs of each job that is done. `jobs.stop` is when Ctrl-C comes."""
    done = type("Jobs", (list,), {"stop": None})()
    limit(job_steps=30)
    for kind in (eager.BatchedTask, eager.SequentialTask):

        def work(task, *args, real=kind.execute):
            if len(done) == done.stop:
                done.stop = None
                raise KeyboardInterrupt
            done.append(task.run_count)
            return real(task, *args)

        monkeypatch.setattr(kind, "execute", work)
    return done


@pytest.mark.parametrize("share", [0.1, 0.99])
def test_after_ctrl_c_no_run_is_taken_twice(tmp_path, jobs, share):
    whole, file = study(tmp_path / "whole.npz"), tmp_path / "trials.npz"
    total, jobs.stop = sum(jobs), int(share * len(jobs))
    jobs.clear()
    with pytest.raises(KeyboardInterrupt):
        study(file)
    assert_same(study(file), whole)
    assert_same(study(file), whole)
    assert sum(jobs) == total
    assert_same(study(), whole)


KILLED = """
import os, sys
from nnopt._experiments.sweeps import study_file, tasks
from tests.sweeps.test_checkpoint import study
study_file._MIN_WRITE_INTERVAL = 0
tasks.SequentialTask.execute = lambda *_: os.kill(os.getpid(), 9)
study_file.time = type("Clock", (), {"perf_counter": int})
study(sys.argv[1])
"""


def test_after_a_kill(tmp_path):
    file = tmp_path / "trials.npz"
    assert subprocess.run([sys.executable, "-c", KILLED, file]).returncode
    kept = nnopt.load(file)["results"]
    assert sum(done.sum() for name, done in kept.items() if name.endswith("done")) == 10
    assert_same(study(file), study())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"flip": True}, "problems"),
        ({"steps": 13}, "steps"),
        ({"budget": 6}, "hyperparameter values"),
        ({"seeds": [7, 1]}, "seeds"),
        ({"optimizers": [Scaled, Untraced, nnopt.Adam(beta1=0.8)]}, "optimizers"),
    ],
)
def test_a_file_from_another_study_is_refused_and_left_alone(tmp_path, changes, words):
    study(file := tmp_path / "trials.npz")
    before = file.read_bytes()
    with pytest.raises(nnopt.FormatError, match=f"another study.*{words}"):
        study(file, **changes)
    assert file.read_bytes() == before


@pytest.mark.parametrize("rule", [Scaled, Untraced])
def test_so_is_one_from_before_the_rule_changed(tmp_path, monkeypatch, rule):
    options = {"steps": 5, "budget": 3, "checkpoint": tmp_path / "trials.npz"}
    nnopt.tune("booth", rule, **options)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    with pytest.raises(nnopt.FormatError, match="their code"):
        nnopt.tune("booth", rule, **options)


@given(st.integers(0, 2**32), st.sampled_from([-np.inf, np.inf]))
def test_a_study_goes_on_where_the_last_bits_differ_but_not_the_ninth_digit(seed, toward):
    """Another processor's powers and sines may differ by one unit in the last place."""
    rng = np.random.default_rng(seed)
    exact = {"X": rng.normal(size=(6, 3)), "lr": rng.uniform(0.01, 0.1, 3), "eps": 1e-8}
    exact |= {"starts": np.array([[1.0, -0.5, 3]]), "noise": 0.25, "target": rng.uniform()}

    def swept(X, lr, eps, **options):
        problem = nnopt.problems.least_squares(X, np.arange(6.0))
        options |= {"over": {"lr": lr}, "steps": 2, "checkpoint": f"{folder}/trials.npz"}
        return nnopt.sweep(problem, nnopt.Adam(eps=eps), **options).loss

    with tempfile.TemporaryDirectory() as folder:
        first = swept(**exact)
        nudged = {name: np.nextafter(value, toward) for name, value in exact.items()}
        with mock.patch.object(runner, "plan", None):
            np.testing.assert_array_equal(swept(**nudged), first)
        name = rng.choice(list(exact))
        with pytest.raises(nnopt.FormatError, match="another study"):
            swept(**exact | {name: exact[name] * (1 + 1e-9)})


def test_a_tournament_goes_on_where_logspace_rounds_otherwise(tmp_path, jobs, monkeypatch):
    whole, logspace = study(file := tmp_path / "trials.npz"), np.logspace
    jobs.clear()
    monkeypatch.setattr(np, "logspace", lambda *args: np.nextafter(logspace(*args), np.inf))
    np.testing.assert_array_equal(study(file).loss, whole.loss)
    assert not jobs


def test_another_file_is_not_overwritten(tmp_path):
    nnopt.save(file := tmp_path / "weights.npz", {"w": np.ones(2)})
    with pytest.raises(nnopt.FormatError, match="is not a checkpoint"):
        nnopt.sweep("booth", "sgd", steps=1, checkpoint=file)
    assert nnopt.load(file)["w"].tolist() == [1, 1]


@pytest.mark.parametrize("sample", ["v1-study.npz", "v1-study-rounded.npz"])
def test_the_sample_goes_on_with_nothing_left_to_do(tmp_path, monkeypatch, sample):
    (file := tmp_path / "trials.npz").write_bytes((SAMPLES / sample).read_bytes())
    monkeypatch.setattr(runner, "plan", None)
    for _ in range(2):  # the first call writes the file again
        over = {"lr": [0.5, 1]}
        grid = nnopt.sweep("(x^2 + y^2)/2", nnopt.SGD(), (1, 0), over, 2, checkpoint=file)
        assert grid.loss.tolist() == [0.25**2 / 2, 0]


@pytest.mark.filterwarnings("ignore:Tuning had no effect")
def test_a_released_study_of_a_users_rule_goes_on_with_nothing_left_to_do(tmp_path, jobs):
    """Its learning rates are listed, since NumPy's logspace rounds otherwise on some CPUs."""
    (file := tmp_path / "trials.npz").write_bytes((SAMPLES / "v1-study-of-a-rule.npz").read_bytes())
    problem = nnopt.problems.logistic(*nnopt.datasets.moons(30), intercept=True, batch_size=5)
    options = {"steps": 12, "over": {"lr": [0.001, 0.3, 1000.0]}, "seeds": 2, "progress": False}
    resumed = nnopt.tune(problem, [Scaled, "adam"], checkpoint=file, **options)
    assert not jobs
    for label, trials in nnopt.tune(problem, [Scaled, "adam"], **options).trials.items():
        np.testing.assert_allclose(resumed.trials[label]["loss"], trials["loss"], 1e-9)


DASK = """
import os, sys, numpy as np, nnopt
from distributed import Client, LocalCluster

class Fatal(nnopt.Optimizer):
    fuse = False
    def update(self, x, g, t):
        if self.lr > 1 and t == 5 and os.getpid() != home and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), 9)
        return x - self.lr * g

home, mark = os.getpid(), sys.argv[1]
X, y = nnopt.datasets.moons(30)
problem = nnopt.problems.network(nnopt.MLP([2, 4, 2]), X, y, batch_size=5)
def study(**options):
    return nnopt.tournament(problem, ["adam", Fatal], steps=300, budget=15, **options)

with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0,
        dashboard_address="127.0.0.1:0") as cluster, Client(cluster) as client:
    there = study(executor=client, checkpoint=mark + ".npz")
here = study()
np.testing.assert_equal((there.loss, there.costs), (here.loss, here.costs))
print(os.path.exists(mark))
"""


@pytest.mark.peer
def test_on_a_dask_cluster_with_a_worker_killed_midway(tmp_path):
    command = [sys.executable, "-c", DASK, tmp_path / "killed"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "True", done.stderr
