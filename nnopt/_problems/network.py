"""`nnopt.problems.network`: training a model on data, as a problem."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from nnopt._base import nest
from nnopt._base.errors import InputError, InputTypeError
from nnopt._engine.roles import roles_in_module
from nnopt._problems import data as tables
from nnopt._problems.layout import to_host
from nnopt._problems.networks import torch_data
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.modules import OfModule, Rebuilt, built, is_module, trained_parameters
from nnopt._problems.networks.own_metrics import Metrics, checked_metrics
from nnopt._problems.networks.sources import OfNetwork
from nnopt._problems.problem import Problem
from nnopt._problems.standard import read_all

Maker = Callable[[], Any] | None


def _of_mlp(net: MLP, make: Maker, given: Any, batch_size: Any, metrics: Metrics) -> Problem:
    X, y = given["data"]
    net = net.copy()
    net.params = nest.map_leaves(to_host, net.params)
    net.classes, net._columns = net._encode(X, y)[2], net._columns or tables.column_names(X)
    found = read_all(lambda *pair: net._encode(*pair)[:2], **given)
    tables.warn_of_scales(found["data"][0], net._columns)
    start, name = Rebuilt(make) if make else net.params, "MLP " + "-".join(map(str, net.sizes))
    return Problem(OfNetwork(net, metrics), start, batch_size=batch_size, name=name, **found)


def _module_data(like: Any, name: str, given: Any) -> Any:
    if given is None:
        return None
    if isinstance(given, tuple | list) and len(given) == 2:
        return read_all(functools.partial(torch_data.tensors, like), **{name: given})[name]
    return torch_data.Indexed.of(name, given)


def _of_module(
    net: Any, make: Maker, given: Any, batch_size: Any, metrics: Metrics, loss: Any
) -> Problem:
    net, data = net if make else copy.deepcopy(net), given["data"]
    start = trained_parameters(net)
    like = next(iter(start.values()))
    found = {name: _module_data(like, name, one) for name, one in given.items()}
    if torch_data.is_loader(data):
        if batch_size not in (None, data.batch_size):
            raise InputError(f"batch_size is {batch_size}, but the loader's is {data.batch_size}.")
        batch_size = data.batch_size
    elif isinstance(found["data"], torch_data.Indexed) and batch_size is None:
        raise InputTypeError("A Dataset is read one batch at a time, so give batch_size.")
    source = OfModule(make or net, loss, metrics, batch_size or 1)
    first = Rebuilt(make) if make else start
    problem = Problem(source, first, batch_size=batch_size, name=type(net).__name__, **found)
    problem._layout = dataclasses.replace(problem._layout, roles=roles_in_module(net))
    if torch_data.is_loader(data) and data.drop_last:
        problem._batches = problem._batches._replace(drop_last=True)
    return problem


def network(
    net: Any,
    X: Any,
    y: Any = None,
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    batch_size: int | None = None,
    validation: Any = None,
    test: Any = None,
    metrics: Mapping[str, Callable[[Any, Any], Any]] | None = None,
    name: str | None = None,
) -> Problem:
    """Training a model on data, as a problem to run, compare and tune optimizers on.

    Parameters
    ----------
    net : function, MLP or torch.nn.Module
        A function of no arguments builds the model anew under each seed. A model itself is one
        fixed start, and stays as it is.
    X, y : arrays
        The inputs and the targets. For a module, `X` may instead be a Dataset of (input, target)
        pairs, or a DataLoader of one. It is read by index, in an order that follows the seed.
    loss : function, optional
        For a module: `loss(output, target)`, a mean over the batch. An MLP has its own.
    batch_size : int, optional
        By default a DataLoader's, and otherwise all the samples.
    validation, test : optional
        A pair (X, y), a Dataset or a DataLoader. Tuning chooses on the first, and reports the
        second.
    metrics : dict, optional
        By name, `function(output, target)`, which gets all the samples at once and gives a number.
    name : str, optional
        What titles and tables call the problem.

    Examples
    --------
    >>> from nnopt import MLP, datasets
    >>> train, held_out = datasets.split(*datasets.moons())
    >>> network(lambda: MLP([2, 8, 2]), *train, batch_size=16, validation=held_out)
    <Problem 'MLP 2-8-2' of 42 variables>
    """
    make: Maker = net if callable(net) and not is_module(net) else None
    if make:
        try:
            net = built(make, 0)
        except TypeError as error:
            raise InputTypeError(f"net() must build a model with no arguments: {error}") from error
    given = {"data": X if y is None else (X, y), "validation": validation, "test": test}
    if y is None and (isinstance(net, MLP) or hasattr(X, "shape")):
        raise InputTypeError("Give the targets too, as in network(net, X, y).")
    if isinstance(net, MLP) and loss is None:
        problem = _of_mlp(net, make, given, batch_size, checked_metrics(metrics))
    elif is_module(net) and callable(loss):
        problem = _of_module(net, make, given, batch_size, checked_metrics(metrics), loss)
    else:
        raise InputTypeError(
            "network takes an nnopt.MLP, which has its loss, or a PyTorch module with loss=, such "
            "as torch.nn.functional.cross_entropy, or a function that builds either."
        )
    if make and (problem._start_for(1) == problem._first).all():  # it sets a seed of its own
        problem._draw = None
    problem._name = problem.name if name is None else str(name)
    return problem
