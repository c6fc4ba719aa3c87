"""What stands behind a parameter: its float32 master copy, and a rule's solution."""

from typing import Any

import torch

from nnopt._engine.edits import moved
from nnopt._engine.state import ITERATE
from nnopt._storage.pytorch_groups import LAST, MASTER

Entry = dict[str, Any]  # one parameter's part of PyTorch's state
HALVES = {torch.bfloat16, torch.float16}


def _bits(tensor: Any) -> Any:
    """NumPy compares these several times faster than PyTorch compares half-precision numbers."""
    return tensor.detach().view(torch.int16).numpy()


def weights_of(p: Any, entry: Entry) -> Any:
    """The tensor to step: p, or if that is in half precision, a copy that keeps small steps."""
    if p.dtype not in HALVES:
        return p
    master = entry.get(MASTER)
    if master is None or (master.shape, master.device) != (p.shape, p.device):
        return p.detach().float().contiguous()
    rounded = master.to(p.dtype)
    if not (p.is_cpu and (_bits(rounded) == _bits(p)).all()):  # on a GPU, asking would mean a wait
        torch.where(rounded == p, master, p, out=master)  # the user's changes to p count
    return master


def put(p: Any, weights: Any, entry: Entry) -> None:
    """Make these the parameter's values."""
    p.copy_(weights)
    if p.dtype in HALVES:
        entry[MASTER] = weights


def _solution(x: Any, entry: Entry, name: str) -> Any:
    return moved(entry[name], x, entry.get(LAST, x), entry[name], torch)


def show_solution(p: Any, entry: Entry, name: str) -> None:
    """The entry holds the parameter's own values meanwhile."""
    if name in entry and ITERATE not in entry:
        entry[ITERATE] = p.detach().clone()
        p.copy_(_solution(weights_of(p, entry), entry, name))


def show_iterate(p: Any, entry: Entry, name: str) -> None:
    """The reverse. An element that the user has changed restarts from its new value."""
    if name in entry and ITERATE in entry:
        iterate = entry.pop(ITERATE).to(p.dtype)
        x = weights_of(iterate, entry)
        is_untouched = (p == _solution(x, entry, name).to(p.dtype)) | (p == iterate)
        entry[LAST] = torch.where(is_untouched, entry.get(LAST, x), entry[name])
        put(p, torch.where(is_untouched, x, p).contiguous(), entry)
