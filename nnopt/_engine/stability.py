"""What a rule does near the minimum of a quadratic, worked out from its own lines.

There, a step is a matrix that multiplies x and the slots that follow the gradient's sign, such as
momentum. Slots that ignore the sign, such as Adam's second moment, change slowly and are held
fixed: they are the preconditioner. The rule converges if the matrix has no eigenvalue beyond 1.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine.compiling import traced_program
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import setting_input, setting_values, slot_input
from nnopt._engine.tracing import ANY_VECTOR, first_slots, is_ours, safe_copy, traced_look
from nnopt._expression.expr import Untraceable, apply, is_elementwise
from nnopt._expression.graph import Graph, symbol
from nnopt._expression.interpreter import interpreted
from nnopt._expression.printers import evaluator

_LATE = 2520e9  # a step after every warm-up, and a multiple of the usual periods
_NEAR = 2.0**-60  # the distance from the minimum at which the step is linearised
_LONGEST_PERIOD = 100
GROWTH = 1 + 1e-12  # an eigenvalue beyond this is more than rounding


class NotLinear(InputError):
    """The theory does not apply to a rule. `reason` completes "because"."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} has no stability limit, because {reason}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def _evaluated(graph: Graph, inputs: Mapping[str, Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return interpreted(graph, inputs, np, np.asarray)


def _with_inputs(graph: Graph, names: Mapping[int, str]) -> Graph:
    """The graph in which some of its nodes are inputs. All the nodes keep their places."""
    nodes = (("in", names[i]) if i in names else node for i, node in enumerate(graph.nodes))
    return Graph(tuple(nodes), graph.outputs)


def _on_a_parabola(opt: Optimizer, unknown: tuple[str, ...]) -> tuple[Graph, tuple[str, ...]]:
    """The step for one variable whose loss has the curvature `h`, and the inputs of its slots."""
    if opt._has_parts:
        raise NotLinear(opt.name, "each of its parts has its own")
    if not opt._has_rule:
        raise NotLinear(opt.name, "its rule belongs to another library")
    program = traced_program(opt, ANY_VECTOR._replace(unknown=unknown))
    if isinstance(program, str):
        if opt._takes_rng:
            raise NotLinear(opt.name, "it draws random numbers")
        detail = "" if is_ours(opt) else f" ({program})"
        raise NotLinear(opt.name, f"its step is not a formula for each coordinate{detail}")

    def build(op: str, *args: Any) -> Any:
        if op in ("grad", "hvp"):
            return symbol("h") * args[-1]
        if op in ("sum", "amax") and not opt._joint:
            return args[0]
        if not is_elementwise(op):
            raise NotLinear(opt.name, "its step in one direction depends on the others")
        return apply(op, *args)

    given: dict[str, Any] = {"size": 1.0, "clip": 1.0}
    if opt._looks_first:
        given["g"] = traced_look(opt, unknown).graph.call(given, build)[0]
    slots = (*program.arrays, *program.scalars)
    return Graph.of(program.graph.call(given, build)), tuple(map(slot_input, slots))


