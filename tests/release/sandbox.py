"""A clean environment and a clean clone, for the checks that are too slow for CI."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    """Run a command, and give what it printed. If it fails, so does the check."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"FAILED: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def require(holds, claim):
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def clone(folder):
    """What is committed, and nothing else."""
    call("git", "clone", "--quiet", ROOT, folder / "repository")
    return folder / "repository"


class Sandbox:
    """A virtual environment with its own caches and Jupyter folders."""

    def __init__(self, folder, version):
        python = sys.argv[1] if sys.argv[1:] else shutil.which(f"python{version}")
        if not python or not call(python, "--version").startswith(f"Python {version}."):
            sys.exit(f"Give the path of a Python {version}.")
        call(python, "-m", "venv", folder / "venv")
        self.python = folder / "venv/bin/python"
        homes = ("NNOPT_CACHE_DIR", "MPLCONFIGDIR", "IPYTHONDIR")
        homes += ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR")
        self.environment = os.environ | {name: str(folder / name) for name in homes}
        self.environment["PATH"] = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        self.environment.pop("PYTHONPATH", None)

    def call(self, *command, cwd=None):
        return call(*command, cwd=cwd or self.python.parent, env=self.environment)

    def pip(self, *words, cwd=None):
        return self.call(self.python, "-m", "pip", *words, cwd=cwd)

    def versions(self):
        return {
            one["name"]: one["version"] for one in json.loads(self.pip("list", "--format=json"))
        }

    def run_notebook(self, path):
        """Run it in its own folder, on one core, and give the text of its outputs."""
        report = json.loads(
            self.call(self.python, Path(__file__).with_name("one_core.py"), path, cwd=path.parent)
        )
        figures = f"{report['seconds']:.0f} s, {report['megabytes']:.0f} MB"
        require(report["megabytes"] < 1000, f"{path.name} runs on one core: {figures}")
        return report["texts"]
