"""Threads, forks, and the kernel cache on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnopt

STEP = """
import numpy as np, nnopt
x = np.ones(3)
nnopt.SGD(0.25).step(x, np.ones(3))
print(x[0])
"""


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {key: str(value) for key, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_second_process_loads_the_machine_code_and_never_runs_the_cached_source(tmp_path):
    first = python(STEP, NNOPT_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
    assert "data saved" in first and first.endswith("0.75")
    (source,) = tmp_path.rglob("kernel.py")
    second = python(STEP, NNOPT_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
    assert "data loaded" in second and "data saved" not in second and second.endswith("0.75")
    source.write_text("raise SystemExit('this text must never run')", "utf-8")
    assert python(STEP, NNOPT_CACHE_DIR=tmp_path) == "0.75"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_cache_that_is_cut_short_only_costs_time(tmp_path, pattern):
    python(STEP, NNOPT_CACHE_DIR=tmp_path)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:100])
    assert python(STEP, NNOPT_CACHE_DIR=tmp_path) == "0.75"
    assert not file.exists()


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this also stops root
    assert python(STEP, NNOPT_CACHE_DIR=tmp_path / "file" / "cache") == "0.75"


def test_steps_from_two_threads():
    shared, together, g = nnopt.Momentum(1, momentum=0), np.zeros(600_000), np.ones(600_000)

    def work(_):
        own, x = nnopt.SGD(1), np.zeros(600_000)
        for _ in range(20):
            own.step(x, g)
            shared.step(together, g)
        return set(x)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [{-20}, {-20}]
    assert (set(together), shared.steps) == ({-40}, 40)


def test_a_forked_child_steps_with_threads_of_its_own():
    code = """
import os, threading, warnings, numpy as np, nnopt
warnings.simplefilter("ignore", DeprecationWarning)
opt, x = nnopt.SGD(1), np.zeros(1 << 20)
opt.step(x, np.ones(1 << 20))
if hasattr(os, "fork") and os.fork():
    raise SystemExit(os.wait()[1])
opt.step(x, np.ones(1 << 20))
print(x.min(), x.max(), threading.active_count() > 1)
"""
    assert python(code, NNOPT_THREADS=2) == "-2.0 -2.0 True"


def test_importing_and_racing_load_no_compiler_and_no_plotting():
    code = """
import sys, nnopt
nnopt.compare("rosenbrock", [nnopt.Adam(clip_norm=1), nnopt.Muon()], steps=50, noise=0.1)
print({"numba", "cupy", "matplotlib", "ipywidgets", "anywidget", "torch"} & set(sys.modules))
"""
    assert python(code) == "set()"