class Linearised:
    """The step of `given` near a minimum, late in a run, with no clipping.

    Only lr and the settings in `unknown` may be changed later. Making it may raise NotLinear.
    """

    def __init__(
        self, given: Optimizer, unknown: tuple[str, ...] = (), with_decay: bool = False
    ) -> None:
        opt = given
        if given._has_rule and not given._has_parts:
            decay = given.weight_decay if with_decay else 0
            opt = given.replace(schedule=None, clip_norm=0, clip_value=0, weight_decay=decay)
        try:
            self._graph, self._slots = _on_a_parabola(opt, unknown)
            starts = first_slots(safe_copy(opt), np.zeros(1))
        except Untraceable as error:
            raise NotLinear(opt.name, str(error)) from None
        self._settings = setting_values(opt) | {"lr": opt.lr or 1.0}
        self._starts = dict.fromkeys(self._slots, 0.0)
        self._starts |= {slot_input(n): float(np.ravel(v)[0]) for n, v in starts.items()}
        self._sort_slots()
        # Epsilon is a part of the preconditioner, which is taken to be 1.
        tiny = {key: 0.0 for name, key in opt._floats.items() if "eps" in name.split("_")}
        self._at_rest: dict[str, Any] = self._settings | self._clocks_when_late() | {"t": _LATE}
        self._at_rest |= dict.fromkeys(["x", "g", "h", *self._moving], 0.0)
        if self._held:
            self._at_rest |= dict.fromkeys(self._held, 1.0) | tiny
        self._step = self._cut_at(self._held).select(
            [0, *(1 + self._slots.index(slot) for slot in self._moving)]
        )
        self._period = self._checked_period(opt.name)

    @property
    def is_adaptive(self) -> bool:
        """Whether it has a preconditioner."""
        return bool({*self._held} & {*self._step.inputs})

    def _cut_at(self, slots: list[str]) -> Graph:
        """The step in which those slots keep their values."""
        made = dict(zip(self._slots, self._graph.outputs[1:], strict=True))
        nodes = self._graph.nodes
        return _with_inputs(self._graph, {made[s]: s for s in slots if nodes[made[s]][0] != "in"})

    def _mirrored_state(self) -> dict[str, Any]:
        """After a few steps of two runs, of which one is the mirror image of the other."""
        signs = np.array([1.0, -1.0])
        state = self._settings | self._starts | {"x": 0 * signs, "h": 0.7}
        for t in range(1, 5):
            state |= {"g": signs * (0.3 + 0.1 * t * t), "t": float(t)}
            state |= zip(("x", *self._slots), _evaluated(self._graph, state), strict=True)
        return state

    def _sort_slots(self) -> None:
        """`_moving` slots follow the sign of g, `_held` ones ignore it, and `_clocks` ignore g."""
        state = self._mirrored_state()
        self._clocks = [slot for slot in self._slots if not np.ndim(state[slot])]
        others = [slot for slot in self._slots if slot not in self._clocks]
        self._held = [slot for slot in others if state[slot][0] == state[slot][1] != 0]
        self._moving = [slot for slot in others if slot not in self._held]

    def _clocks_when_late(self) -> dict[str, float]:
        """The late values of the slots that ignore g, such as a running product of betas."""
        clocks = {slot: self._starts[slot] for slot in self._clocks}
        self.settles = True  # not if, like a running mean of x, it keeps slowing down
        if clocks:
            tick = evaluator(self._graph.select(1 + self._slots.index(s) for s in self._clocks))
            inputs = self._settings | self._starts | {"x": 0.0, "g": 0.0, "h": 0.0, "t": _LATE}
            for _ in range(20_000):
                earlier, clocks = clocks, dict(zip(clocks, tick(inputs | clocks), strict=True))
                if all(abs(clocks[slot] - earlier[slot]) < 1e-14 for slot in clocks):
                    break
            else:
                self.settles = False
        return {slot: float(value) for slot, value in clocks.items()}

    def _stepped(self, states: Array, h: Any, changes: Mapping[str, Any]) -> Array:
        """`states` has a row for x, and one for each moving slot."""
        moving = dict(zip(("x", *self._moving), states, strict=True))
        inputs = self._at_rest | moving | {"g": h * states[0], "h": h} | dict(changes)
        return np.array(np.broadcast_arrays(*_evaluated(self._step, inputs)))

    def _checked_period(self, name: str) -> int:
        """After how many steps the matrix repeats, as Lookahead's does after k."""
        size, h = 1 + len(self._moving), 0.37 / self._settings["lr"]
        mixes = np.random.default_rng(0).standard_normal((size, 16))
        states = _NEAR * np.concatenate([np.eye(size), mixes], axis=1)[:, None]
        times = _LATE + np.arange(2 * _LONGEST_PERIOD)[:, None]
        new = self._stepped(states + 0 * times, h, {"t": times}).transpose(1, 0, 2) / _NEAR
        matrices, mixed = new[..., :size], new[..., size:]
        if not np.allclose(matrices @ mixes, mixed, rtol=1e-6, atol=1e-9):
            raise NotLinear(name, "it takes a sign, a norm or a mask, so its step is not linear")
        for period in range(1, _LONGEST_PERIOD + 1):
            if np.allclose(matrices[period:], matrices[:-period], rtol=1e-7, atol=1e-9):
                return period
        raise NotLinear(name, "its step keeps changing with t")

    def rate(self, curvature: Any, **settings: Any) -> Array:
        """The factor by which the distance to the minimum shrinks in a step. Above 1, it grows.

        The curvature and the settings may be arrays that broadcast together.
        """
        changes = {setting_input(name): v for name, v in settings.items()}
        shape = np.broadcast_shapes(np.shape(curvature), *map(np.shape, settings.values()))
        size = 1 + len(self._moving)
        units = np.eye(size).reshape(size, size, *(1,) * len(shape)) + np.zeros(shape)
        product: Any = np.eye(size)
        with np.errstate(all="ignore"):
            for t in range(self._period):
                new = self._stepped(_NEAR * units, curvature, changes | {"t": _LATE + t}) / _NEAR
                product = np.moveaxis(new, (0, 1), (-2, -1)) @ product
        is_finite = np.isfinite(product).all(axis=(-2, -1))
        eigenvalues = np.linalg.eigvals(np.where(is_finite[..., None, None], product, 0))
        return np.where(is_finite, abs(eigenvalues).max(axis=-1), np.inf) ** (1 / self._period)

    def limit(self) -> float:
        """The largest stable learning rate × curvature."""
        lr, products = self._settings["lr"], np.geomspace(1e-6, 1e9, 301)
        for _ in range(11):  # each round looks between the last stable and the first unstable one
            is_unstable = self.rate(products / lr) > GROWTH
            if not is_unstable.any():
                return math.inf if products[-1] == 1e9 else float(f"{products[-1]:.10g}")
            if is_unstable[0]:
                return 0.0 if products[0] == 1e-6 else float(f"{products[0]:.10g}")
            first = int(is_unstable.argmax())
            products = np.linspace(products[first - 1], products[first], 17)
        return float(f"{products[0]:.10g}")

    @functools.cached_property
    def _scales(self) -> tuple[Graph, Graph]:
        """The factors that come from the held slots, and the new x with those as its inputs."""
        step = self._cut_at(self._held)
        every_node = step._replace(outputs=tuple(range(len(step.nodes))))
        values = _evaluated(every_node, self._mirrored_state())
        is_factor = [
            depends and bool(np.all(value == np.ravel(value)[0]))  # the same in both mirror images
            for depends, value in zip(step.depends(self._held), values, strict=True)
        ]
        names = {i: f"factor{i}" for i in range(len(step.nodes)) if is_factor[i]}
        move = _with_inputs(step, names).select([0])
        used = tuple(i for i, name in names.items() if name in move.inputs)
        factors = self._cut_at([*self._slots])._replace(outputs=used).select(range(len(used)))
        return factors, Graph.of(move.call({names[i]: symbol(f"k{n}") for n, i in enumerate(used)}))

    def preconditioner(self, state: Mapping[str, Any], t: int) -> Any:
        """What the rule divides by, such as √v̂ + ε, from the slots as they are after step t."""
        if not self.is_adaptive:
            return 1.0
        factors, move = self._scales
        now = self._at_rest | self._settings | {slot_input(n): v for n, v in state.items()}

        def gain(inputs: Mapping[str, Any]) -> Any:
            found = {f"k{n}": value for n, value in enumerate(_evaluated(factors, inputs))}
            return _evaluated(move, self._at_rest | found | {"g": _NEAR})[0]

        with np.errstate(all="ignore"):
            return np.divide(gain(self._at_rest), gain(now | {"t": float(t)}))


