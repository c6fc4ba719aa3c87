"""Which tests run, and what they all share.

By default: those that need only the `test` extra. `--all` adds those that need other libraries
or a browser. Tests for a GPU skip where there is none.
"""

import contextlib
import functools
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.interpreter import call_with_room, collect_less_often
from tests.limits import limited

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("JAX_ENABLE_X64", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # PyTorch's threads crawl on cores that are all busy
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Otherwise glibc gives each large temporary array back to the system, and pays to get it again.
os.environ.setdefault("MALLOC_TOP_PAD_", str(64 << 20))
if "NNOPT_CACHE_DIR" not in os.environ:  # not the user's own cache
    os.environ["NNOPT_CACHE_DIR"] = str(Path(__file__).parents[1] / ".kernel_cache")
collect_less_often()
# A shell's background job starts with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

try:
    import hypothesis
except ImportError:  # a GPU machine may have pytest alone
    pass
else:
    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=40,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    seeded = hypothesis.settings.get_profile("seeded")
    hypothesis.settings.register_profile("fresh", seeded, derandomize=False, print_blob=True)
    hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the peer and browser tests")
    parser.addoption("--only-gpu-skips", action="store_true", help="fail any other that skips")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The cores that we may use. In a container, xdist would count the host's."""
    from nnopt._devices.threads import thread_count

    return min(thread_count(), 8)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    strict = item.config.getoption("--only-gpu-skips") and not item.get_closest_marker("gpu")
    if strict and report.skipped:
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip: {report.longrepr}"
    return report


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files that have such tests, so it needs no Jupyter package."""
    if config.getoption("-m") == "gpu" and collection_path.is_file():
        text = collection_path.read_text(errors="ignore")
        wanted = any(word in text for word in ("mark.gpu", "any_device", "cuda_device"))
        wanted &= "hypothesis" in sys.modules or "from hypothesis" not in text
        return None if wanted and collection_path.suffix == ".py" else True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if any(item.path.suffix == ".ipynb" for item in items):
        from tests.course.solutions import with_solutions

        items[:] = with_solutions(sorted(items, key=lambda item: item.path.suffix != ".ipynb"))
    if config.getoption("--all") or config.getoption("-m"):
        return
    extra = {i for i in items if i.get_closest_marker("peer") or i.get_closest_marker("browser")}
    config.hook.pytest_deselected(items=list(extra))
    items[:] = [item for item in items if item not in extra]


def pytest_collection_finish(session):
    collect_less_often()
    for item in session.items:
        item.runtest = functools.partial(call_with_room, item.runtest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("not on Windows")
    if item.get_closest_marker("gpu"):
        import nnopt

        try:
            nnopt.device("cuda")
        except nnopt.Error as reason:
            pytest.skip(str(reason))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def limit():
    with contextlib.ExitStack() as stack:
        yield lambda **values: stack.enter_context(limited(**values))


def _device(kind):
    import nnopt

    if kind == "host-harness":
        from tests.devices.host_cupy import installed

        with installed():
            yield nnopt.device("cuda")
    else:
        yield nnopt.device(kind)


_CUDA = [
    pytest.param("host-harness", marks=pytest.mark.peer),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@pytest.fixture(params=_CUDA)
def cuda_device(request):
    """The CUDA back end: on a GPU, and with its kernels built for the host by g++."""
    yield from _device(request.param)


@pytest.fixture(params=["cpu", *_CUDA])
def any_device(request):
    """The CPU too."""
    yield from _device(request.param)


def pytest_configure(config):
    """Check the notebooks with nbval in strict mode. As an option, it would need nbval always."""
    if config.pluginmanager.hasplugin("nbval"):
        config.option.nbval = config.option.nbval_current_env = True
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # kernels side by side would spin
        if "PYTEST_XDIST_WORKER" in os.environ and sys.platform == "linux":  # where a fork is safe
            from tests.course.kernels import ForkedKernels

            config.pluginmanager.register(ForkedKernels())
    elif config.args_source is config.ArgsSource.TESTPATHS and not config.getoption("-m"):
        raise pytest.UsageError("The notebooks need nbval. Install the test extra.")
    if config.getoption("dist", None) == "load":
        config.option.dist = "loadfile"  # a notebook's cells must run in order, in one kernel
        # Sorted by their number of tests, the slow notebooks would come last, with a core idle.
        config.option.loadscopereorder = False
