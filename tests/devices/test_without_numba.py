"""Without Numba, threads and subprocesses, as in a browser, the results are the same."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.devices.without_numba import results

ROOT = Path(__file__).parents[2]


def test_numpy_alone_gives_the_same_results():
    command = [sys.executable, "-W", "error::RuntimeWarning", "-m", "tests.devices.without_numba"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    alone = json.loads(done.stdout)
    for name, values in results().items():
        rtol = 0 if "exact" in name else 1e-10
        np.testing.assert_allclose(alone[name], values, rtol, err_msg=name)


@pytest.mark.parametrize(
    ("system", "machine", "left_out"),
    [
        ("linux", "x86_64", set()),
        ("darwin", "arm64", set()),
        ("win32", "AMD64", set()),
        ("linux", "riscv64", {"numba"}),
        ("emscripten", "wasm32", {"numba", "psutil"}),
    ],
)
def test_a_package_is_required_only_where_it_can_be_installed(system, machine, left_out):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    there = {"sys_platform": system, "platform_machine": machine}
    stated = map(Requirement, project["dependencies"])
    assert {one.name for one in stated if one.marker and not one.marker.evaluate(there)} == left_out
