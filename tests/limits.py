"""The one place where tests reach inside: it lets small work take the path of large work."""

import contextlib
from unittest import mock

_SWEEPS = "_experiments.sweeps"
LIMITS = {
    "run_compiles_from": ["_experiments.compiled.one_run.LONG_RUN"],
    "sweep_compiles_from": [f"{_SWEEPS}.planning.COMPILE_FROM"],
    "sweep_on_numpy_from": [f"{_SWEEPS}.planning.NUMPY_FROM"],
    "batch_compiles_from": [f"{_SWEEPS}.planning._BATCH_COMPILES_FROM"],
    "batch_bytes": [f"{_SWEEPS}.eager._CACHE_BYTES"],
    "thread_bytes": [f"{_SWEEPS}.eager._MIN_THREAD_BYTES"],
    "job_steps": [f"{_SWEEPS}.runner._JOB_STEPS"],
    "jobs_in_flight": [f"{_SWEEPS}.runner._IN_FLIGHT"],
    "stretch_seconds": [f"{_SWEEPS}.tasks._CHUNK_SECONDS"],
    "runs_in_a_task": [
        "_experiments.compiled.on_numpy.RunBatch.most",
        "_experiments.compiled.on_numba.NumbaBatch.most",
    ],
    "first_stretch": [
        "_experiments.compiled.on_numpy.RunBatch.first_stretch",
        "_experiments.compiled.on_numba.NumbaBatch.first_stretch",
    ],
    "history_bytes": ["_experiments.runs.eager.BUDGET"],
    "scored_everywhere_until": ["_experiments.runs.eager._CHEAP"],
    "values_in_a_chunk": ["_problems.networks.objective._CHUNK_VALUES"],
    "data_bytes_on_a_gpu": ["_problems.networks.objective._RESIDENT_BYTES"],
    "elements_for_a_thread": ["_devices.cpu.PIECE"],
    "cost_of_comparing_views": ["_devices.views._PAIR_COST"],
    "gpu_blocks": ["_devices.cuda._MAX_BLOCKS"],
    "gpu_blocks_for_sums": ["_devices.cuda._SUM_BLOCKS"],
    "steps_in_an_unfused_map": ["_widgets.explorer.pictures.maps._UNFUSED_WORK"],
    "progress_delay": ["_base.progress.DELAY"],
}


@contextlib.contextmanager
def limited(**values):
    """With other values for some of `LIMITS`. The fixture `limit` keeps them for a whole test."""
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            if name == "job_steps":
                value = dict.fromkeys(("one by one", "numpy", "numba", "cuda"), value)
            for target in LIMITS[name]:
                stack.enter_context(mock.patch(f"nnopt.{target}", value))
        yield
