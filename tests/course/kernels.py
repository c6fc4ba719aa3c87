"""Start each notebook's kernel as a fork of one process that has already imported the libraries.

Importing takes longer than most lessons do. Each notebook still gets a process of its own, which
has run no other notebook. This file is both the pytest plugin and, as a program, that process.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.interpreter import call_with_room, collect_less_often

LIBRARIES = ("ipykernel.ipkernel", "matplotlib.pyplot", "sklearn.datasets")


class Kernel:
    """The part of `subprocess.Popen` that Jupyter uses, for a process that is not our child."""

    stdin = stdout = stderr = None

    def __init__(self, pid):
        self.pid, self.process = pid, psutil.Process(pid)
        self.send_signal = self.process.send_signal
        self.kill, self.terminate = self.process.kill, self.process.terminate
        self.wait = self.process.wait

    def poll(self):
        return None if self.process.is_running() else 0


class ForkedKernels:
    """The plugin. The hooks of `conftest.py` are not called for items outside `tests/`."""

    server = None

    def launch(self, command, cwd, **_):
        if self.server is None:
            self.server = subprocess.Popen(
                [sys.executable, "-m", "tests.course.kernels"],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                # With a worker on each core, a notebook's second thread would only wait.
                env=os.environ | {"NNOPT_THREADS": "1"},
            )
        arguments = command[command.index("ipykernel_launcher") + 1 :]
        print(json.dumps([cwd, arguments]), file=self.server.stdin, flush=True)
        return Kernel(int(self.server.stdout.readline()))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        if item.path.suffix != ".ipynb":
            return (yield)
        with mock.patch("jupyter_client.provisioning.local_provisioner.launch_kernel", self.launch):
            return (yield)

    def pytest_unconfigure(self):
        if self.server:
            self.server.communicate()  # it ends when its input does


def load_libraries():
    collect_less_often()
    for name in LIBRARIES:
        importlib.import_module(name)

    from matplotlib.mathtext import MathTextParser

    import nnopt
    from nnopt._devices.jit import can_compile

    for name in nnopt.__all__:
        getattr(nnopt, name)
    # matplotlib's parser and Numba build large tables when they are first used.
    MathTextParser("path").parse("$x$")
    if can_compile():
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()
    collect_less_often()


def run_kernel(folder, arguments, parent):
    from ipykernel.kernelapp import IPKernelApp

    os.chdir(folder)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with Path(os.devnull).open("r+") as nothing:
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
    IPKernelApp.launch_instance(arguments, parent_handle=parent)


def serve():
    """For each line of input, fork a kernel and print its process id."""
    load_libraries()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a kernel that has ended leaves no zombie
    server = os.getpid()
    for line in sys.stdin:
        if pid := os.fork():
            os.setpgid(pid, pid)  # Jupyter stops a kernel by signalling its whole process group
            print(pid, flush=True)
        else:
            return run_kernel(*json.loads(line), parent=server)


if __name__ == "__main__":
    call_with_room(serve)
