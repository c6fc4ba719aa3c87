"""Run the tests with each dependency at the lowest version that pyproject.toml allows.

`python -m tests.release.lowest [pytest's arguments]`
"""

import os
import subprocess
import sys
import tempfile
import tomllib

from tests.release.installs import ROOT, new_environment

_OF_THEIR_TIME = ["pyparsing<3.3"]  # a later one warns about how matplotlib 3.10.0 calls it

if __name__ == "__main__":
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    stated = [*project["dependencies"], *extras["lab"], *extras["test"]]
    pins = [requirement.replace(">=", "==") for requirement in stated if ">=" in requirement]
    print("Lowest versions:", *pins, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        programs = new_environment(folder, *pins, *_OF_THEIR_TIME, "pytest-xdist", "-e", ROOT)
        path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        command = [
            programs / "pytest",
            "-q",
            "--disable-warnings",
            "-n",
            "2",
            "--dist",
            "loadfile",
            *sys.argv[1:],
        ]
        sys.exit(subprocess.run(command, cwd=ROOT, env=os.environ | path).returncode)
