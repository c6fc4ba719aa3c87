"""Problems and surfaces as plain data, with their data, and their functions by name."""

import inspect
import re
from typing import Any

import numpy as np

from nnopt._base import checks, nest
from nnopt._base.codec import Codec, MissingCode, fields_of, require_shape
from nnopt._base.errors import FormatError
from nnopt._expression.parser import spelled_out
from nnopt._problems.forms import Frame
from nnopt._problems.layout import Layout
from nnopt._problems.losses import is_jax
from nnopt._problems.networks.modules import OfModule, Rebuilt
from nnopt._problems.networks.sources import OfNetwork
from nnopt._problems.networks.torch_data import Indexed
from nnopt._problems.problem import Problem
from nnopt._problems.ready_made import Source
from nnopt._problems.standard import LeastSquares, Logistic, Quadratic, Rosenbrock
from nnopt._problems.suite import CrossEntropy, Initialised, Scattered, SmallModel
from nnopt._problems.surfaces.catalog import CATALOG
from nnopt._problems.surfaces.surface import Surface

FLOATS = ("bfloat16", "float16", "float32", "float64")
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
        Rebuilt,
        SmallModel,
        CrossEntropy,
    )
}


def layout_from(data: dict[str, Any]) -> Layout:
    layout = Layout(**data)
    for dtype in layout.dtypes:
        checks.choice("dtype", dtype, FLOATS)
    named = {leaf for _, leaf in nest.flatten(layout.skeleton)} - {None}
    whole = len(layout.names) == len(layout.shapes) == len(layout.dtypes)
    known = re.fullmatch(r"(torch:)?[a-z]+(:[0-9]+)?", layout.home)
    if not (whole and known and named == {*layout.names, *layout.fixed}):
        raise FormatError("The layout of the recorded parameters is damaged.")
    return layout


def _surface_data(surface: Surface) -> dict[str, Any]:
    return {
        "name": surface.name,
        "loss": surface._source,
        "grad": surface._grad,
        "variables": list(surface._heads),
        "takes_vector": not surface._is_spread,
        "library": "jax" if surface._on_jax else surface._layout.home,
        "params": surface.params,
        "domain": surface.domain,
        "bounded": surface._bounded,
        "start": surface.start,
        "frame": list(surface._frame),
        "moves": surface._moves,
        "built_in": surface._key,
        "minima": [list(point) for point in surface._listed],
        "rates": dict(surface._rates),
    }


def _library_of(function: Any) -> str:
    """Older files do not say which arrays a function takes. What it refers to does."""
    if not inspect.isfunction(function):
        return "cpu"
    read = inspect.getclosurevars(function)
    for value in (*read.globals.values(), *read.nonlocals.values()):
        origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        if str(origin).partition(".")[0] == "torch":
            return "torch:cpu"
    return "cpu"


def _surface_from(data: dict[str, Any], _: Any) -> Surface:
    typed = isinstance(data["loss"], str)
    frame = {key: data[key] for key in ("name", "params", "domain", "start")}
    formula = spelled_out(data["loss"], data["params"]) if typed else "0"  # code may be missing
    surface = Surface(formula, **frame)
    surface._found = {}
    if not typed:
        surface._source, surface._formula = data["loss"], None
        surface._is_spread = not data.get("takes_vector")
        home = data.get("library") or _library_of(data["loss"])
        surface._on_jax = home == "jax"
        if home.startswith("torch:"):
            surface._layout = layout_from(fields_of(surface._layout) | {"home": home})
        surface._heads = tuple(map(str, data.get("variables", "xy")))
    surface._grad, surface._bounded = data["grad"], bool(data.get("bounded"))
    surface._frame = Frame(*(checks.number("frame", value) for value in data["frame"]))
    surface._moves = tuple(
        (checks.choice("move", move, ("rotated", "scaled")), arguments)
        for move, arguments in data["moves"]
    )
    surface._listed = tuple(checks.point("minimum", point) for point in data["minima"])
    surface._rates = {name: checks.number("rate", lr, 0) for name, lr in data["rates"].items()}
    if (known := CATALOG.get(data["built_in"])) and known.formula == surface.formula:
        surface._key, surface.teaches = known._key, known.teaches
    return surface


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
        "validation": plain(problem._held_out.get("validation")),
        "test": plain(problem._held_out.get("test")),
        "drop_last": problem._batches.drop_last,
        "random": problem._is_random,
    }


def _problem_from(data: dict[str, Any], _: Any) -> Problem:
    problem = object.__new__(Problem)  # its code may be missing
    layout = layout_from(data["layout"])
    require_shape("problem", (layout.size,), data["start"])
    loss = spelled_out(data["loss"]) if isinstance(data["loss"], str) else data["loss"]
    problem._set(loss, data["grad"], layout, data["start"], data["draw"], data["jax"])
    problem._set_data(data["data"], data["batch_size"], data["validation"], data.get("test"))
    problem._batches = problem._batches._replace(drop_last=bool(data.get("drop_last")))
    problem._is_random = bool(data.get("random"))
    problem._name, problem._heads = str(data["name"]), tuple(map(str, data["variables"]))
    return problem


def _source_data(source: Source) -> dict[str, Any]:
    return {"source": type(source).__name__} | fields_of(source)


def _source_from(data: dict[str, Any], _: Any) -> Any:
    return SOURCES[checks.choice("loss", data.pop("source"), SOURCES)](**data)


def _indexed_data(reader: Indexed) -> dict[str, Any]:
    """The samples stay out of the file. Whoever loads it supplies them, like code."""
    return fields_of(reader) | {"given": MissingCode(reader.name)}


CODECS = [
    Codec("dataset", Indexed, _indexed_data, lambda data, _: Indexed(**data)),
    Codec("surface", Surface, _surface_data, _surface_from),
    Codec("problem", Problem, _problem_data, _problem_from, lambda _: None),
    Codec("loss", Source, _source_data, _source_from),
]
