"""Run the property tests with fresh seeds: `python -m tests.properties [minutes]`."""

import os
import subprocess
import sys
import tempfile
import time

TESTS = ["tests/properties", "tests/expression/test_formulas.py"]

end, rounds, failed = time.monotonic() + 60 * float([*sys.argv, 10][1]), 0, 0
with tempfile.TemporaryDirectory() as kernels:  # none of them is ever needed again
    while time.monotonic() < end:
        command = [sys.executable, "-m", "pytest", "-q", "--all", "--hypothesis-profile=fresh"]
        status = subprocess.call([*command, *TESTS], env=os.environ | {"NNOPT_CACHE_DIR": kernels})
        rounds, failed = rounds + 1, failed + bool(status)
print(f"{failed} of {rounds} rounds failed.")
sys.exit(bool(failed))
