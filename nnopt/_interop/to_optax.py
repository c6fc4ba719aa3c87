"""`nnopt.to_optax`, which imports JAX only when it is called."""

from typing import Any, NamedTuple

from nnopt._base.errors import MissingPackageError
from nnopt._engine.optimizer import Optimizer
from nnopt._interop.to_torch import as_rule


class RuleState(NamedTuple):
    """`slots[name]` is laid out like the parameters. A joint rule's is if it is shaped like x."""

    count: Any
    slots: dict[str, Any]


def to_optax(optimizer: Optimizer) -> Any:
    """Make an `optax.GradientTransformation` with the rule and the settings of `optimizer`.

    It works under `jit` and `vmap`, and inside Optax's own wrappers. A kernel has its outputs on
    the last axis, as in Flax. A rule that takes `f` needs `value_fn=loss` in each `update`.

    Parameters
    ----------
    optimizer : Optimizer
        A rule that keeps all its state in slots, or a `Partition` of such rules. Its `lr` may be an
        Optax schedule, and its float settings may come from `optax.inject_hyperparams`.
    """
    try:
        import optax
    except ImportError as error:
        raise MissingPackageError("to_optax needs Optax. Run pip install optax.") from error
    from nnopt._interop.optax_tree import TreeStep

    step = TreeStep(as_rule(optimizer, "to_optax"))

    def init(params: Any) -> RuleState:
        return RuleState(*step.init(params))

    def update(
        updates: Any, state: RuleState, params: Any = None, *, value_fn: Any = None, **_: Any
    ) -> tuple[Any, RuleState]:
        updates, slots = step.update(updates, state.count, state.slots, params, value_fn)
        return updates, RuleState(optax.safe_int32_increment(state.count), slots)

    return optax.GradientTransformationExtraArgs(init, update)
