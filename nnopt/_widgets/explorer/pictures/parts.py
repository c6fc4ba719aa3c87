"""A scene and its runs in the form that `explorer.js` draws."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array, Box
from nnopt._experiments.runs.run import Run
from nnopt._experiments.surfaces.surface import Surface
from nnopt._widgets.explorer.pictures.equations import typeset_rule
from nnopt._widgets.explorer.scene.scene import Scene
from nnopt._widgets.ground import ground
from nnopt._widgets.memo import Memo
from nnopt._widgets.packing import pack
from nnopt.plot._levels import contour_levels, inside, kept_steps, relief_scale, sample
from nnopt.plot._palette import Style, star_size
from nnopt.plot._scales import calm_rows, is_lost, loss_axis, spans_decades

_SHAPES = (0.9, 1.7)  # the usual range of the picture's width over its height
_POINTS = 60_000
_MOMENTA = ("m", "b", "momentum", "velocity", "buffer", "buf", "exp_avg", "momentum_buffer")


def _grid(surface: Surface, extent: Box, points: int) -> tuple[Array, Array, Array]:
    if surface.execution.path != "fused":
        points //= 5  # each costs a Python call
    shape = (extent[0][1] - extent[0][0]) / (extent[1][1] - extent[1][0])
    columns = round(math.sqrt(points * min(max(shape, 0.2), 5)))
    return sample(surface, extent, columns | 1, points // columns | 1)


def _home(surface: Surface, frame: Box, points: int) -> bytes:
    """The grid for the whole frame, with margins that fill a picture of any usual shape."""
    middle, size = np.mean(frame, axis=1), np.ptp(frame, axis=1)
    half = 0.52 * np.maximum(size, [size[1] * _SHAPES[1], size[0] / _SHAPES[0]])
    extent = (middle[0] - half[0], middle[0] + half[0]), (middle[1] - half[1], middle[1] + half[1])
    xs, ys, values = _grid(surface, extent, points)
    within = values[inside(np.stack(np.meshgrid(xs, ys), axis=-1), frame)]
    return pack(
        ground(values, extent, contour_levels(within), frame=frame, relief=relief_scale(within))
    )


def _momentum(run: Run, slots: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The slot that remembers a direction, and the sign that makes it point downhill."""
    vectors = [slot for slot in slots if not slot["scalar"]]
    signed = [slot for slot in vectors if (slot["values"] < 0).any()]
    name = next((s["name"] for s in vectors if s["name"] in _MOMENTA), None)
    name = name or next((slot["name"] for slot in signed), None)
    if name is None:
        return None
    first = min(run.forked_at or 0, run.steps - 1)
    with np.errstate(all="ignore"):
        agreement = np.dot(np.nan_to_num(run.state[name][first + 1]), run.noisy_grad[first])
    against = agreement < 0 and not (first and name in _MOMENTA)
    return {"slot": name, "sign": 1 if against else -1}


def _run_part(key: int, run: Run, style: Style, steps: Array) -> bytes:
    steps = steps[steps <= run.steps]
    return pack(
        {
            "key": key,
            "label": run.label,
            "code": repr(run.optimizer),
            "color": style.color,
            "marker": style.marker,
            "rate": run.optimizer.lr,
            "from": int(np.searchsorted(steps, run.forked_at or 0, "right")) - 1,
            "divergedAt": run.diverged_at,
            "lostAt": calm_rows(run) - 1 if is_lost(run) else None,
            "path": run.path[steps],
            "loss": run.loss[steps],
        }
    )


def _workings(run: Run, steps: Array) -> bytes:
    """Row i holds the step that arrived at `steps[i]`."""
    steps = steps[steps <= run.steps]
    before = np.maximum(steps - 1, 0)
    with np.errstate(all="ignore"):
        move = (run.path[steps] - run.path[before]).astype(float)
    move[0] = np.nan
    slots = [
        {"name": name, "values": rows[steps], "scalar": rows.ndim == 1}
        | {"log": spans_decades(rows[steps])}
        for name, rows in run.state.items()
    ]
    reason = run.optimizer.execution
    return pack(
        {
            "calmRows": int(np.searchsorted(steps, calm_rows(run))),
            "gradient": run.noisy_grad[np.minimum(before, len(run.noisy_grad) - 1)],
            "move": move,
            "lr": run.lr[before],
            "slots": slots,
            "momentum": _momentum(run, slots),
            "remark": "" if reason.path == "fused" else f"No equations, since {reason.reason}.",
        }
    )


class Parts:
    """Packs each part again only when what it is made from has changed."""

    def __init__(self) -> None:
        self._memo = Memo()

    def race(self, scene: Scene, runs: Mapping[int, Run], fine: bool = False) -> dict[str, Any]:
        """The ground, the steps and the runs. A `fine` ground bears zooming with no kernel."""
        points = _POINTS * (4 if fine else 1)
        memo, surface, frame = self._memo, scene.surface, scene.frame
        steps = kept_steps(scene.steps)
        memo.keep(lambda name: isinstance(name, str) or name[1] in runs)
        parts: dict[str, Any] = {
            "ground": memo.get(
                "ground", (surface, frame, points), lambda: _home(surface, frame, points)
            ),
            "steps": steps,
        }
        for key, run in runs.items():
            style = scene.styles[key]
            make = functools.partial(_run_part, key, run, style, steps)
            parts[f"run:{key}"] = memo.get(("run", key), (run, style, scene.steps), make)
        axis = loss_axis(list(runs.values()), surface)
        parts["scene"] = {
            "keys": list(runs),
            "start": scene.start,
            "minima": _stars(surface),
            "lossAxis": {"title": axis.title, "log": axis.log, "shift": axis.shift}
            | {"range": (axis.low, axis.high)},
        }
        return parts

    def detail(self, surface: Surface, window: Box, zoomed: bool, frame: Box) -> bytes:
        """The grid for a window. A zoomed one gets levels of its own."""

        def make() -> bytes:
            whole = None if zoomed else contour_levels(_grid(surface, frame, _POINTS // 3)[2])
            return pack(ground(_grid(surface, window, _POINTS)[2], window, whole))

        return self._memo.get("detail", (surface, window, zoomed), make)

    def workings(self, key: int, run: Run, steps: int) -> bytes:
        """The gradients, state and moves of a run."""
        return self._memo.get(
            ("workings", key), (run, steps), lambda: _workings(run, kept_steps(steps))
        )

    def equations(self, key: int, run: Run) -> bytes:
        """The typeset rule."""
        optimizer = run.optimizer
        return self._memo.get(("math", key), (optimizer,), lambda: pack(typeset_rule(optimizer)))


def _stars(surface: Surface) -> list[tuple[float, float, None, float]]:
    """Each minimum's place, colour (none of its own) and size."""
    minima = surface.minima
    return [(m.x, m.y, None, star_size(m.loss, minima[0].loss)) for m in minima]
