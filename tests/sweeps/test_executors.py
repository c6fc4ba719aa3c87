"""The results do not depend on who does the work, or on how it is split."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnopt
from tests.sweeps.helpers import assert_same, sweep_on

# Given with -c, so that a worker can't import these, just as it can't import a notebook.
SCRIPT = """
import math, multiprocessing, numpy as np, nnopt
from concurrent.futures import ProcessPoolExecutor

class Signum(nnopt.Optimizer):
    lr: float = 0.01
    beta: float = 0.9
    def update(self, x, g, m, t):
        m = self.beta * m + (1 - self.beta) * g
        return x - self.lr * np.sign(m), m

class Normed(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * g / np.linalg.norm(g)

def cone(x, y):
    return math.hypot(x - 1, y)

def results(**options):
    fading = nnopt.schedules.Function(lambda n: 1 / (1 + n))
    over = {{"beta": [0.5, 0.9], "seed": [1, 2]}}
    signum = Signum(0.3, schedule=fading)
    return [
        nnopt.sweep("himmelblau", signum, 40, over, 100, noise=1, **options).final,
        nnopt.sweep("himmelblau", nnopt.Adam(0.5), 256, steps=300, **options).final,
        nnopt.sweep(cone, Normed(), 2, {{"lr": [0.1, 0.2]}}, 5, **options).final,
        nnopt.tournament("booth", [Signum, "adam"], steps=9, budget=9, **options).loss,
    ]

{opening}
    for there, here in zip(results(executor=executor), results(), strict=True):
        np.testing.assert_array_equal(there, here)
print("the same")
"""


def check_script(opening):
    command = [sys.executable, "-c", SCRIPT.format(opening=opening)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "the same", done.stderr


def test_a_process_pool_with_optimizers_from_main():
    check_script("with ProcessPoolExecutor(2, multiprocessing.get_context('spawn')) as executor:")


@pytest.mark.peer
def test_a_dask_cluster_with_optimizers_from_main():
    check_script(
        "from distributed import Client, LocalCluster\n"
        "with LocalCluster(n_workers=2, threads_per_worker=1, host='127.0.0.1', scheduler_port=0,\n"
        "        dashboard_address='127.0.0.1:0') as cluster, Client(cluster) as client:\n"
        "    executor = client.get_executor()\n"
        "    assert nnopt.sweep('x^2', nnopt.SGD(0.25), (2, 1), steps=1, executor=client).loss == 1"
    )


@pytest.mark.parametrize("back_end", ["runs", "numpy", "numba"])
def test_the_split_makes_no_difference(back_end, limit):
    side = 3 if back_end == "runs" else 13
    arguments = "rastrigin", nnopt.SGD(), side, {"lr": [1e-3, 0.02, 1e4], "seed": [0, 1]}, 50
    whole = sweep_on(back_end, *arguments, noise=1, record=[7])
    assert whole.diverged.any() and not whole.diverged.all()
    limit(runs_in_a_task=301, first_stretch=1)
    limit(job_steps=1)
    limit(jobs_in_flight=2)
    with ThreadPoolExecutor(3) as pool:
        assert_same(whole, sweep_on(back_end, *arguments, noise=1, record=[7], executor=pool))


def test_a_workers_error_comes_back_and_the_executor_stays_usable():
    class Fragile(nnopt.Optimizer):
        fuse = False

        def update(self, x, g, t):
            if x[0] > 0:
                raise LookupError("my own fault")
            return x - self.lr * g

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(LookupError, match="my own fault"):
            nnopt.sweep("booth", Fragile(), 2, steps=1, executor=pool)
        assert pool.submit(int, "7").result() == 7


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()

    def guarded(x, y):
        with lock:
            return float(x * x + y * y)

    class Elsewhere:
        def submit(self, *_):
            raise AssertionError("nothing should be sent")

    with pytest.raises(nnopt.Error, match="can't be sent to another process"):
        nnopt.sweep(guarded, nnopt.SGD(), np.ones(2), steps=1, executor=Elsewhere())
