"""An MLP's loss over a plane, at less than the cost of a forward pass for each point."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._problems.networks.objective import LossOnData
from nnopt._problems.networks.passes import Layers, Passes


def network_grid(
    objective: LossOnData, basis: list[Any], xs: Array, ys: Array, tick: Callable[[], Any]
) -> Array:
    """The loss at basis[0] + x basis[1] + y basis[2], indexed [y, x], for evenly spaced `xs`."""
    passes, chunks, done = objective.passes, -(-objective.count // objective.chunk), 0
    with objective.device as device, np.errstate(all="ignore"):
        origin, across, up = map(objective.placed, basis)
        grid = device.xp.zeros((len(ys), len(xs)))
        for data, target in objective.chunks():
            # The first layer is linear in x and y: three products serve the whole plane.
            z0, zx, zy = (passes.forward(part[:1], data)[-1] for part in (origin, across, up))
            for i, y in enumerate(ys.tolist()):
                rest = _moved(origin[1:], y, up[1:])
                firsts = _first_layer(passes, z0 + y * zy, zx, xs.tolist(), bool(rest))
                for j, (x, first) in enumerate(zip(xs.tolist(), firsts, strict=True)):
                    out = passes.forward(_moved(rest, x, across[1:]), first)[-1]
                    grid[i, j] += passes.loss(out, target)[0]
                    if (done := done + 1) % chunks == 0:
                        tick()
        return np.asarray(device.get(grid) / objective.count)


def _moved(layers: Layers, amount: float, along: Layers) -> Layers:
    pairs = zip(layers, along, strict=True)
    return [(w + amount * dw, b + amount * db) for (w, b), (dw, db) in pairs]


def _first_layer(passes: Passes, z: Any, zx: Any, xs: list[float], hidden: bool) -> Iterator[Any]:
    """Its output at z + x zx for each x, always in the same array."""
    out = passes.xp.empty_like(z)
    if hidden and passes.activation == "tanh" and passes.xp is np:
        # tanh z = 1 − 2/(exp 2z + 1), and along a row exp 2z grows by a constant factor. That
        # saves the costliest call, as long as the powers stay clear of overflow.
        first, last = 2 * (z + xs[0] * zx), 2 * (z + xs[-1] * zx)
        gain = (last - first) / (len(xs) - 1)
        if max(np.abs(a).max() for a in (first, last, gain)) < -np.log(np.finfo(z.dtype).tiny):
            power, factor = np.exp(first), np.exp(gain)
            for _ in xs:
                np.divide(-2, np.add(power, 1, out=out), out=out)
                out += 1
                yield out
                power *= factor
            return
    for x in xs:
        passes.xp.multiply(zx, x, out=out)
        out += z
        yield passes.activate(out) if hidden else out
