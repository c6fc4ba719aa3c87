"""Saving and loading Adam's state for 2^24 float32 parameters, beside NumPy's own archive."""

import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import nnopt
from tests.benchmarks.harness import medians, show, target


def bench_storage():
    opt, x = nnopt.Adam(), np.zeros(1 << 24, np.float32)
    opt.step(x, np.random.default_rng(0).standard_normal(x.size, np.float32))
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.npz"), Path(folder, "theirs.npz")

        def savez():
            with theirs.open("wb") as file:
                np.savez(file, **opt.state)
                file.flush()
                os.fsync(file.fileno())

        def load():
            with np.load(theirs) as file:
                return dict(file)

        work = {"opt.save": lambda: opt.save(ours), "numpy.savez, synced": savez}
        work |= {"nnopt.load": lambda: nnopt.load(ours), "numpy.load": load}
        times = medians(work, rounds=7)
        for name, slot in load().items():
            np.testing.assert_array_equal(nnopt.load(ours).state[name], slot)
        show("Adam's state for 2^24 parameters", times)
        target("save ÷ savez", times["opt.save"] / times["numpy.savez, synced"], at_most=1.5)
        target("load ÷ numpy.load", times["nnopt.load"] / times["numpy.load"], at_most=1.5)
        for name, call in (("saving", work["opt.save"]), ("loading", lambda: opt.load(ours, x))):
            tracemalloc.start()
            call()
            copies = tracemalloc.get_traced_memory()[1] / (2 * x.nbytes)
            tracemalloc.stop()
            target(f"extra copies of the state, {name}", round(copies, 2), at_most=1)