def stability_limit(optimizer: Optimizer) -> float:
    """The largest learning rate × curvature at which an optimizer converges on a quadratic.

    It is worked out from the rule's own lines, so it suits your rules as well as the built-in ones.
    It holds for full batches, after any warm-up, with no clipping or weight decay. For an adaptive
    rule the curvature is the preconditioned one, as `sharpness` gives it.

    Parameters
    ----------
    optimizer : Optimizer

    Returns
    -------
    float
        Infinity if every curvature is stable, and 0 if none is.

    Raises
    ------
    InputError
        If the step is not linear near a minimum, as that of a sign rule is not. It says why.

    Examples
    --------
    >>> from nnopt import SGD, Momentum
    >>> stability_limit(SGD()), stability_limit(Momentum(momentum=0.9))
    (2.0, 3.8)
    """
    if not isinstance(optimizer, Optimizer):
        raise InputTypeError(f"Expected an optimizer, such as nnopt.Adam(), not {optimizer!r:.60}.")
    return Linearised(optimizer).limit()


def linearised(
    optimizer: Optimizer, unknown: tuple[str, ...] = (), with_decay: bool = False
) -> Linearised | None:
    """None where the theory does not apply."""
    try:
        return Linearised(optimizer, unknown, with_decay)
    except NotLinear:
        return None


def is_adaptive(optimizer: Optimizer) -> bool:
    """Whether each of its rules divides its steps by a diagonal preconditioner."""
    steps = map(linearised, optimizer._members())
    return all(step is not None and step.is_adaptive for step in steps)
