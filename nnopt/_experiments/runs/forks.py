"""Where a finished run stood at some step, so that another future can begin there."""

from typing import TYPE_CHECKING

import numpy as np

from nnopt._experiments.compiled.planar import program_on
from nnopt._experiments.runs.eager import ending
from nnopt._experiments.trial import Checkpoint
from nnopt._problems.networks.modules import OfModule

if TYPE_CHECKING:
    from nnopt._experiments.runs.run import Run


def _is_in_rows(run: "Run") -> bool:
    """A rule that can't be traced, or another library's, may keep more than the rows show."""
    if run._recorder or run.problem._layout.names[1:]:
        return False
    program = program_on(run.problem, run.optimizer.replace(), run.path.dtype, run.box)
    return program is not None and run.state.keys() >= {*program.slots}


def checkpoint(run: "Run", at: int, fresh: bool) -> Checkpoint:
    """Read from its rows, or else found by taking its steps again. If `fresh`, with no state."""
    # A module has buffers too, such as batch norm's, which only taking the steps again restores.
    has_all_points = run._recorder is None and not isinstance(run.problem._source, OfModule)
    if fresh and has_all_points:
        return Checkpoint(at, run._points[at])
    stretches = [(run, at)]
    while not _is_in_rows(run) and run._parent and run.forked_at:
        if run.forked_at == run._born and has_all_points:
            break
        run, at = run._parent, run.forked_at or 0
        stretches.append((run, at))
    found = Checkpoint(run.forked_at or 0, run._points[0 if run._recorder else run.forked_at or 0])
    for run, at in reversed(stretches):
        if _is_in_rows(run):
            shape = run.problem._layout.shape
            slots = {
                n: np.ravel(s[at]) if s.shape[1:] == shape != () else s[at]
                for n, s in run.state.items()
            }
            found = Checkpoint(at, run._points[at], at - run._born, slots)
        else:
            since = found.afresh() if found.step == run._born else found
            found = ending(run._trial._replace(steps=at), since)
    return found.afresh() if fresh else found
