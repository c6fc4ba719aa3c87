"""A lesson's `annotate` and `setup` as code for the page, where they can be traced."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnopt._base.checks import Array
from nnopt._experiments.runs.run import Run
from nnopt._expression.expr import Untraceable
from nnopt._expression.outside import Outside
from nnopt._expression.texts import Writer, each_path, filled, template
from nnopt._widgets.explorer.pictures.drawing import Drawing
from nnopt._widgets.explorer.programs.printing import path_code
from nnopt._widgets.explorer.programs.standins import Inputs, TracedRace


class _TracedDrawing(Drawing):
    """In place of each array of numbers it holds the place of the output that gives them."""

    def __init__(self, writer: Writer, values: Mapping[str, Any], real: Drawing) -> None:
        super().__init__(values, real._colors)
        self._writer = writer

    def _numbers(self, name: str, values: Any) -> Array:
        return np.array([self._writer.output(values)], float)


class _Traced(NamedTuple):
    """What one path gave: its part for the page, and the places and texts to check."""

    part: dict[str, Any]
    places: Sequence[int]
    texts: Sequence[str] = ()


def _texts(drawing: Drawing) -> list[str]:
    marks = [label for own in drawing._marks.values() for _, label in own]
    return [*drawing._texts, *marks, *(line["label"] for line in drawing._lines)]


def _agree(
    found: _Traced, values: Sequence[Any], numbers: Sequence[Any], texts: Sequence[str]
) -> bool:
    ours = [np.ravel(values[place]) for place in found.places]
    if [len(row) for row in ours] != [np.size(row) for row in numbers]:
        return False
    close = (np.allclose(*pair, 1e-9, 1e-12, True) for pair in zip(ours, numbers, strict=True))
    return all(close) and [filled(text, values) for text in found.texts] == list(texts)


def _parts(
    name: str,
    call: Callable[[Writer], _Traced],
    inputs: Inputs,
    numbers: Sequence[Any],
    texts: Sequence[str] = (),
) -> dict[str, Any]:
    """The part `name` and its code, or nothing unless the trace gives what real numbers gave."""
    paths, parts, agrees = [], {}, False
    with contextlib.suppress(Untraceable):
        for writer, found in each_path(call):
            if (values := writer.values(inputs.values)) is not None:
                agrees = _agree(found, values, numbers, texts)
            code = path_code(writer.graph, {key: u.shape for key, u in inputs.values.items()})
            parts[f"code:{code.name}"] = code.source
            read = [int(key) for key in writer.graph.inputs]
            paths.append({"code": code.name, "count": len(writer.outputs), "read": read})
            paths[-1] |= found.part
        if agrees:
            about = {"paths": paths, "sources": inputs.sources, "fixed": sorted(inputs.fixed)}
            return parts | {name: about}
    return {}


def theory_parts(
    annotate: Callable[..., object],
    real: Drawing,
    runs: Mapping[int, Run],
    params: Mapping[str, float],
) -> dict[str, Any]:
    """For `explorer/theory.js`. `real` is what `annotate` has drawn on these runs."""
    inputs = Inputs()

    def call(writer: Writer) -> _Traced:
        drawing = _TracedDrawing(writer, inputs.of_sliders(writer, real.values), real)
        safe = Outside(with_data=True).safe_callable("annotate", annotate)
        safe(drawing, TracedRace(writer, inputs, runs, params))
        part = drawing._part()
        part["texts"] = [template(text) for text in part["texts"]]
        part["lines"] = [line | {"label": template(line["label"])} for line in part["lines"]]
        part["marks"] = [
            (slider, [(place, template(label)) for place, label in own])
            for slider, own in part["marks"]
        ]
        return _Traced(part, [int(place[0]) for place in drawing._given], _texts(drawing))

    return _parts("theory", call, inputs, real._given, _texts(real))


def setup_parts(
    setup: Callable[..., Any], values: Mapping[str, Any], real: Mapping[str, float]
) -> dict[str, Any]:
    """For a `setup` that turns numbers into numbers. `real` is what it gives for `values`."""
    inputs = Inputs()

    def call(writer: Writer) -> _Traced:
        safe = Outside(with_data=True).safe_callable("setup", setup)
        made = safe(**inputs.of_sliders(writer, values))
        places = {name: writer.output(value) for name, value in made.items()}
        return _Traced({"places": list(places.items())}, list(places.values()))

    return _parts("setup", call, inputs, list(real.values()))
