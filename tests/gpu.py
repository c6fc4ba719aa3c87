"""All that needs a GPU, most important first, in eight minutes: `python -m tests.gpu [file]`.

Each line goes to the screen and to the file at once, so a run that is cut short still tells.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time

SECONDS = 470
_TESTS = "pytest -m gpu -q --tb=short -p no:cacheprovider"
# Each with the most seconds that it may take.
STAGES = (
    ("nnopt check", 60),
    (f"{_TESTS} tests/devices", 60),
    ("tests.benchmarks gpu_step gpu_to_torch", 60),
    (f"{_TESTS} tests --ignore tests/devices", 170),
    ("tests.benchmarks gpu_sweep gpu_sums gpu_training", 70),
    ("tests.benchmarks gpu_batched", SECONDS),
)


def stage(words, limit, say):
    """The exit status."""
    with subprocess.Popen(
        [sys.executable, "-u", "-m", *words.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        start_new_session=True,  # the benchmarks have children
    ) as process:

        def stop():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9) if hasattr(os, "killpg") else process.kill()

        (timer := threading.Timer(limit, stop)).start()
        try:
            for line in process.stdout:
                say(line.rstrip())
            return process.wait()
        finally:
            timer.cancel()
            stop()


def main(path=os.devnull):
    end, failed = time.monotonic() + SECONDS, False
    with open(path, "w", encoding="utf-8") as file:

        def say(line):
            for out in (sys.stdout, file):
                print(line, file=out, flush=True)

        for words, most in STAGES:
            say(f"\n== {words}")
            start = time.monotonic()
            status = stage(words, limit := max(0, min(most, end - start)), say)
            took, failed = time.monotonic() - start, failed or bool(status)
            say(
                f"== {'OUT OF TIME' if took >= limit else 'FAILED' if status else 'done'}, "
                f"{took:.0f} s"
            )
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
