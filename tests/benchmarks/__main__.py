"""Run the benchmarks: `python -m tests.benchmarks [area or part of a name ...]`.

Each area runs in a process of its own, so that no library's threads or settings reach the next.
"""

import importlib
import importlib.metadata
import os
import platform
import subprocess
import sys
from pathlib import Path

import nnopt
from nnopt._devices.choose import gpu_names
from nnopt._devices.threads import thread_count
from tests.benchmarks import harness

AREAS = (
    "step",
    "rules",
    "bridge",
    "race",
    "problems",
    "sweeps",
    "storage",
    "networks",
    "batched",
    "growth",
    "start",
    "browser",
)


def machine():
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text("utf-8").splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    cpu = names[0].partition(": ")[2] if names else platform.processor()
    gpu = gpu_names()[0] if nnopt.device("auto").name != "cpu" else "no GPU"
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = [
        f"{n} {installed[n]}" for n in ("numpy", "numba", "torch", "jax", "optax") if n in installed
    ]
    software = ", ".join([f"Python {platform.python_version()}", *versions])
    return f"{cpu}, {thread_count()} threads, {gpu}\n{software}"


def run_area(area, words):
    if (
        words
        and all(word.startswith("gpu") for word in words)
        and "def bench_gpu" not in Path(__file__).with_name(f"{area}.py").read_text("utf-8")
    ):
        return  # a GPU machine may lack the packages that the others import
    for name, bench in list(vars(importlib.import_module(f"tests.benchmarks.{area}")).items()):
        if name.startswith("bench_") and (not words or any(w == area or w in name for w in words)):
            if name.startswith("bench_gpu") and nnopt.device("auto").name == "cpu":
                print(f"\n{name}: not run, since there is no GPU")
            else:
                bench()
    for missed in harness.MISSED:
        print(f"  MISSED in {area}: {missed}")


def main(words):
    if area := os.environ.get("NNOPT_BENCHMARK_AREA"):
        return run_area(area, words)
    print(machine(), flush=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # imports are timed as an install has them
    command = [sys.executable, "-m", "tests.benchmarks", *words]
    areas = words if words and set(words) <= set(AREAS) else AREAS
    runs = [subprocess.run(command, env=os.environ | {"NNOPT_BENCHMARK_AREA": a}) for a in areas]
    return any(run.returncode for run in runs)


sys.exit(main(sys.argv[1:]))
