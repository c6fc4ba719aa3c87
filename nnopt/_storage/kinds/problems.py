"""Problems as plain data. Their data are saved with them, and their functions by name."""

from typing import Any

import numpy as np

from nnopt._base import checks, nest
from nnopt._problems.losses import is_jax
from nnopt._problems.networks.sources import OfModule, OfNetwork
from nnopt._problems.problem import Problem, Source
from nnopt._problems.standard import LeastSquares, Logistic, Quadratic, Rosenbrock
from nnopt._problems.suite import Initialised, Scattered
from nnopt._storage.kinds.networks import fields_of, layout_from
from nnopt._storage.values import Codec, require_shape

SOURCES = {
    cls.__name__: cls
    for cls in (
        Quadratic,
        Rosenbrock,
        LeastSquares,
        Logistic,
        OfNetwork,
        OfModule,
        Scattered,
        Initialised,
    )
}


def _problem_data(problem: Problem) -> dict[str, Any]:
    def plain(data: Any) -> Any:
        return nest.map_leaves(lambda part: np.asarray(part) if is_jax(part) else part, data)

    return {
        "name": problem.name,
        "loss": problem._source,
        "grad": problem._grad,
        "layout": fields_of(problem._layout),
        "start": problem._first,
        "draw": problem._draw,
        "jax": problem._on_jax,
        "variables": list(problem._heads),
        "data": plain(problem._data),
        "batch_size": problem._batches.size,
        "validation": plain(problem._validation),
    }


def _problem_from(data: dict[str, Any], _: Any) -> Problem:
    problem, layout = (
        object.__new__(Problem),
        layout_from(data["layout"]),
    )  # its code may be missing
    require_shape("problem", (layout.size,), data["start"])
    problem._set(data["loss"], data["grad"], layout, data["start"], data["draw"], data["jax"])
    problem._set_data(data["data"], data["batch_size"], data["validation"])
    problem._name, problem._heads = str(data["name"]), tuple(map(str, data["variables"]))
    return problem


def _source_data(source: Source) -> dict[str, Any]:
    return {"source": type(source).__name__} | fields_of(source)


def _source_from(data: dict[str, Any], _: Any) -> Any:
    return SOURCES[checks.choice("loss", data.pop("source"), SOURCES)](**data)


CODECS = [
    Codec("problem", Problem, _problem_data, _problem_from, lambda _: None),
    Codec("loss", Source, _source_data, _source_from),
]
