"""What the other layers may know of a network, beyond what its users do."""

from typing import Any

from nnopt._base.checks import Array
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import LossOnData, Objective


def with_params(net: MLP, params: Any) -> MLP:
    """A network like this one that holds these very arrays."""
    return net._with(params)


def encoded(
    net: MLP, X: Any, y: Any, names: tuple[str, str] = ("X", "y")
) -> tuple[Array, Array, Array | None]:
    """The inputs, the targets, and the classes that the targets stand for."""
    return net._encode(X, y, names)


def columns_of(net: MLP) -> tuple[str, ...] | None:
    """The names of its inputs, if it was trained on a table that had them."""
    return net._columns


def remember_data(
    net: MLP, classes: Array | None, columns: tuple[str, ...] | None, flat_targets: bool
) -> None:
    """So that it takes and predicts data in the form that it was trained on."""
    net.classes, net._columns, net._flat_targets = classes, columns, flat_targets


def loss_behind(objective: Objective) -> LossOnData:
    return objective._loss
