"""How long an import takes, in a new process."""

import statistics
import subprocess
import sys

from tests.benchmarks.harness import show, target

TIMER = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def bench_import():
    codes = ("import numpy", "import nnopt", "from nnopt import Adam", "from nnopt import compare")
    rounds = [
        [
            float(subprocess.check_output([sys.executable, "-c", TIMER.format(code)]))
            for code in codes
        ]
        for _ in range(15)
    ]
    times = dict(zip(codes, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    show("Imports", times)
    target("import nnopt ÷ import numpy", times[codes[1]] / times[codes[0]], at_most=1.5)
    for code in codes[2:]:
        target(f"{code} ÷ import numpy", times[code] / times[codes[0]])
